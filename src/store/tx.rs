//! The transaction that the writer lends to each piece of work.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use super::health::Tally;
use super::publish::Audience;
use super::{Change, Db, Options, Route};
use crate::Result;
use crate::model::{EndpointId, Serial, TenantId, Time};

/// What the writer remembers between commits. It is the only one to write, so it knows when to forget.
#[derive(Default)]
pub(super) struct Memory {
    pub last_serial: i64,
    pub last_write_failed: bool,
    /// Retention has looked at the events up to this one. Deleting deliveries starts it over.
    pub events_swept: Serial,
    pub routes: HashMap<EndpointId, Arc<Route>>,
    pub audiences: HashMap<TenantId, Audience>,
}

impl Memory {
    pub fn recall(db: Db<'_>) -> Result<Self> {
        // This matters only if the clock is behind the file.
        let sql = "SELECT coalesce(max(serial), 0) FROM (
            SELECT max(serial) AS serial FROM events UNION ALL SELECT max(serial) FROM deliveries
            UNION ALL SELECT max(serial) FROM endpoints UNION ALL SELECT max(serial) FROM projects
            UNION ALL SELECT max(serial) FROM workspaces UNION ALL SELECT max(serial) FROM keys
            UNION ALL SELECT max(serial) FROM notifications
            UNION ALL SELECT (SELECT max(position) FROM deliveries d WHERE d.endpoint = h.endpoint AND position IS NOT NULL)
                      FROM health h WHERE unfinished > 0)";
        Ok(Self { last_serial: db.value(sql, [])?, ..Self::default() })
    }

    pub fn forget(&mut self) {
        (self.routes, self.audiences) = Default::default();
    }
}

/// The database, for reading and writing.
pub struct Tx<'c> {
    pub(super) db: Db<'c>,
    pub(super) options: &'c Options,
    pub(super) memory: &'c mut Memory,
    /// Told to the dispatcher if the commit succeeds.
    pub(super) changes: Vec<Change>,
    /// Counts that are written once for each endpoint, not once for each delivery.
    pub(super) tallies: HashMap<EndpointId, Tally>,
    pub(super) keys_changed: bool,
    /// The commit is a write even if no row changes.
    pub(super) must_write: bool,
    /// Changed rows that work which failed did not leave behind.
    harmless: u64,
    pub now: Time,
}

impl<'c> Deref for Tx<'c> {
    type Target = Db<'c>;

    fn deref(&self) -> &Db<'c> {
        &self.db
    }
}

impl<'c> Tx<'c> {
    pub(super) fn new(db: Db<'c>, options: &'c Options, memory: &'c mut Memory) -> Self {
        let now = options.clock.now();
        Self {
            db,
            options,
            memory,
            changes: Vec::new(),
            tallies: HashMap::new(),
            keys_changed: false,
            must_write: false,
            harmless: 0,
            now,
        }
    }

    pub fn new_serial(&mut self) -> Serial {
        self.memory.last_serial = Serial::at(self.now).0.max(self.memory.last_serial + 1);
        Serial(self.memory.last_serial)
    }

    /// If this grew during work that failed, part of that work remains.
    pub(super) fn rows_changed(&self) -> u64 {
        self.connection().total_changes() - self.harmless
    }

    /// If `work` fails, nothing of it remains.
    pub fn atomically<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (changes, rows) = (self.changes.len(), self.rows_changed());
        self.write_tallies()?;
        self.run("SAVEPOINT work", [])?;
        let result = work(self);
        // After a full disk, SQLite may have rolled back everything already.
        if result.is_err() && self.connection().is_autocommit() {
            return result;
        }
        if result.is_err() {
            self.run("ROLLBACK TO work", [])?;
            if self.rows_changed() != rows {
                self.harmless += self.rows_changed() - rows;
                self.memory.forget();
            }
            self.changes.truncate(changes);
            self.tallies.clear();
        }
        self.run("RELEASE work", [])?;
        result
    }

    /// Makes this commit a real write if the last one failed, to learn whether the disk has recovered.
    pub(super) fn retry_after_failure(&mut self) -> Result<()> {
        self.must_write |= self.memory.last_write_failed;
        Ok(())
    }
}
