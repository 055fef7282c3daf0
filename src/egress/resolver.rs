//! A lookup for every attempt, with a deadline and no cache.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use url::Host;

/// Turns a name into addresses, and may block for any time. Tests pass their own.
pub type Lookup = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

pub fn system_lookup() -> Lookup {
    Arc::new(|name| Ok(dns_lookup::lookup_host(name)?.collect()))
}

pub struct Resolver {
    lookup: Lookup,
    runtime: Handle,
    under_way: Arc<Mutex<HashMap<String, Arc<Pending>>>>,
}

#[derive(Default)]
struct Pending {
    answers: Mutex<Option<Arc<[IpAddr]>>>,
    answered: Condvar,
}

impl Resolver {
    pub fn new(lookup: Lookup, runtime: Handle) -> Self {
        Self { lookup, runtime, under_way: Arc::default() }
    }

    /// `None` if there is no address by the deadline.
    pub fn resolve(&self, host: Host<&str>, deadline: Instant) -> Option<Arc<[IpAddr]>> {
        let pending = match host {
            Host::Ipv4(address) => return Some(Arc::new([address.into()])),
            Host::Ipv6(address) => return Some(Arc::new([address.into()])),
            Host::Domain(name) => self.join_or_start(name),
        };
        let mut answers = pending.answers.lock();
        pending.answered.wait_while_until(&mut answers, |answers| answers.is_none(), deadline);
        answers.clone().filter(|answers| !answers.is_empty())
    }

    /// `getaddrinfo` has no timeout, so it gets a thread that can be left behind. Sharing it means
    /// that a name server which hangs costs one thread for each name.
    fn join_or_start(&self, name: &str) -> Arc<Pending> {
        let mut under_way = self.under_way.lock();
        if let Some(pending) = under_way.get(name) {
            return pending.clone();
        }
        let pending = Arc::new(Pending::default());
        under_way.insert(name.to_owned(), pending.clone());
        drop(under_way);
        let (name, lookup, under_way, shared) =
            (name.to_owned(), self.lookup.clone(), self.under_way.clone(), pending.clone());
        self.runtime.spawn_blocking(move || {
            let found = catch_unwind(AssertUnwindSafe(|| lookup(&name))).ok().and_then(Result::ok);
            under_way.lock().remove(&name);
            *shared.answers.lock() = Some(found.unwrap_or_default().into());
            shared.answered.notify_all();
        });
        pending
    }
}
