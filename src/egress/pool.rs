//! Kept-alive connections. ureq's own pool knows hosts but not addresses, so it cannot pin.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use super::connection::Connection;

/// NAT gateways and firewalls forget idle connections without telling either end.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

/// An origin, the number of the TLS config that it was reached with, and its address.
type Peer = (Arc<str>, u64, IpAddr);

pub struct Pool {
    /// For idle connections and requests together, so the room that requests do not need keeps more connections alive.
    capacity: usize,
    requests: AtomicUsize,
    state: Mutex<State>,
}

/// Counts a request against the capacity until it is dropped.
pub struct Reservation<'a>(&'a Pool);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Both collections have the oldest connection first, so either end of either is found without a search.
#[derive(Default)]
struct State {
    by_number: LinkedHashMap<u64, Idle>,
    numbers_by_peer: HashMap<Peer, VecDeque<u64>>,
    next_number: u64,
}

struct Idle {
    connection: Connection,
    peer: Peer,
    since: Instant,
}

impl State {
    fn insert(&mut self, idle: Idle) {
        self.next_number += 1;
        self.numbers_by_peer.entry(idle.peer.clone()).or_default().push_back(self.next_number);
        self.by_number.insert(self.next_number, idle);
    }

    /// Removes the connection whose number `pop` takes from the peer's.
    fn remove(&mut self, peer: &Peer, pop: fn(&mut VecDeque<u64>) -> Option<u64>) -> Option<Idle> {
        let numbers = self.numbers_by_peer.get_mut(peer)?;
        let number = pop(numbers)?;
        if numbers.is_empty() {
            self.numbers_by_peer.remove(peer);
        }
        self.by_number.remove(&number)
    }

    fn remove_oldest_if(&mut self, should_go: impl FnOnce(&Idle) -> bool) -> Option<Idle> {
        let (_, oldest) = self.by_number.front()?;
        let peer = should_go(oldest).then(|| oldest.peer.clone())?;
        self.remove(&peer, VecDeque::pop_front)
    }
}

// Each method closes connections only after it has let go of the lock.
impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, requests: AtomicUsize::new(0), state: Mutex::default() }
    }

    /// Makes room for a request's connection, if need be by closing the one that has lain idle longest.
    pub fn reserve(&self) -> Reservation<'_> {
        let requests = self.requests.fetch_add(1, Ordering::Relaxed) + 1;
        let mut state = self.state.lock();
        let is_overfull = state.by_number.len() + requests > self.capacity;
        let evicted = state.remove_oldest_if(|_| is_overfull);
        drop(state);
        drop(evicted);
        Reservation(self)
    }

    /// A live connection to one of `addresses`.
    pub fn take(&self, origin: &Arc<str>, tls_config: u64, addresses: &[IpAddr]) -> Option<Connection> {
        for address in addresses {
            let peer = (origin.clone(), tls_config, address.to_canonical());
            loop {
                let newest = self.state.lock().remove(&peer, VecDeque::pop_back);
                let Some(idle) = newest else { break };
                if idle.since.elapsed() < MAX_IDLE_TIME && idle.connection.is_quiet() {
                    return Some(idle.connection);
                }
            }
        }
        None
    }

    /// The connection takes the room of its request.
    pub fn put(&self, origin: &Arc<str>, tls_config: u64, connection: Connection, _room: Reservation<'_>) {
        let peer = (origin.clone(), tls_config, connection.address);
        self.state.lock().insert(Idle { connection, peer, since: Instant::now() });
    }

    pub fn sweep(&self) {
        let mut expired = Vec::new();
        let mut state = self.state.lock();
        while let Some(idle) = state.remove_oldest_if(|idle| idle.since.elapsed() >= MAX_IDLE_TIME) {
            expired.push(idle);
        }
        state.by_number.shrink_to_fit();
        state.numbers_by_peer.shrink_to_fit();
        drop(state);
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_full_pool_closes_its_oldest_connection_and_gives_out_its_newest() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let [a, b] = ["a", "b"].map(Arc::<str>::from);
        let pool = Pool::new(4);
        let ends = [&a, &a, &b, &a, &a].map(|origin| {
            let socket = Arc::new(TcpStream::connect(address).unwrap());
            socket.set_nonblocking(true).unwrap();
            let end = socket.local_addr().unwrap();
            pool.put(origin, 0, Connection { socket, tls: None, address: address.ip() }, pool.reserve());
            end
        });
        let _running = pool.reserve();
        assert!(pool.take(&a, 1, &[address.ip()]).is_none());
        assert!(pool.take(&a, 0, &[[127, 0, 0, 2].into()]).is_none());
        let take = |origin| pool.take(origin, 0, &[address.ip()]).map(|taken| taken.socket.local_addr().unwrap());
        assert_eq!([&a, &a, &a, &b].map(take), [Some(ends[4]), Some(ends[3]), None, Some(ends[2])]);
        assert!(pool.state.lock().numbers_by_peer.is_empty());
    }
}
