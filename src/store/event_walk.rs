//! Going through the events that pass a filter, in short reads.

use super::{Db, Order, Span};
use crate::Result;
use crate::model::text::trim_pasted;
use crate::model::{EventId, Scope, Serial};

#[derive(Clone)]
pub struct EventFilter {
    pub scope: Scope,
    pub kind: Option<String>,
    pub subject: Option<String>,
    pub id: Option<EventId>,
    /// Nobody published a test's event, so most searches leave it out.
    pub with_tests: bool,
}

impl EventFilter {
    pub fn within(scope: Scope) -> Self {
        Self { scope, kind: None, subject: None, id: None, with_tests: false }
    }
}

pub struct EventWalk {
    filter: EventFilter,
    /// What has not been searched yet.
    remaining: Span,
    order: Order,
}

impl EventWalk {
    pub fn new(filter: EventFilter, made: Span, order: Order) -> Self {
        Self { filter, remaining: made, order }
    }

    pub fn is_done(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Looks at up to `limit` more events, and returns those that pass.
    pub fn next(&mut self, db: Db<'_>, limit: u32) -> Result<Vec<Serial>> {
        let filter = &self.filter;
        let candidates = self.remaining.step(self.order, limit, |nearest| {
            if filter.scope.project().is_some() || filter.subject.is_some() || filter.id.is_some() {
                db.search_events(filter, nearest)
            } else {
                db.scan_table("events", nearest)
            }
        })?;
        let mut passed = Vec::new();
        for event in candidates {
            if db.event_passes(event, filter)? {
                passed.push(event);
            }
        }
        Ok(passed)
    }

    /// The next `count` that pass, or all that are left.
    pub fn take(mut self, db: Db<'_>, count: u32) -> Result<Vec<Serial>> {
        let mut found = Vec::new();
        while !self.is_done() && found.len() < count as usize {
            found.extend(self.next(db, count)?);
        }
        found.truncate(count as usize);
        Ok(found)
    }
}

impl Db<'_> {
    pub(super) fn scan_table(self, table: &str, nearest: &mut super::span::Nearest) -> Result<()> {
        let order = nearest.order.sql();
        let sql =
            format!("SELECT serial FROM {table} WHERE serial >= ?1 AND serial < ?2 ORDER BY serial {order} LIMIT ?3");
        nearest.add(self.column(&sql, (nearest.range.start, nearest.range.end, nearest.limit))?);
        Ok(())
    }

    fn event_passes(self, event: Serial, filter: &EventFilter) -> Result<bool> {
        // A workspace's own events have only its id, which a deleted workspace may have had before it.
        let sql = "SELECT v.subject FROM events v LEFT JOIN projects p ON p.serial = v.project
                   WHERE v.serial = ?1 AND (v.project IS NULL OR p.id IS NOT NULL)
                   AND (?2 IS NULL OR v.project = ?2)
                   AND (?3 IS NULL OR p.workspace = ?3 OR (v.project IS NULL AND v.serial > ?3
                        AND v.workspace_id = (SELECT id FROM workspaces WHERE serial = ?3)))
                   AND (?4 IS NULL OR v.type = ?4) AND (?5 IS NULL OR v.id = ?5) AND (?6 OR NOT v.test)";
        let (project, workspace) = filter.scope.columns();
        // A subject is stored as it was published, but a stray space or line end must not hide it from an erasure.
        let wanted = filter.subject.as_deref().map(trim_pasted);
        let has_subject =
            self.one(sql, (event, project, workspace, &filter.kind, filter.id, filter.with_tests), |row| {
                Ok(wanted.is_none() || row.get_ref(0)?.as_str_or_null()?.map(trim_pasted) == wanted)
            })?;
        Ok(has_subject == Some(true))
    }
}
