//! Wiring: starts the parts in order, and stops them in reverse.

mod admin_file;
mod gear;
mod housekeeping;
mod mail;
mod service;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use admin_file::Admin;
use gear::Gear;
pub use mail::Mailer;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use service::{StopSignals, serve};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::Result;
use crate::api::{self, Gate};
use crate::bell::Bell;
use crate::clock::{Clock, SWEEP_INTERVAL};
use crate::config::Config;
use crate::dispatch::{Dispatcher, Sender};
use crate::egress::{Egress, Lookup, system_lookup};
use crate::error::{Context, Vital};
use crate::metrics::Metrics;
use crate::model::{TokenHash, new_token};
use crate::operations::App;
use crate::outbox::{self, Outbox};
use crate::store::file::{Lock, folder_of};
use crate::store::{self, Change, Store};

const MAX_API_CONNECTIONS: usize = 1024;
/// How long a stop waits for requests that are being answered, and then for the background threads.
const REQUEST_PATIENCE: Duration = Duration::from_secs(20);
const THREAD_PATIENCE: Duration = Duration::from_secs(3);

pub struct Options {
    /// Answer, but send nothing, expire nothing and leave the outbox alone.
    pub paused: bool,
    /// Whether the process holds nothing else, so that its threads' scheduling is the daemon's to change.
    pub owns_process: bool,
    pub clock: Clock,
    pub lookup: Lookup,
}

impl Default for Options {
    fn default() -> Self {
        Self { paused: false, owns_process: false, clock: Clock::default(), lookup: system_lookup() }
    }
}

pub struct Daemon {
    pub admin: Admin,
    app: Arc<App>,
    gate: Arc<Gate>,
    accepting: JoinHandle<()>,
    runtime: Handle,
    background: Background,
    /// Dropping these ends the runtime, removes the admin file and frees the database, in that order.
    _held: (oneshot::Sender<()>, admin_file::Written, Lock),
}

impl Daemon {
    /// Returns once requests are accepted and the admin file is written.
    pub fn start(config: &Config, Options { paused, owns_process, clock, lookup }: Options) -> Result<Self> {
        let (outboxes, mailer) = (Outbox::all(config)?, Mailer::from_config(config)?);
        let (max_connections, max_in_flight) = share_descriptors(config.max_in_flight);
        let (runtime, end_runtime) = start_runtime(max_connections + max_in_flight)?;
        let egress = Egress::new(&config.network, lookup, runtime.clone(), max_in_flight)?;

        let lock = Lock::acquire(&config.database)?;
        admin_file::remove(&config.database);
        let listener = listen(config.listen)
            .context(format_args!("cannot listen on {} (`listen` in the config)", config.listen))?;
        let url = format!("http://{}", reachable(listener.local_addr().context("cannot read the port")?));
        let admin = Admin { url, key: new_token("hk_") };
        let (public_url, metrics) =
            (config.public_url.clone().unwrap_or_else(|| admin.url.clone()), Arc::new(Metrics::default()));
        let options = store::Options {
            clock: clock.clone(),
            metrics: metrics.clone(),
            public_url: public_url.clone(),
            sends_email: mailer.is_some(),
        };
        let store = Arc::new(Store::open(&lock, options)?);
        let sender = Arc::new(Sender { egress, clock: clock.clone(), metrics: metrics.clone() });
        let dispatcher =
            (!paused).then(|| Dispatcher::new(store.clone(), sender.clone(), max_in_flight)).transpose()?;
        let admin_key = TokenHash::of(&admin.key);
        let app = Arc::new(App {
            store,
            sender,
            dispatcher,
            clock,
            metrics,
            public_url,
            admin_key,
            tests_in_flight: 0.into(),
        });

        let (mut background, gear) = (Background::default(), owns_process.then(Arc::<Gear>::default));
        if let Some(dispatcher) = &app.dispatcher {
            let retention = config.retention;
            let removed =
                background.spawn("housekeeping", &app, move |app, bell| housekeeping::run(app, retention, bell))?;
            let notified = mailer
                .map(|mailer| background.spawn("mail", &app, move |app, bell| mailer.run(app, bell)))
                .transpose()?;
            forward_changes(&app.store, dispatcher, removed, notified, gear.clone());
            runtime.spawn(dispatcher.clone().run_timers());
            for entry in outboxes {
                background.spawn("outbox", &app, move |app, bell| outbox::relay(app, &entry, bell))?;
            }
        }

        let gate = api::start(app.clone(), runtime.clone(), folder_of(lock.database()), max_connections)
            .context("cannot start the API")?;
        let listener =
            runtime.block_on(async { tokio::net::TcpListener::from_std(listener) }).context("cannot start the API")?;
        let accepting = runtime.spawn(gate.clone().run(listener));
        runtime.spawn(wind_down(app.clone(), gate.clone(), gear));
        let written = admin.write(&config.database)?;
        Ok(Self { admin, app, gate, accepting, runtime, background, _held: (end_runtime, written, lock) })
    }

