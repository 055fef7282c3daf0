//! `sending.*`: pausing all attempts, while publishing goes on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scope::{self, Named};
use super::{Call, Handler};
use crate::Result;
use crate::model::{AuditNote, Caller, Need, Owner, Scope, TenantId, Time};
use crate::store::Db;

const MOST_LISTED: u32 = 100;

pub const PAUSE: Handler<Whose, Sending> = Handler::new(
    "sending.pause",
    Need::ChangeProject,
    |call, input| set_paused(call, input, true),
    "Start no more attempts; publishing goes on, and deliveries wait",
);
pub const RESUME: Handler<Whose, Sending> =
    Handler::new("sending.resume", Need::ChangeProject, |call, input| set_paused(call, input, false), "End a pause");
pub const STATUS: Handler<Whose, Sending> =
    Handler::new("sending.status", Need::ViewEndpoints, status, "Show whether sending is paused");

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Whose {
    /// Only this project. The default is the key's whole scope.
    pub project_id: Option<TenantId>,
    /// Or only this workspace.
    pub workspace_id: Option<TenantId>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sending {
    /// Also true under the pause of a wider scope, which only its own resume ends, and under `serve --paused`.
    pub paused: bool,
    pub paused_at: Option<Time>,
    /// Up to 100 projects in the scope that have a pause of their own.
    pub paused_projects: Vec<TenantId>,
    /// Likewise, for an instance-wide scope.
    pub paused_workspaces: Vec<TenantId>,
}

/// A mistyped project or workspace must not look paused.
fn owner(db: Db<'_>, caller: &Caller, Whose { project_id, workspace_id }: Whose) -> Result<Owner> {
    match Named::from_input(project_id, workspace_id)? {
        Some(named) => named.existing(db, caller.scope),
        None => scope::own(db, caller),
    }
}

fn view(db: Db<'_>, scope: Scope, has_dispatcher: bool) -> Result<Sending> {
    let paused_at = db.paused_since(scope)?;
    let paused = paused_at.is_some() || !has_dispatcher;
    let paused_workspaces = if scope == Scope::Instance { db.paused_workspaces(MOST_LISTED)? } else { Vec::new() };
    Ok(Sending { paused, paused_at, paused_projects: db.paused_projects(scope, MOST_LISTED)?, paused_workspaces })
}

fn set_paused(call: &Call<'_>, input: Whose, is_paused: bool) -> Result<Sending> {
    let has_dispatcher = call.app.dispatcher.is_some();
    call.change_if_needed(move |tx, caller| {
        let owner = owner(**tx, caller, input)?;
        let is_changed = tx.set_paused(owner.scope, is_paused)?;
        let note = is_changed.then(|| AuditNote::about(&owner).with("paused", is_paused));
        Ok((view(**tx, owner.scope, has_dispatcher)?, note))
    })
}

fn status(call: &Call<'_>, input: Whose) -> Result<Sending> {
    call.read(|db| view(db, owner(db, call.caller, input)?.scope, call.app.dispatcher.is_some()))
}
