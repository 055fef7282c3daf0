//! Wiring: starts the parts in order, and stops them in reverse.

mod admin_file;
mod background;
mod checks;
mod file_watch;
mod housekeeping;
mod indexer;
mod mail;
mod resources;
mod service;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

pub use admin_file::Admin;
use background::Background;
pub use mail::Mailer;
use resources::{listeners, reachable, share_descriptors, start_runtime};
pub use service::{StopSignals, prepare_process, serve};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::Result;
use crate::api::{self, Gate};
use crate::clock::{Clock, SWEEP_INTERVAL};
use crate::config::Config;
use crate::dispatch::{Dispatcher, Sender, default_max_in_flight};
use crate::egress::{Egress, Lookup, MOST_LOOKUPS_ASIDE, system_lookup};
use crate::error::Context;
use crate::memory;
use crate::metrics::Metrics;
use crate::model::{Period, TokenHash, new_token};
use crate::notifier::Notifier;
use crate::operations::{App, OpenPages, Quotas};
use crate::outbox::{self, Outbox};
use crate::store::file::{Lock, folder_of};
use crate::store::{Store, WRITING_DEFERRED};

/// How long a stop waits for requests that are being answered.
const REQUEST_PATIENCE: Duration = Duration::from_secs(20);

pub struct Options {
    /// Answer, but send nothing, expire nothing and leave the outbox alone.
    pub paused: bool,
    pub clock: Clock,
    pub lookup: Lookup,
    /// Listening sockets that outlive the daemon, such as systemd's.
    pub sockets: Vec<TcpListener>,
}

impl Default for Options {
    fn default() -> Self {
        Self { paused: false, clock: Clock::default(), lookup: system_lookup(), sockets: Vec::new() }
    }
}

pub struct Daemon {
    pub admin: Admin,
    app: Arc<App>,
    gate: Arc<Gate>,
    accepting: Vec<JoinHandle<()>>,
    runtime: Handle,
    background: Background,
    /// Dropping this ends the runtime.
    end_runtime: oneshot::Sender<()>,
    /// Dropping these removes the admin file and frees the database, in that order.
    _held: (admin_file::Written, Lock),
}

impl Daemon {
    /// Returns once requests are accepted and the admin file is written.
    pub fn start(config: &Config, Options { paused, clock, lookup, sockets }: Options) -> Result<Self> {
        // The page reads the logo for each request. A mistake in it should show now.
        config.page.read_logo()?;
        let (outboxes, mailer) = (Outbox::all(config)?, Mailer::from_config(config)?);
        let (max_connections, max_in_flight) =
            share_descriptors(config.max_in_flight.unwrap_or_else(default_max_in_flight));
        let (runtime, end_runtime) = start_runtime(max_connections + MOST_LOOKUPS_ASIDE)?;
        let egress =
            Egress::new(&config.network, lookup, runtime.clone(), resources::CONNECTIONS_PER_ATTEMPT * max_in_flight)?;

        let lock = Lock::acquire(&config.database)?;
        admin_file::remove(&config.database);
        let listeners = listeners(config.listen, sockets)?;
        let url = format!("http://{}", reachable(listeners[0].local_addr().context("cannot read the port")?));
        let admin = Admin { url, key: new_token("hk_") };
        let public_url: Arc<str> = config.public_url.as_deref().unwrap_or(&admin.url).into();
        let metrics = Arc::new(Metrics::default());
        let store = Arc::new(Store::open(&lock, clock.clone(), metrics.clone())?);
        if config.litestream {
            store.file().expect_litestream();
        }
        // Before any request, so that lists and counts are whole, under --paused too. A full disk must not stop the start.
        if let Err(error) = store.write_all_deferred() {
            metrics.report(WRITING_DEFERRED, error);
        }
        let sender = Arc::new(Sender { egress, clock: clock.clone(), metrics: metrics.clone() });
        let notifier = Notifier { public_url: public_url.clone(), sends_email: mailer.is_some() };
        let start_dispatcher = || Dispatcher::start(store.clone(), sender.clone(), notifier.clone(), max_in_flight);
        let dispatcher = (!paused).then(start_dispatcher).transpose()?;
        let admin_key = TokenHash::of(&admin.key);
        let (quotas, open_pages) = (Quotas::default(), OpenPages::default());
        let page = config.page.clone();
        let app = Arc::new(App {
            dispatcher,
            store,
            sender,
            notifier,
            clock,
            metrics,
            public_url,
            admin_key,
            retention: config.retention,
            quotas,
            open_pages,
            page,
        });

        let mut background = Background::default();
        background.spawn("file-watch", &app, file_watch::run)?;
        background.spawn("indexer", &app, indexer::run)?;
        if !paused {
            background.spawn("checks", &app, checks::run)?;
            background.spawn("housekeeping", &app, housekeeping::run)?;
            if let Some(mailer) = mailer {
                background.spawn("mail", &app, move |app, wakeup| mail::queue::run(&mailer, app, wakeup))?;
            }
            for entry in outboxes {
                background.spawn("outbox", &app, move |app, wakeup| outbox::relay(app, &entry, wakeup))?;
            }
        }

        let gate = api::start(app.clone(), runtime.clone(), folder_of(lock.database()), max_connections)
            .context("cannot start the API")?;
        let accept = |listener| {
            let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
            Ok(runtime.spawn(gate.clone().run(listener)))
        };
        let accepting =
            listeners.into_iter().map(accept).collect::<std::io::Result<_>>().context("cannot start the API")?;
        runtime.spawn(wind_down(app.clone(), gate.clone()));
        let written = admin.write(&config.database)?;
        Ok(Self { admin, app, gate, accepting, runtime, background, end_runtime, _held: (written, lock) })
    }

    /// Lets attempts in flight finish and then requests, and leaves everything in the one file.
    pub fn stop(self) -> Result<()> {
        // The API answers through these waits. What is published meanwhile is sent after the next start.
        self.background.stop();
        self.app.dispatcher.iter().for_each(Dispatcher::stop);
        self.background.wait();

        self.accepting.iter().for_each(JoinHandle::abort);
        let gate = self.gate.clone();
        let closing = self.runtime.spawn(async move { gate.close(REQUEST_PATIENCE).await });
        self.runtime.block_on(closing).context("cannot close the API")?;
        // This closes the idle connections, so that their clients come back by the listening socket.
        drop(self.end_runtime);
        if let Err(error) = self.app.store.note_clock(Period::minutes(1)) {
            self.app.metrics.report("the clock", error);
        }
        self.app.store.close()
    }
}

/// Each minute, lets go of what the start or a past load left behind.
async fn wind_down(app: Arc<App>, gate: Arc<Gate>) {
    loop {
        if let Err(error) = memory::release_code() {
            app.metrics.report("releasing memory", error);
        }
        tokio::time::sleep(SWEEP_INTERVAL).await;
        app.sender.egress.sweep();
        gate.sweep();
    }
}
