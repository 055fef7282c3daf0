//! A [`Handler`] is an operation as a typed function, with the permission that it needs. A [`Call`] is one call of it.
//! `table` wraps each handler in an `Operation`, which takes and gives JSON.

use super::App;
use crate::Result;
use crate::model::{AuditNote, Author, Caller, Need, Now};
use crate::store::{Db, Rehearsal, Turn, Tx, Weight};

pub struct Handler<I, O> {
    pub name: &'static str,
    pub need: Need,
    pub summary: &'static str,
    pub(super) run: fn(&Call<'_>, I) -> Result<O>,
}

impl<I, O> Handler<I, O> {
    pub(super) const fn new(
        name: &'static str,
        need: Need,
        run: fn(&Call<'_>, I) -> Result<O>,
        summary: &'static str,
    ) -> Self {
        Self { name, need, summary, run }
    }

    pub fn call(&self, app: &App, caller: &Caller, input: I) -> Result<O> {
        (self.run)(&Call::new(app, caller, self.name, self.need)?, input)
    }
}

/// A caller whose role allows the operation.
pub struct Call<'a> {
    pub app: &'a App,
    pub caller: &'a Caller,
    operation: &'static str,
    /// If set, reads and changes go to this in place of the store.
    rehearsal: Option<&'a Rehearsal>,
}

impl<'a> Call<'a> {
    pub(super) fn new(app: &'a App, caller: &'a Caller, operation: &'static str, need: Need) -> Result<Self> {
        caller.require(need)?;
        Ok(Self { app, caller, operation, rehearsal: None })
    }

    pub(super) fn rehearsing<'r>(&'r self, rehearsal: &'r Rehearsal) -> Call<'r> {
        Call { rehearsal: Some(rehearsal), ..*self }
    }

    /// If so, an operation must not reach the store but through this call.
    pub(super) fn is_rehearsal(&self) -> bool {
        self.rehearsal.is_some()
    }

    /// Runs another operation as a part of this one.
    pub(super) fn then<I, O>(&self, handler: &Handler<I, O>, input: I) -> Result<O> {
        self.caller.require(handler.need)?;
        (handler.run)(&Self { operation: handler.name, ..*self }, input)
    }

    pub(super) fn now(&self) -> Now {
        self.app.clock.read()
    }

    /// Whose turn at the writer this call takes.
    pub(super) fn turn(&self) -> Turn {
        Turn::Owner(self.caller.scope.serial())
    }

    pub(super) fn author(&self) -> Author {
        let actor = self.caller.guest.as_ref().and_then(|guest| guest.actor.clone());
        Author { operation: self.operation, key_name: Some(self.caller.key_name.to_string()), actor }
    }

    pub(super) fn read<T>(&self, work: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        if let Some(rehearsal) = self.rehearsal {
            return rehearsal.read(work);
        }
        let _permit = self.app.quotas.reads.acquire(self.caller.scope)?;
        self.app.store.read(work)
    }

    /// Runs `work`, all or nothing, and puts the note that it returns in the audit log, in the same transaction.
    pub(super) fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>, &Caller) -> Result<(T, AuditNote)> + Send + 'static,
    ) -> Result<T> {
        self.change_if_needed(|tx, caller| work(tx, caller).map(|(output, note)| (output, Some(note))))
    }

    /// Like [`Call::change`], for work that may find nothing to change.
    pub(super) fn change_if_needed<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>, &Caller) -> Result<(T, Option<AuditNote>)> + Send + 'static,
    ) -> Result<T> {
        if let Some(rehearsal) = self.rehearsal {
            return rehearsal.write(self.now(), |tx| work(tx, self.caller)).map(|(output, _)| output);
        }
        let (caller, author) = (self.caller.clone(), self.author());
        let output = self.app.store.write_as(Weight::Light(self.turn()), move |tx| {
            let (output, note) = work(tx, &caller)?;
            if let Some(note) = note {
                tx.audit_change(&author, &note)?;
            }
            Ok(output)
        })?;
        self.await_dispatcher();
        Ok(output)
    }

    /// So that no attempt starts after the answer as if the change had not been made.
    pub(super) fn await_dispatcher(&self) {
        // The change is made, so the caller must still be told that. A dispatcher that is stuck starts nothing.
        if let Some(Err(error)) = self.app.dispatcher.as_ref().map(|dispatcher| dispatcher.catch_up()) {
            self.app.metrics.report("the dispatcher", error);
        }
    }
}
