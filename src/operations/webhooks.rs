//! `webhooks.*`: a project's single destination, which is an endpoint that `endpoints.*` does not show.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::paging::List;
use super::scope::{find_project, use_project};
use super::{Call, Handler, deliveries, endpoints};
use crate::egress::UrlRules;
use crate::model::{
    AuditNote, DESTINATION_PROFILE, DeliveryStatus, Endpoint, EndpointId, EndpointKind, EndpointState, EventId, Need,
};
use crate::model::{Owner, Profile, Project, Scope, Secrets, Settings, TenantId, Time, builtin};
use crate::store::{Db, PageBounds, Tx};
use crate::{Code, Result};

const LISTED_DELIVERIES: u32 = 50;

pub const SAVE: Handler<Save, Destination> = Handler::new(
    "webhooks.save",
    Need::ChangeProject,
    save,
    "Set a project's single destination; a new one's secret is shown this once",
);
pub const GET: Handler<ForProject, Destination> =
    Handler::new("webhooks.get", Need::ViewProject, get, "Show a project's single destination");
pub const ROTATE: Handler<ForProject, NewSecret> = Handler::new(
    "webhooks.rotate",
    Need::ChangeProject,
    rotate,
    "Replace the destination's secret; the new one is shown this once",
);
pub const DISABLE: Handler<ForProject, Destination> =
    Handler::new("webhooks.disable", Need::ChangeProject, disable, "Remove the destination and its pending deliveries");
pub const DELIVERIES: Handler<ForProject, List<DestinationDelivery>> = Handler::new(
    "webhooks.deliveries",
    Need::ViewProject,
    list_deliveries,
    "List the destination's latest 50 deliveries",
);

fn profile() -> &'static Profile {
    builtin(DESTINATION_PROFILE).expect("it is built in")
}

/// Also one that is retired.
pub(super) fn destination_of(db: Db<'_>, project: &Project) -> Result<Option<Endpoint>> {
    Ok(db
        .recipients(project.scope(), &[EndpointKind::Destination], PageBounds::NEWEST)?
        .pop()
        .map(|found| found.endpoint))
}

fn find(db: Db<'_>, scope: Scope, project: &TenantId) -> Result<Option<Endpoint>> {
    find_project(db, scope, project)?.map_or(Ok(None), |project| destination_of(db, &project))
}

fn is_configured(endpoint: &Endpoint) -> bool {
    endpoint.state != EndpointState::Retired
}

