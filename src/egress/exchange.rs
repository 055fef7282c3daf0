//! One request and its answer on one connection. ureq writes the request and decodes the body,
//! through an agent that lasts for this exchange and can reach no other connection.

use std::io::{ErrorKind, Read};
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ureq::config::Config;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{self, HeaderMap, HeaderValue, Uri};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{ConnectionDetails, Connector, NextTimeout};
use ureq::{Agent, Body};

use super::connection::Connection;
use super::head::HeadParser;
use super::tls_configs::TlsConfig;
use super::transport::{Exchange, Transport};
use super::{Abort, Request, Target, failure};
use crate::model::Reason;

const KEPT_BODY_BYTES: usize = 1024;
/// The status decides the outcome, so an answer's body gets only this much time and room. Reading
/// it to the end is what lets the connection be used again.
const BODY_TIME: Duration = Duration::from_millis(500);
const BODY_BYTES: usize = 128 << 10;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("hooklite/", env!("CARGO_PKG_VERSION")))
        .build()
});

/// A request to a receiver or to a token server.
#[derive(Clone, Copy)]
pub struct Post<'a> {
    pub target: &'a Target,
    /// They have been checked, and there is at least one.
    pub addresses: &'a [IpAddr],
    pub tls: &'a TlsConfig,
    pub headers: &'a dyn Fn() -> Option<HeaderMap>,
    pub authorization: Option<&'a HeaderValue>,
    pub body: &'a [u8],
    /// How much of the answer's body is kept, and how long it may take after the head.
    pub kept_bytes: usize,
    pub body_time: Duration,
    pub deadline: Instant,
    pub abort: &'a Abort,
}

impl<'a> Post<'a> {
    pub fn new(request: &Request<'a>, addresses: &'a [IpAddr], tls: &'a TlsConfig) -> Self {
        let Request { target, headers, body, deadline, abort, .. } = *request;
        let (kept_bytes, body_time) = (KEPT_BODY_BYTES, BODY_TIME);
        Self { target, addresses, tls, headers, authorization: None, body, kept_bytes, body_time, deadline, abort }
    }
}

/// What a receiver said to a request. All but the status is the receiver's text, and must stay out of logs.
pub struct Answer {
    pub status: u16,
    pub retry_after: Option<String>,
    pub location: Option<String>,
    /// Of a receiver's, the first 1 KiB.
    pub body: Vec<u8>,
}

pub enum Outcome {
    /// With the connection, if it can carry another request.
    Answered(Answer, Option<Connection>),
    /// The connection ended before any of an answer came.
    Dropped(Reason),
    Failed(Reason),
}

pub fn run(connection: Connection, parser: HeadParser, post: &Post<'_>) -> Outcome {
    let exchange = Arc::new(Mutex::new(Exchange::new(connection, parser, post.deadline)));
    let mut body = Vec::new();
    let result = send(&exchange, post, &mut body);
    let exchange = Arc::into_inner(exchange).expect("the agent is gone").into_inner();

    // A head that stalls halfway is a timeout. Otherwise a status stands, whatever follows it.
    let head = exchange.parser.head().filter(|_| exchange.parser.is_complete() || result != Err(Reason::Timeout));
    let Some(head) = head else {
        return match result {
            Err(reason @ (Reason::Closed | Reason::Reset | Reason::TlsFailed)) if !exchange.parser.has_begun() => {
                Outcome::Dropped(reason)
            }
            Err(reason) => Outcome::Failed(reason),
            Ok(_) => Outcome::Failed(Reason::InvalidAnswer),
        };
    };
    let is_reusable = head.is_reusable && result == Ok(BodyRead::Whole) && exchange.ended_cleanly();
    let answer = Answer { status: head.status, retry_after: head.retry_after, location: head.location, body };
    Outcome::Answered(answer, is_reusable.then_some(exchange.connection))
}

#[derive(PartialEq)]
enum BodyRead {
    Whole,
    Part,
}

fn send(exchange: &Arc<Mutex<Exchange>>, post: &Post<'_>, body: &mut Vec<u8>) -> Result<BodyRead, Reason> {
    let message = message(post)?;
    let response = new_agent(exchange, &message).run(message).map_err(|error| match error {
        ureq::Error::Io(error) if error.kind() == ErrorKind::InvalidData => Reason::InvalidAnswer,
        ureq::Error::Io(error) => failure::while_exchanging(&error),
        other => {
            // Its text may quote the URL or a header.
            let kind = match other {
                ureq::Error::Protocol(_) => "protocol",
                ureq::Error::Http(_) | ureq::Error::BadUri(_) => "request",
                _ => "other",
            };
            tracing::error!(kind, "the HTTP client failed");
            Reason::Internal
        }
    })?;
    exchange.lock().deadline = post.deadline.min(Instant::now() + post.body_time);
    Ok(read_body(response.into_body(), body, post.kept_bytes))
}

// These are not inlined, so that their locals are not on the stack while ureq runs.
#[inline(never)]
fn message<'a>(post: &Post<'a>) -> Result<http::Request<&'a [u8]>, Reason> {
    let mut message = http::Request::new(post.body);
    *message.method_mut() = http::Method::POST;
    *message.uri_mut() = post.target.uri().clone();
    *message.headers_mut() = (post.headers)().ok_or(Reason::Internal)?;
    if let Some(authorization) = post.authorization {
        message.headers_mut().insert(AUTHORIZATION, authorization.clone());
    }
    Ok(message)
}

#[inline(never)]
fn new_agent(exchange: &Arc<Mutex<Exchange>>, message: &http::Request<&[u8]>) -> Agent {
    let extra_room = message.headers().get(AUTHORIZATION).map_or(0, HeaderValue::len);
    Agent::with_parts(CONFIG.clone(), PinnedConnector { exchange: exchange.clone(), extra_room }, NoResolver)
}

#[inline(never)]
fn read_body(body: Body, kept: &mut Vec<u8>, most_kept: usize) -> BodyRead {
    let mut reader = body.into_reader();
    let mut piece = [0; KEPT_BODY_BYTES];
    let mut total = 0;
    while total <= BODY_BYTES {
        match reader.read(&mut piece) {
            Ok(0) => return BodyRead::Whole,
            Ok(length) => {
                kept.extend_from_slice(&piece[..length.min(most_kept - kept.len())]);
                total += length;
            }
            Err(_) => break,
        }
    }
    BodyRead::Part
}

/// Hands ureq the one connection that we opened, and never dials.
#[derive(Debug)]
struct PinnedConnector {
    exchange: Arc<Mutex<Exchange>>,
    extra_room: usize,
}

impl Connector for PinnedConnector {
    type Out = Transport;

    fn connect(&self, _: &ConnectionDetails<'_>, _: Option<()>) -> Result<Option<Transport>, ureq::Error> {
        Ok(Some(Transport::new(self.exchange.clone(), self.extra_room)))
    }
}

#[derive(Debug)]
struct NoResolver;

impl Resolver for NoResolver {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        Ok(self.empty())
    }
}
