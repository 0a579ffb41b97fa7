//! Compiles `proto/` with protox, so that building needs no protoc.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use prost_types::{DescriptorProto, field_descriptor_proto::Type};

const RATE_LIMIT_SERVICE: &str = "envoy/service/ratelimit/v3/rls.proto";
const XDS: [&str; 2] = ["envoy/service/discovery/v3/ads.proto", "ratelimit/config/ratelimit/v3/rls_conf.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let as_declared = protox::compile([RATE_LIMIT_SERVICE], ["proto"])?;
    fs::write(out.join("descriptors.bin"), as_declared.encode_to_vec())?;

    let mut files = protox::compile(XDS.into_iter().chain([RATE_LIMIT_SERVICE]), ["proto"])?;
    for file in files.file.iter_mut().filter(|file| file.package().starts_with("envoy.")) {
        file.message_type
            .iter_mut()
            .filter(|message| matches!(message.name(), "RateLimitRequest" | "RateLimitDescriptor"))
            .for_each(strings_as_bytes);
        file.message_type.iter_mut().filter(|it| it.name() == "RateLimitResponse").for_each(metadata_as_bytes);
    }
    tonic_prost_build::configure().bytes(".envoy").include_file("protos.rs").compile_fds(files)?;
    Ok(())
}

/// Envoy puts header bytes into `string` fields unchecked, and lets a request through when its call fails to decode.
/// So the generated code takes bytes, while reflection and JSON keep `string`.
fn strings_as_bytes(message: &mut DescriptorProto) {
    for field in message.field.iter_mut().filter(|field| field.r#type() == Type::String) {
        field.set_type(Type::Bytes);
    }
    message.nested_type.iter_mut().for_each(strings_as_bytes);
}

/// A `Struct` costs more to build and encode than the rest of a response. On the wire a message and its bytes are the
/// same, so the generated code takes one that is encoded already, and can be used again.
fn metadata_as_bytes(response: &mut DescriptorProto) {
    for field in response.field.iter_mut().filter(|field| field.name() == "dynamic_metadata") {
        field.set_type(Type::Bytes);
        field.type_name = None;
    }
}
