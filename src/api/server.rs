//! tiny_http, on a socket that only this process can reach.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;

use crate::error::Vital;
use crate::http::Request;

const RESTART_DELAY: Duration = Duration::from_millis(100);
/// How long a replaced tiny_http goes on serving the connections that it had.
const DRAIN_TIME: Duration = Duration::from_secs(5);

pub struct Server {
    listener: UnixListener,
    /// The socket's file, which has no name any more.
    address: OwnedFd,
    handler: Box<dyn Fn(Request) + Send + Sync>,
    current: Mutex<Option<Arc<tiny_http::Server>>>,
    /// Counts restarts. A connection from before one must not be used again.
    generation: AtomicU64,
    stopped: AtomicBool,
}

fn path_of(descriptor: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

impl Server {
    pub fn start(folder: &Path, handler: impl Fn(Request) + Send + Sync + 'static) -> io::Result<Arc<Self>> {
        // Going through the folder's descriptor keeps the path within a socket address's 108 bytes.
        let folder = File::open(folder)?;
        let path = format!("{}/.hooklite-{:x}.sock", path_of(&folder), rand::random::<u64>());
        let listener = UnixListener::bind(&path)?;
        let address = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        fs::remove_file(&path)?;
        let (current, generation, stopped) = Default::default();
        let server =
            Arc::new(Self { listener, address: address?, handler: Box::new(handler), current, generation, stopped });
        server.launch().map(|()| server)
    }

    fn launch(self: &Arc<Self>) -> io::Result<()> {
        let http =
            Arc::new(tiny_http::Server::from_listener(self.listener.try_clone()?, None).map_err(io::Error::other)?);
        *self.current.lock() = Some(http.clone());
        let this = self.clone();
        thread::Builder::new().name("intake".into()).spawn(move || this.take_in(&http)).map(drop)
    }

    fn take_in(self: &Arc<Self>, http: &tiny_http::Server) {
        let _vital = Vital;
        while let Ok(request) = http.recv() {
            self.handle(request);
        }
        if self.stopped.load(Ordering::Relaxed) {
            return;
        }
        // Its accept loop ends for good when descriptors run out.
        tracing::warn!("the HTTP server could not accept a connection; restarting it");
        self.generation.fetch_add(1, Ordering::Relaxed);
        loop {
            while let Ok(Some(request)) = http.recv_timeout(RESTART_DELAY) {
                self.handle(request);
            }
            if self.launch().is_ok() {
                break;
            }
        }
        while let Ok(Some(request)) = http.recv_timeout(DRAIN_TIME) {
            self.handle(request);
        }
    }

    fn handle(&self, request: tiny_http::Request) {
        // tiny_http answers 500 for a request that is dropped.
        let _ = catch_unwind(AssertUnwindSafe(|| Request::read(request).map(&self.handler)));
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(path_of(&self.address)).await
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
        self.current.lock().take().inspect(|http| http.unblock());
        // Wakes the thread that waits in `accept`.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}
