//! What the daemon takes from the system: descriptors, a runtime and its port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::Result;
use crate::config::DEFAULT_LISTEN;
use crate::error::{AbortOnPanic, Context};

const MAX_API_CONNECTIONS: usize = 1024;
/// Connections to receivers, in use or kept alive, for each attempt that may be in flight.
pub const CONNECTIONS_PER_ATTEMPT: usize = 2;

/// How many API connections and attempts there are descriptors for, so that neither can starve the other.
pub fn share_descriptors(max_in_flight: usize) -> (usize, usize) {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let spare = limit.saturating_sub(64);
    // An API connection takes up to four while it is answered.
    let wanted = 4 * MAX_API_CONNECTIONS + CONNECTIONS_PER_ATTEMPT * max_in_flight;
    if spare >= wanted {
        return (MAX_API_CONNECTIONS, max_in_flight);
    }
    let attempts = (spare / 8).clamp(1, max_in_flight);
    // Most connections are idle and take one. A request that finds none left is refused, and can be sent again.
    let connections = (spare.saturating_sub(CONNECTIONS_PER_ATTEMPT * attempts) * 3 / 4).clamp(1, MAX_API_CONNECTIONS);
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
pub fn start_runtime(blocking_threads: usize) -> Result<(Handle, oneshot::Sender<()>)> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_all()
        .max_blocking_threads(blocking_threads)
        .thread_name("blocking")
        .build()
        .context("cannot start")?;
    let (handle, (end, ended)) = (runtime.handle().clone(), oneshot::channel());
    let run = move || {
        let _abort_on_panic = AbortOnPanic;
        let _ = runtime.block_on(ended);
        // A name lookup may hang for good.
        runtime.shutdown_background();
    };
    std::thread::Builder::new().name("gate".into()).spawn(run).context("cannot start").map(|_| (handle, end))
}

/// The sockets that were passed to us, and one of our own if `address` asks for another than those. Never none.
pub fn listeners(address: SocketAddr, mut passed: Vec<TcpListener>) -> Result<Vec<TcpListener>> {
    let own = || listen(address).context(format_args!("cannot listen on {address} (`listen` in the config)"));
    if passed.is_empty() {
        return Ok(vec![own()?]);
    }
    let mut is_covered = address == DEFAULT_LISTEN || address.port() == 0;
    for socket in &passed {
        socket.set_nonblocking(true).context("cannot use the socket from systemd")?;
        let bound = socket.local_addr().context("cannot use the socket from systemd")?;
        is_covered |= bound == address || (bound.ip().is_unspecified() && bound.port() == address.port());
    }
    if !is_covered {
        // Ending here would leave the clients of the passed sockets waiting for ever.
        const MEND: &str = "give hooklite.socket the same address";
        match own() {
            Ok(listener) => {
                tracing::warn!("{address} (`listen` in the config) closes at each restart; {MEND}");
                passed.insert(0, listener);
            }
            Err(error) => tracing::error!("{error}; {MEND}"),
        }
    }
    Ok(passed)
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    // The standard library's backlog would drop part of a burst.
    rustix::net::listen(&listener, 4096)?;
    listener.set_nonblocking(true).map(|()| listener)
}

pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { IpAddr::V4(Ipv4Addr::LOCALHOST) } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
