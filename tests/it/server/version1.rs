//! Peers whose certificate is X.509 version 1.

use std::{fs, path::PathBuf, process::Command, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, ClientConnection, ServerConfig, ServerConnection, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
    time_provider::TimeProvider,
};
use serde_json::json;
use sluicegate::tls::{ClientFiles, Identity, ServerFiles};
use tempfile::TempDir;

use super::BUCKETS;
use crate::support::{Envoy, Server, output_of, tool};

const CA: &str = "basicConstraints=critical,CA:TRUE";

/// A folder of certificates, each known by its subject's name.
struct Certificates(TempDir);

impl Certificates {
    /// With `root`, `stranger` (another root), and `modern`, which `root` issued in version 3 for `localhost`.
    fn new() -> Self {
        let all = Self(TempDir::new().unwrap());
        all.issue("root", "root", CA, 30);
        all.issue("stranger", "stranger", CA, 30);
        all.issue("modern", "root", "subjectAltName=DNS:localhost", 30);
        all
    }

    /// Version 1 if there are no `extensions`. Its file also has the chain. A name with `rsa` gets such a key.
    fn issue(&self, name: &str, issuer: &str, extensions: &str, days: u32) -> Identity {
        let openssl =
            |line: String| output_of(Command::new(tool("openssl")).current_dir(&self.0).args(line.split_whitespace()));
        let kind = if name.contains("rsa") { "rsa:2048" } else { "ec -pkeyopt ec_paramgen_curve:P-256" };
        let subject = name.trim_end_matches("-forged");
        openssl(format!("req -newkey {kind} -nodes -keyout {name}.key -out csr -subj /CN={subject}"));
        let signer = if issuer == name { "-key" } else { &format!("-CA {issuer}.pem -CAkey") };
        fs::write(self.0.path().join("ext"), extensions).unwrap();
        let ext = if extensions.is_empty() { "" } else { "-extfile ext" };
        let mut pem = openssl(format!("x509 -req -in csr {signer} {issuer}.key -days {days} {ext}"));
        pem += &fs::read_to_string(self.file(issuer)).unwrap_or_default();
        fs::write(self.file(name), pem).unwrap();
        let text = openssl(format!("x509 -in {name}.pem -noout -text"));
        assert_eq!(text.contains("Version: 1 "), extensions.is_empty(), "this openssl writes no version 1");
        self.identity(name)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(format!("{name}.pem"))
    }

    fn identity(&self, name: &str) -> Identity {
        Identity { cert: self.file(name), key: self.file(name).with_extension("key") }
    }

    fn server(&self, name: &str, client_ca: Option<&str>, client_san: Option<&str>) -> ServerConfig {
        let (client_ca, client_san) = (client_ca.map(|ca| self.file(ca)), client_san.map(str::to_owned));
        ServerFiles { identity: self.identity(name), client_ca, client_san }.load().unwrap()
    }

    fn client(&self, name: Option<&str>, ca: &str, skip_hostname_verification: bool) -> ClientConfig {
        let identity = name.map(|name| self.identity(name));
        ClientFiles { identity, ca: Some(self.file(ca)), skip_hostname_verification }.load().unwrap()
    }

    /// Whether `name` is accepted as a client and as a server, in so many days, by those who trust `ca`.
    fn is_accepted(&self, name: &str, ca: &str, days: i64) -> [bool; 2] {
        let mut server = self.server("modern", Some(ca), None);
        let mut client = self.client(None, ca, true);
        let clock = Arc::new(Clock(UnixTime::now().as_secs().saturating_add_signed(days * 86_400)));
        (server.time_provider, client.time_provider) = (clock.clone(), clock);
        [agree(self.client(Some(name), "root", false), server), agree(client, self.server(name, None, None))]
    }
}

#[derive(Debug)]
struct Clock(u64);

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(self.0)))
    }
}

fn agree(client: ClientConfig, server: ServerConfig) -> bool {
    let mut client = ClientConnection::new(client.into(), "localhost".try_into().unwrap()).unwrap();
    let mut server = ServerConnection::new(server.into()).unwrap();
    while client.is_handshaking() || server.is_handshaking() {
        let (mut up, mut down) = (Vec::new(), Vec::new());
        client.write_tls(&mut up).unwrap();
        server.write_tls(&mut down).unwrap();
        let (mut up, mut down) = (&up[..], &down[..]);
        while !up.is_empty() {
            server.read_tls(&mut up).unwrap();
        }
        while !down.is_empty() {
            client.read_tls(&mut down).unwrap();
        }
        if server.process_new_packets().is_err() || client.process_new_packets().is_err() {
            return false;
        }
    }
    true
}

#[test]
fn it_must_be_in_date_and_lead_to_a_trusted_certificate() {
    let all = Certificates::new();
    all.issue("old-root", "old-root", "", 30);
    all.issue("root-forged", "root-forged", CA, 30);
    all.issue("brief-root", "brief-root", CA, 1);
    for (name, issuer, days, trusted, in_days, expected) in [
        ("plain", "root", 5, "root", 0, true),
        ("rsa", "root", 5, "root", 0, true),
        ("own", "own", 5, "own", 0, true),
        ("under-old", "old-root", 5, "old-root", 0, true),
        ("unknown", "stranger", 5, "root", 0, false),
        ("unlisted", "unlisted", 5, "root", 0, false),
        ("forged", "root-forged", 5, "root", 0, false),
        ("expired", "root", 5, "root", 6, false),
        ("own-expired", "own-expired", 5, "own-expired", 6, false),
        ("own-early", "own-early", 5, "own-early", -1, false),
        ("orphan", "brief-root", 5, "brief-root", 2, false),
    ] {
        all.issue(name, issuer, "", days);
        assert_eq!(all.is_accepted(name, trusted, in_days), [expected; 2], "{name}");
    }
}

