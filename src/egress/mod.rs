//! The only code that reaches a receiver: URL and address rules, the resolver and the pinned client.
//!
//! | File | Its one job |
//! |---|---|
//! | `target`, `address`, `vet` | The rules for URLs and for addresses, and the checks of what is saved |
//! | `auth`, `oauth2`, `tokens` | An endpoint's credentials, the token server's protocol, and the tokens in hand |
//! | `resolver`, `next_hop`, `dial`, `proxy` | From a name to a connection, directly or through a tunnel |
//! | `tls_configs`, `sessions`, `handshake`, `tls_stream` | TLS |
//! | `connection`, `pool` | Sockets, and those that are kept alive |
//! | `exchange`, `transport`, `head`, `echo` | One request and its answer, and hiding the credentials that it repeats |
//! | `abort`, `promise`, `failure` | Ending an attempt, waiting for another thread, and naming what went wrong |

mod abort;
mod address;
mod auth;
mod connection;
mod dial;
mod echo;
mod exchange;
mod failure;
mod handshake;
mod head;
mod next_hop;
mod oauth2;
mod pool;
mod promise;
mod proxy;
mod resolver;
mod sessions;
mod target;
mod tls_configs;
mod tls_stream;
mod tokens;
mod transport;
mod vet;

use std::net::IpAddr;
use std::time::Instant;

pub use abort::Abort;
use address::{OwnAddresses, Refusal};
use connection::Connection;
use dial::Dialer;
pub use exchange::Answer;
use exchange::{Outcome, Post};
use head::HeadParser;
pub use head::{Framing, Head, parse_head};
use pool::{Pool, Reservation};
use resolver::Resolver;
pub use resolver::{Addresses, Lookup, MOST_LOOKUPS_ASIDE, system_lookup};
pub use target::{Target, have_same_host};
use tls_configs::TlsConfigs;
use tokens::Tokens;
use ureq::http::HeaderMap;
pub use vet::{Vetted, certificate_expiry, vet_tls};

use crate::config::{Network, Proxy};
use crate::model::{Endpoint, EndpointId, Reason};
use crate::{Error, Result, tls};

pub struct Egress {
    network: Network,
    pub resolver: Resolver,
    own_addresses: OwnAddresses,
    dialer: Dialer,
    pool: Pool,
    tls_configs: TlsConfigs,
    tokens: Tokens,
}

/// What a URL is held to, beyond the rules for all.
#[derive(Clone, Copy, Default)]
pub struct UrlRules {
    /// Port 443 and no query.
    pub plain: bool,
    /// A link's user chose it.
    pub saved_by_link: bool,
}

pub struct Request<'a> {
    pub endpoint: &'a Endpoint,
    pub target: &'a Target,
    /// This attempt's lookup of the target's host.
    pub addresses: &'a Addresses,
    /// Called again if the request has to go on another connection.
    pub headers: &'a dyn Fn() -> Option<HeaderMap>,
    pub body: &'a [u8],
    pub deadline: Instant,
    pub abort: &'a Abort,
}

impl Egress {
    /// Keeps connections alive between attempts, up to `max_connections` with those that are in use.
    pub fn new(
        network: &Network,
        lookup: Lookup,
        runtime: tokio::runtime::Handle,
        max_connections: usize,
    ) -> Result<Self> {
        // Seeding the TLS library's generator takes 20 ms, which the first attempt should not wait for.
        runtime.spawn_blocking(|| aws_lc_rs::rand::fill(&mut [0]));
        let roots = tls::read_roots(network.ca_file.as_deref()).map_err(|error| error.at("network.ca_file"))?;
        check_source_address(network)?;
        Ok(Self {
            network: network.clone(),
            resolver: Resolver::new(lookup, runtime),
            own_addresses: OwnAddresses::default(),
            dialer: Dialer::new(network.source_address),
            pool: Pool::new(max_connections),
            tls_configs: TlsConfigs::new(tls::UsualTrust::new(&roots)),
            tokens: Tokens::default(),
        })
    }

    /// Checks a saved URL again, since the config may have changed.
    pub fn target(&self, url: &str, rules: UrlRules) -> Option<Target> {
        Target::parse(url, rules, &self.network).ok()
    }