    /// Lets requests and attempts in flight finish, and leaves everything in the one file.
    pub fn stop(self) -> Result<()> {
        self.accepting.abort();
        self.background.bells.iter().for_each(Bell::stop);
        let gate = self.gate.clone();
        let closing = self.runtime.spawn(async move { gate.close(REQUEST_PATIENCE).await });
        self.app.dispatcher.iter().for_each(Dispatcher::stop);
        self.runtime.block_on(closing).context("cannot close the API")?;
        self.background.wait();
        self.app.store.close()
    }
}

fn forward_changes(
    store: &Store,
    dispatcher: &Arc<Dispatcher>,
    removed: Bell,
    notified: Option<Bell>,
    gear: Option<Arc<Gear>>,
) {
    let dispatcher = Arc::downgrade(dispatcher);
    store.observe(move |changes| {
        gear.iter().for_each(|gear| gear.count(changes.len()));
        for change in changes.iter() {
            match change {
                Change::Removed => removed.ring(),
                Change::Notified => notified.iter().for_each(Bell::ring),
                _ => {}
            }
        }
        dispatcher.upgrade().inspect(|dispatcher| dispatcher.apply(changes.drain(..)));
    });
}

/// Each minute, lets go of what a past load left behind.
async fn wind_down(app: Arc<App>, gate: Arc<Gate>, gear: Option<Arc<Gear>>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        app.sender.egress.sweep();
        gate.sweep();
        gear.iter().for_each(|gear| gear.count(0));
    }
}

/// How many API connections and attempts there are descriptors for, so that neither can starve the other.
fn share_descriptors(max_in_flight: usize) -> (usize, usize) {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    // A connection takes up to four while it is answered; an attempt one, and as many lie idle.
    let (spare, wanted) = (limit.saturating_sub(64), 4 * MAX_API_CONNECTIONS + 2 * max_in_flight);
    if spare >= wanted {
        return (MAX_API_CONNECTIONS, max_in_flight);
    }
    let attempts = (spare / 8).clamp(1, max_in_flight);
    // Most connections are idle and take one. A request that finds none left is refused, and can be sent again.
    let connections = (spare.saturating_sub(2 * attempts) * 3 / 4).clamp(1, MAX_API_CONNECTIONS);
    tracing::warn!(
        limit,
        wanted,
        connections,
        attempts,
        "few file descriptors; raise the limit with LimitNOFILE or ulimit -n"
    );
    (connections, attempts)
}

/// The runtime ends when the sender is dropped.
fn start_runtime(blocking_threads: usize) -> Result<(Handle, oneshot::Sender<()>)> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_all()
        .max_blocking_threads(blocking_threads)
        .thread_name("blocking")
        .build()
        .context("cannot start")?;
    let (handle, (end, ended)) = (runtime.handle().clone(), oneshot::channel());
    let run = move || {
        let _vital = Vital;
        let _ = runtime.block_on(ended);
        // A name lookup may hang for good.
        runtime.shutdown_background();
    };
    std::thread::Builder::new().name("gate".into()).spawn(run).context("cannot start").map(|_| (handle, end))
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    // The standard library's backlog would drop part of a burst.
    rustix::net::listen(&listener, 4096)?;
    listener.set_nonblocking(true).map(|()| listener)
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { IpAddr::V4(Ipv4Addr::LOCALHOST) } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

/// The threads that work beside the API and the dispatcher.
#[derive(Default)]
struct Background {
    bells: Vec<Bell>,
    /// Each disconnects when its thread ends.
    ended: Vec<mpsc::Receiver<()>>,
}

impl Background {
    fn spawn(&mut self, name: &str, app: &Arc<App>, work: impl FnOnce(&App, &Bell) + Send + 'static) -> Result<Bell> {
        let (app, bell, (running, ended)) = (app.clone(), Bell::default(), mpsc::channel());
        self.bells.push(bell.clone());
        self.ended.push(ended);
        let ours = bell.clone();
        let run = move || {
            let _held = (Vital, running);
            work(&app, &bell);
        };
        std::thread::Builder::new().name(name.into()).spawn(run).context("cannot start a thread").map(|_| ours)
    }

    /// One that waits on a remote server is left behind; all of them can be cut off at any point.
    fn wait(&self) {
        let deadline = std::time::Instant::now() + THREAD_PATIENCE;
        for ended in &self.ended {
            let _ = ended.recv_timeout(deadline.saturating_duration_since(std::time::Instant::now()));
        }
    }
}
