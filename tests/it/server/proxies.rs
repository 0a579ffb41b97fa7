//! The recipes in `docs/proxies.md`, on the real programs.

use std::{fs, process::Command, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Process, Reply, Request, Server, Signal, clear_of_window_edge, free_port, get, post, tool};

const PAGE: &str = include_str!("../../../docs/proxies.md");

/// The first block in this language after a heading.
fn block(heading: &str, language: &str) -> &'static str {
    let section = PAGE.split_once(&format!("{heading}\n")).unwrap().1;
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

struct Site {
    proxy: Process,
    server: Server,
    port: u16,
    _application: AbortOnDropHandle<std::io::Result<()>>,
    _folder: TempDir,
}

impl Site {
    /// Runs `program` in a folder with `files`, in which the page's ports become free ones on loopback.
    async fn start(program: &str, arguments: &str, files: &[(&str, &str)]) -> Self {
        let server = Server::with_rules(block("and Caddy", "yaml")).env("RATELIMIT_HEADERS", "ietf").start().await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (application, port) = (listener.local_addr().unwrap().to_string(), free_port());
        let hello = axum::Router::new().fallback(async |body: String| format!("hello{body}"));
        let _application = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, hello).into_future()));

        let folder = TempDir::new().unwrap();
        for (name, text) in files {
            let text = text.replace("8000", &port.to_string()).replace("127.0.0.1:3000", &application);
            let text = text.replace("127.0.0.1:8080", &format!("127.0.0.1:{}", server.ports.http));
            fs::write(folder.path().join(name), text).unwrap();
        }
        let mut command = Command::new(tool(program));
        command.current_dir(&folder).env_clear().env("HOME", folder.path()).args(arguments.split(' '));
        let site = Self { proxy: Process::spawn(command), server, port, _application, _folder: folder };
        // With two users it is refused uncharged, once the proxy has loaded its routes.
        let two_users = b"X-User-Id: a\r\nX-User-Id: b";
        site.proxy.wait_until("the proxy", async || matches!(site.raw(two_users).await, Some(400 | 500))).await;
        clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(60)).await;
        site
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        get(&self.url(path), headers).await.unwrap()
    }

    /// The status of a request with these header lines.
    async fn raw(&self, headers: &[u8]) -> Option<u16> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).await.ok()?;
        let _ = socket.write_all(&[b"GET / HTTP/1.1\r\nHost: a.test\r\n", headers, b"\r\n\r\n"].concat()).await;
        let mut start = [0; 12];
        socket.read_exact(&mut start).await.ok()?;
        str::from_utf8(&start[9..]).ok()?.parse().ok()
    }

    async fn remaining(&self, descriptor: &str) -> u32 {
        self.server.client().remaining(Request::new(descriptor).domain("api")).await
    }

    /// The test is the load balancer, and passes on a client's claim before its address.
    async fn assert_finds_client(&self) {
        assert_eq!(self.get("/", &[("x-forwarded-for", "10.0.0.1, 203.0.113.9")]).await.status, 200);
        assert_eq!(self.remaining("remote_address=203.0.113.9").await, 9);
    }

    async fn assert_limits(&self, tells_those_that_pass: bool) {
        let (ada, policy) = ([("x-user-id", "ada")], r#""user";q=3;w=3600, "address";q=10;w=3600"#);
        let first = post(&self.url("/a"), &ada, " world").await.unwrap();
        assert_eq!((first.status, &*first.body), (200, "hello world"));
        assert_eq!(first.header("ratelimit-policy"), tells_those_that_pass.then_some(policy));
        assert_eq!(
            first.header("ratelimit").is_some_and(|it| it.starts_with(r#""user";r=2;t="#)),
            tells_those_that_pass
        );
        for _ in 0..2 {
            assert_eq!(self.get("/", &ada).await.status, 200);
        }
        let refused = self.get("/index.html?domain=other&refuse_with=200&d=user=x", &ada).await;
        assert_eq!((refused.status, refused.header("ratelimit-policy")), (429, Some(policy)));
        let types: Vec<_> = refused.headers.get_all("content-type").iter().collect();
        assert_eq!(types, ["application/json"]);
        let wait: u64 = refused.header("retry-after").unwrap().parse().unwrap();
        let body: Value = serde_json::from_str(&refused.body).unwrap();
        assert_eq!(body, json!({"error": "rate limited", "limit": "user", "retry_after": wait}));

        // A client's claims do not change its address, and its user's name adds no descriptor.
        for i in 0..9 {
            let (claim, user) = (format!("203.0.113.{i}"), format!("u{i}&d=remote_address=x,user={{host}}"));
            let names = ["x-forwarded-for", "x_forwarded_for", "x-real-ip", "remote_address", "remote-address"];
            let mut headers = names.map(|name| (name, &*claim)).to_vec();
            headers.push(("x-user-id", &user));
            assert_eq!(self.get("/", &headers).await.status, if i < 7 { 200 } else { 429 }, "request {i}");
        }
        assert_eq!(self.remaining("remote_address=127.0.0.1").await, 0);

        // Nor does anything else that it sends get it through.
        let many: String = (0..150).map(|i| format!("X-{i}: a\r\n")).collect();
        let large: String = (0..10).map(|i| format!("X-{i}: {}\r\n", "a".repeat(7_000))).collect();
        for headers in [
            &b"X-User-Id: \xff\xfe"[..],
            b"X-User-Id: a\x01b",
            b"X-User-Id:",
            b"X-Forwarded-For: ,,\r\nX-Forwarded-For: 1.2.3.4",
            b"Connection: X-Forwarded-For",
            many.trim_end().as_bytes(),
            large.trim_end().as_bytes(),
        ] {
            let status = self.raw(headers).await;
            assert!(status.is_none_or(|it| it >= 400), "{status:?} for {:.60}", String::from_utf8_lossy(headers));
        }

        self.server.signal(Signal::KILL);
        self.server.exited().await;
        assert!(matches!(self.get("/", &[]).await.status, 500 | 502));
    }
}

async fn nginx(recipe: &str) -> Site {
    let recipe = recipe.replace("listen 8000", "listen 127.0.0.1:8000");
    let folders =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};")).concat();
    let main = "daemon off; master_process off; user root; pid pid; events {}";
    let config = format!("{main} http {{ access_log off; {folders} {recipe} }}");
    Site::start("nginx", "-p . -e stderr -c nginx.conf", &[("nginx.conf", &config)]).await
}

async fn traefik(entry_point: &str, recipe: &str) -> Site {
    let config = format!(
        "{{global: {{checkNewVersion: false, sendAnonymousUsage: false}}, providers: {{file: {{filename: routes.yaml}}}},
          entryPoints: {{web: {{address: '127.0.0.1:8000', {entry_point}}}}}}}"
    );
    Site::start("traefik", "--configFile=traefik.yaml", &[("traefik.yaml", &config), ("routes.yaml", recipe)]).await
}

