//! A bridge with no way out, and a network namespace on it for each pod.

use std::{
    process::Command,
    sync::atomic::{AtomicU8, Ordering},
};

use crate::support::{output_of, tool};

/// The test's own address. Endpoints may not be on loopback, so the bridge has a range that is kept for examples.
pub const HOST: &str = "192.0.2.1";

fn run(line: &str) -> String {
    let mut words = line.split(' ');
    output_of(Command::new(tool(words.next().unwrap())).args(words))
}

pub fn create() {
    let is_isolated = std::process::id() == 1 && !run("ip -oneline address").contains("inet");
    assert!(is_isolated, "this test changes the network and the mounts: run it through tests/envoy-gateway");
    run("mount -t tmpfs run /run");
    run("ip link set lo up");
    run("ip link add pods up type bridge");
    run(&format!("ip address add {HOST}/24 dev pods"));
}

/// Returns the pod's address and the path of its namespace.
pub fn add_pod() -> (String, String) {
    static NEXT: AtomicU8 = AtomicU8::new(10);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let (name, address) = (format!("pod{number}"), format!("192.0.2.{number}"));
    run(&format!("ip netns add {name}"));
    run(&format!("ip link add {name} master pods up type veth peer name eth0 netns {name}"));
    for command in [&format!("address add {address}/24 dev eth0"), "link set eth0 up", "link set lo up"] {
        run(&format!("ip -netns {name} {command}"));
    }
    (address, format!("/run/netns/{name}"))
}
