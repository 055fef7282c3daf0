//! The only code that reaches a receiver: URL and address rules, the resolver and the pinned client.

mod address;
mod link;
mod pool;
mod resolver;
mod target;
mod transport;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use link::Answer;
use link::{Link, Miss};
use pool::Pool;
use resolver::Resolver;
pub use resolver::{Answers, Lookup, MOST_LOOKUPS_ASIDE, system_lookup};
use rustls::ClientConfig;
pub use target::Target;
use ureq::http::HeaderMap;

use crate::config::Network;
use crate::model::Fault;
use crate::{Code, Result, tls};

/// How long saving a URL waits for its host to resolve.
const SAVE_LOOKUP_TIME: Duration = Duration::from_secs(3);
/// How long one of several addresses may take to connect before the next is tried.
const PATIENCE_PER_ADDRESS: Duration = Duration::from_secs(2);

pub struct Egress {
    network: Network,
    pub resolver: Resolver,
    tls: Arc<ClientConfig>,
    pool: Pool,
}

/// A URL that passed the rules.
pub struct Vetted {
    pub target: Target,
    pub warning: Option<String>,
}

pub struct Request<'a> {
    pub target: &'a Target,
    /// This attempt's lookup of the target's host.
    pub answers: &'a Answers,
    /// Called again if the request has to go on another connection.
    pub headers: &'a dyn Fn() -> Option<HeaderMap>,
    pub body: &'a [u8],
    pub deadline: Instant,
}

impl Egress {
    /// Keeps at most `max_idle` connections alive between attempts.
    pub fn new(network: &Network, lookup: Lookup, runtime: tokio::runtime::Handle, max_idle: usize) -> Result<Self> {
        // Seeding the TLS library's generator takes 20 ms, which the first attempt should not wait for.
        runtime.spawn_blocking(|| aws_lc_rs::rand::fill(&mut [0]));
        Ok(Self {
            network: network.clone(),
            resolver: Resolver::new(lookup, runtime),
            tls: tls::client_config(&tls::read_roots(network.ca_file.as_deref()).map_err(|e| e.at("network.ca_file"))?),
            pool: Pool::new(max_idle),
        })
    }

    /// Checks a URL that is about to be saved. `plain` asks for port 443 and no query.
    pub fn vet(&self, url: &str, plain: bool) -> Result<Vetted> {
        let refuse = |problem| Code::Invalid.error(problem).at("url");
        let target = Target::parse(url, plain, &self.network).map_err(refuse)?;
        let answers = self.resolver.look_up_within(target.host().to_owned(), SAVE_LOOKUP_TIME);
        self.check(&target, &answers).map_err(refuse)?;
        let warning = answers
            .addresses
            .is_empty()
            .then(|| "The host does not resolve yet. Deliveries will be retried until it does.".to_owned());
        Ok(Vetted { target, warning })
    }

    /// Checks a saved URL again, since the config may have changed.
    pub fn target(&self, url: &str, plain: bool) -> Option<Target> {
        Target::parse(url, plain, &self.network).ok()
    }

    fn check(&self, target: &Target, answers: &Answers) -> Result<(), &'static str> {
        let is_own = |address| answers.own.contains(address);
        answers.addresses.iter().try_for_each(|&address| address::check(address, target, &self.network, is_own))
    }

    pub fn post(&self, request: &Request<'_>) -> Result<Answer, Fault> {
        let (target, addresses) = (request.target, &request.answers.addresses);
        self.check(target, request.answers).map_err(|_| Fault::Blocked)?;
        if let Some(link) = self.pool.take(target.origin(), addresses) {
            match self.exchange(link, request) {
                // The receiver closed this connection while it lay idle, which is no failure of the receiver's.
                Err(Miss { unanswered: true, fault }) if fault != Fault::Timeout => {}
                outcome => return outcome.map_err(|miss| miss.fault),
            }
        }
        self.exchange(self.connect(request, addresses)?, request).map_err(|miss| miss.fault)
    }

    fn exchange(&self, link: Link, request: &Request<'_>) -> Result<Answer, Miss> {
        let answer = link.post(request)?;
        if link.is_reusable() {
            self.pool.put(request.target.origin(), link);
        }
        Ok(answer)
    }

    fn connect(&self, request: &Request<'_>, addresses: &[IpAddr]) -> Result<Link, Fault> {
        let mut fault = Fault::Dns;
        for (tried, &address) in addresses.iter().enumerate() {
            let now = Instant::now();
            let deadline = match addresses.len() - tried {
                1 => request.deadline,
                _ => now + (request.deadline.saturating_duration_since(now) / 2).min(PATIENCE_PER_ADDRESS),
            };
            let address = SocketAddr::new(address.to_canonical(), request.target.port());
            match Link::open(address, request.target, &self.tls, deadline) {
                Ok(link) => return Ok(link),
                // An address that answered with a bad certificate tells more than one that refused.
                Err(_) if fault == Fault::Tls => {}
                Err(next) => fault = next,
            }
        }
        Err(fault)
    }

    /// Closes connections that have lain idle for long.
    pub fn sweep(&self) {
        self.pool.sweep();
    }
}
