//! Bulk work: find in short reads, change in short commits.
//!
//! Nothing is remembered between calls. Each change is made only where it still applies, so after a
//! crash the same call simply does the rest.

use schemars::JsonSchema;
use serde::Serialize;

use super::Call;
use crate::Result;
use crate::model::{AuditNote, Serial};
use crate::store::{Db, SLICE, Turn, Tx, Weight};

#[derive(Serialize, JsonSchema)]
pub struct Count {
    /// How many were changed, or with `dryRun` how many would be.
    pub count: u64,
}

/// `find` gives some more items each time, and `None` at the end. `apply` says whether it changed its item.
pub fn run<T: Send + 'static>(
    call: &Call<'_>,
    note: AuditNote,
    dry_run: Option<bool>,
    mut find: impl FnMut(Db<'_>) -> Result<Option<Vec<T>>>,
    apply: impl Fn(&mut Tx<'_>, &T) -> Result<bool> + Clone + Send + 'static,
) -> Result<Count> {
    let _permit = call.app.quotas.bulk.acquire(note.owner.scope)?;
    let mut job = Job { note, count: 0, audit_entry: None, items: Vec::new() };
    let mut is_done = false;
    while !is_done {
        match call.read(&mut find)? {
            Some(found) if dry_run == Some(true) => job.count += found.len() as u64,
            Some(found) => job.items.extend(found),
            None => is_done = true,
        }
        while job.items.len() >= SLICE as usize || (is_done && !job.items.is_empty()) {
            job = job.write_slice(call, apply.clone())?;
        }
    }
    call.await_dispatcher();
    Ok(Count { count: job.count })
}

struct Job<T> {
    note: AuditNote,
    count: u64,
    /// Made with the first change, and brought up to date with each slice.
    audit_entry: Option<Serial>,
    /// Found, and not yet changed.
    items: Vec<T>,
}

impl<T: Send + 'static> Job<T> {
    fn write_slice(
        mut self,
        call: &Call<'_>,
        apply: impl Fn(&mut Tx<'_>, &T) -> Result<bool> + Send + 'static,
    ) -> Result<Self> {
        let author = call.author();
        call.app.store.write_as(Weight::Heavy(Turn::Owner(self.note.owner.scope.serial())), move |tx| {
            let mut taken = 0;
            while taken < self.items.len().min(SLICE as usize) && !tx.is_full() {
                self.count += u64::from(apply(tx, &self.items[taken])?);
                taken += 1;
            }
            self.items.drain(..taken);
            if self.count > 0 {
                let entry = self.audit_entry.map_or_else(|| tx.audit_change(&author, &self.note), Ok)?;
                tx.set_audited_count(entry, self.count)?;
                self.audit_entry = Some(entry);
            }
            Ok(self)
        })
    }
}
