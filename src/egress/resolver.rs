//! Name lookups. Nothing is cached.

use std::io;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use url::Host;

use super::address::Own;

/// Threads of the runtime that saves and tests may leave behind in a lookup.
pub const MOST_LOOKUPS_ASIDE: usize = 512;

/// Turns a name into addresses, and may block for any time. Tests pass their own.
pub type Lookup = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

pub fn system_lookup() -> Lookup {
    Arc::new(|name| Ok(dns_lookup::lookup_host(name)?.collect()))
}

#[derive(Clone)]
pub struct Resolver {
    lookup: Lookup,
    runtime: Handle,
    aside: Arc<Semaphore>,
}

/// What one lookup found, which is nothing if it failed.
#[derive(Default)]
pub struct Answers {
    pub(super) addresses: Vec<IpAddr>,
    /// Listing these costs as much as a lookup, so attempts that share one share this too.
    pub(super) own: Own,
}

impl Resolver {
    pub fn new(lookup: Lookup, runtime: Handle) -> Self {
        Self { lookup, runtime, aside: Arc::new(Semaphore::new(MOST_LOOKUPS_ASIDE)) }
    }

    /// `getaddrinfo` has no timeout, so this needs a thread that can be left behind.
    pub fn look_up(&self, host: &Host) -> Answers {
        let addresses = match host {
            Host::Ipv4(address) => vec![(*address).into()],
            Host::Ipv6(address) => vec![(*address).into()],
            Host::Domain(name) => {
                catch_unwind(AssertUnwindSafe(|| (self.lookup)(name))).ok().and_then(Result::ok).unwrap_or_default()
            }
        };
        Answers { addresses, own: Own::default() }
    }

    /// For callers outside the queue.
    pub fn look_up_within(&self, host: Host, time: Duration) -> Answers {
        let Ok(permit) = self.aside.clone().try_acquire_owned() else { return Answers::default() };
        let (this, (found, answers)) = (self.clone(), mpsc::sync_channel(1));
        self.runtime.spawn_blocking(move || drop((found.send(this.look_up(&host)), permit)));
        answers.recv_timeout(time).unwrap_or_default()
    }
}
