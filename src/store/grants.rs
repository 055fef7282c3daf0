//! Links to the page, and sign-ins.

use super::{Db, Tx};
use crate::Result;
use crate::model::{Grant, GrantKind, Guest, Scope, Serial, SteadyTime, TenantId, TokenHash};

impl Db<'_> {
    pub fn grant(self, kind: GrantKind, hash: TokenHash, now: SteadyTime) -> Result<Option<Grant>> {
        let sql = "SELECT key_hash, project, actor, profile, read_only, return_url FROM grants
                   WHERE hash = ?1 AND kind = ?2 AND expires_at > ?3";
        let found = self.one(sql, (hash, kind, now), |row| row.try_into())?;
        let Some((key, project, actor, profile, is_read_only, return_url)) = found else { return Ok(None) };
        let (Some(project), Some(profile)) = (project, profile) else { return Ok(Some(Grant { key, guest: None })) };
        let Some(project) = self.project_at(project)? else { return Ok(None) };
        let scope = project.scope();
        let guest = Guest { project: project.id, actor, profile, is_read_only, return_url };
        Ok(Some(Grant { key, guest: Some((scope, guest)) }))
    }
}

impl Tx<'_> {
    pub fn insert_grant(
        &mut self,
        kind: GrantKind,
        hash: TokenHash,
        grant: &Grant,
        expires_at: SteadyTime,
    ) -> Result<()> {
        let (scope, guest) = grant.guest.as_ref().map(|(scope, guest)| (*scope, guest)).unzip();
        let (actor, profile) = guest.map(|guest| (&guest.actor, &guest.profile)).unzip();
        let is_read_only = guest.is_some_and(|guest| guest.is_read_only);
        let return_url = guest.map(|guest| &guest.return_url);
        let project = scope.and_then(Scope::project);
        let sql =
            "INSERT INTO grants (hash, kind, key_hash, project, actor, profile, read_only, return_url, expires_at)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)";
        self.run(sql, (hash, kind, grant.key, project, actor, profile, is_read_only, return_url, expires_at)).map(drop)
    }

    /// Gives a grant a new token. It ends when it would have.
    pub fn move_grant(&mut self, from: TokenHash, to: TokenHash) -> Result<()> {
        self.run("UPDATE grants SET hash = ?2 WHERE hash = ?1", (from, to)).map(drop)
    }

    pub fn delete_grant(&mut self, hash: TokenHash) -> Result<()> {
        self.run("DELETE FROM grants WHERE hash = ?1", [hash]).map(drop)
    }

    /// Ends a project's links and sign-ins, or one actor's. Returns how many.
    pub fn delete_grants(&mut self, project: Serial, actor: Option<&TenantId>) -> Result<usize> {
        // A grant from before an upgrade may have spaces around its actor.
        let sql = "DELETE FROM grants WHERE project = ?1 AND (?2 IS NULL OR actor IN (?2, ?3))";
        self.run(sql, (project, actor, actor.and_then(TenantId::trimmed)))
    }
}
