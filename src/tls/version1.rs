//! Peers whose certificate is X.509 version 1, as `openssl x509 -req` makes when it is given no extensions.
//!
//! rustls's verifier does not read them. Here x509-parser reads the chain, and rustls's algorithms check each signature.
//! Such a certificate has no names, so it is good only where none is asked for. It can never issue another, unless it
//! is itself trusted.

use rustls::{
    CertificateError, DigitallySignedStruct, Error,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime},
};
use x509_parser::{certificate::X509Certificate, extensions::ParsedExtension, x509::X509Version};

/// As in rustls's verifier.
const MAX_INTERMEDIATES: usize = 6;

#[derive(Clone, Copy)]
pub enum Role {
    Client,
    Server,
}

pub struct Version1<'a> {
    der: &'a CertificateDer<'a>,
    leaf: X509Certificate<'a>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl<'a> Version1<'a> {
    /// `None` for any other certificate.
    pub fn parse(der: &'a CertificateDer<'a>, algorithms: WebPkiSupportedAlgorithms) -> Option<Self> {
        parse(der).filter(is_version_1).map(|leaf| Self { der, leaf, algorithms })
    }

    /// Checks that the certificate is trusted itself, or that the intermediates, in their order, lead from it to one
    /// that is.
    pub fn verify_chain(
        &self,
        intermediates: &[CertificateDer<'_>],
        trusted: &[CertificateDer<'_>],
        role: Role,
        now: UnixTime,
    ) -> Result<(), Error> {
        check_dates(&self.leaf, now)?;
        if trusted.contains(self.der) {
            return Ok(());
        }
        let roots: Vec<_> = trusted.iter().filter_map(parse).collect();
        let mut intermediates = intermediates.iter().take(MAX_INTERMEDIATES).filter_map(parse);
        let (mut subject, mut depth) = (self.leaf.clone(), 0);
        loop {
            let issued = |issuer: &X509Certificate<'_>| {
                issuer.subject().as_raw() == subject.issuer().as_raw()
                    && check_dates(issuer, now).is_ok()
                    && may_issue(issuer, depth, role)
                    && is_signed_by(
                        issuer,
                        self.algorithms.all,
                        subject.tbs_certificate.as_ref(),
                        &subject.signature_value.data,
                    )
            };
            if roots.iter().any(issued) {
                return Ok(());
            }
            let issuer = intermediates.find(|issuer| !is_version_1(issuer) && issued(issuer));
            (subject, depth) = (issuer.ok_or(CertificateError::UnknownIssuer)?, depth + 1);
        }
    }

    pub fn verify_tls12_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let mut of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let is_valid =
            of_scheme.any(|(_, algorithms)| is_signed_by(&self.leaf, algorithms, message, signed.signature()));
        if is_valid { Ok(HandshakeSignatureValid::assertion()) } else { Err(CertificateError::BadSignature.into()) }
    }

    pub fn verify_tls13_signature(
        &self,
        message: &[u8],
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &self.leaf.public_key().raw.into(), signed, &self.algorithms)
    }
}

fn parse<'a>(der: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
    x509_parser::parse_x509_certificate(der).ok().filter(|(rest, _)| rest.is_empty()).map(|(_, parsed)| parsed)
}

fn is_version_1(certificate: &X509Certificate<'_>) -> bool {
    certificate.version() == X509Version::V1 && certificate.extensions().is_empty()
}

fn check_dates(certificate: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    match now.as_secs().cast_signed() {
        now if now < certificate.validity().not_before.timestamp() => Err(CertificateError::NotValidYet),
        now if now > certificate.validity().not_after.timestamp() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

/// Whether a CA with `depth` intermediates below it may vouch for the peer. One with a constraint that is not checked
/// here may not.
fn may_issue(issuer: &X509Certificate<'_>, depth: u32, role: Role) -> bool {
    let allows = |extension: &x509_parser::extensions::X509Extension<'_>| match (extension.parsed_extension(), role) {
        (ParsedExtension::BasicConstraints(it), _) => it.path_len_constraint.is_none_or(|most| depth <= most),
        (ParsedExtension::KeyUsage(it), _) => it.key_cert_sign(),
        (ParsedExtension::ExtendedKeyUsage(it), Role::Client) => it.any || it.client_auth,
        (ParsedExtension::ExtendedKeyUsage(it), Role::Server) => it.any || it.server_auth,
        (ParsedExtension::NameConstraints(_) | ParsedExtension::ParseError { .. }, _) => false,
        (ParsedExtension::SubjectAlternativeName(_), _) => true,
        _ => !extension.critical,
    };
    // Version 1 cannot say that it is a CA, so only a root is taken for one, and not a peer's own certificate.
    (issuer.is_ca() || is_version_1(issuer) && issuer.subject() == issuer.issuer())
        && issuer.extensions().iter().all(allows)
}

fn is_signed_by(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    webpki::RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
    })
}
