//! Connects to the first of a host's addresses that works, after RFC 8305: each starts shortly
//! after the one before, and those that have started go on meanwhile. A proxy's tunnel and TLS are part of the race.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connection::{Connection, new_socket, wait_for_any};
use super::exchange::Post;
use super::failure;
use super::handshake::Handshaker;
use super::next_hop::{NextHop, next_hops};
use super::proxy::Tunnel;
use crate::config::Proxy;
use crate::model::{Fault, Reason};

/// How long the first address has to itself.
const HEAD_START: Duration = Duration::from_millis(250);
/// The other addresses start within this time, unless that would bring them closer than `SHORTEST_GAP`.
const LATER_STARTS: Duration = Duration::from_millis(500);
const SHORTEST_GAP: Duration = Duration::from_millis(20);
/// A handshake takes up to two round trips. A distant host gets this many before another is tried.
const ROUND_TRIPS_FOR_TLS: u32 = 3;
/// An attempt may always have this many sockets. Any more come from a shared stock, so that hosts
/// with many silent addresses cannot use up our descriptors.
const OWN_SOCKETS: usize = 2;
const MOST_SOCKETS: usize = 16;
const SHARED_SOCKETS: usize = 128;
/// With no socket to spare, an address that has had this long makes way for the next.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Dialer {
    source: Option<IpAddr>,
    handshaker: Handshaker,
    shared_sockets: Semaphore,
}

/// A next hop that is being tried.
struct Candidate {
    connection: Connection,
    /// Set once a proxy has been asked for it.
    tunnel: Option<Tunnel>,
    started_at: Instant,
}

struct Race<'a> {
    dialer: &'a Dialer,
    post: &'a Post<'a>,
    proxy: Option<&'a Proxy>,
    untried: VecDeque<NextHop>,
    /// Oldest first.
    candidates: Vec<Candidate>,
    permits: Vec<SemaphorePermit<'a>>,
    gap: Duration,
    next_start: Instant,
    failure: Option<Reason>,
}

impl Dialer {
    pub fn new(source: Option<IpAddr>) -> Self {
        Self { source, handshaker: Handshaker::default(), shared_sockets: Semaphore::new(SHARED_SOCKETS) }
    }

    /// `proxy` comes with its addresses.
    // Not inlined, so that its locals are not on the stack while ureq runs.
    #[inline(never)]
    pub fn connect(&self, post: &Post<'_>, proxy: Option<(&Proxy, &[IpAddr])>) -> Result<Connection, Reason> {
        let mut hops = next_hops(post, proxy);
        // Receivers list the source address in their firewalls, so the other family is no way out.
        hops.retain(|hop| self.source.is_none_or(|source| source.is_ipv4() == hop.peer.is_ipv4()));
        if hops.is_empty() {
            return Err(Reason::WrongAddressFamily);
        }
        let race = Race {
            dialer: self,
            post,
            proxy: proxy.map(|(proxy, _)| proxy),
            gap: (LATER_STARTS / hops.len() as u32).clamp(SHORTEST_GAP, HEAD_START),
            untried: hops,
            candidates: Vec::new(),
            permits: Vec::new(),
            next_start: Instant::now(),
            failure: None,
        };
        race.run()
    }

    fn start(&self, hop: NextHop) -> Result<Connection, Reason> {
        let socket = new_socket(hop.peer.ip(), self.source).map_err(|error| failure::while_binding(&error))?;
        Connection::start(socket, hop.peer, hop.address).map_err(|error| failure::while_connecting(&error))
    }
}

