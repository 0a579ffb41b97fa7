//! Ports that nothing else will take, not even while their server is down.
//!
//! They lie below the range from which the kernel deals ports. Test processes share them out in blocks: to hold a
//! block is to have bound its first number in UDP.

use std::{
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
};

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

const BLOCK: u16 = 50;
const BLOCKS: Range<u16> = 10_000 / BLOCK..20_000 / BLOCK;
/// A Cluster node also listens this far above its port.
const CLUSTER_BUS: u16 = 10_000;

static HELD: Mutex<Vec<(UdpSocket, Range<u16>)>> = Mutex::new(Vec::new());

pub fn free_port() -> u16 {
    let mut held = HELD.lock();
    loop {
        let unused = |&port: &u16| is_unused(port) && is_unused(port + CLUSTER_BUS);
        if let Some(port) = held.last_mut().and_then(|(_, ports)| ports.find(unused)) {
            return port;
        }
        let first = rand::random_range(BLOCKS) * BLOCK;
        if let Ok(claim) = UdpSocket::bind((Ipv4Addr::LOCALHOST, first)) {
            held.push((claim, first + 1..first + BLOCK));
        }
    }
}

/// Binds without listening, since a child that another thread is starting would keep a listener open for a moment.
fn is_unused(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).is_ok()
}
