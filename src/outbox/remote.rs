//! What the clients of database servers share: a runtime, and deadlines for connecting.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::timeout;

use super::{no_answer, unavailable};
use crate::error::Context;
use crate::{Error, Result, tls};

/// A runtime that does not wait for a hanging DNS lookup when it is dropped.
pub struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    pub fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build();
        Ok(Self(Some(runtime.context("cannot start the database's client")?)))
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("it is taken only on drop").block_on(work)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // The client is gone by now. This gives its connection a turn to say goodbye to the server.
        self.block_on(tokio::task::yield_now());
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Where a server listens.
pub enum ServerAddress {
    Socket(PathBuf),
    Host { name: String, address: Option<IpAddr> },
}

impl ServerAddress {
    /// Whether traffic to it stays on this machine, and so can do without TLS.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Socket(_) => true,
            Self::Host { address: Some(address), .. } => address.is_loopback(),
            Self::Host { name, .. } => tls::is_this_machine(name),
        }
    }

    /// Tries each address in turn, and gives all the errors if none will do.
    pub async fn connect<T>(&self, deadline: Duration, log_in: impl AsyncFn(Option<IpAddr>) -> Result<T>) -> Result<T> {
        let mut errors = Vec::new();
        for address in self.addresses(deadline).await? {
            match timeout(deadline, log_in(address)).await {
                Ok(Ok(client)) => return Ok(client),
                Ok(Err(error)) => errors.push(error),
                Err(_) => errors.push(no_answer("connecting and logging in", deadline)),
            }
        }
        Err(join_errors(errors))
    }

    /// A Unix socket has one address, which is `None`.
    async fn addresses(&self, deadline: Duration) -> Result<Vec<Option<IpAddr>>> {
        let name = match self {
            Self::Socket(_) => return Ok(vec![None]),
            Self::Host { address: Some(address), .. } => return Ok(vec![Some(*address)]),
            Self::Host { name, .. } => name.as_str(),
        };
        let lookup = timeout(deadline, tokio::net::lookup_host((name, 0))).await;
        let answer = lookup.map_err(|_| no_answer("looking up the host", deadline))?;
        Ok(answer.context("cannot look up the host")?.map(|address| Some(address.ip())).collect())
    }
}

pub fn join_errors(errors: Vec<Error>) -> Error {
    let mut messages: Vec<_> = errors.into_iter().map(|error| error.message).collect();
    messages.dedup();
    unavailable(messages.join("; "))
}
