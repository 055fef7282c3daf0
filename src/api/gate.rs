//! Owns the port and enforces the limits. Only a whole request that has its memory and its thread
//! goes on to tiny_http, so a client that stalls costs a small task here and never a thread there.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, RwLock, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::budget::{Account, Budget, Share};
use super::client::{Client, End, GUARANTEED_BYTES};
use super::framing::{Head, Length};
use super::routes::{self, Route};
use super::server::Server;
use super::upstream::{Answer, Pool, Upstream};
use crate::error::Context;
use crate::http::{self, Reply};
use crate::operations::{App, pull};
use crate::{Code, Error, Result, memory};

const MIB: usize = 1 << 20;
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(15);
/// Longer than the idle time of common clients and proxies, so that they close first.
const IDLE_TIME: Duration = Duration::from_secs(125);
/// How long a whole request waits while no memory or thread comes free.
const ROOM_PATIENCE: Duration = Duration::from_secs(5);
/// How long an operation may run. Bulk work on a long backlog takes minutes.
const WORK_TIME: Duration = Duration::from_secs(600);
/// How long a client may take to read an answer.
const ANSWER_TIME: Duration = Duration::from_secs(30);
/// A request that has a thread may use this much memory outside the budget.
const BYTES_WITH_THREAD: usize = 64 << 10;
/// Closing with input unread resets the connection, and the client may never see the refusal.
const LINGER_TIME: Duration = Duration::from_secs(2);
const LINGER_BYTES: u64 = 64 << 20;
const MAX_LINGERING: usize = 64;
/// How much of an answer the kernel takes while the client is not reading.
const UNSENT_BYTES: u32 = 16 << 10;
const ACCEPT_RETRY: Duration = Duration::from_millis(20);
/// At a stop, how long a client may take to reuse its connection, and to send a request that it has begun.
/// A connection that is closed under a request leaves its client in doubt.
const REUSE_GRACE: Duration = Duration::from_millis(250);
const REQUEST_GRACE: Duration = Duration::from_secs(2);
const GRACE_POLL: Duration = Duration::from_millis(5);

pub struct Gate {
    app: Arc<App>,
    upstreams: Pool,
    max_connections: usize,
    /// Bytes of requests, of what they are parsed into, and of answers.
    memory: Budget,
    /// Threads for requests other than publishes. These can be held long, by a name lookup or a slow client.
    threads: Budget,
    /// Publishes wait only for the disk, so they have threads of their own, which they get in turn.
    publishing: Semaphore,
    /// Looking up a sign-in or a pull endpoint blocks a thread, so it is done for one request at a time.
    account_lookup: Mutex<()>,
    /// Refused connections whose input is still being read. See `LINGER_TIME`.
    lingering: Semaphore,
    /// Each request being answered holds this for reading. It becomes false at a stop.
    is_open: RwLock<bool>,
    /// From now on, each answer ends its connection.
    is_closing: AtomicBool,
    /// The connections that are new or in a request.
    busy_connections: Gauge,
}

/// Counts in a gauge until it is dropped.
struct Counted(Gauge);

