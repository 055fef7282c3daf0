//! TLS sessions to resume, which spares a handshake the check of the certificates.
//! rustls's own store takes all of its room at the start, and never gives any back.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use rustls::NamedGroup;
use rustls::client::{ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue};
use rustls::pki_types::ServerName;

const MOST_HOSTS: usize = 4096;
/// A host such as a chat service has the endpoints of many projects, and so gets many handshakes at once.
const MOST_TICKETS_PER_HOST: usize = 256;
/// Many servers forget a session after five minutes.
const LIFETIME: Duration = Duration::from_secs(300);

/// The host that was written longest ago is first.
#[derive(Default)]
pub struct Sessions(Mutex<LinkedHashMap<ServerName<'static>, Host>>);

struct Host {
    written_at: Instant,
    key_exchange: Option<NamedGroup>,
    tls12: Option<Box<Tls12ClientSessionValue>>,
    /// Each can be used once. Oldest first.
    tickets: VecDeque<Tls13ClientSessionValue>,
    /// A ticket holds the host's certificates, so only a host that runs out may keep more than one.
    ticket_limit: usize,
}

impl Sessions {
    fn write(&self, name: ServerName<'static>, change: impl FnOnce(&mut Host)) {
        let mut hosts = self.0.lock();
        let written_at = Instant::now();
        let new = || Host { written_at, key_exchange: None, tls12: None, tickets: VecDeque::new(), ticket_limit: 1 };
        let mut host = hosts.remove(&name).unwrap_or_else(new);
        host.written_at = written_at;
        change(&mut host);
        hosts.insert(name, host);
        if hosts.len() > MOST_HOSTS {
            hosts.pop_front();
        }
    }

    /// Forgets the hosts that have had no handshake for long.
    pub fn sweep(&self) {
        let mut hosts = self.0.lock();
        while hosts.front().is_some_and(|(_, host)| host.written_at.elapsed() > LIFETIME) {
            hosts.pop_front();
        }
        hosts.shrink_to_fit();
    }
}

impl ClientSessionStore for Sessions {
    fn set_kx_hint(&self, name: ServerName<'static>, group: NamedGroup) {
        self.write(name, |host| host.key_exchange = Some(group));
    }

    fn kx_hint(&self, name: &ServerName<'_>) -> Option<NamedGroup> {
        self.0.lock().get(&name.to_owned())?.key_exchange
    }

    fn set_tls12_session(&self, name: ServerName<'static>, session: Tls12ClientSessionValue) {
        self.write(name, |host| host.tls12 = Some(Box::new(session)));
    }

    fn tls12_session(&self, name: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        self.0.lock().get(&name.to_owned())?.tls12.as_deref().cloned()
    }

    fn remove_tls12_session(&self, name: &ServerName<'static>) {
        if let Some(host) = self.0.lock().get_mut(name) {
            host.tls12 = None;
        }
    }

    fn insert_tls13_ticket(&self, name: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        self.write(name, |host| {
            if host.tickets.len() == host.ticket_limit {
                host.tickets.pop_front();
            }
            host.tickets.reserve_exact(1);
            host.tickets.push_back(ticket);
        });
    }

    fn take_tls13_ticket(&self, name: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let mut hosts = self.0.lock();
        let host = hosts.get_mut(name)?;
        if host.tickets.is_empty() {
            host.ticket_limit = (host.ticket_limit + 1).min(MOST_TICKETS_PER_HOST);
        }
        host.tickets.pop_back()
    }
}

impl fmt::Debug for Sessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sessions")
    }
}
