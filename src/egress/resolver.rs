//! Name lookups. Nothing is cached.

use std::io;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime::Handle;
use url::Host;

use super::address::Own;

/// Turns a name into addresses, and may block for any time. Tests pass their own.
pub type Lookup = Arc<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

pub fn system_lookup() -> Lookup {
    Arc::new(|name| Ok(dns_lookup::lookup_host(name)?.collect()))
}

#[derive(Clone)]
pub struct Resolver {
    lookup: Lookup,
    runtime: Handle,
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
        Self { lookup, runtime }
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

    pub fn look_up_within(&self, host: Host, time: Duration) -> Answers {
        let (this, (found, answers)) = (self.clone(), mpsc::sync_channel(1));
        self.runtime.spawn_blocking(move || drop(found.send(this.look_up(&host))));
        answers.recv_timeout(time).unwrap_or_default()
    }
}
