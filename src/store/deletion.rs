//! Deleting projects, workspaces and endpoints. Their rows go in slices, so that publishes never wait long.

use super::{Change, SLICE, Store, Tx};
use crate::model::{DeliveryId, EndpointId, Project, Scope, Serial, Workspace};
use crate::{Code, Result};

/// Freeing a payload takes time by its size, so a slice also ends after this much.
pub(super) const SLICE_BYTES: i64 = 4 << 20;

impl Tx<'_> {
    /// The project vanishes now; its rows are left for [`Store::clear_deleted`].
    pub fn delete_project(&mut self, project: &Project) -> Result<()> {
        self.run("UPDATE projects SET id = NULL, name = NULL, workspace = NULL WHERE serial = ?1", [project.serial])?;
        self.delete_passes(project.serial, None)?;
        self.run("DELETE FROM notifications WHERE project = ?1", [project.serial])?;
        self.memory.audiences.remove(&project.id);
        self.delete_owned_by(project.scope())
    }

    pub fn delete_workspace(&mut self, workspace: &Workspace) -> Result<()> {
        if self.value("SELECT EXISTS (SELECT 1 FROM projects WHERE workspace = ?1)", [workspace.serial])? {
            return Err(Code::Conflict.error("the workspace still has projects; delete them first").at("id"));
        }
        self.run("DELETE FROM workspaces WHERE serial = ?1", [workspace.serial])?;
        self.run("DELETE FROM notifications WHERE workspace = ?1", [workspace.serial])?;
        self.delete_owned_by(Scope::Workspace(workspace.serial))
    }

    fn delete_owned_by(&mut self, scope: Scope) -> Result<()> {
        self.keys_changed = true;
        self.run("DELETE FROM keys WHERE project IS ?1 AND workspace IS ?2", scope.columns())?;
        self.changes.push(Change::Removed);
        self.endpoint_ids(scope)?.into_iter().try_for_each(|id| self.delete_endpoint(id))
    }

    /// Deletes a slice of the deliveries that meet `condition`, with their attempts. Returns how many.
    fn delete_deliveries(&mut self, condition: &str, owner: Serial) -> Result<usize> {
        let sql = format!(
            "SELECT serial, endpoint, state IN ('new', 'waiting') FROM deliveries WHERE {condition} LIMIT {SLICE}"
        );
        let rows = self.all::<(DeliveryId, EndpointId, bool)>(&sql, [owner], |row| row.try_into())?;
        for &(id, endpoint, is_open) in &rows {
            self.delete_delivery(id)?;
            self.memory.events_swept = Serial::MIN;
            if is_open {
                self.tally(endpoint).unfinished -= 1;
                self.changes.push(Change::Stale(endpoint));
            }
        }
        self.limit_free_pages()?;
        Ok(rows.len())
    }

    pub(super) fn delete_delivery(&self, id: DeliveryId) -> Result<()> {
        self.run("DELETE FROM attempts WHERE delivery = ?1", [id])?;
        self.run("DELETE FROM deliveries WHERE serial = ?1", [id]).map(drop)
    }

    /// Returns the bytes freed, which are none while the event has a delivery.
    pub(super) fn delete_event_if_unused(&self, event: Serial) -> Result<i64> {
        let sql = "SELECT octet_length(data) FROM events v WHERE serial = ?1
                   AND NOT EXISTS (SELECT 1 FROM deliveries WHERE serial BETWEEN v.serial + 1 AND v.serial + v.deliveries)";
        let Some(bytes) = self.one(sql, [event], |row| row.get(0))? else { return Ok(0) };
        self.run("DELETE FROM events WHERE serial = ?1", [event]).map(|_| bytes)
    }

    /// Deletes the unused ones of `events`, in order, up to a slice's bytes. Returns the last that it looked at.
    pub(super) fn delete_unused_events(&mut self, events: Vec<Serial>) -> Result<Option<Serial>> {
        let (mut freed, mut last) = (0, None);
        for event in events {
            (freed, last) = (freed + self.delete_event_if_unused(event)?, Some(event));
            if freed >= SLICE_BYTES {
                break;
            }
        }
        self.limit_free_pages()?;
        Ok(last)
    }
}

impl Store {
    /// Deletes a deleted project's deliveries to endpoints that outlive it.
    pub fn clear_shared_deliveries(&self, project: Serial) -> Result<()> {
        self.in_slices(move |tx| tx.delete_deliveries("shared_project = ?1", project)).map(drop)
    }

    /// Deletes what a retired destination has not delivered.
    pub fn clear_retired(&self, endpoint: EndpointId) -> Result<()> {
        const UNSENT: &str = "endpoint = (SELECT serial FROM endpoints WHERE serial = ?1 AND state = 'retired')
                              AND state IN ('new', 'waiting')";
        self.in_slices(move |tx| tx.delete_deliveries(UNSENT, endpoint.0)).map(drop)
    }

    /// Finishes every deletion, also one that a crash cut short.
    pub fn clear_deleted(&self) -> Result<()> {
        let list = |sql| self.read(|db| db.column::<Serial>(sql, []));
        // Projects are listed first: their events can go only after their endpoints' deliveries.
        let projects = list("SELECT serial FROM projects WHERE id IS NULL")?;
        let endpoints = list("SELECT serial FROM endpoints WHERE state = 'deleted'")?;
        for &endpoint in &endpoints {
            self.in_slices(move |tx| match tx.delete_deliveries("endpoint = ?1", endpoint)? {
                0 => tx.run("DELETE FROM endpoints WHERE serial = ?1", [endpoint]).map(|_| 0),
                rows => Ok(rows),
            })?;
        }
        for &project in &projects {
            self.clear_shared_deliveries(project)?;
            self.walk(Serial::MIN, move |tx, after| {
                let sql = "SELECT serial FROM events WHERE project = ?1 AND serial > ?2 ORDER BY serial LIMIT ?3";
                tx.delete_unused_events(tx.column(sql, (project, after, SLICE))?)
            })?;
            let sql = "DELETE FROM seen_types WHERE project = ?1 AND type IN (SELECT type FROM seen_types WHERE project = ?1 LIMIT ?2)";
            self.in_slices(move |tx| tx.run(sql, (project, SLICE)))?;
            self.write(move |tx| tx.run("DELETE FROM projects WHERE serial = ?1", [project]))?;
        }
        let retired = list(
            "SELECT serial FROM health CROSS JOIN endpoints ON serial = endpoint WHERE unfinished > 0 AND state = 'retired'",
        )?;
        retired.iter().try_for_each(|endpoint| self.clear_retired(EndpointId(*endpoint)))
    }

    /// Repeats `slice` from where it last ended, until it finds nothing. Returns that place.
    fn walk(
        &self,
        mut after: Serial,
        slice: impl Fn(&mut Tx<'_>, Serial) -> Result<Option<Serial>> + Copy + Send + 'static,
    ) -> Result<Serial> {
        while let Some(last) = self.write(move |tx| slice(tx, after))? {
            after = last;
        }
        Ok(after)
    }
}
