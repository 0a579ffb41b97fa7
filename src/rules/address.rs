//! IP addresses and networks. An IPv4-mapped IPv6 address counts as IPv4 throughout.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use sha2::{Digest, Sha256};

/// A longer list of networks is cut short in its name, which goes into keys and metric labels.
const NAMED_IN_FULL: usize = 4;

/// Reads an address as proxies forward it: alone, or with a port, brackets, an IPv6 zone or spaces, which are dropped.
pub fn parse(value: &[u8]) -> Option<IpAddr> {
    const LONGEST: usize = 128;
    let text = str::from_utf8(Some(value).filter(|value| value.len() <= LONGEST)?).ok()?.trim_ascii();
    let is_port = |port: &str| port.parse::<u16>().is_ok();
    let host = match text.strip_prefix('[') {
        Some(rest) => {
            rest.split_once(']').filter(|(_, end)| end.is_empty() || end.strip_prefix(':').is_some_and(is_port))?.0
        }
        None => text.split_once(':').filter(|(_, port)| is_port(port)).map_or(text, |(host, _)| host),
    };
    let host = host.split_once('%').filter(|(host, _)| host.contains(':')).map_or(host, |(host, _)| host);
    Some(host.parse::<IpAddr>().ok()?.to_canonical())
}

/// Reads `10.0.0.0/8`, or an address alone. Bits past the prefix are kept.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let text = text.trim();
    let address: IpAddr = text.split('/').next()?.parse().ok()?;
    let network = if text.contains('/') { text.parse().ok()? } else { IpNet::from(address) };
    match (address.is_ipv6(), address.to_canonical(), network.prefix_len().checked_sub(96)) {
        (true, IpAddr::V4(mapped), Some(bits)) => Some(Ipv4Net::new(mapped, bits).ok()?.into()),
        _ => Some(network),
    }
}

/// A text of bounded length that tells one list of networks from any other.
pub fn name(networks: &[IpNet]) -> String {
    let mut names: Vec<_> = networks.iter().map(IpNet::to_string).collect();
    if names.len() > NAMED_IN_FULL {
        let digest = Sha256::digest(names.join(","));
        let hash = u64::from_be_bytes(std::array::from_fn(|i| digest[i]));
        names.truncate(1);
        names.push(format!("+{}#{hash:016x}", networks.len() - 1));
    }
    names.join(",")
}

/// How many leading bits of an address tell one counter from another.
#[derive(Clone, Copy, Debug)]
pub struct Prefixes {
    pub v4: u8,
    pub v6: u8,
}

impl Prefixes {
    pub fn network_of(self, address: IpAddr) -> IpNet {
        IpNet::new_assert(address, if address.is_ipv4() { self.v4 } else { self.v6 }).trunc()
    }
}
