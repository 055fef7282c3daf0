//! Owns the port: caps connections, and relays each whole request to tiny_http and its answer back.
//! A client that stalls costs a small task here, and never a thread there.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::{RwLock, Semaphore};
use tokio::time::{sleep, timeout};

use super::budget::Budget;
use super::framing::{Client, Framed, MAX_BODY_BYTES, Stop};
use super::server::{Instance, Server};
use crate::http::Reply;
use crate::metrics::Metrics;
use crate::{Code, Error};

const FIRST_REQUEST_TIME: Duration = Duration::from_secs(15);
/// Longer than the idle time of common clients and proxies, so that they close first.
const IDLE_TIME: Duration = Duration::from_secs(125);
const ANSWER_TIME: Duration = Duration::from_secs(30);
/// Closing with input unread resets the connection, and the client may never see the refusal.
const LINGER_TIME: Duration = Duration::from_secs(2);
const LINGER_BYTES: u64 = 8 * MAX_BODY_BYTES as u64;
/// No operation that changes something answers with more than this.
const LARGEST_RECEIPT: usize = 128 << 10;
const MAX_LINGERING: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(20);
/// Each connection to tiny_http is a thread, so only this many are kept between requests.
const MAX_IDLE_UPSTREAMS: usize = 128;

pub struct Gate {
    server: Arc<Server>,
    metrics: Arc<Metrics>,
    max_connections: usize,
    budget: Budget,
    upstreams: Mutex<Vec<Upstream>>,
    lingering: Semaphore,
    /// Each request being answered holds this for reading. It becomes false at a stop.
    is_open: RwLock<bool>,
}

struct Upstream {
    stream: UnixStream,
    /// After a restart of tiny_http, nothing would answer on it.
    instance: Weak<Instance>,
}

impl Gate {
    pub(super) fn new(server: Arc<Server>, metrics: Arc<Metrics>, max_connections: usize) -> Arc<Self> {
        let (budget, upstreams, lingering) = (Budget::default(), Mutex::default(), Semaphore::new(MAX_LINGERING));
        Arc::new(Self { server, metrics, max_connections, budget, upstreams, lingering, is_open: RwLock::new(true) })
    }

    /// Accepts connections for as long as it is polled.
    pub async fn run(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely. The client waits in the backlog meanwhile.
                self.sweep();
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let (gate, connections) = (self.clone(), &self.metrics.api_connections);
            if connections.get() >= self.max_connections as i64 {
                let limit = self.max_connections;
                let error = Code::Unavailable
                    .error(format_args!("the limit is {limit} API connections; close some and try again"));
                tokio::spawn(async move { gate.refuse(stream, error).await });
                continue;
            }
            connections.inc();
            tokio::spawn(async move {
                let refusal = gate.serve(stream).await;
                gate.metrics.api_connections.dec();
                if let Some((stream, error)) = refusal {
                    gate.refuse(stream, error).await;
                }
            });
        }
    }

    /// Lets tiny_http's idle threads end.
    pub fn sweep(&self) {
        self.upstreams.lock().clear();
    }

    /// Waits up to `patience` for the requests that are being answered, and takes no more.
    pub async fn close(&self, patience: Duration) {
        if let Ok(mut is_open) = timeout(patience, self.is_open.write()).await {
            *is_open = false;
        }
        self.sweep();
        self.server.stop();
    }

    async fn serve(&self, stream: TcpStream) -> Option<(TcpStream, Error)> {
        stream.set_nodelay(true).ok()?;
        let mut client = Client { stream, buffer: Vec::new(), share: self.budget.share() };
        let mut idle_time = FIRST_REQUEST_TIME;
        while client.await_request(idle_time).await {
            idle_time = IDLE_TIME;
            match self.exchange(&mut client).await {
                Ok(()) => {}
                Err(Stop::Closed) => break,
                Err(Stop::Refused(error)) => return Some((client.stream, error)),
            }
        }
        None
    }

    async fn exchange(&self, client: &mut Client) -> Result<(), Stop> {
        let framed = client.read_request().await?;
        let is_last = framed.is_last;
        let is_open = self.is_open.read().await;
        if !*is_open {
            return Err(Code::Unavailable.error("the daemon is stopping; try again").into());
        }
        let relayed = self.relay(framed).await;
        let mut answer = relayed
            .map_err(|error| Code::Unavailable.error(format_args!("the request could not be served: {error}")))?;
        if is_last {
            let after_status = answer.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            answer.splice(after_status..after_status, *b"Connection: close\r\n");
        }
        // Only reads have large answers, so refusing one loses nothing.
        client
            .share
            .resize(answer.len())
            .or_else(|error| if answer.len() > LARGEST_RECEIPT { Err(error) } else { Ok(()) })?;
        let sent = timeout(ANSWER_TIME, client.stream.write_all(&answer)).await;
        let _ = client.share.resize(client.buffer.len());
        sent.ok().and_then(Result::ok).filter(|()| !is_last).ok_or(Stop::Closed)
    }

    async fn relay(&self, Framed { mut head, body, is_head, .. }: Framed) -> io::Result<Vec<u8>> {
        let instance = self.server.current().ok_or_else(|| io::Error::other("file descriptors ran out; try again"))?;
        let idle = std::iter::from_fn(|| self.upstreams.lock().pop())
            .find(|idle| idle.instance.as_ptr() == Arc::as_ptr(&instance));
        let mut stream = match idle {
            Some(upstream) => upstream.stream,
            None => instance.connect().await?,
        };
        let _deposit = self.server.deposit(&mut head, body);
        stream.write_all(&head).await?;
        let answer = read_answer(&mut stream, is_head).await?;
        let mut upstreams = self.upstreams.lock();
        if upstreams.len() < MAX_IDLE_UPSTREAMS {
            upstreams.push(Upstream { stream, instance: Arc::downgrade(&instance) });
        }
        Ok(answer)
    }

    async fn refuse(&self, mut stream: TcpStream, error: Error) {
        let Reply { status, headers, body } = error.into();
        let reason = tiny_http::StatusCode(status).default_reason_phrase();
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!(
            "HTTP/1.1 {status} {reason}\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        let send = async {
            stream.write_all(&[head.as_bytes(), &body].concat()).await?;
            stream.shutdown().await?;
            let _turn = self.lingering.try_acquire().map_err(io::Error::other)?;
            tokio::io::copy(&mut (&mut stream).take(LINGER_BYTES), &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER_TIME, send).await;
    }
}

async fn read_answer(stream: &mut UnixStream, has_no_body: bool) -> io::Result<Vec<u8>> {
    let (mut answer, mut whole) = (Vec::with_capacity(1024), None);
    while whole.is_none_or(|whole| answer.len() < whole) {
        if stream.read_buf(&mut answer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if whole.is_none() {
            whole = answer_length(&answer, has_no_body)?;
            answer.reserve_exact(whole.unwrap_or(0).saturating_sub(answer.len()));
        }
    }
    Ok(answer)
}

/// `None` until the head is whole.
fn answer_length(answer: &[u8], has_no_body: bool) -> io::Result<Option<usize>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head) = response.parse(answer).map_err(io::Error::other)? else { return Ok(None) };
    let length = response.headers.iter().find(|header| header.name == "Content-Length").filter(|_| !has_no_body);
    Ok(Some(head + length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok()).unwrap_or(0)))
}
