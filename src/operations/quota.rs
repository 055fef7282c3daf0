//! Limits on what one project may have under way, so that it cannot use up what all share.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::model::{Scope, Serial};
use crate::{Code, Result};

pub struct Quotas {
    pub(super) reads: Quota,
    pub(super) tests: Quota,
    pub(super) bulk: Quota,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            reads: Quota::new("reads", 2, Duration::from_secs(10)),
            tests: Quota::new("tests", 32, Duration::ZERO),
            bulk: Quota::new("bulk operations", 4, Duration::from_secs(60)),
        }
    }
}

pub(super) struct Quota {
    what: &'static str,
    most: usize,
    /// How long a caller waits for one of its own to end.
    patience: Duration,
    in_use: Mutex<HashMap<Serial, usize>>,
    freed: Condvar,
}

pub(super) struct Permit<'a> {
    quota: &'a Quota,
    owner: Serial,
}

impl Quota {
    fn new(what: &'static str, most: usize, patience: Duration) -> Self {
        Self { what, most, patience, in_use: Mutex::default(), freed: Condvar::new() }
    }

    pub fn acquire(&self, scope: Scope) -> Result<Permit<'_>> {
        let owner = scope.serial();
        let is_full = |in_use: &mut HashMap<Serial, usize>| in_use.get(&owner).is_some_and(|count| *count >= self.most);
        let mut in_use = self.in_use.lock();
        self.freed.wait_while_for(&mut in_use, is_full, self.patience);
        if is_full(&mut in_use) {
            let Self { most, what, .. } = self;
            let whose = match scope {
                Scope::Instance => "all instance-wide keys together",
                Scope::Workspace(_) => "a workspace",
                Scope::Project { .. } => "a project",
            };
            return Err(
                Code::Unavailable.error(format_args!("the limit is {most} {what} at once for {whose}; try again"))
            );
        }
        *in_use.entry(owner).or_default() += 1;
        Ok(Permit { quota: self, owner })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut in_use = self.quota.in_use.lock();
        match in_use.get_mut(&self.owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(in_use.remove(&self.owner)),
        }
        self.quota.freed.notify_all();
    }
}
