//! Where the rules come from.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    certificates::client_tls,
    spec::{Reader, settings},
    values::{Number, Value, Word, pairs},
};
use crate::{
    client,
    limit::Keyword,
    rules::files,
    sources::{Backoff, Config, Origin, XdsConfig},
};

settings! {
    RULE_FILES = "Rules";
    /// A rule file, or a folder of them. Changes apply as they are saved.
    RULES: PathBuf;
    /// A file that sets options such as the algorithm on rules chosen by pattern, wherever they came from.
    RULES_OVERLAY: PathBuf;
    /// Let several files add to one domain.
    MERGE_DOMAIN_CONFIG: bool = "false";
    /// Without RULES, the folder is RUNTIME_ROOT/RUNTIME_SUBDIRECTORY/RUNTIME_APPDIRECTORY.
    RUNTIME_ROOT: PathBuf = "/srv/runtime_data/current";
    /// See RUNTIME_ROOT.
    RUNTIME_SUBDIRECTORY: String;
    /// See RUNTIME_ROOT.
    RUNTIME_APPDIRECTORY: String = "config";
    /// Also look beside that folder for rules named after it, such as config.yaml for config. Changes are noticed
    /// either way.
    RUNTIME_WATCH_ROOT: bool = "true";
    /// FILE, or GRPC_XDS_SOTW to take the rules from a control plane.
    CONFIG_TYPE: Word<Kind> = "FILE";
}

settings! {
    XDS = "Rules by xDS";
    /// The control plane: HOST:PORT, dns:///HOST:PORT or unix:PATH.
    CONFIG_GRPC_XDS_SERVER_URL: String = "localhost:18000";
    /// Listen before the first rules arrive. Until they do, calls get UNAVAILABLE.
    FORCE_START_WITHOUT_INITIAL_CONFIG: bool = "false";
    /// The node's id.
    CONFIG_GRPC_XDS_NODE_ID: String = "default";
    /// The node's metadata, as key=value between commas.
    CONFIG_GRPC_XDS_NODE_METADATA: String;
    /// Headers for the control plane, as name:value between commas.
    CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS: Headers;
    /// Reach the control plane over TLS. The files are read at each connect.
    CONFIG_GRPC_XDS_SERVER_USE_TLS: bool = "false";
    /// CAs to trust besides the system's.
    CONFIG_GRPC_XDS_SERVER_TLS_CACERT: PathBuf;
    /// The name that the control plane's certificate must have, if it is not its host's.
    CONFIG_GRPC_XDS_SERVER_TLS_SAN: String;
    /// The client's certificate chain, in PEM.
    CONFIG_GRPC_XDS_CLIENT_TLS_CERT: PathBuf;
    /// The client's private key, in PEM.
    CONFIG_GRPC_XDS_CLIENT_TLS_KEY: PathBuf;
    /// The wait after the control plane could not be reached.
    CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL: Duration = "3s";
    /// The first wait after the control plane ended a stream.
    XDS_CLIENT_BACKOFF_INITIAL_INTERVAL: Duration = "10s";
    /// The longest such wait.
    XDS_CLIENT_BACKOFF_MAX_INTERVAL: Duration = "60s";
    /// Up to 1, the share by which each wait grows. Above 1, what it is multiplied by.
    XDS_CLIENT_BACKOFF_RANDOM_FACTOR: f64 = "0.5";
    /// Shorten each wait by up to half, at random.
    XDS_CLIENT_BACKOFF_JITTER: bool = "true";
    /// The largest message from the control plane. 0 means 4 MiB.
    XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES: Number<0, { u32::MAX as u64 }> = "0";
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Xds,
}

impl Keyword for Kind {
    const WORDS: &'static [(&'static str, Self)] = &[("FILE", Self::File), ("GRPC_XDS_SOTW", Self::Xds)];
}

struct Headers(Vec<(String, String)>);

impl Value for Headers {
    const HINT: &'static str = "PAIRS";
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        pairs(text, ':').map(|headers| Self(headers.into_iter().collect()))
    }
}

pub fn start_without_rules(reader: &Reader) -> bool {
    reader.get(&FORCE_START_WITHOUT_INITIAL_CONFIG)
}

