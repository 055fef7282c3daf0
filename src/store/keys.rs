//! API keys, and the cache that spares each publish a query.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::{Db, Store, Tx, Window};
use crate::Result;
use crate::model::{KeyId, Owner, Role, Time, TokenHash};

#[derive(Clone)]
pub struct Key {
    pub id: KeyId,
    pub name: String,
    pub role: Role,
    pub owner: Owner,
    pub expires_at: Option<Time>,
    pub revoked_at: Option<Time>,
}

#[derive(Default)]
pub(super) struct KeyCache(RwLock<Cached>);

#[derive(Default)]
struct Cached {
    keys: HashMap<TokenHash, Arc<Key>>,
    /// Tells a reader that its snapshot may be from before a revocation.
    clearings: u64,
}

impl KeyCache {
    pub fn clear(&self) {
        let mut cached = self.0.write();
        cached.keys.clear();
        cached.clearings += 1;
    }
}

impl Store {
    /// Never waits for the database.
    pub fn cached_key(&self, hash: TokenHash) -> Option<Arc<Key>> {
        self.shared.keys.0.read().keys.get(&hash).cloned()
    }

    pub fn key(&self, hash: TokenHash) -> Result<Option<Arc<Key>>> {
        if let Some(key) = self.cached_key(hash) {
            return Ok(Some(key));
        }
        let clearings = self.shared.keys.0.read().clearings;
        let key = self.read(|db| db.keys_where("hash = ?1", [hash]))?.pop().map(Arc::new);
        let mut cached = self.shared.keys.0.write();
        if let Some(key) = key.as_ref().filter(|_| cached.clearings == clearings) {
            cached.keys.insert(hash, key.clone());
        }
        Ok(key)
    }
}

impl Db<'_> {
    pub fn keys(self, window: Window) -> Result<Vec<Key>> {
        self.keys_where("serial < ?1 ORDER BY serial DESC LIMIT ?2", (window.before, window.limit))
    }

    pub fn key(self, id: KeyId) -> Result<Option<Key>> {
        Ok(self.keys_where("serial = ?1", [id])?.pop())
    }

    fn keys_where(self, condition: &str, params: impl rusqlite::Params) -> Result<Vec<Key>> {
        let sql = format!(
            "SELECT serial, name, role, project, workspace, expires_at, revoked_at FROM keys WHERE {condition}"
        );
        let mut keys = Vec::new();
        for row in self.all(&sql, params, |row| row.try_into())? {
            let (id, name, role, project, workspace, expires_at, revoked_at) = row;
            keys.extend(self.owner(project, workspace)?.map(|owner| Key {
                id,
                name,
                role,
                owner,
                expires_at,
                revoked_at,
            }));
        }
        Ok(keys)
    }
}

impl Tx<'_> {
    pub fn insert_key(&mut self, key: &Key, hash: TokenHash) -> Result<()> {
        let (project, workspace) = key.owner.scope.columns();
        let row = (key.id, hash, &key.name, key.role, project, workspace, key.expires_at);
        self.run("INSERT INTO keys VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, NULL)", row).map(drop)
    }

    pub fn revoke_key(&mut self, id: KeyId) -> Result<()> {
        self.keys_changed = true;
        self.run("UPDATE keys SET revoked_at = coalesce(revoked_at, ?2) WHERE serial = ?1", (id, self.now)).map(drop)
    }
}
