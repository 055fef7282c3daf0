//! The audit log.

use serde_json::Value;

use super::sql::Json;
use super::{Db, PageBounds, Tx};
use crate::Result;
use crate::model::{AuditEntry, AuditNote, Author, EndpointId, Payload, Scope, Serial, TenantId};

pub struct AuditFilter<'a> {
    /// The caller's.
    pub scope: Scope,
    /// By its id, which also finds the entries of a deleted project.
    pub project_id: Option<&'a TenantId>,
    pub endpoint: Option<EndpointId>,
    /// Whether to include the entries about the instance's own endpoints, which hold their URLs.
    pub with_instance_endpoints: bool,
}

impl Db<'_> {
    pub fn audit(self, filter: &AuditFilter<'_>, bounds: PageBounds) -> Result<Vec<AuditEntry>> {
        let (within, owner) = filter.scope.within("workspace = ?1", "project = ?1");
        let of_project = if filter.project_id.is_some() { "project_id = ?2" } else { "?2 IS NULL" };
        let of_endpoint = if filter.endpoint.is_some() { "endpoint = ?3" } else { "?3 IS NULL" };
        let visible = if filter.with_instance_endpoints {
            "true"
        } else {
            "(endpoint IS NULL OR coalesce(project, workspace) IS NOT NULL)"
        };
        let sql = format!(
            "SELECT serial, created_at, operation, key_name, actor, project_id, endpoint, changes FROM audit
             WHERE {within} AND {of_project} AND {of_endpoint} AND {visible} AND serial < ?4 ORDER BY serial DESC LIMIT ?5"
        );
        self.all(&sql, (owner, filter.project_id, filter.endpoint, bounds.before, bounds.limit), |row| {
            Ok(AuditEntry {
                id: row.get(0)?,
                at: row.get(1)?,
                operation: row.get(2)?,
                key_name: row.get(3)?,
                actor: row.get(4)?,
                project_id: row.get(5)?,
                endpoint: row.get(6)?,
                changes: Payload::trusted(row.get(7)?),
            })
        })
    }
}

impl Tx<'_> {
    pub fn audit_change(&mut self, author: &Author, note: &AuditNote) -> Result<Serial> {
        let serial = self.new_serial();
        let sql = "INSERT INTO audit (serial, created_at, operation, key_name, actor, project, project_id, workspace, endpoint, changes)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)";
        let row = rusqlite::params![
            serial,
            self.created_at(serial),
            author.operation,
            author.key_name,
            author.actor,
            note.owner.scope.project(),
            note.owner.project_id,
            note.owner.scope.workspace(),
            note.endpoint,
            Json(&note.changes),
        ];
        self.run(sql, row)?;
        Ok(serial)
    }

    /// Rewrites what each of the endpoint's entries says has changed.
    pub fn edit_audit_log(&mut self, endpoint: EndpointId, edit: impl Fn(&mut Value)) -> Result<()> {
        let sql = "SELECT serial, changes FROM audit WHERE endpoint = ?1";
        for (entry, Json(mut changes)) in self.all::<(Serial, Json<Value>)>(sql, [endpoint], |row| row.try_into())? {
            edit(&mut changes);
            self.run("UPDATE audit SET changes = ?2 WHERE serial = ?1", (entry, Json(changes)))?;
        }
        Ok(())
    }

    /// For bulk work, whose entry says at each commit how far it has come.
    pub fn set_audited_count(&mut self, entry: Serial, count: u64) -> Result<()> {
        let sql = "UPDATE audit SET changes = json_set(changes, '$.count', ?2) WHERE serial = ?1";
        self.run(sql, (entry, count as i64)).map(drop)
    }
}
