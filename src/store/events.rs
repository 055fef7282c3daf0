//! Reading events.

use rusqlite::Row;

use super::{Db, Window};
use crate::Result;
use crate::model::{Event, EventId, Payload, Scope, Serial};

/// The index has a run for each of a subject's types. This skips from run to run, and merges their ends.
const ABOUT_SUBJECT: &str = "
    WITH RECURSIVE about AS NOT MATERIALIZED (
        SELECT serial, type FROM events INDEXED BY events_by_subject WHERE project = ?1 AND subject = ?4
    ), runs (name) AS (
        SELECT (SELECT min(type) FROM about)
        UNION ALL SELECT (SELECT min(type) FROM about WHERE type > name) FROM runs WHERE name IS NOT NULL
    ), merged (name, found) AS (
        SELECT name, (SELECT max(serial) FROM about WHERE type = name AND serial < ?2) FROM runs
        UNION ALL SELECT name, (SELECT max(serial) FROM about WHERE type = name AND serial < found)
        FROM merged WHERE found IS NOT NULL ORDER BY 2 DESC LIMIT ?5
    )
    SELECT found FROM merged WHERE found IS NOT NULL ORDER BY found DESC";
/// A page of events ends early once it holds this much.
const PAGE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct EventQuery<'a> {
    pub kind: Option<&'a str>,
    pub subject: Option<&'a str>,
}

impl EventQuery<'_> {
    /// Takes the project, the serial to stay below, the type, the subject and the limit.
    fn newest_serials(&self) -> String {
        let (index, condition) = match (self.subject, self.kind) {
            (Some(_), None) => return ABOUT_SUBJECT.to_owned(),
            (Some(_), Some(_)) => ("events_by_subject", "subject = ?4 AND type = ?3"),
            (None, Some(_)) => ("events_by_type", "type = ?3"),
            (None, None) => ("events_by_project", "true"),
        };
        format!(
            "SELECT serial FROM events INDEXED BY {index} WHERE project = ?1 AND serial < ?2 AND {condition}
             ORDER BY serial DESC LIMIT ?5"
        )
    }
}

fn event(row: &Row<'_>) -> rusqlite::Result<Event> {
    Ok(Event {
        id: row.get(1)?,
        kind: row.get(2)?,
        project_id: row.get(3)?,
        workspace_id: row.get(4)?,
        subject: row.get(5)?,
        api_version: row.get(6)?,
        occurred_at: row.get(7)?,
        created_at: row.get::<_, Serial>(0)?.time(),
        data: Payload::trusted(row.get(8)?),
    })
}

impl Db<'_> {
    pub fn event(self, serial: Serial) -> Result<Option<Event>> {
        self.small_event(serial, u32::MAX)
    }

    /// `None` too if its data is longer than `most_bytes`.
    pub(super) fn small_event(self, serial: Serial, most_bytes: u32) -> Result<Option<Event>> {
        let sql =
            "SELECT serial, id, type, project_id, workspace_id, subject, api_version, occurred_at, data FROM events
                   WHERE serial = ?1 AND octet_length(data) <= ?2";
        self.one(sql, (serial, most_bytes), event)
    }

    /// The event with that id. Only a project's scope shuts out others' events; a wider one says
    /// where to look for a derived id.
    pub fn find_event(self, scope: Scope, id: EventId) -> Result<Option<Serial>> {
        let fresh = "SELECT serial FROM events WHERE serial = ?4 AND id = ?3 AND (?1 IS NULL OR project = ?1)";
        let derived = "SELECT serial FROM events WHERE id = ?3 AND fingerprint IS NOT NULL
                       AND project IN (SELECT ?1 UNION ALL SELECT serial FROM projects WHERE workspace = ?2)";
        let (project, workspace) = scope.columns();
        self.one(&format!("{fresh} UNION ALL {derived}"), (project, workspace, id, id.serial()), |row| row.get(0))
    }

    /// A project's events with their serials, and whether there are more.
    pub fn events(
        self,
        project: Serial,
        query: &EventQuery<'_>,
        window: Window,
    ) -> Result<(Vec<(Serial, Event)>, bool)> {
        let (mut events, mut bytes) = (Vec::new(), 0);
        let params = (project, window.before, query.kind, query.subject, window.limit + 1);
        for serial in self.column(&query.newest_serials(), params)? {
            if events.len() == window.limit as usize || bytes >= PAGE_BYTES {
                return Ok((events, true));
            }
            if let Some(event) = self.event(serial)? {
                bytes += event.data.as_str().len();
                events.push((serial, event));
            }
        }
        Ok((events, false))
    }
}
