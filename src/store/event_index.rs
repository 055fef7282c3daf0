//! The index of events, which is filled in sorted batches.
//!
//! With many projects, each entry of an ordinary index lands on a page of its own, and a publish
//! would write five pages for them. In a sorted batch many entries share a page. The events since
//! the last batch are few, so a search reads those from their table.

use std::collections::{BTreeSet, HashSet};

use rusqlite::Row;

use super::span::Nearest;
use super::{Db, EventFilter, Store, Topic, Turn, Tx, Weight};
use crate::Result;
use crate::model::text::trim_pasted;
use crate::model::{EventId, Serial, digest};

/// So many unindexed events make a batch. A search takes about a millisecond for them.
const BATCH_EVENTS: usize = 16_384;
const LARGEST_BATCH_EVENTS: u32 = 65_536;
/// Entries in one commit. Slices grow with the batch, so that indexing keeps up with any flood.
const SLICES_IN_BATCH: usize = 64;
const SMALLEST_SLICE: usize = 1000;

/// A hash of what is searched for. A search checks each event that it finds, so a collision is harmless.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Term(i64);

impl Term {
    fn of(kind: Option<&str>, subject: Option<&str>) -> Self {
        match (kind, subject) {
            (None, None) => Self(0),
            _ => Self::from_hash(digest(&[kind, subject.map(trim_pasted)])),
        }
    }

    fn of_id(id: EventId) -> Self {
        Self::from_hash(id.0)
    }

    /// The first half of an outbox event's id is a time, so this takes the second.
    fn from_hash(hash: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(hash) as i64)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    term: Term,
    project: Serial,
    event: Serial,
}

const INDEXED_COLUMNS: &str = "serial, coalesce(project, 0), type, subject, iif(fingerprint IS NULL, NULL, id)";

/// The entries of an event, from its [`INDEXED_COLUMNS`].
fn entries_of(row: &Row<'_>) -> rusqlite::Result<impl Iterator<Item = Entry> + use<>> {
    let (event, project) = (row.get(0)?, row.get(1)?);
    let kind = Some(row.get_ref(2)?.as_str()?);
    let subject = row.get_ref(3)?.as_str_or_null()?;
    let terms = [
        Some(Term::of(None, None)),
        Some(Term::of(kind, None)),
        subject.map(|_| Term::of(None, subject)),
        subject.map(|_| Term::of(kind, subject)),
        row.get::<_, Option<EventId>>(4)?.map(Term::of_id),
    ];
    Ok(terms.into_iter().flatten().map(move |term| Entry { term, project, event }))
}

/// What the writer knows of the events that are not indexed yet.
pub(super) struct Unindexed {
    /// Events after this one.
    after: Serial,
    count: usize,
    /// Their derived ids, so that a publish need not scan them for a duplicate.
    ids: BTreeSet<(Term, Serial)>,
    /// Those that were erased or deleted, perhaps after the batch had read them.
    edited: HashSet<Serial>,
}

impl Unindexed {
    pub fn recall(db: Db<'_>) -> Result<Self> {
        let after = db.indexed_through()?;
        let sql = "SELECT serial, iif(fingerprint IS NULL, NULL, id) FROM events WHERE serial > ?1";
        let events = db.all::<(Serial, Option<EventId>)>(sql, [after], |row| row.try_into())?;
        let ids = events.iter().filter_map(|(serial, id)| Some((Term::of_id((*id)?), *serial))).collect();
        Ok(Self { after, count: events.len(), ids, edited: HashSet::new() })
    }
}

impl Db<'_> {
    fn indexed_through(self) -> Result<Serial> {
        self.value("SELECT indexed_through FROM progress", [])
    }

    /// Adds the events that may pass `filter`, which must name a project, a subject or an id.
    pub(super) fn search_events(self, filter: &EventFilter, nearest: &mut Nearest) -> Result<()> {
        let (kind, subject) = (filter.kind.as_deref(), filter.subject.as_deref().map(trim_pasted));
        let term = filter.id.map_or_else(|| Term::of(kind, subject), Term::of_id);
        let projects = match filter.scope.project() {
            Some(project) => vec![project],
            None => self.projects_with(term)?,
        };
        let order = nearest.order.sql();
        let indexed = format!(
            "SELECT event FROM event_index WHERE term = ?1 AND project = ?2 AND event >= ?3 AND event < ?4
             ORDER BY event {order} LIMIT ?5"
        );
        for project in projects {
            nearest
                .add(self.column(&indexed, (term.0, project, nearest.range.start, nearest.range.end, nearest.limit))?);
        }
        let unindexed = format!(
            "SELECT serial FROM events WHERE serial >= ?1 AND serial < ?2 AND (?3 IS NULL OR project = ?3)
             AND (?4 IS NULL OR instr(subject, ?4)) AND (?5 IS NULL OR type = ?5) AND (?6 IS NULL OR id = ?6)
             ORDER BY serial {order} LIMIT ?7"
        );
        let start = nearest.range.start.max(self.indexed_through()?.next());
        let params = (start, nearest.range.end, filter.scope.project(), subject, kind, filter.id, nearest.limit);
        nearest.add(self.column(&unindexed, params)?);
        // An id that was not derived has no entry, and begins with its event's serial.
        nearest.add(filter.id.map(EventId::serial).into_iter().collect());
        Ok(())
    }

    fn projects_with(self, term: Term) -> Result<Vec<Serial>> {
        let sql = "WITH RECURSIVE found (serial) AS (
                       SELECT min(project) FROM event_index WHERE term = ?1
                       UNION ALL SELECT (SELECT min(project) FROM event_index WHERE term = ?1 AND project > serial)
                       FROM found WHERE serial IS NOT NULL
                   ) SELECT serial FROM found WHERE serial IS NOT NULL";
        self.column(sql, [term.0])
    }

    fn entries_of_event(self, event: Serial) -> Result<Vec<Entry>> {
        let entries =
            self.one(&format!("SELECT {INDEXED_COLUMNS} FROM events WHERE serial = ?1"), [event], entries_of)?;
        Ok(entries.into_iter().flatten().collect())
    }

    /// The entries of the oldest unindexed events.
    fn next_batch(self) -> Result<Vec<Entry>> {
        let sql = format!("SELECT {INDEXED_COLUMNS} FROM events WHERE serial > ?1 ORDER BY serial LIMIT ?2");
        let entries_by_event = self.all(&sql, (self.indexed_through()?, LARGEST_BATCH_EVENTS), entries_of)?;
        Ok(entries_by_event.into_iter().flatten().collect())
    }

    fn insert_entries<'a>(self, entries: impl IntoIterator<Item = &'a Entry>) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO event_index (term, project, event) VALUES (?1, ?2, ?3)";
        let mut insert = self.connection().prepare_cached(sql)?;
        for entry in entries {
            insert.execute((entry.term.0, entry.project, entry.event))?;
        }
        Ok(())
    }
}

