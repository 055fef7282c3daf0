//! One connection to one checked address, with a ureq agent that can use no other.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::ClientConfig;
use ureq::Agent;
use ureq::config::Config;
use ureq::http::{self, Uri};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{ConnectionDetails, Connector, NextTimeout};

use super::transport::{Connection, Wire, fault_of};
use super::{Request, Target};
use crate::model::Fault;

const KEPT_BODY_BYTES: u64 = 1024;
/// The status decides the outcome, so an answer's body gets only this much time and room. Reading
/// it to the end is what lets the connection be used again.
const BODY_TIME: Duration = Duration::from_millis(500);
const BODY_BYTES: u64 = 128 << 10;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("hooklite/", env!("CARGO_PKG_VERSION")))
        .max_idle_age(Duration::from_secs(3600))
        .build()
});

pub struct Answer {
    pub status: u16,
    pub retry_after: Option<String>,
    /// The first 1 KiB.
    pub body: Vec<u8>,
}

pub struct Miss {
    pub fault: Fault,
    /// Not one byte of an answer came.
    pub unanswered: bool,
}

pub struct Link {
    agent: Agent,
    wire: Arc<Wire>,
    address: IpAddr,
}

impl Link {
    pub fn open(
        address: SocketAddr,
        target: &Target,
        tls: &Arc<ClientConfig>,
        deadline: Instant,
    ) -> Result<Self, Fault> {
        let connection = Connection::open(address, target, tls, deadline)?;
        let wire = connection.wire();
        let agent = Agent::with_parts(CONFIG.clone(), OnlyThis(Mutex::new(Some(connection))), AlreadyResolved);
        Ok(Self { agent, wire, address: address.ip() })
    }

    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// ureq drops a connection that cannot be used again, and with it the other handle on the wire.
    pub fn is_reusable(&self) -> bool {
        Arc::strong_count(&self.wire) > 1
    }

    pub fn is_quiet(&self) -> bool {
        self.wire.is_quiet()
    }

    pub fn post(&self, request: &Request<'_>) -> Result<Answer, Miss> {
        let mut message = http::Request::new(request.body);
        *message.method_mut() = http::Method::POST;
        *message.uri_mut() = request.target.uri().clone();
        *message.headers_mut() = (request.headers)().ok_or(Miss { fault: Fault::Protocol, unanswered: false })?;
        self.wire.begin(request.deadline);
        let response = match (self.agent.run(message), self.wire.progress()) {
            (Ok(response), _) => response,
            // A status stands even if ureq refuses the headers that describe the body.
            (Err(ureq::Error::Protocol(_) | ureq::Error::LargeResponseHeader(..)), (_, Some(status))) => {
                return Ok(Answer { status, retry_after: None, body: Vec::new() });
            }
            (Err(error), (heard, _)) => {
                return Err(Miss { fault: fault_of(&error.into_io(), Fault::Protocol), unanswered: !heard });
            }
        };
        let (head, body) = response.into_parts();
        self.wire.begin(request.deadline.min(Instant::now() + BODY_TIME));
        let (mut reader, mut kept) = (body.into_reader(), Vec::new());
        let read = reader.by_ref().take(KEPT_BODY_BYTES).read_to_end(&mut kept);
        if read.is_ok_and(|length| length as u64 == KEPT_BODY_BYTES) {
            let _ = io::copy(&mut reader.take(BODY_BYTES), &mut io::sink());
        }
        let retry_after =
            head.headers.get(http::header::RETRY_AFTER).and_then(|value| Some(value.to_str().ok()?.to_owned()));
        Ok(Answer { status: head.status.as_u16(), retry_after, body: kept })
    }
}

/// Hands ureq the one connection that we opened, and never dials.
#[derive(Debug)]
struct OnlyThis(Mutex<Option<Connection>>);

impl Connector for OnlyThis {
    type Out = Connection;

    fn connect(&self, _: &ConnectionDetails<'_>, _: Option<()>) -> Result<Option<Connection>, ureq::Error> {
        Ok(self.0.lock().take())
    }
}

#[derive(Debug)]
struct AlreadyResolved;

impl Resolver for AlreadyResolved {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        Ok(self.empty())
    }
}
