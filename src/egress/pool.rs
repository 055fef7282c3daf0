//! Kept-alive connections. ureq's own pool knows hosts but not addresses, so it cannot pin.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::link::Link;

/// NAT gateways and firewalls forget idle connections without telling either end.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

pub struct Pool {
    capacity: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// Oldest first.
    by_origin: HashMap<String, Vec<(Link, Instant)>>,
    count: usize,
}

impl Idle {
    fn close_unless(&mut self, keep: impl Fn(Instant) -> bool) {
        self.by_origin.retain(|_, links| {
            links.retain(|(_, since)| keep(*since));
            !links.is_empty()
        });
        self.count = self.by_origin.values().map(Vec::len).sum();
    }
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, idle: Mutex::default() }
    }

    /// A live connection to one of `addresses`.
    pub fn take(&self, origin: &str, addresses: &[IpAddr]) -> Option<Link> {
        let is_answer = |link: &Link| addresses.iter().any(|address| address.to_canonical() == link.address());
        loop {
            let mut idle = self.idle.lock();
            let links = idle.by_origin.get_mut(origin)?;
            let (link, since) = links.remove(links.iter().rposition(|(link, _)| is_answer(link))?);
            idle.count -= 1;
            drop(idle);
            if since.elapsed() < MAX_IDLE_TIME && link.is_quiet() {
                return Some(link);
            }
        }
    }

    pub fn put(&self, origin: &str, link: Link) {
        let mut idle = self.idle.lock();
        if idle.count >= self.capacity {
            // Closing the oldest eighth at once spreads the cost of finding them.
            let mut times: Vec<_> = idle.by_origin.values().flatten().map(|(_, since)| *since).collect();
            let (_, &mut cutoff, _) = times.select_nth_unstable(self.capacity / 8);
            idle.close_unless(|since| since > cutoff);
        }
        idle.count += 1;
        match idle.by_origin.get_mut(origin) {
            Some(links) => links.push((link, Instant::now())),
            None => drop(idle.by_origin.insert(origin.to_owned(), vec![(link, Instant::now())])),
        }
    }

    pub fn sweep(&self) {
        self.idle.lock().close_unless(|since| since.elapsed() < MAX_IDLE_TIME);
    }
}