impl Tx<'_> {
    pub(super) fn note_unindexed(&mut self, event: Serial, derived_id: Option<EventId>) {
        let unindexed = &mut self.state.unindexed;
        unindexed.ids.extend(derived_id.map(|id| (Term::of_id(id), event)));
        unindexed.count += 1;
        if unindexed.count >= BATCH_EVENTS {
            self.leave_work_for(Topic::Indexing);
        }
    }

    /// The project's events that may have this derived id.
    pub(super) fn events_with_id(&self, project: Serial, id: EventId) -> Result<Vec<Serial>> {
        let term = Term::of_id(id);
        let mut events =
            self.column("SELECT event FROM event_index WHERE term = ?1 AND project = ?2", (term.0, project))?;
        let unindexed = self.state.unindexed.ids.range((term, Serial::MIN)..(term, Serial::MAX));
        events.extend(unindexed.map(|(_, event)| *event));
        Ok(events)
    }

    /// Runs `edit`, which changes or deletes the event's row, and keeps the index true.
    pub(super) fn edit_event(&mut self, event: Serial, edit: impl FnOnce(Db<'_>) -> Result<()>) -> Result<()> {
        let before = self.entries_of_event(event)?;
        edit(**self)?;
        let after = self.entries_of_event(event)?;
        for entry in before.iter().filter(|entry| !after.contains(entry)) {
            let sql = "DELETE FROM event_index WHERE term = ?1 AND project = ?2 AND event = ?3";
            self.run(sql, (entry.term.0, entry.project, entry.event))?;
        }
        if event > self.state.unindexed.after {
            self.state.unindexed.edited.insert(event);
        }
        Ok(())
    }

    /// Ends a batch. Its edited events were left out, and are indexed as they are now.
    fn finish_batch(&mut self, through: Serial) -> Result<()> {
        for &event in self.state.unindexed.edited.iter().filter(|event| **event <= through) {
            self.insert_entries(&self.entries_of_event(event)?)?;
        }
        self.run("UPDATE progress SET indexed_through = ?1", [through]).map(drop)
    }

    /// Only once the batch's end is on disk: a failed commit must not make the writer forget ids.
    fn forget_batch(&mut self, through: Serial) -> Result<()> {
        let count = self.value::<u32>("SELECT count(*) FROM events WHERE serial > ?1", [through])?;
        let unindexed = &mut self.state.unindexed;
        unindexed.after = through;
        unindexed.count = count as usize;
        unindexed.ids.retain(|(_, event)| *event > through);
        unindexed.edited.retain(|event| *event > through);
        Ok(())
    }
}

impl Store {
    /// Indexes a batch if enough events wait for one. `eager` makes a small one enough. Returns whether it did.
    pub fn index_events(&self, eager: bool) -> Result<bool> {
        let enough = if eager { BATCH_EVENTS / 16 } else { BATCH_EVENTS };
        if self.write(|tx| Ok(tx.state.unindexed.count))? < enough {
            return Ok(false);
        }
        let mut entries = self.read(|db| db.next_batch())?;
        let through = entries.last().map_or_else(|| self.read(|db| db.indexed_through()), |last| Ok(last.event))?;
        entries.sort_unstable();
        for slice in entries.chunks(SMALLEST_SLICE.max(entries.len() / SLICES_IN_BATCH)) {
            let slice = slice.to_vec();
            self.write_as(Weight::Heavy(Turn::Indexer), move |tx| {
                let edited = &tx.state.unindexed.edited;
                tx.insert_entries(slice.iter().filter(|entry| !edited.contains(&entry.event)))
            })?;
        }
        self.write(move |tx| tx.finish_batch(through))?;
        self.write(move |tx| tx.forget_batch(through))?;
        Ok(true)
    }
}

/// Indexes all events of a file that no daemon has open.
pub(super) fn index_all(db: Db<'_>) -> Result<()> {
    loop {
        let mut entries = db.next_batch()?;
        let Some(through) = entries.last().map(|last| last.event) else { return Ok(()) };
        entries.sort_unstable();
        db.insert_entries(&entries)?;
        db.run("UPDATE progress SET indexed_through = ?1", [through])?;
    }
}