async fn caddy(options: &str, recipe: &str) -> Site {
    let config = format!("{{\nadmin off\nauto_https off\ndefault_bind 127.0.0.1\n{options}\n}}\n{recipe}");
    Site::start("caddy", "run --config Caddyfile", &[("Caddyfile", &config)]).await
}

#[tokio::test]
async fn the_nginx_recipe_limits() {
    let recipe = block("## nginx", "nginx");
    nginx(recipe).await.assert_limits(true).await;
    nginx(&format!("set_real_ip_from 127.0.0.1; real_ip_header X-Forwarded-For; {recipe}"))
        .await
        .assert_finds_client()
        .await;
}

#[tokio::test]
async fn the_traefik_recipe_limits() {
    let recipe = block("## Traefik", "yaml");
    traefik("", recipe).await.assert_limits(false).await;
    let recipe = recipe.replace("remote_address", "remote_address&trusted_hops=1\n        trustForwardHeader: true");
    traefik("forwardedHeaders: {trustedIPs: [127.0.0.1]}", &recipe).await.assert_finds_client().await;
}

#[tokio::test]
async fn the_caddy_recipe_limits() {
    let recipe = block("## Caddy", "caddyfile");
    caddy("", recipe).await.assert_limits(true).await;
    caddy("servers {\ntrusted_proxies static 127.0.0.1\ntrusted_proxies_strict\n}", recipe)
        .await
        .assert_finds_client()
        .await;
}
