//! Which peers are accepted: those that rustls accepts, with a choice about names, and trusted CAs themselves.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

/// Whether the only complaint is that the peer shows a trusted CA's own certificate, as any does whose certificate
/// came from `openssl req -x509`. Whoever has that key could issue any other. Its dates are checked before this
/// complaint is made, and its names are not.
fn is_trusted_itself(error: &rustls::Error, leaf: &CertificateDer<'_>, trusted: &[CertificateDer<'_>]) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(cause)) = error else { return false };
    matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) && trusted.contains(leaf)
}

/// The parts of a verifier that it leaves to the one that it wraps.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            self.chain.verify_tls12_signature(message, cert, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            self.chain.verify_tls13_signature(message, cert, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.chain.supported_verify_schemes()
        }
    };
}

#[derive(Debug)]
pub struct ServerVerifier {
    pub chain: Arc<WebPkiServerVerifier>,
    pub trusted: Vec<CertificateDer<'static>>,
    pub any_name: bool,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let result = match self.chain.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            Err(error) if is_trusted_itself(&error, leaf, &self.trusted) => {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name).map(|()| ServerCertVerified::assertion())
            }
            result => result,
        };
        match result {
            // The name is looked at last, so this error means that the chain is good.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if self.any_name => Ok(ServerCertVerified::assertion()),
            result => result,
        }
    }

    verify_signatures!();
}

#[derive(Debug)]
pub struct ClientVerifier {
    pub chain: Arc<dyn ClientCertVerifier>,
    pub trusted: Vec<CertificateDer<'static>>,
    pub san: Option<String>,
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chain.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = match self.chain.verify_client_cert(leaf, intermediates, now) {
            Err(error) if is_trusted_itself(&error, leaf, &self.trusted) => ClientCertVerified::assertion(),
            result => result?,
        };
        let Some(san) = self.san.as_deref() else { return Ok(verified) };
        if let Ok(name) = ServerName::try_from(san) {
            verify_server_name(&ParsedCertificate::try_from(leaf)?, &name)?;
        } else if !webpki::EndEntityCert::try_from(leaf).is_ok_and(|it| it.valid_uri_names().any(|uri| uri == san)) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(verified)
    }

    verify_signatures!();
}
