//! From the ids in an input to what they name, as far as the caller's scope reaches.

use crate::model::{Caller, EndpointId, Need, Owner, Project, Recipient, Scope, TenantId, Workspace};
use crate::store::{Db, Tx};
use crate::{Error, Result};

/// What `scope` may know of a lookup. Only an instance-wide caller learns that something does not
/// exist (`None`); anyone else gets the same error for that as for what is not theirs.
pub fn visible<T>(scope: Scope, found: Option<T>, scope_of: impl Fn(&T) -> Scope, what: &str) -> Result<Option<T>> {
    match found.filter(|found| scope.contains(scope_of(found))) {
        None if scope != Scope::Instance => Err(Error::not_found(&format!("{what}Id"), what)),
        found => Ok(found),
    }
}

pub fn find_project(db: Db<'_>, scope: Scope, id: &TenantId) -> Result<Option<Project>> {
    visible(scope, db.project(id)?, Project::scope, "project")
}

pub fn find_workspace(db: Db<'_>, scope: Scope, id: &TenantId) -> Result<Option<Workspace>> {
    visible(scope, db.workspace(id)?, |workspace| Scope::Workspace(workspace.serial), "workspace")
}

/// For an operation that would do nothing useful with a mistyped id.
pub fn existing_project(db: Db<'_>, scope: Scope, field: &str, id: &TenantId) -> Result<Project> {
    db.project(id)?.filter(|project| scope.contains(project.scope())).ok_or_else(|| Error::not_found(field, "project"))
}

/// `scope`, or the project in it that is named. `None` as for [`find_project`].
pub fn narrow(db: Db<'_>, scope: Scope, project: Option<&TenantId>) -> Result<Option<Scope>> {
    let Some(id) = project else { return Ok(Some(scope)) };
    Ok(find_project(db, scope, id)?.map(|project| project.scope()))
}

/// The endpoint, if the caller may see its deliveries.
pub fn reachable(db: Db<'_>, caller: &Caller, id: EndpointId) -> Result<Option<Recipient>> {
    Ok(db.recipient(id)?.filter(|recipient| caller.reaches(&recipient.endpoint)))
}

/// `id` as a new project or workspace gets it. `field` is where it was given.
pub fn new_id(field: &str, id: &TenantId) -> Result<TenantId> {
    id.for_creation().map_err(|problem| Error::invalid(field, problem))
}

/// The project, made now if an instance-wide caller is the first to use it.
pub fn use_project(tx: &mut Tx<'_>, scope: Scope, id: &TenantId) -> Result<Project> {
    match find_project(**tx, scope, id)? {
        Some(project) => Ok(project),
        None => tx.insert_project(new_id("projectId", id)?, None, None),
    }
}

/// Like [`use_project`].
pub fn use_workspace(tx: &mut Tx<'_>, scope: Scope, id: &TenantId) -> Result<Workspace> {
    match find_workspace(**tx, scope, id)? {
        Some(workspace) => Ok(workspace),
        None => tx.insert_workspace(new_id("workspaceId", id)?, None),
    }
}

/// The owner that an input names.
#[derive(Clone)]
pub enum Named {
    Instance,
    Workspace(TenantId),
    Project(TenantId),
}

impl Named {
    /// `None` if the input names nobody.
    pub fn from_input(project: Option<TenantId>, workspace: Option<TenantId>) -> Result<Option<Self>> {
        match (project, workspace) {
            (Some(_), Some(_)) => Err(Error::invalid("workspaceId", "give projectId or workspaceId, not both")),
            (project, workspace) => Ok(project.map(Self::Project).or(workspace.map(Self::Workspace))),
        }
    }

    /// For endpoints, which an admin may also give to the instance.
    pub fn for_endpoints(caller: &Caller, named: Option<Self>, instance: Option<bool>) -> Result<Self> {
        match (named, instance.unwrap_or(false)) {
            (Some(named), false) => Ok(named),
            (None, true) => caller.require(Need::Administer).map(|()| Self::Instance),
            (Some(_), true) => {
                Err(Error::invalid("instance", "give it instead of projectId or workspaceId, not beside"))
            }
            (None, false) => Err(Error::invalid("projectId", "give projectId or workspaceId")),
        }
    }

    /// `None` tells an instance-wide caller that the name is not used yet.
    pub fn find(&self, db: Db<'_>, scope: Scope) -> Result<Option<Owner>> {
        Ok(match self {
            Self::Instance => Some(Owner::INSTANCE),
            Self::Workspace(id) => find_workspace(db, scope, id)?.as_ref().map(Owner::from),
            Self::Project(id) => find_project(db, scope, id)?.as_ref().map(Owner::from),
        })
    }

    /// For an operation that would do nothing useful with a mistyped id.
    pub fn existing(&self, db: Db<'_>, scope: Scope) -> Result<Owner> {
        let what = if matches!(self, Self::Project(_)) { "project" } else { "workspace" };
        let found = self.find(db, scope)?.filter(|owner| scope.contains(owner.scope));
        found.ok_or_else(|| Error::not_found(&format!("{what}Id"), what))
    }

    /// Creates the owner if an instance-wide caller is the first to use it.
    pub fn use_in(&self, tx: &mut Tx<'_>, scope: Scope) -> Result<Owner> {
        Ok(match self {
            Self::Instance => Owner::INSTANCE,
            Self::Workspace(id) => Owner::from(&use_workspace(tx, scope, id)?),
            Self::Project(id) => Owner::from(&use_project(tx, scope, id)?),
        })
    }
}

/// The caller's own scope, with its ids.
pub fn own(db: Db<'_>, caller: &Caller) -> Result<Owner> {
    db.owner_of(caller.scope)?.ok_or_else(|| Error::not_found("projectId", "project"))
}
