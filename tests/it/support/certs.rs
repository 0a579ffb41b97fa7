//! Certificates, as PEM files that last as long as their authority.

use std::{fs, path::PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
    pub cert: PathBuf,
}

/// Good for a server and for a client.
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("Test authority {}", rand::random::<u32>()));
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let folder = TempDir::new().unwrap();
        let cert = folder.path().join("ca.pem");
        fs::write(&cert, issuer.pem()).unwrap();
        Self { issuer, folder, cert }
    }

    /// Each of `names` is a DNS name, an IP address or a URI.
    pub fn issue(&self, names: &[&str]) -> Identity {
        let (uris, hosts): (Vec<_>, Vec<_>) =
            names.iter().map(|&name| name.to_owned()).partition(|name| name.contains("://"));
        let mut params = CertificateParams::new(hosts).unwrap();
        params.subject_alt_names.extend(uris.into_iter().map(|uri| SanType::URI(uri.try_into().unwrap())));
        // Envoy refuses a server on any other curve, unless told otherwise.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let stem = self.folder.path().join(rand::random::<u64>().to_string());
        let identity = Identity { cert: stem.with_extension("pem"), key: stem.with_extension("key") };
        fs::write(&identity.cert, params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&identity.key, key.serialize_pem()).unwrap();
        identity
    }
}
