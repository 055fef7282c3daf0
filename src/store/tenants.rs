//! Projects and workspaces.

use std::borrow::Borrow;

use rusqlite::Row;

use super::{Db, Tx, Window};
use crate::model::{Owner, Project, Scope, Serial, TenantId, Workspace};
use crate::{Code, Error, Result};

const PROJECTS: &str = "SELECT p.serial, p.id, p.name, w.serial, w.id
    FROM projects p LEFT JOIN workspaces w ON w.serial = p.workspace WHERE p.id IS NOT NULL";
const WORKSPACES: &str = "SELECT serial, id, name FROM workspaces";

fn project(row: &Row<'_>) -> rusqlite::Result<Project> {
    let workspace = row.get::<_, Option<Serial>>(3)?.zip(row.get(4)?);
    Ok(Project { serial: row.get(0)?, id: row.get(1)?, name: row.get(2)?, workspace })
}

fn workspace(row: &Row<'_>) -> rusqlite::Result<Workspace> {
    Ok(Workspace { serial: row.get(0)?, id: row.get(1)?, name: row.get(2)? })
}

/// What `scope` may know of a lookup. Only an instance-wide caller learns that something does not
/// exist (`None`); anyone else gets the same error for that as for what is not theirs.
fn visible<T>(
    scope: Scope,
    found: Option<T>,
    scope_of: impl Fn(&T) -> Scope,
    field: &str,
    what: &str,
) -> Result<Option<T>> {
    match found.filter(|found| scope.contains(scope_of(found))) {
        None if scope != Scope::Instance => Err(Error::not_found(field, what)),
        found => Ok(found),
    }
}

pub(super) fn visible_project<P: Borrow<Project>>(scope: Scope, found: Option<P>) -> Result<Option<P>> {
    visible(scope, found, |project| project.borrow().scope(), "projectId", "project")
}

impl Db<'_> {
    /// The project, if `scope` may see it. `None` tells an instance-wide caller that it is not used yet.
    pub fn project(self, scope: Scope, id: &TenantId) -> Result<Option<Project>> {
        visible_project(scope, self.one(&format!("{PROJECTS} AND p.id = ?1"), [id], project)?)
    }

    /// `scope`, or the project in it that is named. `None` as for [`Db::project`].
    pub fn narrow(self, scope: Scope, project: Option<&TenantId>) -> Result<Option<Scope>> {
        project.map_or(Ok(Some(scope)), |id| Ok(self.project(scope, id)?.map(|project| project.scope())))
    }

    /// Like [`Db::project`].
    pub fn workspace(self, scope: Scope, id: &TenantId) -> Result<Option<Workspace>> {
        let found = self.one(&format!("{WORKSPACES} WHERE id = ?1"), [id], workspace)?;
        visible(scope, found, |workspace| Scope::Workspace(workspace.serial), "workspaceId", "workspace")
    }

    /// The owner of a row with these columns, or `None` if that was deleted.
    pub(super) fn owner(
        self,
        project_serial: Option<Serial>,
        workspace_serial: Option<Serial>,
    ) -> Result<Option<Owner>> {
        Ok(match (project_serial, workspace_serial) {
            (Some(serial), _) => {
                self.one(&format!("{PROJECTS} AND p.serial = ?1"), [serial], project)?.as_ref().map(Owner::from)
            }
            (_, Some(serial)) => {
                self.one(&format!("{WORKSPACES} WHERE serial = ?1"), [serial], workspace)?.as_ref().map(Owner::from)
            }
            _ => Some(Owner::INSTANCE),
        })
    }

    pub fn projects(self, scope: Scope, window: Window) -> Result<Vec<Project>> {
        let (within, serial) = scope.within("p.workspace = ?1", "p.serial = ?1");
        let sql = format!("{PROJECTS} AND {within} AND p.serial < ?2 ORDER BY p.serial DESC LIMIT ?3");
        self.all(&sql, (serial, window.before, window.limit), project)
    }

    pub fn workspaces(self, window: Window) -> Result<Vec<Workspace>> {
        let sql = format!("{WORKSPACES} WHERE serial < ?1 ORDER BY serial DESC LIMIT ?2");
        self.all(&sql, (window.before, window.limit), workspace)
    }
}

impl Tx<'_> {
    pub fn create_workspace(&mut self, id: TenantId, name: Option<String>) -> Result<Workspace> {
        let serial = self.new_serial();
        match self.run("INSERT OR IGNORE INTO workspaces VALUES (?1, ?2, ?3)", (serial, &id, &name))? {
            0 => Err(Code::Conflict.error("that workspace exists already").at("id")),
            _ => Ok(Workspace { serial, id, name }),
        }
    }

    pub fn create_project(
        &mut self,
        id: TenantId,
        name: Option<String>,
        workspace_id: Option<&TenantId>,
    ) -> Result<Project> {
        let workspace = workspace_id.map(|id| self.use_workspace(Scope::Instance, id)).transpose()?;
        let (serial, workspace) = (self.new_serial(), workspace.map(|workspace| (workspace.serial, workspace.id)));
        let row = (serial, &id, &name, workspace.as_ref().map(|(serial, _)| serial));
        match self.run("INSERT OR IGNORE INTO projects VALUES (?1, ?2, ?3, ?4)", row)? {
            0 => Err(Code::Conflict.error("that project exists already").at("id")),
            _ => Ok(Project { serial, id, name, workspace }),
        }
    }

    /// The project, made now if an instance-wide caller is the first to use it.
    pub fn use_project(&mut self, scope: Scope, id: &TenantId) -> Result<Project> {
        self.project(scope, id)?.map_or_else(|| self.create_project(id.clone(), None, None), Ok)
    }

    /// Like [`Tx::use_project`].
    pub fn use_workspace(&mut self, scope: Scope, id: &TenantId) -> Result<Workspace> {
        self.workspace(scope, id)?.map_or_else(|| self.create_workspace(id.clone(), None), Ok)
    }

    /// Puts a project that has no workspace into one.
    pub(super) fn adopt(&mut self, project: Serial, workspace_id: &TenantId) -> Result<()> {
        let workspace = self.use_workspace(Scope::Instance, workspace_id)?;
        self.run("UPDATE projects SET workspace = ?2 WHERE serial = ?1", (project, workspace.serial))?;
        self.memory.forget();
        Ok(())
    }
}
