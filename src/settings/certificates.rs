//! The settings that name the files of TLS.

use std::path::PathBuf;

use super::spec::{Reader, Setting};
use crate::tls;

type File = Setting<PathBuf>;

/// A certificate and its key, which come together or not at all.
pub fn identity(reader: &mut Reader, cert: &File, key: &File) -> Option<tls::Identity> {
    if reader.has(&cert.spec) != reader.has(&key.spec) {
        reader.problem(format!("{} and {} must be set together", cert.spec.name, key.spec.name));
    }
    Some(tls::Identity { cert: reader.given(cert)?, key: reader.given(key)? })
}

/// A client's files, tried at once so that a mistake is reported with the others.
pub fn client_tls(reader: &mut Reader, purpose: &str, ca: &File, cert: &File, key: &File) -> tls::ClientFiles {
    let files = tls::ClientFiles { identity: identity(reader, cert, key), ca: reader.given(ca), ..Default::default() };
    if let Err(error) = files.load() {
        reader.problem(format!("TLS for {purpose}: {error:#}"));
    }
    files
}
