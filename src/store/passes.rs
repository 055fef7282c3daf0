//! Links to the page, and sign-ins.

use serde::{Deserialize, Serialize};

use super::{Db, Tx};
use crate::Result;
use crate::model::{Guest, Scope, Serial, TenantId, Time, TokenHash};

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PassKind {
    Link,
    Session,
}

#[derive(Clone)]
pub struct Pass {
    /// The key that made it.
    pub key: TokenHash,
    /// Set for a link and for the sign-in that it gives, with the scope of the guest's project.
    pub guest: Option<(Scope, Guest)>,
}

impl Db<'_> {
    pub fn pass(self, kind: PassKind, hash: TokenHash, now: Time) -> Result<Option<Pass>> {
        let sql =
            "SELECT key_hash, project, actor, profile FROM passes WHERE hash = ?1 AND kind = ?2 AND expires_at > ?3";
        let Some((key, project, actor, profile)) = self.one(sql, (hash, kind, now), |row| row.try_into())? else {
            return Ok(None);
        };
        let Some(profile) = profile else { return Ok(Some(Pass { key, guest: None })) };
        Ok(self.owner(project, None)?.and_then(|owner| {
            Some(Pass { key, guest: Some((owner.scope, Guest { project: owner.project_id?, actor, profile })) })
        }))
    }
}

impl Tx<'_> {
    pub fn insert_pass(&mut self, kind: PassKind, hash: TokenHash, pass: &Pass, expires_at: Time) -> Result<()> {
        let (scope, guest) = pass.guest.as_ref().map(|(scope, guest)| (*scope, guest)).unzip();
        let (actor, profile) = guest.map(|guest| (&guest.actor, &guest.profile)).unzip();
        let row = (hash, kind, pass.key, scope.and_then(Scope::project), actor, profile, expires_at);
        self.run("INSERT INTO passes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", row).map(drop)
    }

    pub fn delete_pass(&mut self, hash: TokenHash) -> Result<()> {
        self.run("DELETE FROM passes WHERE hash = ?1", [hash]).map(drop)
    }

    /// Ends a project's links and sign-ins, or one actor's. Returns how many.
    pub fn delete_passes(&mut self, project: Serial, actor: Option<&TenantId>) -> Result<usize> {
        self.run("DELETE FROM passes WHERE project = ?1 AND (?2 IS NULL OR actor = ?2)", (project, actor))
    }
}
