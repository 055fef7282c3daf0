//! `projects.*` and `workspaces.*`

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Named;
use super::input::label;
use super::paging::{List, Page, paged_input};
use super::{App, ById, DELETED, Deleted};
use crate::model::{Caller, Project, Scope, TenantId, Time, Workspace};
use crate::store::{Db, Health};
use crate::{Error, Result};

const MAX_NAME_CHARACTERS: usize = 200;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Project")]
pub struct View {
    pub id: TenantId,
    pub name: Option<String>,
    pub workspace_id: Option<TenantId>,
    pub created_at: Time,
}

pub(super) fn view(project: Project) -> View {
    View {
        workspace_id: project.workspace_id().cloned(),
        id: project.id,
        name: project.name,
        created_at: project.serial.time(),
    }
}

pub(super) fn existing(db: Db<'_>, caller: &Caller, id: &TenantId) -> Result<Project> {
    db.project(caller.scope, id)?.ok_or_else(|| Error::not_found("id", "project"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Create {
    /// The application's own id for it.
    id: TenantId,
    /// What the page calls it.
    name: Option<String>,
    /// The workspace that it belongs to.
    workspace_id: Option<TenantId>,
}

pub fn create(app: &App, _: &Caller, Create { id, name, workspace_id }: Create) -> Result<View> {
    let name = label("name", name, MAX_NAME_CHARACTERS)?;
    app.store.write(move |tx| tx.create_project(id, name, workspace_id.as_ref())).map(view)
}

paged_input! {
    pub struct Filter {
        /// Only this project.
        project_id: Option<TenantId>,
        /// Or only this workspace's.
        workspace_id: Option<TenantId>,
    }
}

fn select(db: Db<'_>, caller: &Caller, input: Filter) -> Result<List<Project>> {
    let page = input.page();
    let scope = match Named::from_input(input.project_id, input.workspace_id)? {
        Some(named) => named.find(db, caller.scope)?.map(|owner| owner.scope),
        None => Some(caller.scope),
    };
    page.of(|window| scope.map_or(Ok(Vec::new()), |scope| db.projects(scope, window)), |project| project.serial)
}

pub fn list(app: &App, caller: &Caller, input: Filter) -> Result<List<View>> {
    app.store.read(|db| select(db, caller, input))?.try_map(|project| Ok(view(project)))
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProjectHealth {
    #[serde(flatten)]
    pub project: View,
    /// Its own endpoints, with the single destination.
    pub endpoints: usize,
    pub disabled_endpoints: u32,
    #[serde(flatten)]
    pub health: Health,
}

pub fn health(app: &App, caller: &Caller, input: Filter) -> Result<List<ProjectHealth>> {
    app.store.read(|db| {
        select(db, caller, input)?.try_map(|project| {
            let hidden = db
                .destination(project.serial)?
                .filter(|found| !caller.reaches(found) || !super::webhooks::is_configured(found));
            let mut ids = db.endpoint_ids(project.scope())?;
            ids.retain(|id| hidden.as_ref().is_none_or(|hidden| hidden.id != *id));
            let (disabled_endpoints, health) = (db.count_disabled(&ids)?, db.health(&ids, app.now())?);
            Ok(ProjectHealth { project: view(project), endpoints: ids.len(), disabled_endpoints, health })
        })
    })
}

pub fn delete(app: &App, caller: &Caller, ById { id }: ById<TenantId>) -> Result<Deleted> {
    let caller = caller.clone();
    let serial = app.store.write(move |tx| {
        let project = existing(**tx, &caller, &id)?;
        tx.delete_project(&project).map(|()| project.serial)
    })?;
    // The rest can no longer be seen or sent, and goes in the background.
    app.store.clear_shared_deliveries(serial).map(|()| DELETED)
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Workspace")]
pub struct WorkspaceView {
    id: TenantId,
    name: Option<String>,
    created_at: Time,
}

fn workspace_view(Workspace { serial, id, name }: Workspace) -> Result<WorkspaceView> {
    Ok(WorkspaceView { id, name, created_at: serial.time() })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateWorkspace {
    /// The application's own id for it.
    id: TenantId,
    /// A name for people.
    name: Option<String>,
}

pub fn create_workspace(app: &App, _: &Caller, CreateWorkspace { id, name }: CreateWorkspace) -> Result<WorkspaceView> {
    let name = label("name", name, MAX_NAME_CHARACTERS)?;
    app.store.write(move |tx| tx.create_workspace(id, name)).and_then(workspace_view)
}

pub fn list_workspaces(app: &App, _: &Caller, page: Page) -> Result<List<WorkspaceView>> {
    app.store.read(|db| page.of(|window| db.workspaces(window), |workspace| workspace.serial))?.try_map(workspace_view)
}

pub fn delete_workspace(app: &App, _: &Caller, ById { id }: ById<TenantId>) -> Result<Deleted> {
    app.store.write(move |tx| {
        let workspace = tx.workspace(Scope::Instance, &id)?.ok_or_else(|| Error::not_found("id", "workspace"))?;
        tx.delete_workspace(&workspace).map(|()| DELETED)
    })
}