    fn check(&self, target: &Target, addresses: &[IpAddr]) -> Result<(), Refusal> {
        let is_own = |address| self.own_addresses.contains(address);
        addresses.iter().try_for_each(|&address| address::check(address, target, &self.network, is_own))
    }

    /// What a lookup found, if a request for `target` may go to all of it.
    fn checked<'a>(&self, target: &Target, found: &'a Addresses) -> Result<&'a [IpAddr], Reason> {
        let addresses = found.get()?;
        self.check(target, addresses).map_err(|refusal| refusal.reason)?;
        Ok(addresses)
    }

    pub fn post(&self, request: &Request<'_>) -> Result<Answer, Reason> {
        let settings = &request.endpoint.settings;
        let addresses = self.checked(request.target, request.addresses)?;
        let tls = self.tls_configs.get(settings.tls.as_ref())?;
        let post = Post::new(request, addresses, &tls);
        let mut result = match &settings.auth {
            Some(auth) => self.send_with(auth, request, post),
            None => self.send(&post),
        };
        if let Ok(answer) = &mut result {
            echo::hide(settings.headers.values().map(String::as_bytes), answer);
        }
        let has_certificate = settings.tls.as_ref().is_some_and(|tls| tls.certificate.is_some());
        result.map_err(|reason| match request.abort.explain(reason) {
            Reason::ClientCertificateRequired if has_certificate => Reason::ClientCertificateRefused,
            reason => reason,
        })
    }

    fn send(&self, post: &Post<'_>) -> Result<Answer, Reason> {
        let idle = self.pool.take(post.target.origin(), post.tls.number, post.addresses);
        let room = self.pool.reserve();
        if let Some(connection) = idle {
            post.abort.watch(&connection.socket)?;
            match exchange::run(connection, HeadParser::for_reused_connection(), post) {
                // The receiver closed this connection as it lay idle, which is no failure of the receiver's.
                Outcome::Dropped(_) => {}
                outcome => return self.finish(outcome, post, room),
            }
        }
        let connection = match &self.network.proxy {
            Some(proxy) => self.connect_through(proxy, post)?,
            None => self.dialer.connect(post, None)?,
        };
        self.finish(exchange::run(connection, HeadParser::default(), post), post, room)
    }

    fn connect_through(&self, proxy: &Proxy, post: &Post<'_>) -> Result<Connection, Reason> {
        let found = self.resolver.look_up_until(proxy.host.clone(), post.deadline, post.abort);
        let addresses = found.get().map_err(|_| Reason::ProxyUnreachable)?;
        // The proxy's traffic to itself skips its firewall, just as ours does.
        let is_proxy = |address| addresses.contains(&address);
        for &address in post.addresses {
            address::check(address, post.target, &self.network, is_proxy).map_err(|refusal| refusal.reason)?;
        }
        self.dialer.connect(post, Some((proxy, addresses)))
    }

    fn finish(&self, outcome: Outcome, post: &Post<'_>, room: Reservation<'_>) -> Result<Answer, Reason> {
        match outcome {
            Outcome::Answered(answer, connection) => {
                if let Some(connection) = connection
                    && post.abort.release()
                {
                    self.pool.put(post.target.origin(), post.tls.number, connection, room);
                }
                Ok(answer)
            }
            Outcome::Dropped(reason) | Outcome::Failed(reason) => Err(reason),
        }
    }

    /// The endpoint's next attempt fetches a new token.
    pub fn forget_token(&self, endpoint: EndpointId) {
        self.tokens.forget(endpoint);
    }

    /// Frees the connections, TLS sessions and tokens that have lain idle for long.
    pub fn sweep(&self) {
        self.pool.sweep();
        self.tls_configs.sweep();
        self.tokens.sweep();
    }
}

/// Fails if this machine cannot send from `network.source_address`.
pub fn check_source_address(network: &Network) -> Result<()> {
    let Some(source) = network.source_address else { return Ok(()) };
    connection::new_socket(source, Some(source)).map(drop).map_err(|error| {
        let problem = format_args!("cannot send from {source} ({error}); give an address that `ip address` lists");
        Error::invalid("network.source_address", problem)
    })
}
