//! A relay to a real Redis that changes some bytes of each request, so that Redis answers as another server would.

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Redis, free_port};

pub struct Rewriter {
    pub address: String,
    _task: AbortOnDropHandle<()>,
}

impl Rewriter {
    pub async fn start(redis: &Redis, from: &'static str, to: &'static str) -> Self {
        let (address, target) = (format!("127.0.0.1:{}", free_port()), redis.address());
        let listener = TcpListener::bind(&address).await.unwrap();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, target.clone(), from, to));
            }
        });
        Self { address, _task: AbortOnDropHandle::new(task) }
    }
}

/// A request is one write, and loopback delivers it whole.
async fn relay(mut client: TcpStream, target: String, from: &str, to: &str) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) = (client.split(), server.split());
    let pattern = regex::bytes::Regex::new(&regex::escape(from)).unwrap();
    let forward = async {
        let mut buffer = vec![0; 1 << 20];
        while let length @ 1.. = requests.read(&mut buffer).await? {
            let request = pattern.replace_all(&buffer[..length], regex::bytes::NoExpand(to.as_bytes()));
            to_server.write_all(&request).await?;
        }
        to_server.shutdown().await
    };
    tokio::try_join!(forward, io::copy(&mut replies, &mut to_client)).map(drop)
}
