use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use rustls::{ClientConnection, ServerConnection};
use tempfile::TempDir;

use super::*;

/// As `openssl req -x509` makes one: signed by itself, and marked as a CA.
fn self_signed(folder: &TempDir, name: &str, last_year: i32) -> Identity {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.not_after = date_time_ymd(last_year, 1, 1);
    let (key, stem) = (KeyPair::generate().unwrap(), folder.path().join(rand::random::<u64>().to_string()));
    let identity = Identity { cert: stem.with_extension("pem"), key: stem.with_extension("key") };
    fs::write(&identity.cert, params.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(&identity.key, key.serialize_pem()).unwrap();
    identity
}

/// Whether both ends complete a handshake, in which the client asks for the name `server`.
fn agree(client: &ClientFiles, server: &ServerFiles) -> bool {
    let mut client = ClientConnection::new(client.load().unwrap().into(), "server".try_into().unwrap()).unwrap();
    let mut server = ServerConnection::new(server.load().unwrap().into()).unwrap();
    while client.is_handshaking() || server.is_handshaking() {
        let (mut up, mut down) = (Vec::new(), Vec::new());
        client.write_tls(&mut up).unwrap();
        server.write_tls(&mut down).unwrap();
        // To read nothing would say that the peer has gone.
        if !up.is_empty() {
            server.read_tls(&mut &up[..]).unwrap();
        }
        if !down.is_empty() {
            client.read_tls(&mut &down[..]).unwrap();
        }
        if server.process_new_packets().is_err() || client.process_new_packets().is_err() {
            return false;
        }
    }
    true
}

#[test]
fn a_self_signed_server_must_be_trusted_in_date_and_rightly_named() {
    let folder = TempDir::new().unwrap();
    let [good, twin, expired, misnamed] = [("server", 4000), ("server", 4000), ("server", 2000), ("other", 4000)]
        .map(|(name, last_year)| self_signed(&folder, name, last_year));
    for (shown, trusted, any_name, expected) in [
        (&good, &good, false, true),
        (&twin, &good, true, false),
        (&expired, &expired, true, false),
        (&misnamed, &misnamed, false, false),
        (&misnamed, &misnamed, true, true),
    ] {
        let client =
            ClientFiles { identity: None, ca: Some(trusted.cert.clone()), skip_hostname_verification: any_name };
        let server = ServerFiles { identity: shown.clone(), client_ca: None, client_san: None };
        assert_eq!(agree(&client, &server), expected, "{client:?} {server:?}");
    }
}

#[test]
fn a_self_signed_client_must_be_trusted_in_date_and_rightly_named() {
    let folder = TempDir::new().unwrap();
    let [own, good, twin, expired] = [("server", 4000), ("envoy", 4000), ("envoy", 4000), ("envoy", 2000)]
        .map(|(name, last_year)| self_signed(&folder, name, last_year));
    for (shown, trusted, san, expected) in [
        (Some(&good), &good, None, true),
        (Some(&good), &good, Some("envoy"), true),
        (Some(&good), &good, Some("other"), false),
        (Some(&twin), &good, None, false),
        (Some(&expired), &expired, None, false),
        (None, &good, None, false),
    ] {
        let client = ClientFiles { identity: shown.cloned(), ca: Some(own.cert.clone()), ..ClientFiles::default() };
        let (client_ca, client_san) = (Some(trusted.cert.clone()), san.map(str::to_owned));
        let server = ServerFiles { identity: own.clone(), client_ca, client_san };
        assert_eq!(agree(&client, &server), expected, "{client:?} {server:?}");
    }
}

#[test]
fn a_key_is_paired_with_its_own_certificate_even_one_that_rustls_cannot_parse() {
    let folder = TempDir::new().unwrap();
    let [own, other] = ["a", "b"].map(|name| self_signed(&folder, name, 4000));
    // In base 64, the version field goes from 3 to 1.
    fs::write(&own.cert, fs::read_to_string(&own.cert).unwrap().replacen("AwIBAg", "AwIBAA", 1)).unwrap();
    let parsed = webpki::EndEntityCert::try_from(&certificates(&own.cert).unwrap()[0]).map(drop);
    assert_eq!(parsed, Err(webpki::Error::UnsupportedCertVersion));

    assert!(own.load().is_ok());
    let error = Identity { key: other.key, ..own }.load().unwrap_err();
    assert!(error.to_string().contains("for another key"), "{error}");
}
