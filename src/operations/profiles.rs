//! `profiles.*`

use super::paging::{List, Page};
use super::{App, ByName, DELETED, Deleted};
use crate::Result;
use crate::model::{Caller, Scope};
use crate::profile::{Derivation, Profile};
use crate::store::Window;

pub fn save(app: &App, _: &Caller, input: Derivation) -> Result<Profile> {
    app.store.write(|tx| {
        let base = tx.named_profile("extends", &input.extends)?;
        let profile = input.apply(&base)?;
        tx.save_profile(&profile).map(|()| profile)
    })
}

/// Someone who came by a link sees only the profiles that concern them.
pub fn list(app: &App, caller: &Caller, page: Page) -> Result<List<Profile>> {
    page.cut(app.store.read(|db| {
        let mut profiles = db.profiles()?;
        if let (Some(guest), scope @ Scope::Project { .. }) = (&caller.guest, caller.scope) {
            let routes = db.routes(scope, Window::ALL)?;
            profiles.retain(|profile| {
                profile.name == guest.profile || routes.iter().any(|route| route.profile.name == profile.name)
            });
        }
        Ok(profiles)
    })?)
}

pub fn delete(app: &App, _: &Caller, ByName { name }: ByName) -> Result<Deleted> {
    app.store.write(move |tx| tx.delete_profile(&name)).map(|()| DELETED)
}
