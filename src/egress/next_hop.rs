//! The ways to a receiver, in the order in which they are tried.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

use super::exchange::Post;
use crate::config::Proxy;

#[derive(Clone, Copy)]
pub struct NextHop {
    /// One of the receiver's.
    pub address: IpAddr,
    /// What the socket connects to: that address, or a proxy's.
    pub peer: SocketAddr,
}

/// `proxy` comes with its addresses.
pub fn next_hops(post: &Post<'_>, proxy: Option<(&Proxy, &[IpAddr])>) -> VecDeque<NextHop> {
    let mut hops = VecDeque::new();
    for address in alternate_families(post.addresses) {
        let hop = |peer, port| NextHop { address, peer: SocketAddr::new(peer, port) };
        match proxy {
            None => hops.push_back(hop(address, post.target.port())),
            Some((proxy, peers)) => hops.extend(alternate_families(peers).iter().map(|peer| hop(*peer, proxy.port))),
        }
    }
    hops
}

/// IPv6 and IPv4 take turns, and otherwise keep the resolver's order.
fn alternate_families(addresses: &[IpAddr]) -> VecDeque<IpAddr> {
    let starts_with_ipv6 = addresses.first().is_some_and(IpAddr::is_ipv6);
    let mut preferred = addresses.iter().filter(|address| address.is_ipv6() == starts_with_ipv6);
    let mut others = addresses.iter().filter(|address| address.is_ipv6() != starts_with_ipv6);
    let mut order = VecDeque::with_capacity(addresses.len());
    while order.len() < addresses.len() {
        order.extend(preferred.next().map(IpAddr::to_canonical));
        order.extend(others.next().map(IpAddr::to_canonical));
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_families_take_turns() {
        let parse = |text: &str| text.split(' ').map(|address| address.parse().unwrap()).collect::<Vec<IpAddr>>();
        for (given, wanted) in [
            ("::1 ::2 ::3 127.0.0.1", "::1 127.0.0.1 ::2 ::3"),
            ("127.0.0.1 127.0.0.2 ::1 ::2 ::3", "127.0.0.1 ::1 127.0.0.2 ::2 ::3"),
            ("::ffff:127.0.0.1", "127.0.0.1"),
        ] {
            assert_eq!(alternate_families(&parse(given)), parse(wanted));
        }
    }
}