impl Race<'_> {
    fn run(mut self) -> Result<Connection, Reason> {
        let deadline = self.post.deadline;
        loop {
            if self.post.abort.is_aborted() {
                return Err(Reason::CutShort);
            }
            let now = Instant::now();
            if now >= deadline {
                self.fail(self.timeout());
                break;
            }
            if !self.untried.is_empty() && now >= self.next_start {
                self.start_next(now);
                continue;
            }
            if self.candidates.is_empty() {
                break;
            }
            let until = if self.untried.is_empty() { deadline } else { deadline.min(self.next_start) };
            let Some(ready) = self.wait(until)? else { continue };
            match self.advance(ready) {
                Ok(Some(connection)) => return Ok(connection),
                Ok(None) => {}
                Err(reason) => self.fail(reason),
            }
        }
        Err(self.failure.unwrap_or(Reason::Unreachable))
    }

    fn start_next(&mut self, now: Instant) {
        if let Err(later) = self.make_room(now) {
            self.next_start = later;
            return;
        }
        let Some(hop) = self.untried.pop_front() else { return };
        let started = self.dialer.start(hop).map_err(|reason| self.blame_peer(reason));
        let started = started.and_then(|connection| self.post.abort.watch(&connection.socket).map(|()| connection));
        match started {
            Ok(connection) => {
                self.next_start = now + if self.candidates.is_empty() { HEAD_START } else { self.gap };
                self.candidates.push(Candidate { connection, tunnel: None, started_at: now });
            }
            Err(reason) => self.fail(reason),
        }
    }

    /// Finds a socket for one more candidate, or says when to ask again.
    fn make_room(&mut self, now: Instant) -> Result<(), Instant> {
        let open = self.candidates.len();
        if open < OWN_SOCKETS + self.permits.len() {
            return Ok(());
        }
        if open < MOST_SOCKETS
            && let Ok(permit) = self.dialer.shared_sockets.try_acquire()
        {
            self.permits.push(permit);
            return Ok(());
        }
        // The first address that connected is never the one to go.
        let unconnected = self.candidates.iter().position(|candidate| candidate.connection.tls.is_none());
        let weakest = unconnected.unwrap_or(1);
        let goes_at = self.candidates[weakest].started_at + PATIENCE;
        if now < goes_at {
            return Err(goes_at);
        }
        self.candidates.remove(weakest);
        self.fail(self.timeout());
        Ok(())
    }

    /// The index of a candidate that can take a step.
    fn wait(&self, until: Instant) -> Result<Option<usize>, Reason> {
        let mut sockets = Vec::with_capacity(self.candidates.len());
        for Candidate { connection, tunnel, .. } in &self.candidates {
            let awaits_reply = connection.tls.as_ref().map_or(tunnel.is_some(), |tls| !tls.has_output());
            sockets.push(PollFd::new(&connection.socket, if awaits_reply { PollFlags::IN } else { PollFlags::OUT }));
        }
        wait_for_any(&mut sockets, until).map_err(|_| Reason::SenderOverloaded)
    }

    /// Returns the candidate's connection if it is ready for a request. A candidate that fails is dropped.
    fn advance(&mut self, index: usize) -> Result<Option<Connection>, Reason> {
        let mut candidate = self.candidates.remove(index);
        if candidate.connection.tls.is_some() {
            candidate.connection = self.dialer.handshaker.advance(candidate.connection, self.post.deadline)?;
        } else if self.reach_receiver(&mut candidate)? {
            if !self.post.target.is_https() {
                return Ok(Some(candidate.connection));
            }
            let round_trip = candidate.started_at.elapsed();
            candidate.connection = self.dialer.handshaker.begin(candidate.connection, self.post)?;
            let allowance = (round_trip * ROUND_TRIPS_FOR_TLS).min(PATIENCE);
            self.next_start = self.next_start.max(Instant::now() + allowance);
        }
        if candidate.connection.tls.as_ref().is_some_and(|tls| !tls.is_handshaking()) {
            return Ok(Some(candidate.connection));
        }
        self.candidates.insert(index, candidate);
        Ok(None)
    }

    /// Takes a step that comes before TLS. Returns whether the socket now leads to the receiver.
    fn reach_receiver(&self, Candidate { connection, tunnel, .. }: &mut Candidate) -> Result<bool, Reason> {
        let target = self.post.target;
        if let Some(tunnel) = tunnel {
            return tunnel.advance(connection, target.is_https());
        }
        check_connected(connection, target.is_https()).map_err(|reason| self.blame_peer(reason))?;
        let Some(proxy) = self.proxy else { return Ok(true) };
        *tunnel = Some(Tunnel::request(proxy, connection, SocketAddr::new(connection.address, target.port()))?);
        Ok(false)
    }

    /// A failure to connect to a proxy says nothing about the receiver.
    fn blame_peer(&self, reason: Reason) -> Reason {
        match reason {
            _ if self.proxy.is_none() || reason.is_senders_fault() => reason,
            Reason::HandshakeClosed | Reason::Reset => Reason::ProxyFailed,
            _ => Reason::ProxyUnreachable,
        }
    }

    /// Blames the step that the furthest candidate is waiting for.
    fn timeout(&self) -> Reason {
        let any = |has_reached: fn(&Candidate) -> bool| self.candidates.iter().any(has_reached);
        if self.proxy.is_none() || self.candidates.is_empty() || any(|candidate| candidate.connection.tls.is_some()) {
            Reason::ConnectTimeout
        } else if any(|candidate| candidate.tunnel.is_some()) {
            Reason::ProxyTimeout
        } else {
            Reason::ProxyUnreachable
        }
    }

    /// Keeps the most telling reason, and lets the next address start at once.
    fn fail(&mut self, reason: Reason) {
        if self.failure.is_none_or(|kept| weight(reason) > weight(kept)) {
            self.failure = Some(reason);
        }
        self.next_start = Instant::now();
    }
}

fn check_connected(connection: &Connection, is_https: bool) -> Result<(), Reason> {
    use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
    match connection.socket.take_error() {
        Ok(None) => Ok(()),
        // The host accepted, and hung up before we looked.
        Ok(Some(error)) if matches!(error.kind(), ConnectionReset | BrokenPipe) => {
            Err(if is_https { Reason::HandshakeClosed } else { Reason::Reset })
        }
        Ok(Some(error)) | Err(error) => Err(failure::while_connecting(&error)),
    }
}

/// A bad certificate tells more than silence or a refusal. Having no route to one family is ordinary.
fn weight(reason: Reason) -> u8 {
    match (reason, reason.fault()) {
        (Reason::Unreachable | Reason::ProxyUnreachable, _) => 0,
        (_, Fault::Connect) => 1,
        (_, Fault::Timeout) => 2,
        (Reason::HandshakeClosed, _) => 3,
        _ => 4,
    }
}
