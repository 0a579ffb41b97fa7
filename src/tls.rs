//! rustls configurations from PEM files. Keys may be PKCS#8, PKCS#1 or SEC1.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig,
    SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{
        ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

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
        let verifier = match &self.client_ca {
            Some(ca) => {
                let mut roots = RootCertStore::empty();
                trust(&mut roots, ca)?;
                let chain = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
                match self.client_san.clone() {
                    Some(san) => Arc::new(NamedClient { chain, san }),
                    None => chain,
                }
            }
            None => {
                ensure!(self.client_san.is_none(), "a client's SAN cannot be checked without a client CA");
                WebPkiClientVerifier::no_client_auth()
            }
        };
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = builder.with_client_cert_verifier(verifier);
        let mut config = self.identity.load(|chain, key| builder.with_single_cert(chain, key))?;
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
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if let Some(ca) = &self.ca {
            trust(&mut roots, ca)?;
        }
        ensure!(!roots.is_empty(), "the system has no root certificates, and no CA file is set");
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = if self.skip_hostname_verification {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(verifier)))
        } else {
            builder.with_webpki_verifier(verifier)
        };
        match &self.identity {
            Some(identity) => identity.load(|chain, key| builder.with_client_auth_cert(chain, key)),
            None => Ok(builder.with_no_client_auth()),
        }
    }
}

impl Identity {
    fn load<C>(
        &self,
        build: impl FnOnce(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) -> Result<C, rustls::Error>,
    ) -> Result<C> {
        let (cert, key) = (self.cert.display(), self.key.display());
        let chain = certificates(&self.cert)?;
        // The parser's error can quote a line of the file, which is a secret.
        let parsed = PrivateKeyDer::from_pem_slice(&read(&self.key)?).ok();
        let parsed = parsed.with_context(|| format!("{key} holds no unencrypted PEM private key"))?;
        build(chain, parsed).with_context(|| format!("cannot use the key in {key} with the certificate in {cert}"))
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

fn trust(roots: &mut RootCertStore, path: &Path) -> Result<()> {
    let (usable, _) = roots.add_parsable_certificates(certificates(path)?);
    ensure!(usable > 0, "{} holds no usable CA certificate", path.display());
    Ok(())
}

/// The parts of a verifier that it leaves to the one that it wraps.
macro_rules! verify_signatures_with {
    ($inner:tt) => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            self.$inner.verify_tls12_signature(message, cert, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            self.$inner.verify_tls13_signature(message, cert, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.$inner.supported_verify_schemes()
        }
    };
}

#[derive(Debug)]
struct AnyName(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // rustls looks at the name last, so this error means that the chain is good.
        match self.0.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(ServerCertVerified::assertion()),
            result => result,
        }
    }

    verify_signatures_with!(0);
}

#[derive(Debug)]
struct NamedClient {
    chain: Arc<dyn ClientCertVerifier>,
    san: String,
}

impl ClientCertVerifier for NamedClient {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chain.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.chain.verify_client_cert(leaf, intermediates, now)?;
        if let Ok(name) = ServerName::try_from(self.san.as_str()) {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, &name)?;
        } else if !webpki::EndEntityCert::try_from(leaf).is_ok_and(|it| it.valid_uri_names().any(|uri| uri == self.san))
        {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(verified)
    }

    verify_signatures_with!(chain);
}
