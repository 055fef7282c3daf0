//! The reserve: the part of the disk that publishes may not use.
//!
//! Recording an outcome, deleting and starting all need room before they free any. Publishes stop
//! early enough that a daemon whose own data has filled the disk can still do those, and so recover.

use std::path::Path;

use super::{file_bytes, folder_of, sibling};
use crate::Result;
use crate::error::Context;

const LEAST_RESERVE: u64 = 32 << 20;
const MOST_RESERVE: u64 = 256 << 20;
/// A commit that adds more than this is taken to hold payloads, and not only outcomes.
const LARGE_GROWTH: u64 = 512 << 10;
/// Marking something as deleted may split a page or two, and must work when nothing else does.
const TINY_GROWTH: u64 = 32 << 10;

/// The disk that holds a database.
#[derive(Clone, Copy, Default)]
pub struct Disk {
    pub free: u64,
    pub total: u64,
}

impl Disk {
    pub fn of(database: &Path) -> Result<Self> {
        let found = rustix::fs::statvfs(folder_of(database)).context("cannot measure the disk")?;
        // A file system without a limit, such as ramfs, reports no blocks at all.
        if found.f_blocks == 0 {
            return Ok(Self { free: 1 << 60, total: 1 << 60 });
        }
        Ok(Self { free: found.f_bavail * found.f_frsize, total: found.f_blocks * found.f_frsize })
    }
}

#[derive(Clone, Copy, Default)]
pub struct Space {
    pub disk: Disk,
    pub file_bytes: u64,
    /// The size of the `-wal`, which is reused after each checkpoint.
    pub wal_file_bytes: u64,
    /// What the next checkpoint will add to the file.
    pub pending_growth: u64,
}

impl Space {
    /// As a command sees it, which does not know what the WAL holds.
    pub fn of(database: &Path) -> Result<Self> {
        let wal_file_bytes = file_bytes(&sibling(database, "-wal"));
        Ok(Self { disk: Disk::of(database)?, file_bytes: file_bytes(database), wal_file_bytes, pending_growth: 0 })
    }

    /// A larger file may hold a larger backlog, whose outcomes need more room.
    pub fn reserve(&self) -> u64 {
        (self.file_bytes / 16).clamp(LEAST_RESERVE, MOST_RESERVE).min(self.disk.total / 4)
    }

    /// What is free once the next checkpoint is done.
    pub fn free_after_checkpoint(&self) -> u64 {
        self.disk.free.saturating_sub(self.pending_growth)
    }

    /// What later commits can use, in the file or in the WAL.
    pub fn room(&self) -> u64 {
        (self.disk.free + self.wal_file_bytes).saturating_sub(self.pending_growth)
    }

    pub fn room_for_publishes(&self) -> u64 {
        self.room().saturating_sub(self.reserve())
    }

    /// Under 5% of the disk and under 2 GiB, or close to the reserve.
    pub fn low_mark(&self) -> u64 {
        (self.disk.total / 20).min(2 << 30).max(self.reserve() * 3 / 2)
    }

    pub fn is_low(&self) -> bool {
        self.room() < self.low_mark()
    }

    /// Publishes are admitted before their size is known, so each commit that adds to the file is judged too.
    pub fn allows_growth(&self, growth: u64) -> bool {
        let must_remain = match growth {
            ..=TINY_GROWTH => 0,
            _ if growth <= LARGE_GROWTH => self.reserve() / 2,
            _ => self.reserve() * 7 / 8,
        };
        // During its checkpoint the new data is in the WAL and in the file at once.
        let fits_twice = self.free_after_checkpoint() >= 2 * growth;
        fits_twice && self.room() >= growth + must_remain
    }
}
