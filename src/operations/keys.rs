//! `keys.*`

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::input::label;
use super::paging::{List, Page};
use super::scope::Named;
use super::{ById, Call, Handler};
use crate::model::text::trim_pasted;
use crate::model::{AuditNote, Key, KeyId, Need, Role, Scope, TenantId, Time, TokenHash, new_token};
use crate::store::Db;
use crate::{Code, Error, Result};

/// Only a plain hash is stored, so a key must be too long to guess.
const GIVEN_KEY_LENGTH: RangeInclusive<usize> = 20..=256;

pub const CREATE: Handler<Create, View> =
    Handler::new("keys.create", Need::Administer, create, "Make an API key; it is shown this once");
pub const LIST: Handler<Page, List<View>> = Handler::new("keys.list", Need::Administer, list, "List API keys");
pub const REVOKE: Handler<ById<KeyId>, View> =
    Handler::new("keys.revoke", Need::Administer, revoke, "Revoke an API key, with its links and sign-ins");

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
    /// A random value that the application has already, of 20 to 256 characters. The default is a new one.
    key: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Key")]
pub struct View {
    id: KeyId,
    /// Only on creation, and only if it was not given.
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

fn view(Key { id, name, role, owner, created_at, expires_at, revoked_at }: Key) -> View {
    let (name, workspace_id) = (name.to_string(), owner.own_workspace_id());
    View { id, key: None, name, role, project_id: owner.project_id, workspace_id, created_at, expires_at, revoked_at }
}

fn note_about(key: &Key) -> AuditNote {
    AuditNote::about(&key.owner).with("keyId", key.id).with("name", &key.name).with("role", key.role)
}

/// An input of `keys.create`, checked as far as it can be without the database or the clock.
struct Wanted {
    name: String,
    role: Role,
    named: Named,
    given: Option<TokenHash>,
}

impl Create {
    fn check(&self) -> Result<Wanted> {
        let name = label("name", Some(self.name.clone()), 128)?;
        let name = name.ok_or_else(|| Error::invalid("name", "say what the key is for"))?;
        let named = Named::from_input(self.project_id.clone(), self.workspace_id.clone())?;
        if self.role == Role::Admin && named.is_some() {
            return Err(Error::invalid(
                "role",
                "admin keys are instance-wide; leave the scope out, or choose maintainer",
            ));
        }
        let given = self.key.as_deref().map(hash_of_given).transpose()?;
        Ok(Wanted { name, role: self.role, named: named.unwrap_or(Named::Instance), given })
    }

    fn check_expiry(&self, call: &Call<'_>) -> Result<Option<Time>> {
        match self.expires_at {
            Some(time) if time <= call.app.now() => {
                Err(Error::invalid("expiresAt", "that time has passed; give one in the future"))
            }
            time => Ok(time),
        }
    }
}

fn hash_of_given(key: &str) -> Result<TokenHash> {
    let key = trim_pasted(key);
    if !GIVEN_KEY_LENGTH.contains(&key.len()) || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        let problem = "give 20 to 256 random ASCII characters without spaces, as `openssl rand -hex 32` prints";
        return Err(Error::invalid("key", problem));
    }
    Ok(TokenHash::of(key))
}

fn used_before() -> Error {
    Code::Conflict.error("another key has this value, or a revoked one had it; give a new value").at("key")
}

fn create(call: &Call<'_>, input: Create) -> Result<View> {
    let Wanted { name, role, named, given } = input.check()?;
    let expires_at = input.check_expiry(call)?;
    call.change(move |tx, caller| {
        let token = new_token("hk_");
        let hash = given.unwrap_or_else(|| TokenHash::of(&token));
        if tx.has_had_key(hash)? {
            return Err(used_before());
        }
        let owner = named.use_in(tx, caller.scope)?;
        let serial = tx.new_serial();
        let created_at = tx.created_at(serial);
        let key = Key { id: KeyId(serial), name: name.into(), role, owner, created_at, expires_at, revoked_at: None };
        tx.insert_key(&key, hash)?;
        let note = note_about(&key).with("expiresAt", expires_at);
        Ok((View { key: given.is_none().then_some(token), ..view(key) }, note))
    })
}

/// The key that `input` stands for in a setup: the one with its name that is not revoked.
pub(super) fn find(db: Db<'_>, input: &Create) -> Result<Option<Key>> {
    let Wanted { name, given, .. } = input.check()?;
    let mut named = db.unrevoked_keys_named(&name)?;
    if let Some(same) = given.map(|hash| db.key_with_hash(hash)).transpose()?.flatten() {
        return named.into_iter().find(|key| key.id == same.id).map(Some).ok_or_else(used_before);
    }
    if named.len() > 1 {
        return Err(Code::Conflict.error("several keys have this name; revoke all but one of them").at("name"));
    }
    Ok(named.pop())
}

/// Makes the key that [`find`] finds be as `input` says. One with another value is revoked and replaced, and
/// its id is returned.
pub(super) fn put(call: &Call<'_>, input: Create) -> Result<Option<KeyId>> {
    let Wanted { role, named, given, .. } = input.check()?;
    let (old, has_value, scope) = call.read(|db| {
        let has_value = given.map_or(Ok(false), |hash| db.key_with_hash(hash).map(|key| key.is_some()))?;
        Ok((find(db, &input)?, has_value, named.find(db, call.caller.scope)?.map(|owner| owner.scope)))
    })?;
    match old {
        // A line that is lost from the file must not open every project to the key.
        Some(old) if old.owner.scope != Scope::Instance && scope == Some(Scope::Instance) => {
            let problem = "the key of this name has a scope; give that, or revoke the key to make it instance-wide";
            Err(Code::Conflict.error(problem).at("projectId"))
        }
        Some(old) if has_value => {
            if (old.role, Some(old.owner.scope), old.expires_at) == (role, scope, input.expires_at) {
                return Ok(None);
            }
            let expires_at = input.check_expiry(call)?;
            call.change(move |tx, caller| {
                let key = Key { role, expires_at, owner: named.use_in(tx, caller.scope)?, ..old.clone() };
                tx.update_key(&key)?;
                Ok((None, note_about(&key).with_differences(&json!(view(old)), &json!(view(key)))))
            })
        }
        // Names need not differ between projects, so this may well be someone else's key.
        Some(old) if old.owner.scope != Scope::Instance && scope != Some(old.owner.scope) => {
            let problem = "has this name, but has another scope and another value; choose another name, or revoke it";
            Err(Code::Conflict.error(format_args!("{} {problem}", old.id)).at("name"))
        }
        old => {
            call.then(&CREATE, input)?;
            old.map(|old| call.then(&REVOKE, ById { id: old.id }).map(|_| old.id)).transpose()
        }
    }
}

fn list(call: &Call<'_>, page: Page) -> Result<List<View>> {
    call.read(|db| page.of(|bounds| db.keys(bounds), |key| key.id.0))?.try_map(|key| Ok(view(key)))
}

fn revoke(call: &Call<'_>, ById { id }: ById<KeyId>) -> Result<View> {
    call.change(move |tx, _| {
        tx.revoke_key(id)?;
        let key = tx.key(id)?.ok_or_else(|| Error::not_found("id", "key"))?;
        let note = note_about(&key);
        Ok((view(key), note))
    })
}
