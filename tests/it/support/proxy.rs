//! A TCP proxy that misbehaves on request. It runs on the test's runtime.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::free_port;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Sound,
    /// Replies arrive this much later.
    Slow(Duration),
    /// Nothing arrives, either way, and no connection closes. One that has lost bytes never works again.
    BlackHole,
    /// Requests arrive, but a reply closes its connection instead.
    LosingReplies,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
    _listener: AbortOnDropHandle<()>,
}

struct State {
    link: Link,
    target: u16,
    connections: JoinSet<io::Result<()>>,
}

impl Proxy {
    /// Forwards to a port on loopback.
    pub async fn to(target: u16) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let state = Arc::new(Mutex::new(State { link: Link::Sound, target, connections: JoinSet::new() }));
        let shared = Arc::clone(&state);
        let accept = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                shared.lock().connections.spawn(connect(client, Arc::clone(&shared)));
            }
        });
        Self { port, state, _listener: AbortOnDropHandle::new(accept) }
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn set(&self, link: Link) {
        self.state.lock().link = link;
    }

    /// Sends new connections elsewhere, as a changed DNS record or a virtual IP address does.
    pub fn retarget(&self, target: u16) {
        self.state.lock().target = target;
    }

    pub fn drop_connections(&self) {
        self.state.lock().connections.abort_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.drop_connections();
    }
}

async fn connect(mut client: TcpStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    let target = state.lock().target;
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let dead = AtomicBool::new(false);
    let link = || {
        let link = state.lock().link;
        dead.fetch_or(link == Link::BlackHole, Ordering::Relaxed);
        if dead.load(Ordering::Relaxed) { Link::BlackHole } else { link }
    };
    let outward = || if link() == Link::BlackHole { Link::BlackHole } else { Link::Sound };
    tokio::try_join!(carry(from_client, to_server, outward), carry(from_server, to_client, link)).map(drop)
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    link: impl Fn() -> Link,
) -> io::Result<()> {
    let (send, mut in_transit) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 16 * 1024];
        while let length @ 1.. = from.read(&mut buffer).await? {
            let delay = match link() {
                Link::Sound => None,
                Link::Slow(delay) => Some(delay),
                Link::BlackHole => continue,
                Link::LosingReplies => return Err(io::ErrorKind::ConnectionReset.into()),
            };
            send.send((delay.map(|delay| Instant::now() + delay), buffer[..length].to_vec())).ok();
        }
        Ok(())
    };
    let write = async {
        while let Some((due, bytes)) = in_transit.recv().await {
            if let Some(due) = due {
                sleep_until(due).await;
            }
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