pub fn sources(reader: &mut Reader) -> Config {
    let origin = match reader.get(&CONFIG_TYPE).0 {
        Kind::File => Origin::Files(reader.given(&RULES).unwrap_or_else(|| runtime_path(reader))),
        Kind::Xds => Origin::Xds(Box::new(xds(reader))),
    };
    Config { origin, overlay: reader.given(&RULES_OVERLAY), merge_domains: reader.get(&MERGE_DOMAIN_CONFIG) }
}

fn runtime_path(reader: &mut Reader) -> PathBuf {
    // A leading slash does not start afresh, as it would in a plain join.
    let [subdirectory, app] =
        [RUNTIME_SUBDIRECTORY, RUNTIME_APPDIRECTORY].map(|part| reader.get(&part).trim().trim_matches('/').to_owned());
    let parent = reader.get(&RUNTIME_ROOT).join(&subdirectory);
    let folder = parent.join(&app);
    if !reader.has(&RUNTIME_ROOT.spec) && subdirectory.is_empty() && !folder.exists() {
        reader.problem("there are no rules: name a file or a folder with --rules or RULES");
    }
    if subdirectory.is_empty() || !reader.get(&RUNTIME_WATCH_ROOT) {
        return folder;
    }
    match places_named(&app, &parent).as_slice() {
        [] => folder,
        [only] => only.clone(),
        places => {
            reader.problem(format!(
                "under RUNTIME_WATCH_ROOT the rules lie in several places, {places:?}, and only one can be read: move \
                 them all into {folder:?}, or name the right file or folder with RULES"
            ));
            folder
        }
    }
}

/// The entries of `parent` that are or hold rule files, and are called `app`, or that with a dot and any ending.
/// envoyproxy/ratelimit reads them all when it watches the root.
fn places_named(app: &str, parent: &Path) -> Vec<PathBuf> {
    let place = |file: &Path| {
        let name = file.strip_prefix(parent).ok()?.iter().next()?;
        let ending = name.to_str()?.strip_prefix(app)?;
        (ending.is_empty() || ending.starts_with('.')).then(|| parent.join(name))
    };
    let mut places: Vec<_> = files::list(parent).iter().filter_map(|(file, _)| place(file)).collect();
    places.dedup();
    places
}

fn xds(reader: &mut Reader) -> XdsConfig {
    if reader.has(&RULES.spec) {
        reader.warnings.push("RULES is ignored, because CONFIG_TYPE takes the rules from a control plane".into());
    }
    let metadata = reader.get(&CONFIG_GRPC_XDS_NODE_METADATA);
    let (metadata, strays): (Vec<_>, Vec<_>) =
        metadata.split(',').filter(|pair| !pair.trim().is_empty()).partition(|pair| pair.contains('='));
    if !strays.is_empty() {
        reader.warnings.push(format!("CONFIG_GRPC_XDS_NODE_METADATA: skipping {strays:?}; expected key=value"));
    }
    let tls = reader.get(&CONFIG_GRPC_XDS_SERVER_USE_TLS).then(|| {
        let (cert, key) = (&CONFIG_GRPC_XDS_CLIENT_TLS_CERT, &CONFIG_GRPC_XDS_CLIENT_TLS_KEY);
        client::Tls {
            files: client_tls(reader, "xDS", &CONFIG_GRPC_XDS_SERVER_TLS_CACERT, cert, key),
            server_name: reader.given(&CONFIG_GRPC_XDS_SERVER_TLS_SAN),
        }
    });
    XdsConfig {
        url: reader.get(&CONFIG_GRPC_XDS_SERVER_URL).trim().to_owned(),
        node_id: reader.get(&CONFIG_GRPC_XDS_NODE_ID),
        node_metadata: metadata.iter().filter_map(|it| it.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect(),
        headers: reader.get(&CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS).0,
        tls,
        connect_retry_interval: reader.get(&CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL),
        backoff: Backoff {
            initial: reader.get(&XDS_CLIENT_BACKOFF_INITIAL_INTERVAL),
            max: reader.get(&XDS_CLIENT_BACKOFF_MAX_INTERVAL),
            factor: reader.get(&XDS_CLIENT_BACKOFF_RANDOM_FACTOR),
            jitter: reader.get(&XDS_CLIENT_BACKOFF_JITTER),
        },
        max_message_size: Some(reader.get(&XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES).0 as usize).filter(|size| *size > 0),
    }
}
