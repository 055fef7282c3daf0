//! `webhooks.*`: a project's single destination, which is an endpoint that `endpoints.*` does not show.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use super::paging::List;
use crate::model::{Caller, DeliveryStatus, Endpoint, EndpointId, EndpointState, EventId, Owner, Scope, Secrets};
use crate::model::{Serial, Settings, TenantId, Time};
use crate::profile::{DESTINATION_PROFILE, Profile, builtin};
use crate::store::{Db, DeliveryQuery, Source};
use crate::{Code, Result};

const LISTED_DELIVERIES: u32 = 50;

fn profile() -> &'static Profile {
    builtin(DESTINATION_PROFILE).expect("it is built in")
}

/// Also one that is retired.
fn find(db: Db<'_>, scope: Scope, project: &TenantId) -> Result<Option<Endpoint>> {
    db.project(scope, project)?.map_or(Ok(None), |project| db.destination(project.serial))
}

pub(super) fn is_configured(endpoint: &Endpoint) -> bool {
    endpoint.state != EndpointState::Retired
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ForProject {
    /// The project.
    project_id: TenantId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Save {
    /// The project.
    project_id: TenantId,
    /// Where requests go: https on port 443, without a query.
    url: String,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    pub configured: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// Only on creation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Time>,
    /// Set if the URL was saved though its host does not resolve yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

pub(super) fn view(endpoint: Option<Endpoint>) -> Destination {
    endpoint.filter(is_configured).map_or_else(Destination::default, |endpoint| Destination {
        configured: true,
        url: Some(endpoint.settings.url),
        created_at: Some(endpoint.created_at),
        updated_at: Some(endpoint.updated_at),
        ..Destination::default()
    })
}

pub fn save(app: &App, caller: &Caller, Save { project_id, url }: Save) -> Result<Destination> {
    let scope = caller.scope;
    let before = app.store.read(|db| find(db, scope, &project_id))?;
    let vetted = app.sender.egress.vet(&url, profile().plain_url)?;
    // What an interrupted disable left behind must not go to the new URL.
    if let Some(retired) = before.filter(|endpoint| !is_configured(endpoint)) {
        app.store.clear_retired(retired.id)?;
    }
    let url = vetted.target.as_str().to_owned();
    let (destination, moved) = app.store.write(move |tx| {
        let project = tx.use_project(scope, &project_id)?;
        let (endpoint, secret, moved) = match tx.destination(project.serial)? {
            Some(old) if is_configured(&old) => {
                let moved = (old.settings.url != url).then_some(old.id);
                (Endpoint { settings: Settings::new(url), updated_at: tx.now, ..old }, None, moved)
            }
            retired => {
                let (id, secret) =
                    (retired.map_or_else(|| EndpointId(tx.new_serial()), |old| old.id), profile().secret(None, None)?);
                let shown = profile().verifying_key(&secret);
                let new =
                    Endpoint::new(id, Owner::from(&project), DESTINATION_PROFILE, Settings::new(url), secret, tx.now);
                (Endpoint { is_destination: true, ..new }, Some(shown), None)
            }
        };
        tx.save_endpoint(&endpoint)?;
        Ok((
            Destination { configured: true, url: Some(endpoint.settings.url), secret, ..Destination::default() },
            moved,
        ))
    })?;
    moved.map(|id| app.store.make_due(id)).transpose()?;
    Ok(Destination { warning: vetted.warning, ..destination })
}

pub fn get(app: &App, caller: &Caller, ForProject { project_id }: ForProject) -> Result<Destination> {
    app.store.read(|db| find(db, caller.scope, &project_id)).map(view)
}

#[derive(Serialize, JsonSchema)]
pub struct NewSecret {
    pub secret: String,
}

pub fn rotate(app: &App, caller: &Caller, ForProject { project_id }: ForProject) -> Result<NewSecret> {
    let scope = caller.scope;
    app.store.write(move |tx| {
        let old = find(**tx, scope, &project_id)?.filter(is_configured);
        let old =
            old.ok_or_else(|| Code::NotFound.error("the project has no destination; save one first").at("projectId"))?;
        let secret = profile().secret(None, None)?;
        let shown = NewSecret { secret: profile().verifying_key(&secret) };
        tx.save_endpoint(&Endpoint { secrets: Secrets::only(secret), updated_at: tx.now, ..old }).map(|()| shown)
    })
}

pub fn disable(app: &App, caller: &Caller, ForProject { project_id }: ForProject) -> Result<Destination> {
    let scope = caller.scope;
    let retired = app.store.write(move |tx| {
        let Some(old) = find(**tx, scope, &project_id)? else { return Ok(None) };
        let (settings, secrets) = (Settings::new(String::new()), Secrets::only("".into()));
        let endpoint = Endpoint { state: EndpointState::Retired, settings, secrets, updated_at: tx.now, ..old };
        tx.restart_failure_clock(endpoint.id)?;
        tx.save_endpoint(&endpoint).map(|()| Some(endpoint.id))
    })?;
    retired.map(|id| app.store.clear_retired(id)).transpose()?;
    Ok(Destination::default())
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DestinationDelivery {
    /// The event's id.
    id: EventId,
    status: DeliveryStatus,
    attempts: u32,
    last_status: Option<u16>,
    created_at: Time,
    next_attempt_at: Option<Time>,
    delivered_at: Option<Time>,
}

pub fn deliveries(
    app: &App,
    caller: &Caller,
    ForProject { project_id }: ForProject,
) -> Result<List<DestinationDelivery>> {
    let latest = app.store.read(|db| {
        let source =
            find(db, caller.scope, &project_id)?.map(|found| Source { endpoint: found.id, shared_project: None });
        db.deliveries(
            source.as_slice(),
            &DeliveryQuery { status: None, serials: Serial::MIN..Serial::MAX, limit: LISTED_DELIVERIES },
        )
    })?;
    List::whole(latest).try_map(|delivery| {
        Ok(DestinationDelivery {
            id: delivery.event_id,
            status: delivery.status,
            attempts: delivery.attempts,
            last_status: delivery.last_status,
            created_at: delivery.created_at,
            next_attempt_at: delivery.next_attempt_at,
            delivered_at: delivery.delivered_at,
        })
    })
}
