//! Where sending is paused.

use super::{Db, Tx};
use crate::Result;
use crate::model::{Endpoint, EndpointId, FailingRun, Period, Scope, Serial, TenantId, Time};

/// How many pauses there are of each scope.
pub struct PauseCounts {
    pub instance: i64,
    pub workspaces: i64,
    pub projects: i64,
}

impl Db<'_> {
    /// Since when `scope`, or one around it, has been paused.
    pub fn paused_since(self, scope: Scope) -> Result<Option<Time>> {
        self.value(
            "SELECT min(created_at) FROM pauses WHERE owner IN (0, ?1, ?2)",
            (scope.project(), scope.workspace()),
        )
    }

    pub fn is_paused(self, scope: Scope) -> Result<bool> {
        Ok(self.paused_since(scope)?.is_some())
    }

    pub(super) fn anything_is_paused(self) -> Result<bool> {
        self.value("SELECT EXISTS (SELECT 1 FROM pauses)", [])
    }

    /// The projects within `scope` that have a pause of their own.
    pub fn paused_projects(self, scope: Scope, limit: u32) -> Result<Vec<TenantId>> {
        let (within, serial) = scope.within("workspace = ?1", "serial = ?1");
        let sql = format!(
            "SELECT id FROM pauses CROSS JOIN projects ON serial = owner WHERE id IS NOT NULL AND {within} LIMIT ?2"
        );
        self.column(&sql, (serial, limit))
    }

    pub fn paused_workspaces(self, limit: u32) -> Result<Vec<TenantId>> {
        self.column("SELECT id FROM pauses CROSS JOIN workspaces ON serial = owner LIMIT ?1", [limit])
    }

    pub fn pause_counts(self) -> Result<PauseCounts> {
        let sql = "SELECT count(*) FILTER (WHERE owner = 0), count(w.serial), count(p.id) FROM pauses
                   LEFT JOIN workspaces w ON w.serial = owner LEFT JOIN projects p ON p.serial = owner";
        self.row(sql, [], |row| {
            Ok(PauseCounts { instance: row.get(0)?, workspaces: row.get(1)?, projects: row.get(2)? })
        })
    }
}

impl Tx<'_> {
    /// Whether a pause holds the endpoint's delivery of an event in `scope`.
    pub(super) fn is_held(&mut self, endpoint: &Endpoint, scope: Scope) -> Result<bool> {
        if self.state.cache.paused.is_none() {
            self.state.cache.paused = Some(self.column("SELECT owner FROM pauses", [])?.into_iter().collect());
        }
        let scope = if endpoint.obeys_project_pauses() { scope } else { endpoint.owner.scope };
        let around = [Some(Scope::Instance.serial()), scope.workspace(), scope.project()];
        let paused = self.state.cache.paused.as_ref();
        Ok(paused.is_some_and(|paused| around.iter().flatten().any(|owner| paused.contains(owner))))
    }

    /// Returns whether that is a change.
    pub fn set_paused(&mut self, scope: Scope, is_paused: bool) -> Result<bool> {
        let is_changed = if is_paused { self.pause(scope)? } else { self.resume(scope)? };
        self.state.cache.paused = None;
        let affected: Vec<EndpointId> = match scope {
            Scope::Instance => self.endpoints_with_backlog()?,
            Scope::Workspace(workspace) => self.endpoints_in_workspace(workspace)?,
            Scope::Project { .. } => self.endpoints_serving(scope)?,
        };
        self.stale.extend(affected);
        Ok(is_changed)
    }

    fn pause(&mut self, scope: Scope) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO pauses (owner, created_at) VALUES (?1, ?2)";
        Ok(self.run(sql, (scope.serial(), self.now.time))? > 0)
    }

    fn resume(&mut self, scope: Scope) -> Result<bool> {
        let sql = "SELECT created_at FROM pauses WHERE owner = ?1";
        let Some(began) = self.one(sql, [scope.serial()], |row| row.get::<_, Time>(0))? else { return Ok(false) };
        self.run("DELETE FROM pauses WHERE owner = ?1", [scope.serial()])?;
        for endpoint in self.unhealthy_endpoints(scope, Serial::MAX)? {
            self.add_paused_time(endpoint, began)?;
        }
        Ok(true)
    }

    /// Notes in the endpoint's failing run a pause that has just ended.
    fn add_paused_time(&mut self, endpoint: EndpointId, began: Time) -> Result<()> {
        let run = self.failing_run(endpoint)?;
        let (Some(since), Some(recipient)) = (run.since, self.cached_recipient(endpoint)?) else { return Ok(()) };
        // What another pause covers is added when that one ends.
        let ended = self.paused_since(recipient.endpoint.owner.scope)?.unwrap_or(self.now.time);
        let length = (ended - began.max(since)).max(Period::ZERO);
        self.save_failing_run(endpoint, FailingRun { paused: Period(run.paused.0 + length.0), ..run })
    }
}
