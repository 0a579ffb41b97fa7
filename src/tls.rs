//! rustls configurations from PEM files. Keys may be PKCS#8, PKCS#1 or SEC1.

mod verifiers;
mod version1;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::WebPkiServerVerifier,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
};

use self::verifiers::{ClientVerifier, ServerVerifier};

/// A certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug)]
pub struct ServerFiles {
    pub identity: Identity,
    /// With it, clients must show a certificate from one of these CAs. The system's roots never count.
    pub client_ca: Option<PathBuf>,
    /// A DNS name, IP address or URI that the client's certificate must be valid for. Needs `client_ca`.
    pub client_san: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ClientFiles {
    /// Shown to servers that ask for a certificate.
    pub identity: Option<Identity>,
    /// Trusted besides the system's roots.
    pub ca: Option<PathBuf>,
    /// Accepts a certificate for any name. Its chain is still verified.
    pub skip_hostname_verification: bool,
}

impl ServerFiles {
    /// Reads the files. The configuration offers HTTP/2 by ALPN.
    pub fn load(&self) -> Result<ServerConfig> {
        let algorithms = provider().signature_verification_algorithms;
        let verifier = match &self.client_ca {
            Some(ca) => {
                let trusted = authorities(ca)?;
                let chain = WebPkiClientVerifier::builder_with_provider(roots(&trusted).into(), provider()).build()?;
                Arc::new(ClientVerifier { chain, trusted, algorithms, san: self.client_san.clone() })
            }
            None => {
                ensure!(self.client_san.is_none(), "a client's SAN cannot be checked without a client CA");
                WebPkiClientVerifier::no_client_auth()
            }
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_client_cert_verifier(verifier).with_cert_resolver(self.identity.load()?);
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.identity.cert, &self.identity.key].into_iter().chain(&self.client_ca)
    }
}

impl ClientFiles {
    /// Reads the files, so call it at each connect to follow a rotation. The configuration has no ALPN protocols.
    pub fn load(&self) -> Result<ClientConfig> {
        let mut trusted = rustls_native_certs::load_native_certs().certs;
        if let Some(ca) = &self.ca {
            trusted.extend(authorities(ca)?);
        }
        let roots = roots(&trusted);
        ensure!(!roots.is_empty(), "the system has no root certificates, and no CA file is set");
        let chain = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        let algorithms = provider().signature_verification_algorithms;
        let verifier = ServerVerifier { chain, trusted, algorithms, any_name: self.skip_hostname_verification };
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(identity.load()?),
            None => builder.with_no_client_auth(),
        })
    }
}

impl Identity {
    fn load(&self) -> Result<Arc<SingleCertAndKey>> {
        let (cert, key) = (self.cert.display(), self.key.display());
        let chain = certificates(&self.cert)?;
        // The parser's error can quote a line of the file, which is a secret.
        let parsed = PrivateKeyDer::from_pem_slice(&read(&self.key)?).ok();
        let parsed = parsed.with_context(|| format!("{key} holds no unencrypted PEM private key"))?;
        let signer = provider().key_provider.load_private_key(parsed);
        let signer = signer.with_context(|| format!("cannot use the key in {key}"))?;
        // rustls's own comparison refuses X.509 version 1, which `openssl x509 -req` writes and peers accept.
        let paired = signer.public_key().is_some_and(|public| chain[0].windows(public.len()).any(|it| it == &*public));
        ensure!(paired, "cannot use the key in {key} with the certificate in {cert}, which is for another key");
        Ok(Arc::new(CertifiedKey::new(chain, signer).into()))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with nothing more than a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>();
    let found = found.ok().with_context(|| format!("{} is damaged or half written", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}

fn authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = certificates(path)?;
    ensure!(!roots(&found).is_empty(), "{} holds no usable CA certificate", path.display());
    Ok(found)
}

fn roots(trusted: &[CertificateDer<'static>]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    roots
}

#[cfg(test)]
mod tests;
