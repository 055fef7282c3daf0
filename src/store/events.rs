//! Reading events.

use rusqlite::Row;

use super::{Db, Window};
use crate::Result;
use crate::model::{Event, EventId, Payload, Scope, Serial};

const EVENTS: &str =
    "SELECT serial, id, type, project_id, workspace_id, subject, api_version, occurred_at, data FROM events";
/// A page of events ends early once it holds this much.
const PAGE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct EventQuery<'a> {
    pub kind: Option<&'a str>,
    pub subject: Option<&'a str>,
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
        self.one(&format!("{EVENTS} WHERE serial = ?1 AND octet_length(data) <= ?2"), (serial, most_bytes), event)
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
        let (index, condition) = match query {
            EventQuery { subject: Some(_), .. } => ("events_by_subject", "subject = ?4 AND (?3 IS NULL OR type = ?3)"),
            EventQuery { kind: Some(_), .. } => ("events_by_type", "type = ?3 AND ?4 IS NULL"),
            _ => ("events_by_project", "?4 IS NULL"),
        };
        let sql = format!(
            "{EVENTS} INDEXED BY {index} WHERE project = ?1 AND serial < ?2 AND {condition} ORDER BY serial DESC"
        );
        let mut statement = self.connection().prepare_cached(&sql)?;
        let mut rows = statement.query((project, window.before, query.kind, query.subject))?;
        let (mut events, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()? {
            if events.len() == window.limit as usize || bytes >= PAGE_BYTES {
                return Ok((events, true));
            }
            let event = event(row)?;
            bytes += event.data.as_str().len();
            events.push((row.get(0)?, event));
        }
        Ok((events, false))
    }
}
