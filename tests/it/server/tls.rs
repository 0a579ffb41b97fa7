//! TLS on the gRPC listener, and the client configurations that xDS and Redis use.

use std::{fs, path::Path, process::Command, sync::Arc};

use hyper_util::rt::TokioIo;
use sluicegate::tls::{self, ClientFiles};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::Endpoint;

use super::BUCKETS;
use crate::support::{Authority, Client, Identity, Server, ServerBuilder, Verdict, eventually, tool};

fn serving(identity: &Identity) -> ServerBuilder {
    Server::with_rules(BUCKETS)
        .env("GRPC_SERVER_USE_TLS", "true")
        .env("GRPC_SERVER_TLS_CERT", &identity.cert)
        .env("GRPC_SERVER_TLS_KEY", &identity.key)
}

fn trusting(ca: &Path) -> ClientFiles {
    ClientFiles { ca: Some(ca.to_owned()), ..ClientFiles::default() }
}

fn showing(identity: &Identity, files: ClientFiles) -> ClientFiles {
    ClientFiles { identity: Some(tls::Identity { cert: identity.cert.clone(), key: identity.key.clone() }), ..files }
}

/// A client of `localhost`, which connects once.
fn client(server: &Server, files: &ClientFiles) -> Client {
    let (connector, address) = (TlsConnector::from(Arc::new(files.load().unwrap())), server.grpc_address());
    let mut connect = Some(async move {
        let socket = TcpStream::connect(address).await?;
        connector.connect("localhost".try_into().unwrap(), socket).await.map(TokioIo::new)
    });
    let connect = tower::service_fn(move |_| connect.take().expect("the connection was lost"));
    Client::over(Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect))
}

async fn is_served(server: &Server, files: &ClientFiles) -> bool {
    client(server, files).verdict("plenty=a").await == Verdict::Ok
}

#[tokio::test]
async fn skipping_the_name_still_verifies_the_chain() {
    let (ca, stranger) = (Authority::generate(), Authority::generate());
    let server = serving(&ca.issue(&["elsewhere.test"])).start().await;
    let any_name = |ca: &Authority| ClientFiles { skip_hostname_verification: true, ..trusting(&ca.cert) };
    assert!(!is_served(&server, &trusting(&ca.cert)).await);
    assert!(is_served(&server, &any_name(&ca)).await);
    assert!(!is_served(&server, &any_name(&stranger)).await);
    assert!(matches!(server.client().verdict("user=a").await, Verdict::Failed(_)), "plaintext is not served");
}

#[tokio::test]
async fn a_client_needs_a_certificate_from_the_ca_with_the_san() {
    let (ca, stranger) = (Authority::generate(), Authority::generate());
    let own = ca.issue(&["localhost"]);
    for san in ["envoy.mesh.test", "10.1.2.3", "spiffe://mesh.test/ns/a/sa/envoy"] {
        let server = serving(&own).env("GRPC_CLIENT_TLS_CACERT", &ca.cert).env("GRPC_CLIENT_TLS_SAN", san);
        let server = server.start().await;
        let with = async |identity| is_served(&server, &showing(&identity, trusting(&ca.cert))).await;
        assert!(with(ca.issue(&["other.test", san])).await, "{san}");
        assert!(!with(ca.issue(&["other.test", "10.1.2.4", "spiffe://mesh.test/ns/a/sa/envoy2"])).await, "{san}");
        assert!(!with(stranger.issue(&[san])).await, "{san}");
        assert!(!is_served(&server, &trusting(&ca.cert)).await, "{san}");
    }
}

#[tokio::test]
async fn certificates_and_cas_are_reloaded_once_they_fit_together() {
    let (old, new) = (Authority::generate(), Authority::generate());
    let (own, next) = (old.issue(&["localhost"]), new.issue(&["localhost"]));
    let client_ca = own.cert.with_extension("ca");
    fs::copy(&old.cert, &client_ca).unwrap();
    let server = serving(&own).env("GRPC_CLIENT_TLS_CACERT", &client_ca).start().await;
    let [old_client, new_client] = [&old, &new].map(|ca| showing(&ca.issue(&["envoy"]), trusting(&ca.cert)));
    let connected = client(&server, &old_client);
    assert_eq!(connected.verdict("plenty=a").await, Verdict::Ok);

    fs::copy(&next.cert, &own.cert).unwrap();
    server.wait_for_log("keeping the old TLS certificates").await;
    assert!(is_served(&server, &old_client).await);

    fs::copy(&next.key, &own.key).unwrap();
    fs::copy(&new.cert, &client_ca).unwrap();
    eventually("the new certificates", async || is_served(&server, &new_client).await).await;
    assert!(!is_served(&server, &ClientFiles { ca: new_client.ca, ..old_client }).await);
    assert_eq!(connected.verdict("plenty=a").await, Verdict::Ok);
}

#[tokio::test]
async fn a_pkcs1_key_works_also_as_windows_saves_it() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [
        "genrsa -traditional -out key.pem 2048",
        "req -x509 -key key.pem -out cert.pem -subj /CN=localhost -addext subjectAltName=DNS:localhost \
         -addext basicConstraints=CA:FALSE",
    ] {
        let output = Command::new(tool("openssl")).current_dir(&folder).args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let own = Identity { cert: folder.path().join("cert.pem"), key: folder.path().join("key.pem") };
    assert!(fs::read_to_string(&own.key).unwrap().contains("BEGIN RSA PRIVATE KEY"));
    for path in [&own.cert, &own.key] {
        fs::write(path, format!("\u{feff}{}", fs::read_to_string(path).unwrap().replace('\n', "\r\n"))).unwrap();
    }
    assert!(is_served(&serving(&own).start().await, &trusting(&own.cert)).await);
}

#[test]
fn a_bad_file_is_named_and_never_quoted() {
    let ca = Authority::generate();
    let (own, other) = (ca.issue(&["localhost"]), ca.issue(&["localhost"]));
    let error = |cert: &Path, key: &Path| {
        let identity = tls::Identity { cert: cert.to_owned(), key: key.to_owned() };
        format!("{:#}", tls::ServerFiles { identity, client_ca: None, client_san: None }.load().unwrap_err())
    };
    let (cert, key) = (own.cert.display(), own.key.display());
    assert_eq!(error(&own.key, &own.key), format!("{key} holds no PEM certificate"));
    assert_eq!(error(&own.cert, &own.cert), format!("{cert} holds no unencrypted PEM private key"));
    assert!(error(&other.cert, &own.key).starts_with(&format!("cannot use the key in {key}")));

    fs::write(&own.key, fs::read_to_string(&own.key).unwrap().replace('\n', " ")).unwrap();
    assert_eq!(error(&own.cert, &own.key), format!("{key} holds no unencrypted PEM private key"));
}