#[test]
fn a_trusted_peers_own_certificate_vouches_for_no_other() {
    let all = Certificates::new();
    all.issue("pinned", "root", "", 30);
    all.issue("peer", "pinned", "", 5);
    // Its file is to have no chain.
    let pem = fs::read_to_string(all.file("pinned")).unwrap();
    fs::write(all.file("pinned"), pem.split_inclusive("END CERTIFICATE-----\n").next().unwrap()).unwrap();
    assert_eq!(all.is_accepted("peer", "pinned", 0), [false; 2]);
}

#[test]
fn an_intermediate_must_be_allowed_to_vouch_for_it() {
    let all = Certificates::new();
    all.issue("last", "root", &format!("{CA},pathlen:0"), 30);
    for (i, (issuer, extensions, expected)) in [
        ("root", format!("{CA},pathlen:0\nkeyUsage=critical,keyCertSign"), [true; 2]),
        ("root", format!("{CA}\nextendedKeyUsage=clientAuth"), [true, false]),
        ("root", format!("{CA}\nextendedKeyUsage=serverAuth"), [false, true]),
        ("root", String::new(), [false; 2]),
        ("root", "basicConstraints=CA:FALSE".to_owned(), [false; 2]),
        ("root", "subjectAltName=DNS:localhost".to_owned(), [false; 2]),
        ("root", format!("{CA}\nkeyUsage=digitalSignature"), [false; 2]),
        ("root", format!("{CA}\n1.2.3.4=critical,ASN1:NULL"), [false; 2]),
        ("root", format!("{CA}\nnameConstraints=permitted;DNS:a.test"), [false; 2]),
        ("last", CA.to_owned(), [false; 2]),
        ("stranger", CA.to_owned(), [false; 2]),
    ]
    .into_iter()
    .enumerate()
    {
        all.issue(&format!("middle{i}"), issuer, &extensions, 30);
        all.issue("peer", &format!("middle{i}"), "", 5);
        assert_eq!(all.is_accepted("peer", "root", 0), expected, "{extensions} under {issuer}");
    }
}

#[test]
fn it_has_no_name_and_cannot_issue_a_modern_certificate() {
    let all = Certificates::new();
    all.issue("localhost", "root", "", 5);
    assert!(!agree(all.client(None, "root", false), all.server("localhost", None, None)));
    assert!(!agree(
        all.client(Some("localhost"), "root", false),
        all.server("modern", Some("root"), Some("localhost"))
    ));
    all.issue("child", "localhost", "subjectAltName=DNS:localhost", 5);
    assert_eq!(all.is_accepted("child", "root", 0), [false; 2]);
}

#[test]
fn its_holder_must_have_the_key_in_either_version_of_tls() {
    let all = Certificates::new();
    let versions: [&SupportedProtocolVersion; 2] = [&rustls::version::TLS12, &rustls::version::TLS13];
    for kind in ["ec", "rsa"] {
        let [own, other] = ["own", "other"].map(|name| all.issue(&format!("{name}-{kind}"), "root", "", 5));
        for (version, key) in versions.into_iter().flat_map(|version| [(version, &own.key), (version, &other.key)]) {
            let provider = all.client(None, "root", true).crypto_provider().clone();
            let signer = provider.key_provider.load_private_key(PrivateKeyDer::from_pem_file(key).unwrap()).unwrap();
            let shown = CertifiedKey::new(vec![CertificateDer::from_pem_file(&own.cert).unwrap()], signer);
            let server = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[version]).unwrap();
            let server = server.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(shown)));
            assert_eq!(agree(all.client(None, "root", true), server), *key == own.key, "{kind} {version:?}");
        }
    }
}

#[tokio::test]
async fn an_envoy_that_shows_one_limits_its_clients() {
    let all = Certificates::new();
    let (own, envoys) = (all.identity("modern"), all.issue("envoy-rsa", "root", "", 5));
    let server = Server::with_rules(BUCKETS).env("GRPC_SERVER_USE_TLS", "true");
    let server = server.env("GRPC_SERVER_TLS_CERT", own.cert).env("GRPC_SERVER_TLS_KEY", own.key);
    let server = server.env("GRPC_CLIENT_TLS_CACERT", all.file("root")).start().await;
    let per_user = "[{actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]}]";
    let mut config = Envoy::config(server.ports.grpc, per_user);
    config.pointer_mut(Envoy::SERVICE).unwrap()["transport_socket"] = json!({"name": "tls", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        "common_tls_context": {"tls_certificates": [
            {"certificate_chain": {"filename": envoys.cert}, "private_key": {"filename": envoys.key}},
        ]},
    }});
    let envoy = Envoy::start(config).await;
    for status in [200, 200, 200, 429] {
        assert_eq!(envoy.get("/", &[("x-user", "a")]).await.status, status);
    }
}
