//! Owns the port: caps connections, and takes each whole request to whoever answers it.
//! A client that stalls costs a small task here, and never a thread there.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{RwLock, Semaphore};
use tokio::time::{sleep, timeout};

use super::budget::Budget;
use super::framing::{Client, MAX_BODY_BYTES, Stop};
use super::relay::Relay;
use super::routes::Routes;
use crate::http::Reply;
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

pub struct Gate {
    routes: Arc<Routes>,
    relay: Relay,
    max_connections: usize,
    budget: Budget,
    lingering: Semaphore,
    /// Each request being answered holds this for reading. It becomes false at a stop.
    is_open: RwLock<bool>,
}

/// Counts as an open connection until it is dropped.
struct Counted(Gauge);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Gate {
    pub(super) fn new(routes: Arc<Routes>, relay: Relay, max_connections: usize) -> Arc<Self> {
        let (budget, lingering) = (Budget::default(), Semaphore::new(MAX_LINGERING));
        Arc::new(Self { routes, relay, max_connections, budget, lingering, is_open: RwLock::new(true) })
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
            let (gate, connections) = (self.clone(), &self.routes.app.metrics.api_connections);
            if connections.get() >= self.max_connections as i64 {
                let limit = self.max_connections;
                let error = Code::Unavailable
                    .error(format_args!("the limit is {limit} API connections; close some and try again"));
                tokio::spawn(async move { gate.refuse(stream, error).await });
                continue;
            }
            connections.inc();
            let counted = Counted(connections.clone());
            tokio::spawn(async move {
                let refusal = gate.serve(stream).await;
                drop(counted);
                if let Some((stream, error)) = refusal {
                    gate.refuse(stream, error).await;
                }
            });
        }
    }

    /// Lets tiny_http's idle threads end.
    pub fn sweep(&self) {
        self.relay.sweep();
    }

    /// Waits up to `patience` for the requests that are being answered, and takes no more.
    pub async fn close(&self, patience: Duration) {
        if let Ok(mut is_open) = timeout(patience, self.is_open.write()).await {
            *is_open = false;
        }
        self.relay.stop();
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
        let answer = match self.routes.start_at_once(&framed) {
            Some(reply) => {
                drop(framed);
                reply.await.map(|reply| reply.to_bytes()).map_err(io::Error::other)
            }
            None => self.relay.pass(framed).await,
        };
        let mut answer = answer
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

    async fn refuse(&self, mut stream: TcpStream, error: Error) {
        let answer = Reply::from(error).with("Connection", "close").to_bytes();
        let send = async {
            stream.write_all(&answer).await?;
            stream.shutdown().await?;
            let _turn = self.lingering.try_acquire().map_err(io::Error::other)?;
            tokio::io::copy(&mut (&mut stream).take(LINGER_BYTES), &mut tokio::io::sink()).await
        };
        let _ = timeout(LINGER_TIME, send).await;
    }
}
