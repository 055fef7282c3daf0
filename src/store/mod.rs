//! The only SQL on our file: one writer, pools of readers, and the file's own care.
//!
//! [`Store::read`] lends a [`Db`] and [`Store::write`] a [`Tx`]. Most files beside this one add the
//! queries of one subject to those two. The rules for using them are in `operations` and `policy`.

mod audit;
mod backlogs;
mod cache;
mod catalogue;
mod changes;
mod deferred;
mod deletion;
mod deliveries;
mod delivery_walk;
mod emails;
mod endpoints;
mod event_index;
mod event_walk;
mod events;
pub mod file;
mod grants;
mod health;
mod keys;
mod notifications;
mod outcomes;
mod pauses;
mod profiles;
mod pull;
mod queue;
mod readers;
mod rehearsal;
mod retention;
mod space;
mod span;
mod sql;
mod templates;
mod tenants;
mod test_events;
mod timeline;
mod transfer;
mod tx;
mod write_queue;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use audit::AuditFilter;
pub use cache::Audience;
pub use changes::{Change, Topic};
pub use deferred::WRITING_DEFERRED;
pub use delivery_walk::{DeliveryFilter, DeliveryWalk, Source};
pub use emails::{EmailAudience, QueuedEmail};
pub use endpoints::OwnedEndpoint;
pub use event_walk::{EventFilter, EventWalk};
pub use events::NewDelivery;
pub use health::HISTORY_HOURS;
pub use notifications::NotificationFilter;
use parking_lot::Mutex;
pub use pull::QueueEntry;
pub use queue::Loaded;
pub use readers::ReaderPool;
pub use rehearsal::{Rehearsal, Touched};
pub use span::{Order, Span};
pub use sql::Db;
pub use tenants::ProjectFilter;
pub use transfer::Imported;
pub use tx::Tx;
pub use write_queue::{Turn, Weight};

use crate::clock::Clock;
use crate::metrics::Metrics;
use crate::model::Serial;
use crate::{Code, Error, Result};

/// Rows that bulk work touches in one transaction, so that publishes never wait long behind it.
pub const SLICE: u32 = 500;

pub type Done<T> = Box<dyn FnOnce(Result<T>) + Send>;

pub struct Store {
    shared: Arc<Shared>,
    writer: Mutex<Option<writer::Threads>>,
    file: Arc<file::Monitor>,
    path: PathBuf,
}

/// What the writer's thread and its callers share.
struct Shared {
    clock: Clock,
    metrics: Arc<Metrics>,
    queue: write_queue::WriteQueue,
    readers: readers::Readers,
    keys: keys::KeyCache,
    subscribers: changes::Subscribers,
}

/// A page of a list, newest first: up to `limit` rows older than `before`.
#[derive(Clone, Copy)]
pub struct PageBounds {
    pub before: Serial,
    pub limit: u32,
}

impl PageBounds {
    pub const ALL: Self = Self { before: Serial::MAX, limit: u32::MAX };
    pub const NEWEST: Self = Self { before: Serial::MAX, limit: 1 };
}

impl Store {
    /// Also tells `clock` where the last run left off.
    pub fn open(lock: &file::Lock, clock: Clock, metrics: Arc<Metrics>) -> Result<Self> {
        let live = file::Live::open(lock, metrics.clone())?;
        let file = live.monitor();
        let shared = Arc::new(Shared {
            clock,
            metrics,
            queue: write_queue::WriteQueue::default(),
            readers: readers::Readers::open(lock.database())?,
            keys: keys::KeyCache::default(),
            subscribers: changes::Subscribers::default(),
        });
        let writer = writer::spawn(live, shared.clone())?;
        Ok(Self { shared, writer: Mutex::new(Some(writer)), file, path: lock.database().to_owned() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> &file::Monitor {
        &self.file
    }

    /// Runs `work` on a snapshot. It must be short and must not call the store: a checkpoint waits for it.
    pub fn read<T>(&self, work: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        self.read_in(ReaderPool::General, work)
    }

    pub fn read_in<T>(&self, pool: ReaderPool, work: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        self.file.check_ours()?;
        self.shared.readers.read(pool, work)
    }

    /// Runs a little of the daemon's own work, all or nothing, and returns once that is on disk.
    pub fn write<T: Send + 'static>(&self, work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static) -> Result<T> {
        self.write_as(Weight::Light(Turn::Daemon), work)
    }

    /// Like [`Store::write`], for one slice of a long job.
    pub fn write_slice<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_as(Weight::Heavy(Turn::Daemon), work)
    }

    pub fn write_as<T: Send + 'static>(
        &self,
        weight: Weight,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        wait_for(|done| self.submit(weight, |tx| tx.atomically(work), done))
    }

    /// Queues `work` for a commit. `done` then runs on the completion thread, and must not block.
    /// There is no savepoint, so `work` must refuse before it writes, or the whole commit fails.
    pub fn submit<T: Send + 'static>(
        &self,
        weight: Weight,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        self.shared.queue.push(weight, work, done);
    }

    /// Repeats `slice`, each time in a commit of its own, until it reports no rows.
    fn in_slices(&self, slice: impl Fn(&mut Tx<'_>) -> Result<usize> + Clone + Send + 'static) -> Result<()> {
        while self.write_slice(slice.clone())? > 0 {}
        Ok(())
    }

    /// Has the `-wal` emptied within a second or two, so that what was erased is not left in it.
    pub fn purge_wal(&self) -> Result<()> {
        self.write(|tx| {
            tx.effects.purges_wal = true;
            Ok(())
        })
    }

    /// Fails if the writer is not moving. The inner result says whether it can write.
    pub fn await_writer(&self, patience: Duration) -> Result<Result<()>> {
        let (done, result) = mpsc::sync_channel(1);
        self.submit(
            Weight::Light(Turn::Daemon),
            |tx| tx.retry_after_failure(),
            move |outcome| drop(done.send(outcome)),
        );
        result.recv_timeout(patience).map_err(|_| Code::Unavailable.error("the writer is not moving"))
    }

    /// Commits what is queued and leaves everything in the one file.
    pub fn close(&self) -> Result<()> {
        self.shared.queue.close();
        self.writer.lock().take().map_or(Ok(()), writer::Threads::join)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!(%error, "the database was not closed cleanly");
        }
    }
}

/// Blocks until the work that `start` begins is done.
pub fn wait_for<T: Send + 'static>(start: impl FnOnce(Done<T>)) -> Result<T> {
    let (done, result) = mpsc::sync_channel(1);
    start(Box::new(move |outcome| drop(done.send(outcome))));
    result.recv().unwrap_or_else(|_| Err(Code::Unavailable.error("the work was cut short; try again")))
}

fn stopping() -> Error {
    Code::Unavailable.error("the daemon is stopping; try again")
}
