//! A lookup for every attempt, with a deadline and no cache.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, PoisonError};
use std::time::Instant;

use parking_lot::Mutex;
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

/// A lookup that may still be under way.
// The standard library's condition variable wakes all waiters in one system call.
#[derive(Default)]
pub struct Pending {
    answers: std::sync::Mutex<Option<Arc<[IpAddr]>>>,
    answered: Condvar,
}

impl Pending {
    /// `None` if there is no address by the deadline.
    pub fn wait(&self, deadline: Instant) -> Option<Arc<[IpAddr]>> {
        let time = deadline.saturating_duration_since(Instant::now());
        let (answers, _) =
            self.answered.wait_timeout_while(self.answers.lock().ok()?, time, |answers| answers.is_none()).ok()?;
        answers.clone().filter(|answers| !answers.is_empty())
    }
}

impl Resolver {
    pub fn new(lookup: Lookup, runtime: Handle) -> Self {
        Self { lookup, runtime, under_way: Arc::default() }
    }

    /// Does not block.
    pub fn start(&self, host: Host<&str>) -> Arc<Pending> {
        let literal = match host {
            Host::Ipv4(address) => IpAddr::from(address),
            Host::Ipv6(address) => IpAddr::from(address),
            Host::Domain(name) => return self.join_or_start(name),
        };
        Arc::new(Pending { answers: Some([literal].into()).into(), answered: Condvar::new() })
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
            *shared.answers.lock().unwrap_or_else(PoisonError::into_inner) = Some(found.unwrap_or_default().into());
            shared.answered.notify_all();
        });
        pending
    }
}
