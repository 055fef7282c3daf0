//! The project, workspace or instance that a view is about.

use super::Named;
use crate::Result;
use crate::model::{Need, Scope, Serial, TenantId, Workspace};
use crate::operations::paging::{List, Page};
use crate::operations::{Call, Handler, scope};

/// With no input, the caller's own scope.
pub const GET: Handler<Option<Named>, View> = Handler::new("page.owner", Need::ViewEndpoints, get, "Describe an owner");
pub const WORKSPACES: Handler<Option<Serial>, List<Workspace>> =
    Handler::new("page.workspaces", Need::ViewProject, workspaces, "List the workspaces in the caller's scope");

#[derive(Clone)]
pub struct View {
    pub named: Named,
    /// Its name, or else its id. Empty for the instance.
    pub name: String,
    /// Whether it is the caller's whole scope.
    pub is_own: bool,
    /// A project's workspace, if the caller reaches that.
    pub workspace_id: Option<TenantId>,
    pub is_paused: bool,
    /// Resuming this owner would not be enough.
    pub is_paused_from_outside: bool,
}

fn get(call: &Call<'_>, named: Option<Named>) -> Result<View> {
    call.read(|db| {
        let owner = named.map_or_else(|| scope::own(db, call.caller), |named| named.existing(db, call.caller.scope))?;
        let (name, outer) = match owner.scope {
            Scope::Project { project, workspace } => {
                let name = db.project_at(project)?.and_then(|project| project.name);
                (name, Some(workspace.map_or(Scope::Instance, Scope::Workspace)))
            }
            Scope::Workspace(serial) => {
                (db.workspace_at(serial)?.and_then(|workspace| workspace.name), Some(Scope::Instance))
            }
            Scope::Instance => (None, None),
        };
        let is_paused_from_outside =
            call.app.dispatcher.is_none() || outer.map_or(Ok(false), |outer| db.is_paused(outer))?;
        let reaches_outer = outer.is_some_and(|outer| call.caller.scope.contains(outer));
        let id = owner.project_id.as_ref().or(owner.workspace_id.as_ref());
        Ok(View {
            named: Named::from_input(owner.project_id.clone(), owner.own_workspace_id())?.unwrap_or(Named::Instance),
            name: name.or(id.map(TenantId::to_string)).unwrap_or_default(),
            is_own: owner.scope.contains(call.caller.scope),
            workspace_id: owner.workspace_id.clone().filter(|_| owner.project_id.is_some() && reaches_outer),
            is_paused: is_paused_from_outside || db.is_paused(owner.scope)?,
            is_paused_from_outside,
        })
    })
}

fn workspaces(call: &Call<'_>, after: Option<Serial>) -> Result<List<Workspace>> {
    call.read(|db| match call.caller.scope {
        Scope::Instance => Page { limit: None, after }.of(|bounds| db.workspaces(bounds), |workspace| workspace.serial),
        Scope::Workspace(serial) => Ok(List::whole(db.workspace_at(serial)?.into_iter().collect())),
        Scope::Project { .. } => Ok(List::default()),
    })
}
