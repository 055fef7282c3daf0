//! `deliveries.*`

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Named;
use super::endpoints::reachable;
use super::paging::{List, paged_input};
use super::{App, ById};
use crate::model::{Attempt, Caller, DeliveryId, DeliveryStatus, EndpointId, EndpointState, EventId, Period};
use crate::model::{Scope, Serial, TenantId, Time};
use crate::store::{Counts, Db, Delivery, DeliveryQuery, HISTORY_HOURS, Route, Source, Tx};
use crate::{Code, Error, Result};

/// The endpoints whose deliveries an input names, and where their events are.
fn sources(
    db: Db<'_>,
    caller: &Caller,
    named: Option<Named>,
    only: Option<EndpointId>,
) -> Result<(Scope, Vec<Source>)> {
    let whole = |endpoint| Source { endpoint, shared_project: None };
    let only = only.map(|id| endpoint(db, caller, id)).transpose()?.map(|route| route.endpoint);
    let Some(named) = named else {
        let endpoint = only.ok_or_else(|| Error::invalid("projectId", "give projectId or endpointId"))?;
        return Ok((endpoint.owner.scope, vec![whole(endpoint.id)]));
    };
    let Some(scope) = named.find(db, caller.scope)?.map(|owner| owner.scope) else {
        return Ok((Scope::Instance, Vec::new()));
    };
    let destination = scope.project().map(|project| db.destination(project)).transpose()?.flatten();
    let hidden = destination.filter(|found| !caller.reaches(found));
    let mut sources: Vec<_> = db.endpoint_ids(scope)?.into_iter().map(whole).collect();
    // A delivery has its endpoint's scope, so the workspace's part is only for those who reach the workspace.
    if let Scope::Project { project, workspace: Some(workspace) } = scope
        && caller.scope.contains(Scope::Workspace(workspace))
    {
        let shared = db.endpoint_ids(Scope::Workspace(workspace))?;
        sources.extend(shared.into_iter().map(|endpoint| Source { endpoint, shared_project: Some(project) }));
    }
    sources.retain(|source| only.as_ref().is_none_or(|only| only.id == source.endpoint));
    sources.retain(|source| hidden.as_ref().is_none_or(|hidden| hidden.id != source.endpoint));
    Ok((scope, sources))
}

fn endpoint(db: Db<'_>, caller: &Caller, id: EndpointId) -> Result<Route> {
    reachable(db, caller, id)?.ok_or_else(|| Error::not_found("endpointId", "endpoint"))
}

fn own(db: Db<'_>, caller: &Caller, id: DeliveryId) -> Result<(Delivery, Route)> {
    let delivery = db.delivery(id)?;
    let route = delivery.as_ref().map(|delivery| reachable(db, caller, delivery.endpoint_id)).transpose()?.flatten();
    delivery.zip(route).ok_or_else(|| Error::not_found("id", "delivery"))
}

/// Both ends count.
fn made_between(since: Option<Time>, until: Option<Time>) -> Range<Serial> {
    since.map_or(Serial::MIN, Serial::at)..until.map_or(Serial::MAX, |until| Serial::at(until + Period(1)))
}

paged_input! {
    pub struct Filter {
        /// Deliveries of this project's events.
        project_id: Option<TenantId>,
        /// Or those to this workspace's own endpoints.
        workspace_id: Option<TenantId>,
        /// Deliveries to this endpoint.
        endpoint_id: Option<EndpointId>,
        /// Only those with this status.
        status: Option<DeliveryStatus>,
        /// Only those of this event.
        event_id: Option<EventId>,
        /// Only those made at or after this time.
        since: Option<Time>,
        /// Only those made at or before this time.
        until: Option<Time>,
    }
}

