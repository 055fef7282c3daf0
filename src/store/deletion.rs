//! Deleting projects, workspaces and endpoints. Their rows go in slices, so that publishes never wait long.

use super::{EventFilter, Order, SLICE, Span, Store, Topic, Tx};
use crate::Result;
use crate::model::{DeliveryId, DeliveryState, EndpointId, Project, Scope, Serial, Workspace};

/// Freeing a payload takes time by its size, so a slice also ends after this much.
const SLICE_BYTES: usize = 4 << 20;
/// An event's index entries each lie on a page of their own, so its slices are shorter.
pub(super) const SLICE_EVENTS: u32 = 200;

impl Tx<'_> {
    /// The project vanishes now; its rows are left for [`Store::clear_deleted`].
    pub fn delete_project(&mut self, project: &Project) -> Result<()> {
        let sql = "UPDATE projects SET id = NULL, name = NULL, workspace = NULL, alert_emails = NULL WHERE serial = ?1";
        self.run(sql, [project.serial])?;
        self.delete_grants(project.serial, None)?;
        self.run("DELETE FROM notifications WHERE project = ?1", [project.serial])?;
        self.state.cache.forget_project(&project.id);
        self.delete_owned_by(project.scope())
    }

    pub fn delete_workspace(&mut self, workspace: &Workspace) -> Result<()> {
        self.run("DELETE FROM workspaces WHERE serial = ?1", [workspace.serial])?;
        self.run("DELETE FROM pauses WHERE owner = ?1", [workspace.serial])?;
        self.run("DELETE FROM notifications WHERE workspace = ?1", [workspace.serial])?;
        self.delete_owned_by(Scope::Workspace(workspace.serial))
    }

    fn delete_owned_by(&mut self, scope: Scope) -> Result<()> {
        self.effects.keys_changed = true;
        // Their hashes stay, so that a restore keeps them revoked, and an import knows which had been revoked before.
        self.run("UPDATE keys SET name = '' WHERE project IS ?1 AND workspace IS ?2", scope.columns())?;
        self.leave_work_for(Topic::Deletion);
        self.endpoint_ids(scope)?.into_iter().try_for_each(|id| self.delete_endpoint(id))
    }

    /// Deletes a slice of the deliveries that meet `condition`, with their attempts. Returns how many.
    fn delete_deliveries(&mut self, condition: &str, params: impl rusqlite::Params) -> Result<usize> {
        let sql =
            format!("SELECT serial, endpoint, state, cancelled_by FROM deliveries WHERE {condition} LIMIT {SLICE}");
        let rows = self.all::<(DeliveryId, EndpointId, DeliveryState, _)>(&sql, params, |row| row.try_into())?;
        for &(id, endpoint, state, cancelled_by) in &rows {
            self.delete_delivery(id, cancelled_by)?;
            self.lost_dead_letters.extend(Some(endpoint).filter(|_| state == DeliveryState::Failed));
            if !state.is_finished() {
                self.tally(endpoint).unfinished -= 1;
                self.stale.insert(endpoint);
            }
        }
        self.limit_free_pages()?;
        Ok(rows.len())
    }

    /// Deletes a slice of an endpoint's deliveries in one state, if the endpoint is in `endpoint_state`.
    fn delete_run(&mut self, endpoint: EndpointId, endpoint_state: &str, state: DeliveryState) -> Result<usize> {
        let finished = if state.is_finished() { "IS NOT NULL" } else { "IS NULL" };
        let condition = format!(
            "endpoint = (SELECT serial FROM endpoints WHERE serial = ?1 AND state = ?2) AND state = ?3 AND finished_at {finished}"
        );
        self.delete_deliveries(&condition, (endpoint, endpoint_state, state))
    }
}

impl Store {
    /// Deletes a deleted project's deliveries to endpoints that outlive it.
    pub fn clear_shared_deliveries(&self, project: Serial) -> Result<()> {
        self.in_slices(move |tx| tx.delete_deliveries("shared_project = ?1", [project]))
    }

    /// Deletes what a retired endpoint has not delivered.
    pub fn clear_retired(&self, endpoint: EndpointId) -> Result<()> {
        let unfinished = [DeliveryState::New, DeliveryState::Waiting];
        unfinished.into_iter().try_for_each(|state| self.in_slices(move |tx| tx.delete_run(endpoint, "retired", state)))
    }

    /// Finishes every deletion, also one that a crash cut short.
    pub fn clear_deleted(&self) -> Result<()> {
        // Projects are listed first: their events can go only after their endpoints' deliveries.
        let projects: Vec<Serial> = self.read(|db| db.column("SELECT serial FROM projects WHERE id IS NULL", []))?;
        let in_state = |sql| self.read(|db| db.column::<EndpointId>(sql, []));
        for endpoint in in_state("SELECT serial FROM endpoints WHERE state = 'deleted' AND state != 'active'")? {
            self.clear_endpoint(endpoint)?;
        }
        for project in projects {
            self.clear_project(project)?;
        }
        let retired = "SELECT serial FROM backlogs CROSS JOIN endpoints ON serial = endpoint WHERE state = 'retired'";
        in_state(retired)?.into_iter().try_for_each(|endpoint| self.clear_retired(endpoint))
    }

    fn clear_endpoint(&self, endpoint: EndpointId) -> Result<()> {
        for state in DeliveryState::ALL {
            self.in_slices(move |tx| tx.delete_run(endpoint, "deleted", state))?;
        }
        self.write(move |tx| tx.run("DELETE FROM endpoints WHERE serial = ?1", [endpoint]).map(drop))
    }

    fn clear_project(&self, project: Serial) -> Result<()> {
        self.clear_shared_deliveries(project)?;
        let its_events = EventFilter::within(Scope::Project { project, workspace: None });
        let mut remaining = Span::all();
        while !remaining.is_empty() {
            let events = self.read(|db| {
                remaining.step(Order::OldestFirst, SLICE_EVENTS, |nearest| db.search_events(&its_events, nearest))
            })?;
            self.delete_unused_events(events)?;
        }
        let sql = "DELETE FROM seen_types WHERE project = ?1 AND type IN (SELECT type FROM seen_types WHERE project = ?1 LIMIT ?2)";
        self.in_slices(move |tx| tx.run(sql, (project, SLICE)))?;
        self.write(move |tx| {
            tx.run("DELETE FROM pauses WHERE owner = ?1", [project])?;
            tx.run("DELETE FROM projects WHERE serial = ?1", [project]).map(drop)
        })
    }

    /// Deletes those of `events` that have no delivery left.
    pub(super) fn delete_unused_events(&self, mut events: Vec<Serial>) -> Result<()> {
        events.reverse();
        while !events.is_empty() {
            events = self.write_slice(move |tx| {
                let mut freed = 0;
                for _ in 0..SLICE_EVENTS {
                    let Some(event) = events.pop_if(|_| freed < SLICE_BYTES) else { break };
                    freed += tx.delete_event_if_unused(event)?;
                }
                tx.limit_free_pages()?;
                Ok(events)
            })?;
        }
        Ok(())
    }
}
