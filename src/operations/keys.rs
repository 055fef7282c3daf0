//! `keys.*`

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Named;
use super::input::label;
use super::paging::{List, Page};
use super::{App, ById};
use crate::model::{Caller, KeyId, Role, TenantId, Time, TokenHash, new_token};
use crate::store::Key;
use crate::{Error, Result};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Create {
    /// What the key is for.
    name: String,
    /// What it may do.
    role: Role,
    /// Limits it to this project.
    project_id: Option<TenantId>,
    /// Or to this workspace.
    workspace_id: Option<TenantId>,
    /// When it stops working. The default is never.
    expires_at: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Key")]
pub struct View {
    id: KeyId,
    /// Only on creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    name: String,
    role: Role,
    project_id: Option<TenantId>,
    workspace_id: Option<TenantId>,
    created_at: Time,
    expires_at: Option<Time>,
    revoked_at: Option<Time>,
}

fn view(Key { id, name, role, owner, expires_at, revoked_at }: Key) -> View {
    let (workspace_id, created_at) = (owner.own_workspace_id(), id.0.time());
    View { id, key: None, name, role, project_id: owner.project_id, workspace_id, created_at, expires_at, revoked_at }
}

pub fn create(
    app: &App,
    caller: &Caller,
    Create { name, role, project_id, workspace_id, expires_at }: Create,
) -> Result<View> {
    let name = label("name", Some(name), 128)?.ok_or_else(|| Error::invalid("name", "say what the key is for"))?;
    let named = Named::from_input(project_id, workspace_id)?;
    if role == Role::Admin && named.is_some() {
        return Err(Error::invalid("role", "admin keys are instance-wide; leave the scope out, or choose maintainer"));
    }
    if expires_at.is_some_and(|time| time <= app.now()) {
        return Err(Error::invalid("expiresAt", "that time has passed; give one in the future"));
    }
    let (scope, token) = (caller.scope, new_token("hk_"));
    app.store.write(move |tx| {
        let owner = named.unwrap_or(Named::Instance).use_in(tx, scope)?;
        let key = Key { id: KeyId(tx.new_serial()), name, role, owner, expires_at, revoked_at: None };
        tx.insert_key(&key, TokenHash::of(&token))?;
        Ok(View { key: Some(token), ..view(key) })
    })
}

pub fn list(app: &App, _: &Caller, page: Page) -> Result<List<View>> {
    app.store.read(|db| page.of(|window| db.keys(window), |key| key.id.0))?.try_map(|key| Ok(view(key)))
}

pub fn revoke(app: &App, _: &Caller, ById { id }: ById<KeyId>) -> Result<View> {
    app.store
        .write(move |tx| tx.revoke_key(id).and_then(|()| tx.key(id)))?
        .map(view)
        .ok_or_else(|| Error::not_found("id", "key"))
}
