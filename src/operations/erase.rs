//! `events.erase`

use schemars::JsonSchema;
use serde::Deserialize;

use super::bulk::{self, Count};
use super::scope::existing_project;
use super::selection::made_between;
use super::{Call, Handler};
use crate::model::{AuditNote, Event, EventId, Need, Owner, TenantId, check_length};
use crate::store::{Db, EventFilter, EventWalk, Order, SLICE, file};
use crate::{Error, Result};

pub const ERASE: Handler<Erase, Count> = Handler::new(
    "events.erase",
    Need::ChangeProject,
    erase,
    "Remove events' data, subjects and stored responses for good, and cancel their unfinished deliveries",
);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Erase {
    /// The events' project.
    project_id: TenantId,
    /// One event's id.
    id: Option<EventId>,
    /// Or every event about this subject.
    #[serde(default, deserialize_with = "crate::model::optional_text")]
    subject: Option<String>,
    /// Only count.
    dry_run: Option<bool>,
}

fn erase(call: &Call<'_>, Erase { project_id, id, subject, dry_run }: Erase) -> Result<Count> {
    match (id, &subject) {
        (None, None) => return Err(Error::invalid("subject", "give id or subject")),
        (Some(_), Some(_)) => return Err(Error::invalid("subject", "give id or subject, not both")),
        (None, Some(subject)) => check_length("subject", subject, Event::MAX_SUBJECT_LENGTH)?,
        (Some(_), None) => {}
    }
    let project = call.read(|db| existing_project(db, call.caller.scope, "projectId", &project_id))?;
    let so_far = call.read(|db| made_between(db, None, None))?;
    // The subject is among what is erased, so the audit log only says that there was one.
    let has_subject = subject.is_some().then_some(true);
    let note = AuditNote::about(&Owner::from(&project)).with("eventId", id).with("subject", has_subject);
    let filter = EventFilter { subject, id, with_tests: true, ..EventFilter::within(project.scope()) };
    if dry_run != Some(true) {
        file::remove_old_file_with(call.app.store.path(), &filter)?;
    }
    let mut walk = EventWalk::new(filter, so_far, Order::OldestFirst);
    let find = |db: Db<'_>| {
        if walk.is_done() {
            return Ok(None);
        }
        let mut not_erased = Vec::new();
        for serial in walk.next(db, SLICE)? {
            if db.event_without_data(serial)?.is_some_and(|event| event.erased_at.is_none()) {
                not_erased.push(serial);
            }
        }
        Ok(Some(not_erased))
    };
    let count = bulk::run(call, note, dry_run, find, |tx, event| tx.erase_event(*event))?;
    if dry_run != Some(true) {
        // Also when nothing was left to erase: a crash may have come just before this step.
        call.app.store.purge_wal()?;
    }
    Ok(count)
}