fn note_url(endpoint: &Endpoint, from: Option<&str>, to: Option<&str>) -> AuditNote {
    AuditNote::about_endpoint(&endpoint.owner, endpoint.id).with_differences(&json!({"url": from}), &json!({"url": to}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ForProject {
    /// The project.
    pub project_id: TenantId,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Save {
    /// The project.
    pub project_id: TenantId,
    /// Where requests go: https on port 443, without a query.
    pub url: String,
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

/// How one try at saving ended.
enum Saving {
    Created {
        secret: String,
    },
    Unchanged,
    /// It has a new URL.
    Moved(EndpointId, Time),
    /// A disable has not deleted its deliveries yet. They must not go to the new URL.
    Blocked(EndpointId),
}

fn save(call: &Call<'_>, Save { project_id, url }: Save) -> Result<Destination> {
    call.read(|db| find_project(db, call.caller.scope, &project_id))?;
    let vetted = call.app.sender.egress.vet(&url, UrlRules { plain: profile().plain_url, saved_by_link: false })?;
    let url = vetted.target.as_str();
    let secret = loop {
        let project_id = project_id.clone();
        let url = url.to_owned();
        let saving = call.change_if_needed(move |tx, caller| {
            let project = use_project(tx, caller.scope, &project_id)?;
            try_to_save(tx, &project, url)
        })?;
        match saving {
            Saving::Created { secret } => break Some(secret),
            Saving::Unchanged => break None,
            Saving::Moved(id, at) => {
                endpoints::make_due(call, id, at)?;
                break None;
            }
            Saving::Blocked(id) => call.app.store.clear_retired(id)?,
        }
    };
    Ok(Destination {
        configured: true,
        url: Some(url.to_owned()),
        secret,
        warning: vetted.warning,
        ..Destination::default()
    })
}

fn try_to_save(tx: &mut Tx<'_>, project: &Project, url: String) -> Result<(Saving, Option<AuditNote>)> {
    let (saving, note) = match destination_of(**tx, project)? {
        Some(old) if is_configured(&old) => change_url(tx, old, url)?,
        Some(retired) if tx.has_unfinished(retired.id)? => return Ok((Saving::Blocked(retired.id), None)),
        retired => create(tx, project, retired.map(|retired| retired.id), url)?,
    };
    Ok((saving, Some(note)))
}

fn change_url(tx: &mut Tx<'_>, mut endpoint: Endpoint, url: String) -> Result<(Saving, AuditNote)> {
    let has_moved = endpoint.settings.url != url;
    let note = note_url(&endpoint, Some(&endpoint.settings.url), Some(&url));
    endpoint.settings = Settings::new(url);
    endpoint.updated_at = tx.now.time;
    tx.update_endpoint(&endpoint)?;
    if !has_moved {
        return Ok((Saving::Unchanged, note));
    }
    tx.start_afresh(endpoint.id)?;
    Ok((Saving::Moved(endpoint.id, tx.now.time), note))
}

/// A retired destination keeps its id, and so its history.
fn create(tx: &mut Tx<'_>, project: &Project, retired: Option<EndpointId>, url: String) -> Result<(Saving, AuditNote)> {
    let id = retired.unwrap_or_else(|| EndpointId(tx.new_serial()));
    let secret = profile().secret(None, None)?;
    let shown = profile().verifying_key(&secret);
    let regular = Endpoint::new(id, Owner::from(project), DESTINATION_PROFILE, Settings::new(url), secret, tx.now.time);
    let endpoint = Endpoint { kind: EndpointKind::Destination, ..regular };
    if retired.is_some() {
        tx.update_endpoint(&endpoint)?;
        tx.start_afresh(id)?;
    } else {
        tx.insert_endpoint(&endpoint)?;
    }
    Ok((Saving::Created { secret: shown }, note_url(&endpoint, None, Some(&endpoint.settings.url))))
}

fn get(call: &Call<'_>, ForProject { project_id }: ForProject) -> Result<Destination> {
    call.read(|db| find(db, call.caller.scope, &project_id)).map(view)
}

#[derive(Serialize, JsonSchema)]
pub struct NewSecret {
    pub secret: String,
}

fn rotate(call: &Call<'_>, ForProject { project_id }: ForProject) -> Result<NewSecret> {
    call.change(move |tx, caller| {
        let old = find(**tx, caller.scope, &project_id)?.filter(is_configured);
        let old =
            old.ok_or_else(|| Code::NotFound.error("the project has no destination; save one first").at("projectId"))?;
        let secret = profile().secret(None, None)?;
        let shown = NewSecret { secret: profile().verifying_key(&secret) };
        let note = AuditNote::about_endpoint(&old.owner, old.id);
        tx.update_endpoint(&Endpoint { secrets: Secrets::only(secret), updated_at: tx.now.time, ..old })?;
        Ok((shown, note))
    })
}

fn disable(call: &Call<'_>, ForProject { project_id }: ForProject) -> Result<Destination> {
    let retired = call.change_if_needed(move |tx, caller| {
        let Some(old) = find(**tx, caller.scope, &project_id)? else { return Ok((None, None)) };
        let note = is_configured(&old).then(|| note_url(&old, Some(&old.settings.url), None));
        let settings = Settings::new(String::new());
        let secrets = Secrets::only("".into());
        let endpoint = Endpoint { state: EndpointState::Retired, settings, secrets, updated_at: tx.now.time, ..old };
        tx.update_endpoint(&endpoint)?;
        tx.close_record_of(endpoint.id)?;
        Ok((Some(endpoint.id), note))
    })?;
    if let Some(id) = retired {
        call.app.store.clear_retired(id)?;
    }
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

fn list_deliveries(call: &Call<'_>, ForProject { project_id }: ForProject) -> Result<List<DestinationDelivery>> {
    let Some(destination) = call.read(|db| find(db, call.caller.scope, &project_id))? else {
        return Ok(List::default());
    };
    let filter =
        deliveries::Filter { endpoint_id: Some(destination.id), limit: Some(LISTED_DELIVERIES), ..Default::default() };
    List::whole(deliveries::list(call, filter)?.items).try_map(|delivery| {
        Ok(DestinationDelivery {
            id: delivery.event_id,
            // This list's statuses are fixed, and `cancelled` is not among them.
            status: if delivery.status == DeliveryStatus::Cancelled { DeliveryStatus::Failed } else { delivery.status },
            attempts: delivery.attempts,
            last_status: delivery.last_status,
            created_at: delivery.created_at,
            next_attempt_at: delivery.next_attempt_at,
            delivered_at: delivery.delivered_at,
        })
    })
}
