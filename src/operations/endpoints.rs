//! `endpoints.*`

use std::sync::atomic::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::auth::Named;
use super::paging::{List, paged_input};
use super::settings::{Create, Update};
use super::{App, ById, DELETED, Deleted};
use crate::model::{Attempt, Caller, DisabledReason, Endpoint, EndpointId, EndpointState, Event, EventId, Filter};
use crate::model::{Period, Scope, Secrets, Serial, Settings, TenantId, Time, TypePattern};
use crate::profile::{Algorithm, DEFAULT_PROFILE, public_key};
use crate::store::{Db, Health, Route, Tx};
use crate::{Code, Error, Result};

const MAX_ENDPOINTS: u32 = 100;
/// A test holds a thread for as long as its receiver takes.
const MAX_TESTS_IN_FLIGHT: usize = 32;

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EndpointStatus {
    Active,
    Disabled,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Endpoint")]
pub struct View {
    pub id: EndpointId,
    /// Only on creation. For ed25519 it is the public key, which is all that the receiver needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    pub project_id: Option<TenantId>,
    pub workspace_id: Option<TenantId>,
    pub instance: bool,
    pub url: String,
    pub description: Option<String>,
    pub profile: String,
    pub status: EndpointStatus,
    pub disabled_reason: Option<DisabledReason>,
    /// Set while a receiver's Retry-After holds.
    pub paused_until: Option<Time>,
    pub event_types: Vec<TypePattern>,
    pub filter: Filter,
    /// The names of the custom headers.
    pub headers: Vec<String>,
    pub rate_limit: Option<f64>,
    pub max_in_flight: u32,
    pub ordered: bool,
    pub algorithm: Algorithm,
    /// The `whpk_` key of an ed25519 endpoint.
    pub public_key: Option<String>,
    /// Set while the old secret still signs.
    pub overlap_until: Option<Time>,
    #[serde(flatten)]
    pub health: Health,
    pub created_at: Time,
    pub updated_at: Time,
    /// Set if the URL was saved though its host does not resolve yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

pub(super) fn view(db: Db<'_>, Route { endpoint, profile, .. }: Route, now: Time) -> Result<View> {
    let Settings { url, description, event_types, filter, headers, rate_limit, max_in_flight, ordered } =
        endpoint.settings;
    let disabled_reason = match endpoint.state {
        EndpointState::Disabled(reason) => Some(reason),
        EndpointState::Active | EndpointState::Retired => None,
    };
    Ok(View {
        id: endpoint.id,
        secret: None,
        workspace_id: endpoint.owner.own_workspace_id(),
        project_id: endpoint.owner.project_id,
        instance: endpoint.owner.scope == Scope::Instance,
        url,
        description,
        profile: endpoint.profile,
        status: if disabled_reason.is_some() { EndpointStatus::Disabled } else { EndpointStatus::Active },
        disabled_reason,
        paused_until: endpoint.paused_until.filter(|until| *until > now),
        event_types,
        filter,
        headers: headers.into_keys().collect(),
        rate_limit,
        max_in_flight,
        ordered,
        algorithm: profile.algorithm_of(&endpoint.secrets.current),
        public_key: public_key(profile.scheme, &endpoint.secrets.current),
        overlap_until: endpoint.secrets.overlap(now).map(|(_, until)| *until),
        health: db.health(&[endpoint.id], now)?,
        created_at: endpoint.created_at,
        updated_at: endpoint.updated_at,
        warning: None,
    })
}

/// The endpoint, if the caller may see its deliveries.
pub(super) fn reachable(db: Db<'_>, caller: &Caller, id: EndpointId) -> Result<Option<Route>> {
    Ok(db.route(id)?.filter(|route| caller.reaches(&route.endpoint)))
}

fn own(db: Db<'_>, caller: &Caller, id: EndpointId) -> Result<Route> {
    reachable(db, caller, id)?
        .filter(|route| !route.endpoint.is_destination)
        .ok_or_else(|| Error::not_found("id", "endpoint"))
}

/// Reads, changes and saves an endpoint in one transaction.
fn change<T: Send + 'static>(
    app: &App,
    caller: &Caller,
    id: EndpointId,
    edit: impl FnOnce(&mut Tx<'_>, &mut Route) -> Result<T> + Send + 'static,
) -> Result<(View, T)> {
    let caller = caller.clone();
    app.store.write(move |tx| {
        let mut route = own(**tx, &caller, id)?;
        let extra = edit(tx, &mut route)?;
        route.endpoint.updated_at = tx.now;
        tx.save_endpoint(&route.endpoint)?;
        Ok((view(**tx, route, tx.now)?, extra))
    })
}

pub fn create(app: &App, caller: &Caller, mut input: Create) -> Result<View> {
    let named = Named::from_input(input.project_id.take(), input.workspace_id.take())?;
    let named = Named::for_endpoints(caller, named, input.instance)?;
    let name = match (&caller.guest, input.profile.take()) {
        (Some(guest), Some(asked)) if asked != guest.profile => {
            return Err(Code::Forbidden.error("your link decides the profile; leave it out").at("profile"));
        }
        (Some(guest), _) => guest.profile.clone(),
        (None, asked) => asked.unwrap_or_else(|| DEFAULT_PROFILE.to_owned()),
    };
    let profile = app.store.read(|db| named.find(db, caller.scope).and_then(|_| db.named_profile("profile", &name)))?;
    let vetted = app.sender.egress.vet(&input.url, profile.plain_url)?;
    let (scope, settings) = (caller.scope, Settings::new(vetted.target.as_str().to_owned()));
    app.store.write(move |tx| {
        // Read again, since it may have been deleted during the lookup.
        let profile = tx.named_profile("profile", &name)?;
        let secret = profile.secret(input.algorithm, input.secret.as_deref())?;
        let (owner, settings) = (named.use_in(tx, scope)?, input.apply(settings, &profile)?);
        if tx.count_endpoints(owner.scope)? >= MAX_ENDPOINTS {
            return Err(Code::Invalid.error(format_args!(
                "the limit is {MAX_ENDPOINTS} endpoints a project or workspace; delete one first"
            )));
        }
        let shown = profile.verifying_key(&secret);
        let endpoint = Endpoint::new(EndpointId(tx.new_serial()), owner, &name, settings, secret, tx.now);
        tx.save_endpoint(&endpoint)?;
        Ok(View { secret: Some(shown), warning: vetted.warning, ..view(**tx, Route::new(endpoint, profile), tx.now)? })
    })
}

pub fn get(app: &App, caller: &Caller, ById { id }: ById<EndpointId>) -> Result<View> {
    app.store.read(|db| view(db, own(db, caller, id)?, app.now()))
}

paged_input! {
    pub struct Owned {
        /// The project.
        project_id: Option<TenantId>,
        /// Or the workspace.
        workspace_id: Option<TenantId>,
        /// Or, for admins, true.
        instance: Option<bool>,
    }
}

pub fn list(app: &App, caller: &Caller, input: Owned) -> Result<List<View>> {
    let page = input.page();
    let named = Named::for_endpoints(caller, Named::from_input(input.project_id, input.workspace_id)?, input.instance)?;
    app.store.read(|db| {
        let owner = named.find(db, caller.scope)?;
        let routes = page.of(
            |window| owner.map_or(Ok(Vec::new()), |owner| db.routes(owner.scope, window)),
            |route| route.endpoint.id.0,
        )?;
        routes.try_map(|route| view(db, route, app.now()))
    })
}

pub fn update(app: &App, caller: &Caller, input: Update) -> Result<View> {
    let id = input.id;
    let plain_url = app.store.read(|db| own(db, caller, id))?.profile.plain_url;
    let vetted = input.url.as_deref().map(|url| app.sender.egress.vet(url, plain_url)).transpose()?;
    let (target, warning) = vetted.map(|vetted| (vetted.target, vetted.warning)).unzip();
    let (view, moved) = change(app, caller, id, move |_, Route { endpoint, profile, .. }| {
        let mut settings = endpoint.settings.clone();
        let target = target.filter(|target| target.as_str() != settings.url);
        if let Some(target) = &target {
            // They often hold credentials, which whoever edits the URL must not be able to send elsewhere.
            if !settings.headers.is_empty() && input.headers.is_none() && !target.shares_host_with(&settings.url) {
                return Err(Error::invalid("headers", "a new host needs the custom headers given again, or removed"));
            }
            (settings.url, endpoint.paused_until) = (target.as_str().to_owned(), None);
        }
        endpoint.settings = input.apply(settings, profile)?;
        Ok(target.is_some())
    })?;
    if moved {
        app.store.make_due(id)?;
    }
    Ok(View { warning: warning.flatten(), ..view })
}

pub fn delete(app: &App, caller: &Caller, ById { id }: ById<EndpointId>) -> Result<Deleted> {
    let caller = caller.clone();
    app.store.write(move |tx| own(**tx, &caller, id).and_then(|_| tx.delete_endpoint(id)).map(|()| DELETED))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotate {
    /// The endpoint's id.
    id: EndpointId,
    /// How long the old secret goes on signing. The default is the profile's; `0s` retires it now.
    overlap: Option<Period>,
    /// The new secret. The default is a random one.
    secret: Option<String>,
}

pub fn rotate(app: &App, caller: &Caller, input: Rotate) -> Result<View> {
    let (view, secret) = change(app, caller, input.id, move |tx, Route { endpoint, profile, .. }| {
        let overlap = profile.overlap_for(input.overlap)?;
        if endpoint.secrets.overlap(tx.now).is_some() && overlap > Period::ZERO {
            let problem = "the last rotation's old secret still signs; retire it first, or give \"0s\" to retire both";
            return Err(Code::Conflict.error(problem).at("overlap"));
        }
        let old = endpoint.secrets.current.clone();
        let current = profile.secret(Some(profile.algorithm_of(&old)), input.secret.as_deref())?;
        endpoint.secrets = Secrets { current, previous: Some((old, tx.now + overlap)) };
        Ok(profile.verifying_key(&endpoint.secrets.current))
    })?;
    Ok(View { secret: Some(secret), ..view })
}

pub fn end_overlap(app: &App, caller: &Caller, ById { id }: ById<EndpointId>) -> Result<View> {
    let retire = |_: &mut Tx<'_>, route: &mut Route| Ok(route.endpoint.secrets.previous.take());
    change(app, caller, id, retire).map(|(view, _)| view)
}

pub fn disable(app: &App, caller: &Caller, ById { id }: ById<EndpointId>) -> Result<View> {
    let (view, ()) = change(app, caller, id, |_, Route { endpoint, .. }| {
        if endpoint.state == EndpointState::Active {
            endpoint.state = EndpointState::Disabled(DisabledReason::Manual);
        }
        Ok(())
    })?;
    Ok(view)
}

pub fn enable(app: &App, caller: &Caller, ById { id }: ById<EndpointId>) -> Result<View> {
    let (view, was) = change(app, caller, id, move |tx, Route { endpoint, .. }| {
        tx.restart_failure_clock(id)?;
        endpoint.paused_until = None;
        Ok(std::mem::replace(&mut endpoint.state, EndpointState::Active))
    })?;
    if was != EndpointState::Active {
        app.store.make_due(id)?;
    }
    Ok(view)
}

pub fn retry_now(app: &App, caller: &Caller, ById { id }: ById<EndpointId>) -> Result<View> {
    let (view, _) = change(app, caller, id, |_, route| Ok(route.endpoint.paused_until.take()))?;
    app.store.make_due(id).map(|_| view)
}

pub fn test(app: &App, caller: &Caller, ById { id }: ById<EndpointId>) -> Result<Attempt> {
    let route = app.store.read(|db| own(db, caller, id))?;
    if app.dispatcher.is_none() {
        return Err(Code::Unavailable.error("the daemon is paused and sends nothing; start it without --paused"));
    }
    let data = serde_json::json!({"text": "This is a test event from hooklite.", "endpointId": id});
    let event = Event::own(EventId::fresh(Serial::at(app.now())), "test", &route.endpoint.owner, &data, app.now());
    let body = route.profile.format(&event, &app.public_url).body(&event);
    let has_room = app.tests_in_flight.fetch_add(1, Ordering::Relaxed) < MAX_TESTS_IN_FLIGHT;
    let attempt = has_room.then(|| app.sender.attempt_now(&route, event.id, &body));
    app.tests_in_flight.fetch_sub(1, Ordering::Relaxed);
    attempt.ok_or_else(|| {
        Code::Unavailable.error(format_args!("the limit is {MAX_TESTS_IN_FLIGHT} tests at once; try again"))
    })
}
