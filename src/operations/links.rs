//! `links.*`

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::scope::{find_project, use_project};
use super::{Call, Handler, profiles};
use crate::model::text::trim_pasted;
use crate::model::{
    AuditNote, Grant, GrantKind, Guest, Need, Owner, Period, TenantId, Time, TokenHash, check_length, new_token,
};
use crate::{Error, Result};

const LINK_TIME: Period = Period::minutes(10);
const MAX_RETURN_URL_CHARACTERS: usize = 2048;

pub const CREATE: Handler<Create, Link> = Handler::new(
    "links.create",
    Need::ChangeProject,
    create,
    "Make a single-use link that signs a user in to a project's page",
);
pub const REVOKE: Handler<Revoke, Revoked> =
    Handler::new("links.revoke", Need::ChangeProject, revoke, "End a project's links and sign-ins, or one user's");

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Create {
    /// The project whose page it opens.
    project_id: TenantId,
    /// The application's id for the user, by which links.revoke can end their sign-in.
    actor: Option<TenantId>,
    /// The profile that the user's endpoints get. The default is that of new endpoints.
    profile: Option<String>,
    /// If true, the user can look, and change nothing.
    read_only: Option<bool>,
    /// The address in your application that the page offers as the way back.
    return_url: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// Good for one use within 10 minutes. The sign-in lasts 8 hours.
    url: String,
    expires_at: Time,
}

fn create(call: &Call<'_>, Create { project_id, actor, profile, read_only, return_url }: Create) -> Result<Link> {
    let is_read_only = read_only == Some(true);
    let actor = actor.map(TenantId::into_trimmed);
    let return_url = return_url.as_deref().map(checked_return_url).transpose()?;
    let token = new_token("");
    let url = format!("{}/ui/link/{token}", call.app.public_url);
    call.change(move |tx, caller| {
        let project = use_project(tx, caller.scope, &project_id)?;
        let profile = match profile {
            Some(name) => profiles::named(**tx, "profile", &name)?.name.clone(),
            None => tx.default_profile()?.name.clone(),
        };
        let note = AuditNote::about(&Owner::from(&project))
            .with("actor", &actor)
            .with("profile", &profile)
            .with("readOnly", is_read_only.then_some(true));
        let scope = project.scope();
        let guest = Guest { project: project.id, actor, profile, is_read_only, return_url };
        let grant = Grant { key: caller.key, guest: Some((scope, guest)) };
        tx.insert_grant(GrantKind::Link, TokenHash::of(&token), &grant, tx.now.steady + LINK_TIME)?;
        Ok((Link { url, expires_at: tx.now.time + LINK_TIME }, note))
    })
}

/// It becomes a link on the page, so it must not be one that runs a script.
fn checked_return_url(text: &str) -> Result<String> {
    check_length("returnUrl", text, MAX_RETURN_URL_CHARACTERS)?;
    match Url::parse(trim_pasted(text)) {
        Ok(url) if matches!(url.scheme(), "https" | "http") => Ok(url.into()),
        _ => Err(Error::invalid("returnUrl", "give a whole URL, such as \"https://app.example.com/settings\"")),
    }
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

fn revoke(call: &Call<'_>, Revoke { project_id, actor }: Revoke) -> Result<Revoked> {
    call.change_if_needed(move |tx, caller| {
        let Some(project) = find_project(**tx, caller.scope, &project_id)? else {
            return Ok((Revoked { revoked: 0 }, None));
        };
        let revoked = tx.delete_grants(project.serial, actor.as_ref())?;
        Ok((
            Revoked { revoked },
            Some(AuditNote::about(&Owner::from(&project)).with("actor", actor).with("count", revoked)),
        ))
    })
}
