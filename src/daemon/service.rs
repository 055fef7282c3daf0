//! The daemon as a process: signals, and what systemd expects to hear.

use std::net::TcpListener;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use listenfd::ListenFd;
use sd_notify::NotifyState;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Daemon, Options};
use crate::config::Config;
use crate::error::Context;
use crate::operations::App;
use crate::{Result, kernel, memory};

/// Must come before anything is read or any thread is started, since it may start the program again.
pub fn prepare_process() {
    if let Err(error) = memory::restart_with_allocator_settings() {
        tracing::warn!(%error, "cannot set up the allocator, so the daemon will use more memory under load");
    }
    if let Err(error) = kernel::stop_preempting_on_wake() {
        tracing::warn!(%error, "cannot set the scheduling policy, so the daemon will be slower under load");
    }
    if let Err(error) = kernel::enlarge_futex_table() {
        tracing::warn!(%error, "cannot enlarge the futex table, so the daemon will be slower under load");
    }
}

/// Runs until SIGTERM or SIGINT.
pub fn serve(config: &Config, paused: bool) -> Result<()> {
    let sockets = passed_sockets()?;
    let mut signals = StopSignals::catch(false)?;
    let daemon = Daemon::start(config, Options { paused, sockets, ..Options::default() })?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), listen = daemon.admin.url, database = %config.database.display(), paused, "ready");
    tell_systemd(NotifyState::Ready);
    if let Some(limit) = sd_notify::watchdog_enabled() {
        daemon.runtime.spawn(feed_watchdog(daemon.app.clone(), limit / 4));
    }
    signals.wait();
    tracing::info!("stopping once the attempts in flight have finished");
    tell_systemd(NotifyState::Stopping);
    daemon.stop().inspect(|()| tracing::info!("stopped"))
}

/// Must come before any thread is started, since it changes the environment.
fn passed_sockets() -> Result<Vec<TcpListener>> {
    let mut passed = ListenFd::from_env();
    let sockets = (0..passed.len()).filter_map(|index| passed.take_tcp_listener(index).transpose());
    sockets.collect::<Result<_, _>>().context("cannot use the socket from systemd; give ListenStream a TCP address")
}

fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(kind = %error.kind(), "cannot reach systemd");
    }
}

/// Runs beside the gate, so that a stuck runtime starves the watchdog too.
async fn feed_watchdog(app: Arc<App>, interval: Duration) {
    loop {
        let app = app.clone();
        if let Ok(Ok(())) = tokio::task::spawn_blocking(move || app.check_progress(interval)).await {
            tell_systemd(NotifyState::Watchdog);
        }
        tokio::time::sleep(interval).await;
    }
}

/// The signals that ask for a stop, caught from the moment this is made.
pub struct StopSignals {
    runtime: Runtime,
    signals: Vec<Signal>,
}

impl StopSignals {
    /// SIGTERM and SIGINT. A command that belongs to its terminal takes SIGHUP too; for the daemon that would undo `nohup`.
    pub fn catch(hangup: bool) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_io().build().context("cannot catch signals")?;
        let kinds =
            [SignalKind::terminate(), SignalKind::interrupt()].into_iter().chain(hangup.then(SignalKind::hangup));
        let signals =
            runtime.block_on(async { kinds.map(signal).collect::<Result<_, _>>() }).context("cannot catch signals")?;
        Ok(Self { runtime, signals })
    }

    pub fn wait(&mut self) {
        self.runtime.block_on(std::future::poll_fn(|context| {
            let has_come = self.signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if has_come { Poll::Ready(()) } else { Poll::Pending }
        }));
    }
}
