//! The transaction that the writer lends to each piece of work.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;

use super::cache::Cache;
use super::deferred::Deferred;
use super::event_index::Unindexed;
use super::health::Tally;
use super::timeline::Timeline;
use super::{Change, Db, Topic};
use crate::clock::Clock;
use crate::model::{EndpointId, NotificationKind, Now};
use crate::{Code, Error, Result};

/// A commit takes no more work once it has changed this many rows, or stored this many bytes.
const COMMIT_ROWS: u64 = 2000;
const COMMIT_BYTES: usize = 4 << 20;

pub(super) fn rolled_back() -> Error {
    Code::Unavailable.error("a write failed; the disk may be full or faulty")
}

/// What the writer keeps between commits.
pub(super) struct WriterState {
    pub timeline: Timeline,
    pub unindexed: Unindexed,
    pub cache: Cache,
    pub last_write_failed: bool,
}

impl WriterState {
    pub fn recall(db: Db<'_>) -> Result<Self> {
        Ok(Self {
            timeline: Timeline::recall(db)?,
            unindexed: Unindexed::recall(db)?,
            cache: Cache::default(),
            last_write_failed: false,
        })
    }

    /// After a commit has failed, what it put here may be untrue.
    pub fn forget_commit(&mut self) {
        self.cache.clear();
        self.timeline.forget_saved();
    }
}

/// What is to be done once a commit is on disk.
#[derive(Default)]
pub(super) struct Effects {
    pub changes: Vec<Change>,
    pub topics: Vec<Topic>,
    pub notifications: Vec<(NotificationKind, Option<EndpointId>)>,
    pub keys_changed: bool,
    pub purges_wal: bool,
    /// The commit is a write even if no row changed.
    pub must_write: bool,
    pub wrote: bool,
}

/// The database, for reading and writing.
pub struct Tx<'c> {
    db: Db<'c>,
    pub now: Now,
    pub(super) state: &'c mut WriterState,
    pub(super) effects: Effects,
    /// Counts that are written once for each endpoint, not once for each delivery.
    pub(super) tallies: HashMap<EndpointId, Tally>,
    /// Likewise, the endpoints to announce as [`Change::Due`] and as [`Change::Stale`].
    pub(super) due: HashSet<EndpointId>,
    pub(super) stale: HashSet<EndpointId>,
    /// The endpoints that have one dead letter less to replay, and may have none left.
    pub(super) lost_dead_letters: HashSet<EndpointId>,
    /// What the running publish has deferred.
    pub(super) deferred: Deferred,
    /// Bytes of payloads.
    pub(super) bytes_written: usize,
    /// SQLite's count of changed rows at the start.
    rows_at_start: u64,
    /// SQLite goes on counting rows whose change a savepoint has undone.
    rows_undone: u64,
    /// Those that were changed to write out earlier work's tallies.
    rows_of_tallies: u64,
}

impl<'c> Deref for Tx<'c> {
    type Target = Db<'c>;

    fn deref(&self) -> &Db<'c> {
        &self.db
    }
}

impl<'c> Tx<'c> {
    pub(super) fn new(db: Db<'c>, state: &'c mut WriterState, now: Now) -> Self {
        state.timeline.begin(now);
        Self {
            db,
            now,
            state,
            effects: Effects::default(),
            tallies: HashMap::new(),
            due: HashSet::new(),
            stale: HashSet::new(),
            lost_dead_letters: HashSet::new(),
            deferred: Deferred::default(),
            bytes_written: 0,
            rows_at_start: db.connection().total_changes(),
            rows_undone: 0,
            rows_of_tallies: 0,
        }
    }

    /// Rows that this transaction has changed and not undone.
    pub(super) fn rows_written(&self) -> u64 {
        self.connection().total_changes() - self.rows_at_start - self.rows_undone
    }

    /// Without the tallies, which one piece of work writes for another.
    pub(super) fn rows_written_by_work(&self) -> u64 {
        self.rows_written() - self.rows_of_tallies
    }

    /// Work that can stop between its items must do so once this holds.
    pub fn is_full(&self) -> bool {
        self.rows_written() >= COMMIT_ROWS || self.bytes_written >= COMMIT_BYTES
    }

    /// After a full disk, SQLite may undo the whole transaction by itself.
    pub(super) fn was_rolled_back(&self) -> bool {
        self.connection().is_autocommit()
    }

    /// If `work` fails, nothing of it remains.
    pub fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.was_rolled_back() {
            return Err(rolled_back());
        }
        // A failure discards the tallies, so those of earlier work are written first.
        let rows_before_tallies = self.rows_written();
        self.write_tallies()?;
        self.rows_of_tallies += self.rows_written() - rows_before_tallies;
        let changes_before = self.effects.changes.len();
        let notifications_before = self.effects.notifications.len();
        let rows_before = self.rows_written();
        self.run("SAVEPOINT work", [])?;
        let result = work(self);
        if result.is_err() {
            if self.was_rolled_back() {
                return result;
            }
            self.run("ROLLBACK TO work", [])?;
            let undone = self.rows_written() - rows_before;
            if undone > 0 {
                self.rows_undone += undone;
                self.state.cache.clear();
            }
            self.effects.changes.truncate(changes_before);
            self.effects.notifications.truncate(notifications_before);
            self.tallies.clear();
        }
        self.run("RELEASE work", [])?;
        result
    }

    /// Makes this commit a real write if the last one failed, to learn whether the disk has recovered.
    pub(super) fn retry_after_failure(&mut self) -> Result<()> {
        self.effects.must_write |= self.state.last_write_failed;
        Ok(())
    }

    pub(super) fn leave_work_for(&mut self, topic: Topic) {
        if !self.effects.topics.contains(&topic) {
            self.effects.topics.push(topic);
        }
    }

    /// Writes what was put off to the end.
    pub(super) fn finish(mut self, clock: &Clock) -> Result<Effects> {
        self.write_tallies()?;
        for endpoint in std::mem::take(&mut self.lost_dead_letters) {
            self.resolve_dead_letters_if_gone(endpoint)?;
        }
        self.effects.wrote = self.effects.must_write || self.rows_written() > 0;
        if self.effects.wrote {
            self.save_clock(clock.state(self.now))?;
        }
        self.effects.changes.extend(self.due.into_iter().map(Change::Due));
        self.effects.changes.extend(self.stale.into_iter().map(Change::Stale));
        Ok(self.effects)
    }
}
