//! Turning a publish into an event and its deliveries. The API and the outbox both come here.

use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::tenants::visible_project;
use super::{Change, Job, Tx};
use crate::model::{DeliveryId, EndpointId, Event, EventId, Lookups, NewEvent, Project, Scope, Serial, TenantId};
use crate::{Code, Result};

/// Bounds the memory that an application which puts ids into its types can take.
const MOST_REMEMBERED_TYPES: usize = 256;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Published {
    pub id: EventId,
    /// How many endpoints get it.
    pub deliveries: u32,
    /// Whether the idempotency key was used before, so that nothing new is sent.
    pub duplicate: bool,
}

/// What publishing needs to know of a project.
pub(super) struct Audience {
    project: Arc<Project>,
    /// The project's own endpoints and its workspace's.
    endpoints: Arc<[EndpointId]>,
    seen_types: HashSet<String>,
}

impl Tx<'_> {
    /// Refuses before it writes, so it needs no savepoint. `event` must have passed its own check.
    pub fn publish(&mut self, scope: Scope, event: NewEvent) -> Result<Published> {
        let known = visible_project(scope, self.audience(&event.project_id)?.map(|audience| audience.project.clone()))?;
        let new_workspace =
            event.workspace_id.as_ref().filter(|id| known.as_ref().and_then(|p| p.workspace_id()) != Some(id));
        if let Some(project) = known.as_ref().filter(|_| new_workspace.is_some())
            && !self.may_join_workspace(scope, project)?
        {
            return Err(Code::Conflict
                .error("the project is not in that workspace; name its own, or none")
                .at("workspaceId"));
        }
        let identity = event.identity();
        if let Some((project, identity)) = known.as_ref().zip(identity)
            && let Some(published) = self.earlier(project, identity)?
        {
            return Ok(published);
        }
        match (known, new_workspace) {
            (None, workspace) => drop(self.create_project(event.project_id.clone(), None, workspace)?),
            (Some(project), Some(workspace)) => self.adopt(project.serial, workspace)?,
            (Some(_), None) => {}
        }
        let db = self.db;
        let audience = self.audience(&event.project_id)?.expect("the project exists by now");
        if !audience.seen_types.contains(event.kind.as_str()) {
            db.run("INSERT OR IGNORE INTO seen_types VALUES (?1, ?2)", (audience.project.serial, event.kind.as_str()))?;
            if audience.seen_types.len() < MOST_REMEMBERED_TYPES {
                audience.seen_types.insert(event.kind.to_string());
            }
        }
        let (project, endpoints) = (audience.project.clone(), audience.endpoints.clone());
        let serial = self.new_serial();
        let written_at = event.origin.and_then(|origin| origin.written_at);
        let event = Event {
            id: identity.map_or_else(|| EventId::fresh(serial), |(id, _)| id),
            kind: event.kind.to_string(),
            project_id: Some(event.project_id),
            workspace_id: project.workspace_id().cloned(),
            subject: event.subject,
            api_version: event.api_version.unwrap_or_else(|| Event::DEFAULT_API_VERSION.to_owned()),
            occurred_at: event
                .occurred_at
                .map_or_else(|| written_at.unwrap_or(self.now).to_string(), |time| time.to_string()),
            created_at: serial.time(),
            data: event.data,
        };
        self.enqueue(serial, Some(project.serial), identity.map(|(_, fingerprint)| fingerprint), event, &endpoints)
    }

    /// A project that was made for its first endpoint learns its workspace from its first event.
    /// Later, joining would show its history to the workspace's keys.
    fn may_join_workspace(&self, scope: Scope, project: &Project) -> Result<bool> {
        let is_unused = || self.value("SELECT NOT EXISTS (SELECT 1 FROM events WHERE project = ?1)", [project.serial]);
        Ok(scope == Scope::Instance && project.workspace.is_none() && is_unused()?)
    }

    fn earlier(&self, project: &Project, (id, fingerprint): (EventId, [u8; 16])) -> Result<Option<Published>> {
        let sql =
            "SELECT fingerprint, deliveries FROM events WHERE project = ?1 AND id = ?2 AND fingerprint IS NOT NULL";
        match self.one::<([u8; 16], u32)>(sql, (project.serial, id), |row| row.try_into())? {
            Some((stored, _)) if stored != fingerprint => Err(Code::Conflict
                .error("this key was used for an event that differs; use a new key")
                .at("idempotencyKey")),
            found => Ok(found.map(|(_, deliveries)| Published { id, deliveries, duplicate: true })),
        }
    }

    fn audience(&mut self, id: &TenantId) -> Result<Option<&mut Audience>> {
        if !self.memory.audiences.contains_key(id)
            && let Some(project) = self.project(Scope::Instance, id)?
        {
            let endpoints = self.endpoints_around(project.scope())?.into();
            let audience = Audience { project: Arc::new(project), endpoints, seen_types: HashSet::new() };
            self.memory.audiences.insert(id.clone(), audience);
        }
        Ok(self.memory.audiences.get_mut(id))
    }

    /// The endpoints of `scope`, and for a project those of its workspace too.
    pub(super) fn endpoints_around(&self, scope: Scope) -> Result<Vec<EndpointId>> {
        let mut endpoints = self.endpoint_ids(scope)?;
        if let Scope::Project { workspace: Some(workspace), .. } = scope {
            endpoints.extend(self.endpoint_ids(Scope::Workspace(workspace))?);
        }
        Ok(endpoints)
    }

    /// Stores an event under the newest serial, with a delivery for each candidate that wants it.
    pub(super) fn enqueue(
        &mut self,
        serial: Serial,
        project: Option<Serial>,
        fingerprint: Option<[u8; 16]>,
        event: Event,
        candidates: &[EndpointId],
    ) -> Result<Published> {
        let event = Arc::new(event);
        let mut payload = Lookups::new(event.data.as_str());
        let mut deliveries = 0;
        for &endpoint in candidates {
            let Some(route) = self.cached_route(endpoint)?.filter(|route| route.endpoint.wants(&event, &mut payload))
            else {
                continue;
            };
            let (delivery, format) =
                (DeliveryId(self.new_serial()), route.profile.format(&event, &self.options.public_url));
            let shared_project = project.filter(|_| route.endpoint.owner.scope.project().is_none());
            self.run(
                "INSERT INTO deliveries (serial, event, endpoint, shared_project, state, envelope, resource_url)
                 VALUES (?1, ?2, ?3, ?4, 'new', ?5, ?6)",
                (delivery, serial, endpoint, shared_project, format.envelope, &format.resource_url),
            )?;
            self.tally(endpoint).unfinished += 1;
            self.changes.push(Change::Queued(
                route,
                Job { delivery, position: delivery.0, event_serial: serial, format, event: Some(event.clone()) },
            ));
            deliveries += 1;
        }
        self.run(
            "INSERT INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)",
            rusqlite::params![
                serial,
                event.id,
                fingerprint,
                deliveries,
                project,
                event.project_id,
                event.workspace_id,
                event.kind,
                event.subject,
                event.api_version,
                event.occurred_at,
                event.data.as_str(),
            ],
        )?;
        Ok(Published { id: event.id, deliveries, duplicate: false })
    }
}
