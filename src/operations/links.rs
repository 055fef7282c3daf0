//! `links.*`

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use crate::Result;
use crate::model::{Caller, Guest, Period, TenantId, Time, TokenHash, new_token};
use crate::profile::DEFAULT_PROFILE;
use crate::store::{Pass, PassKind};

const LINK_TIME: Period = Period::minutes(10);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Create {
    /// The project whose page it opens.
    project_id: TenantId,
    /// The application's id for the user, by which links.revoke can end their sign-in.
    actor: Option<TenantId>,
    /// The profile that the user's endpoints get. The default is `standard`.
    profile: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// Good for one use within 10 minutes. The sign-in lasts 8 hours.
    url: String,
    expires_at: Time,
}

pub fn create(app: &App, caller: &Caller, Create { project_id, actor, profile }: Create) -> Result<Link> {
    let (key, scope, token) = (caller.key, caller.scope, new_token(""));
    let url = format!("{}/ui/link/{token}", app.public_url);
    app.store.write(move |tx| {
        let project = tx.use_project(scope, &project_id)?;
        let profile = tx.named_profile("profile", profile.as_deref().unwrap_or(DEFAULT_PROFILE))?.name;
        let pass = Pass { key, guest: Some((project.scope(), Guest { project: project_id, actor, profile })) };
        let expires_at = tx.now + LINK_TIME;
        tx.insert_pass(PassKind::Link, TokenHash::of(&token), &pass, expires_at).map(|()| Link { url, expires_at })
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Revoke {
    /// The project.
    project_id: TenantId,
    /// Only this user's.
    actor: Option<TenantId>,
}

#[derive(Serialize, JsonSchema)]
pub struct Revoked {
    /// How many links and sign-ins ended.
    revoked: usize,
}

pub fn revoke(app: &App, caller: &Caller, Revoke { project_id, actor }: Revoke) -> Result<Revoked> {
    let scope = caller.scope;
    app.store.write(move |tx| {
        let revoked = tx
            .project(scope, &project_id)?
            .map_or(Ok(0), |project| tx.delete_passes(project.serial, actor.as_ref()))?;
        Ok(Revoked { revoked })
    })
}