impl Counted {
    fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Gate {
    pub(super) fn new(app: Arc<App>, server: Arc<Server>, max_connections: usize) -> Arc<Self> {
        let machine_mib = (memory::limit() / MIB as u64) as usize;
        let mib = (machine_mib / 4).clamp(32, 128);
        // One caller must leave room for the largest answer, which takes about 48 MiB to build.
        let mib_per_account = mib.saturating_sub(64).max(mib / 8);
        let threads = (machine_mib / 4).clamp(16, 256);
        let refusal = |limit: String| format!("the limit is {limit}, and less for one project or key; try again");
        Arc::new(Self {
            app,
            upstreams: Pool::new(server),
            max_connections,
            memory: Budget::new(
                mib * MIB,
                mib_per_account * MIB,
                refusal(format!("{mib} MiB of requests and answers in memory")),
            ),
            threads: Budget::new(threads, threads * 3 / 4, refusal(format!("{threads} requests at work"))),
            publishing: Semaphore::new((machine_mib / 2).clamp(32, 1024)),
            account_lookup: Mutex::default(),
            lingering: Semaphore::new(MAX_LINGERING),
            is_open: RwLock::new(true),
            is_closing: AtomicBool::new(false),
            busy_connections: Gauge::default(),
        })
    }

    /// Accepts connections for as long as it is polled.
    pub async fn run(self: Arc<Self>, listener: TcpListener) {
        if let Err(error) = limit_socket_buffers(&listener) {
            self.app.metrics.report("limiting the sockets' buffers", error);
        }
        loop {
            match listener.accept().await {
                Ok((stream, _)) => self.admit(stream),
                Err(error) => {
                    // Descriptors have run out, most likely. The client waits in the backlog meanwhile.
                    self.app.metrics.report("accepting a connection", error);
                    self.upstreams.close_idle();
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    /// Lets tiny_http's idle threads end, and returns the memory of a past load to the system.
    pub fn sweep(&self) {
        self.upstreams.close_idle();
        memory::release_unused();
    }

    /// Waits up to `patience` for the requests that are being answered, and takes no more.
    pub async fn close(&self, patience: Duration) {
        self.is_closing.store(true, Ordering::Relaxed);
        let began = Instant::now();
        let grace = || if self.busy_connections.get() > 0 { REQUEST_GRACE } else { REUSE_GRACE };
        while self.app.metrics.api_connections.get() > 0 && began.elapsed() < grace() {
            sleep(GRACE_POLL).await;
        }
        match timeout(patience, self.is_open.write()).await {
            Ok(mut is_open) => *is_open = false,
            Err(_) => tracing::warn!("stopping while some requests are still unanswered"),
        }
        self.upstreams.close_idle();
        self.upstreams.server.stop();
    }

    fn admit(self: &Arc<Self>, stream: TcpStream) {
        let gate = self.clone();
        let connections = &self.app.metrics.api_connections;
        if connections.get() >= self.max_connections as i64 {
            let problem = format!("the limit is {} API connections; close some and try again", self.max_connections);
            tokio::spawn(async move { gate.refuse(stream, Code::Unavailable.error(problem)).await });
            return;
        }
        let connection = Counted::new(connections);
        tokio::spawn(async move {
            let refusal = gate.serve(stream).await;
            drop(connection);
            if let Some((stream, error)) = refusal {
                gate.refuse(stream, error).await;
            }
        });
    }

    /// Serves a connection to its end. Returns it if that end is a refusal, which is still to be sent.
    async fn serve(&self, stream: TcpStream) -> Option<(TcpStream, Error)> {
        if let Err(error) = stream.set_nodelay(true) {
            self.app.metrics.report("accepting a connection", error);
        }
        let mut client = Client::new(stream);
        let mut idle_time = FIRST_REQUEST_TIME;
        let mut new = Some(Counted::new(&self.busy_connections));
        while client.await_request(idle_time).await {
            idle_time = IDLE_TIME;
            let _busy = new.take().unwrap_or_else(|| Counted::new(&self.busy_connections));
            match self.serve_request(&mut client).await {
                Ok(()) => {}
                Err(End::Closed) => break,
                Err(End::Refused(error)) => return Some((client.stream, error)),
            }
        }
        None
    }

    async fn serve_request(&self, client: &mut Client) -> Result<(), End> {
        let mut memory = self.memory.share(Account::Anonymous);
        let mut head = client.read_head(&mut memory).await?;
        let route = Route::of(&self.app, head.method(), head.path());
        let is_publish = route.is_publish();
        let size = route.size(head.method());

        let is_small = matches!(head.length, Length::Known(bytes) if bytes < GUARANTEED_BYTES / 2);
        // A small publish fits in what any connection may hold, so the gate need not look up its key.
        let account = if is_publish && is_small { Account::Anonymous } else { self.account(&head, &route).await? };
        memory = self.memory.share(account);
        memory.set(head.text.len().saturating_sub(GUARANTEED_BYTES));
        let body = client.read_body(&head, size, &mut memory).await?;

        // The head is copied twice. Without a key or a sign-in, no body is parsed and no answer is large.
        let work = if account == Account::Anonymous { 2 * body.len() } else { size.memory(body.len()) };
        memory.grow_to((3 * head.text.len() + work).saturating_sub(BYTES_WITH_THREAD), ROOM_PATIENCE).await?;

        if is_publish {
            // tiny_http reads a head byte by byte, and a publish has no use for the rest of it.
            head.keep_only("Authorization");
            let turn = timeout(WORK_TIME, self.publishing.acquire()).await;
            let _turn = turn.map_err(|_| self.failure(io::ErrorKind::TimedOut.into()))?;
            self.forward(client, head, body, &mut memory).await
        } else {
            let mut thread = self.threads.share(account);
            thread.grow_to(1, ROOM_PATIENCE).await?;
            self.forward(client, head, body, &mut memory).await
        }
    }

    /// Whom a request counts against. This grants nothing: `routes` lets it in or turns it away.
    async fn account(&self, head: &Head, route: &Route<'_>) -> Result<Account> {
        let account = match route {
            Route::Operation(_) | Route::Metrics | Route::Resource { .. } => {
                routes::authenticate(&self.app, head.header("Authorization")).map(|caller| Account::from(&caller))
            }
            Route::Page(_) => match head.header("Cookie").and_then(http::session_token).map(str::to_owned) {
                Some(token) => self.look_up(move |app| app.session(&token).map(|caller| Account::from(&caller))).await,
                None => Ok(Account::Anonymous),
            },
            Route::Pull(endpoint) => {
                let endpoint = (*endpoint).to_owned();
                let secret = routes::bearer_token(head.header("Authorization")).map(str::to_owned);
                let owner = move |app: &App| Ok(pull::authenticate(app, &endpoint, secret.as_deref())?.endpoint.owner);
                self.look_up(move |app| owner(app).map(|owner| Account::Owner(owner.scope.serial()))).await
            }
            _ => Ok(Account::Anonymous),
        };
        match account {
            Err(error) if error.code == Code::Unauthenticated => Ok(Account::Anonymous),
            account => account,
        }
    }

    async fn look_up(&self, find: impl FnOnce(&App) -> Result<Account> + Send + 'static) -> Result<Account> {
        let app = self.app.clone();
        let turn = timeout(ROOM_PATIENCE, self.account_lookup.lock()).await;
        let _turn = turn.map_err(|_| Code::Unavailable.error("too many callers are being looked up; try again"))?;
        tokio::task::spawn_blocking(move || find(&app)).await.context("cannot look up the caller")?
    }

    /// Passes a request to tiny_http, and its answer to the client.
    async fn forward(&self, client: &mut Client, head: Head, body: Vec<u8>, memory: &mut Share<'_>) -> Result<(), End> {
        let is_open = self.is_open.read().await;
        if !*is_open {
            return Err(Code::Unavailable.error("the daemon is stopping; try again").into());
        }
        let is_last = head.is_last;
        let asked = timeout(WORK_TIME, self.ask(head, body)).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let (mut upstream, mut answer) = asked.map_err(|error| self.failure(error))?;
        // All that is left of the request is its answer, which the handler holds until it is sent.
        memory.set(answer.remaining.saturating_sub(BYTES_WITH_THREAD));
        let is_last = is_last || self.is_closing.load(Ordering::Relaxed);
        if is_last {
            let after_status_line = memchr::memchr(b'\n', &answer.piece).map_or(0, |end| end + 1);
            answer.piece.splice(after_status_line..after_status_line, *b"Connection: close\r\n");
        }
        let deadline = Instant::now() + ANSWER_TIME;
        while answer.remaining > 0 {
            client.write(&answer.piece, deadline).await?;
            if let Err(error) = upstream.read_next_piece(&mut answer).await {
                self.app.metrics.report("serving a request", error);
                return Err(End::Closed);
            }
        }
        self.upstreams.put_back(upstream);
        client.write(&answer.piece, deadline).await?;
        if is_last { Err(End::Closed) } else { Ok(()) }
    }

    async fn ask(&self, head: Head, body: Vec<u8>) -> io::Result<(Upstream, Answer)> {
        let answer_has_body = head.method() != "HEAD";
        let mut upstream = self.upstreams.take().await?;
        upstream.send(head.text, body).await?;
        let answer = upstream.read_first_piece(answer_has_body).await?;
        Ok((upstream, answer))
    }

    fn failure(&self, error: io::Error) -> Error {
        self.app.metrics.report("serving a request", &error);
        Code::Unavailable.error(format_args!("the request got no answer: {error}; try again"))
    }

    async fn refuse(&self, mut stream: TcpStream, error: Error) {
        let answer = Reply::from(error).with("Connection", "close").to_bytes();
        let send = async {
            stream.write_all(&answer).await?;
            stream.shutdown().await?;
            if let Ok(_turn) = self.lingering.try_acquire() {
                tokio::io::copy(&mut (&mut stream).take(LINGER_BYTES), &mut tokio::io::sink()).await?;
            }
            io::Result::Ok(())
        };
        if let Ok(Err(error)) = timeout(LINGER_TIME, send).await {
            tracing::debug!(%error, "a client left before its refusal");
        }
    }
}

/// A cgroup counts its sockets' buffers too, and the kernel lets each grow to megabytes. Connections
/// inherit these settings from the listener.
fn limit_socket_buffers(listener: &TcpListener) -> io::Result<()> {
    let socket = socket2::SockRef::from(listener);
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
    // A fixed buffer slows a distant client, so only a small machine has one.
    if memory::limit() < 1 << 30 {
        // The kernel doubles this, so 1,024 connections take at most a quarter of the memory.
        socket.set_recv_buffer_size((memory::limit() / 8 / 1024) as usize)?;
    }
    Ok(())
}