pub fn list(app: &App, caller: &Caller, input: Filter) -> Result<List<Delivery>> {
    let (page, between) = (input.page(), made_between(input.since, input.until));
    let named = Named::from_input(input.project_id, input.workspace_id)?;
    app.store.read(|db| {
        let (scope, sources) = sources(db, caller, named, input.endpoint_id)?;
        let of_event = match input.event_id.map(|id| db.find_event(scope, id)).transpose()? {
            Some(Some(event)) => db.delivery_serials(event)?,
            Some(None) => Serial::MIN..Serial::MIN,
            None => Serial::MIN..Serial::MAX,
        };
        let fetch = |window: crate::store::Window| {
            let serials = between.start.max(of_event.start)..between.end.min(of_event.end).min(window.before);
            db.deliveries(&sources, &DeliveryQuery { status: input.status, serials, limit: window.limit })
        };
        page.of(fetch, |delivery| delivery.id.0)
    })
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DeliveryDetail")]
pub struct Detail {
    #[serde(flatten)]
    pub delivery: Delivery,
    /// The exact text that every attempt sends.
    pub body: String,
    pub history: Vec<Attempt>,
}

pub fn get(app: &App, caller: &Caller, ById { id }: ById<DeliveryId>) -> Result<Detail> {
    app.store.read(|db| {
        let (delivery, _) = own(db, caller, id)?;
        let body = String::from_utf8_lossy(&db.body(id)?.unwrap_or_default()).into_owned();
        Ok(Detail { delivery, body, history: db.history(id)? })
    })
}

pub fn replay(app: &App, caller: &Caller, ById { id }: ById<DeliveryId>) -> Result<Delivery> {
    let act =
        |tx: &mut Tx<'_>, route: &Route, id| check_sendable(route).and_then(|()| tx.replay(route.endpoint.id, id));
    change(app, caller, id, act, "the delivery is not finished; wait for it, or use endpoints.retryNow")
}

pub fn cancel(app: &App, caller: &Caller, ById { id }: ById<DeliveryId>) -> Result<Delivery> {
    change(app, caller, id, |tx, route, id| tx.give_up(route.endpoint.id, id), "the delivery is finished already")
}

/// `act` says whether the delivery was in a state that allows it.
fn change(
    app: &App,
    caller: &Caller,
    id: DeliveryId,
    act: fn(&mut Tx<'_>, &Route, DeliveryId) -> Result<bool>,
    conflict: &'static str,
) -> Result<Delivery> {
    let caller = caller.clone();
    app.store.write(move |tx| match own(**tx, &caller, id).and_then(|(_, route)| act(tx, &route, id))? {
        true => own(**tx, &caller, id).map(|(delivery, _)| delivery),
        false => Err(Code::Conflict.error(conflict).at("id")),
    })
}

fn check_sendable(route: &Route) -> Result<()> {
    match route.endpoint.state {
        EndpointState::Retired => Err(Code::Conflict.error("the project's destination was removed; save one first")),
        _ => Ok(()),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReplayFailed {
    /// The endpoint.
    endpoint_id: EndpointId,
    /// Only those made at or after this time.
    since: Option<Time>,
    /// Only those made at or before this time.
    until: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
pub struct Replayed {
    pub replayed: usize,
}

pub fn replay_failed(app: &App, caller: &Caller, input: ReplayFailed) -> Result<Replayed> {
    check_sendable(&app.store.read(|db| endpoint(db, caller, input.endpoint_id))?)?;
    Ok(Replayed { replayed: app.store.replay_failed(input.endpoint_id, made_between(input.since, input.until))? })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Stats {
    /// Attempts to this project's own endpoints.
    project_id: Option<TenantId>,
    /// Attempts to this endpoint.
    endpoint_id: Option<EndpointId>,
    /// How many hours back, 1 to 168. The default is 24.
    hours: Option<u32>,
}

pub fn stats(app: &App, caller: &Caller, input: Stats) -> Result<List<Counts>> {
    let hours = input.hours.unwrap_or(24);
    if !(1..=HISTORY_HOURS).contains(&hours) {
        return Err(Error::invalid("hours", format_args!("give 1 to {HISTORY_HOURS}")));
    }
    app.store.read(|db| {
        let (_, sources) = sources(db, caller, input.project_id.map(Named::Project), input.endpoint_id)?;
        let own: Vec<_> =
            sources.iter().filter(|source| source.shared_project.is_none()).map(|source| source.endpoint).collect();
        Ok(List::whole(db.hourly(&own, hours, app.now())?.into_iter().rev().collect()))
    })
}
