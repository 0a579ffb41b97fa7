//! Which peers are accepted: those that rustls accepts, with a choice about names; trusted CAs themselves; and those
//! of [`Version1`] where no name is asked for.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::version1::{Role, Version1};

/// Whether the only complaint is that the peer shows a trusted CA's own certificate, as any does whose certificate
/// came from `openssl req -x509`. Whoever has that key could issue any other. Its dates are checked before this
/// complaint is made, and its names are not.
fn is_trusted_itself(error: &rustls::Error, leaf: &CertificateDer<'_>, trusted: &[CertificateDer<'_>]) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(cause)) = error else { return false };
    matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) && trusted.contains(leaf)
}

/// The parts that both verifiers have alike.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            match Version1::parse(cert, self.algorithms) {
                Some(cert) => cert.verify_tls12_signature(message, signature),
                None => self.chain.verify_tls12_signature(message, cert, signature),
            }
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            cert: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            match Version1::parse(cert, self.algorithms) {
                Some(cert) => cert.verify_tls13_signature(message, signature),
                None => self.chain.verify_tls13_signature(message, cert, signature),
            }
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
    pub algorithms: WebPkiSupportedAlgorithms,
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
        if let Some(leaf) = Version1::parse(leaf, self.algorithms).filter(|_| self.any_name) {
            leaf.verify_chain(intermediates, &self.trusted, Role::Server, now)?;
            return Ok(ServerCertVerified::assertion());
        }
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
    pub algorithms: WebPkiSupportedAlgorithms,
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
        if let Some(leaf) = Version1::parse(leaf, self.algorithms).filter(|_| self.san.is_none()) {
            leaf.verify_chain(intermediates, &self.trusted, Role::Client, now)?;
            return Ok(ClientCertVerified::assertion());
        }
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
