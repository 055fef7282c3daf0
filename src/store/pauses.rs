//! Where sending is paused.

use super::{Db, Tx};
use crate::Result;
use crate::model::{EndpointId, Scope, TenantId, Time};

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
    /// Spares each publish a query while nothing is paused.
    pub(super) fn is_paused_cached(&mut self, scope: Scope) -> Result<bool> {
        let anything = self.state.cache.anything_is_paused.map_or_else(|| self.anything_is_paused(), Ok)?;
        self.state.cache.anything_is_paused = Some(anything);
        Ok(anything && self.is_paused(scope)?)
    }

    /// Returns whether that is a change.
    pub fn set_paused(&mut self, scope: Scope, is_paused: bool) -> Result<bool> {
        let changed = match is_paused {
            true => self.run(
                "INSERT OR IGNORE INTO pauses (owner, created_at) VALUES (?1, ?2)",
                (scope.serial(), self.now.time),
            )?,
            false => self.run("DELETE FROM pauses WHERE owner = ?1", [scope.serial()])?,
        };
        self.state.cache.anything_is_paused = None;
        let affected: Vec<EndpointId> = match scope {
            Scope::Instance => self.endpoints_with_backlog()?,
            Scope::Workspace(workspace) => self.endpoints_in_workspace(workspace)?,
            Scope::Project { .. } => self.endpoints_serving(scope)?,
        };
        self.stale.extend(affected);
        Ok(changed > 0)
    }
}
