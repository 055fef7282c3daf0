//! `profiles.*`

use std::sync::Arc;

use serde_json::json;

use super::endpoints::chat_url;
use super::paging::{List, Page};
use super::{ByName, Call, DELETED, Deleted, Handler};
use crate::model::{AuditNote, DEFAULT_PROFILE, EndpointKind, Need, Owner, Profile, Recipient, Scope};
use crate::policy::Derivation;
use crate::store::{Db, PageBounds, Tx};
use crate::{Code, Error, Result};

pub const SAVE: Handler<Derivation, Profile> =
    Handler::new("profiles.save", Need::Administer, save, "Derive a profile from another, or make one the default");
pub const LIST: Handler<Page, List<Arc<Profile>>> =
    Handler::new("profiles.list", Need::ViewEndpoints, list, "List profiles");
pub const DELETE: Handler<ByName, Deleted> =
    Handler::new("profiles.delete", Need::Administer, delete, "Delete a profile that nothing uses");

/// The profile that a caller named in `field`.
pub(super) fn named(db: Db<'_>, field: &str, name: &str) -> Result<Arc<Profile>> {
    db.profile(name)?.ok_or_else(|| Error::invalid(field, "no profile has that name; see profiles.list"))
}

/// Whether someone whose link has the profile `links` may give an endpoint this one.
pub(super) fn is_open_to_link(links: &str, profile: &Profile) -> bool {
    profile.name == links || (profile.is_builtin() && profile.is_chat())
}

fn is_builtin(db: Db<'_>, name: &str) -> Result<bool> {
    Ok(db.profile(name)?.is_some_and(|profile| profile.is_builtin()))
}

fn save(call: &Call<'_>, input: Derivation) -> Result<Profile> {
    let default = input.default;
    if input.only_sets_default() {
        return call.change(move |tx, _| {
            let profile = Arc::unwrap_or_clone(named(**tx, "name", &input.name)?);
            mark_default(tx, profile, default, AuditNote::about(&Owner::INSTANCE))
        });
    }
    let extends = input
        .extends
        .as_deref()
        .ok_or_else(|| Error::invalid("extends", "name the profile to start from, such as `standard`"))?;
    let base = call.read(|db| {
        if is_builtin(db, &input.name)? {
            return Err(Code::Conflict.error("a built-in profile cannot be changed; choose another name").at("name"));
        }
        named(db, "extends", extends)
    })?;
    let profile = input.apply(&base)?;
    call.change(move |tx, _| {
        let old = tx.profile(&profile.name)?;
        if let Some(old) = &old {
            check_replacement(**tx, old, &profile)?;
            if profile.secret_url != old.secret_url {
                hide_past_urls(tx, old)?;
            }
        }
        tx.save_profile(&profile)?;
        let note = AuditNote::about(&Owner::INSTANCE).with_differences(&json!(old.unwrap_or(base)), &json!(profile));
        mark_default(tx, profile, default, note)
    })
}

fn hide_past_urls(tx: &mut Tx<'_>, profile: &Profile) -> Result<()> {
    for id in tx.endpoints_using(&profile.name)? {
        let Some(Recipient { mut endpoint, .. }) = tx.recipient(id)? else { continue };
        chat_url::hide_past_urls(tx, &mut endpoint)?;
        tx.update_endpoint(&endpoint)?;
    }
    Ok(())
}

/// Refuses what would break the endpoints that use the profile.
fn check_replacement(db: Db<'_>, old: &Profile, new: &Profile) -> Result<()> {
    let endpoints = db.endpoints_using(&old.name)?;
    if old.scheme != new.scheme && !endpoints.is_empty() {
        let problem = "endpoints use this profile, and their secrets would stop verifying; save it under a new name";
        return Err(Code::Conflict.error(problem).at("extends"));
    }
    for id in endpoints {
        let Some(Recipient { endpoint, .. }) = db.recipient(id)? else { continue };
        let settings = &endpoint.settings;
        let mut taken =
            settings.headers.keys().map(String::as_str).chain(settings.auth.as_ref().map(|_| "authorization"));
        if let Some(member) = taken.find_map(|name| new.member_naming(name)) {
            let problem = format!("{id} uses that header for its `auth` or `headers`; choose another name");
            return Err(Code::Conflict.error(problem).at(member));
        }
    }
    Ok(())
}

/// Makes the profile the default, or ends that, if the caller asked for either.
fn mark_default(
    tx: &mut Tx<'_>,
    profile: Profile,
    asked: Option<bool>,
    note: AuditNote,
) -> Result<(Profile, AuditNote)> {
    let before = tx.default_profile_name()?;
    let after = match asked {
        Some(true) => profile.name.as_str(),
        Some(false) if before == profile.name => DEFAULT_PROFILE,
        _ => before.as_str(),
    };
    if after != before {
        tx.set_default_profile(after)?;
    }
    let note = note.with_differences(&json!({"defaultProfile": before}), &json!({"defaultProfile": after}));
    let note = note.with("name", &profile.name);
    Ok((Profile { is_default: after == profile.name, ..profile }, note))
}

/// Someone who came by a link sees only the profiles that concern them.
fn list(call: &Call<'_>, page: Page) -> Result<List<Arc<Profile>>> {
    page.cut(call.read(|db| {
        let mut profiles = db.profiles()?;
        if let Some(guest) = &call.caller.guest {
            let own = db.recipients(call.caller.scope, EndpointKind::LISTED, PageBounds::ALL)?;
            profiles.retain(|profile| {
                is_open_to_link(&guest.profile, profile) || own.iter().any(|own| own.profile.name == profile.name)
            });
        }
        if call.caller.scope != Scope::Instance {
            // A template may hold a receiver's token.
            profiles.iter_mut().for_each(|profile| Arc::make_mut(profile).template = None);
        }
        Ok(profiles)
    })?)
}

fn delete(call: &Call<'_>, ByName { name }: ByName) -> Result<Deleted> {
    call.change(move |tx, _| {
        let refuse = |problem| Err(Code::Conflict.error(problem).at("name"));
        if is_builtin(**tx, &name)? {
            return refuse("a built-in profile cannot be deleted");
        }
        if tx.default_profile_name()? == name {
            return refuse("this profile is the default; make another the default first");
        }
        if !tx.endpoints_using(&name)?.is_empty() {
            return refuse("endpoints use this profile; give them another, or delete them first");
        }
        if tx.grants_use(&name, tx.now.steady)? {
            return refuse("links or sign-ins use this profile; revoke them, or wait until they expire");
        }
        if !tx.delete_profile(&name)? {
            return Err(Error::not_found("name", "profile"));
        }
        Ok((DELETED, AuditNote::about(&Owner::INSTANCE).with("name", name)))
    })
}
