//! `endpoints.*`

pub(super) mod chat_url;
mod kept;
mod profile;
mod reach;
mod test_event;
mod view;

pub(super) use kept::Kept;
pub(super) use profile::choose as choose_profile;
pub(super) use reach::Reach;
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;
pub use test_event::{SEND_TEST, Test, Tested};
use view::audited;
pub(super) use view::view;
pub use view::{AuthView, EndpointStatus, TlsView, View};

use super::paging::{List, Page, paged_input};
use super::scope::{Named, reachable};
use super::settings::{Create, Update};
use super::{ById, Call, DELETED, Deleted, Handler, profiles};
use crate::model::{AuditNote, Caller, DisabledReason, Endpoint, EndpointId, EndpointKind, EndpointState};
use crate::model::{Need, NotificationKind, Period, Profile, Recipient, Scope, Secrets, Settings, TenantId, Time};
use crate::policy::Algorithm;
use crate::store::{Db, PageBounds, Tx, Weight};
use crate::{Code, Error, Result};

const MAX_ENDPOINTS: usize = 100;

type ForEndpoint<O> = Handler<ById<EndpointId>, O>;

pub const CREATE: Handler<Create, View> =
    Handler::new("endpoints.create", Need::ChangeEndpoints, create, "Add an endpoint; its secret is shown this once");
pub const GET: ForEndpoint<View> = Handler::new("endpoints.get", Need::ViewEndpoints, get, "Show an endpoint");
pub const LIST: Handler<Owned, List<View>> = Handler::new(
    "endpoints.list",
    Need::ViewEndpoints,
    list,
    "List the endpoints of a project, a workspace or the instance, or the unhealthy ones of all",
);
pub const UPDATE: Handler<Update, View> = Handler::new(
    "endpoints.update",
    Need::ChangeEndpoints,
    update,
    "Change an endpoint; pending deliveries follow a new URL at once",
);
pub const DELETE: ForEndpoint<Deleted> =
    Handler::new("endpoints.delete", Need::ChangeEndpoints, delete, "Delete an endpoint and its deliveries");
pub const ROTATE: Handler<Rotate, View> = Handler::new(
    "endpoints.rotate",
    Need::ChangeEndpoints,
    rotate,
    "Replace an endpoint's secret; the new one is shown this once",
);
pub const END_OVERLAP: ForEndpoint<View> =
    Handler::new("endpoints.endOverlap", Need::ChangeEndpoints, end_overlap, "Retire the old secret now");
pub const DISABLE: ForEndpoint<View> = Handler::new(
    "endpoints.disable",
    Need::ChangeEndpoints,
    disable,
    "Stop sending to an endpoint, and hold its deliveries",
);
pub const ENABLE: ForEndpoint<View> = Handler::new(
    "endpoints.enable",
    Need::ChangeEndpoints,
    enable,
    "Send an endpoint's held deliveries, and restart its failure clock",
);
pub const RETRY_NOW: ForEndpoint<View> = Handler::new(
    "endpoints.retryNow",
    Need::ChangeEndpoints,
    retry_now,
    "Make all of an endpoint's pending deliveries due now",
);

pub(super) fn own(db: Db<'_>, caller: &Caller, id: EndpointId) -> Result<Recipient> {
    let found = reachable(db, caller, id)?.filter(|found| found.endpoint.kind.is_listed());
    found.ok_or_else(|| Error::not_found("id", "endpoint"))
}

/// Like [`own`], and also a project's single destination.
fn with_destination(db: Db<'_>, caller: &Caller, id: EndpointId) -> Result<Recipient> {
    let found = reachable(db, caller, id)?.filter(|found| found.endpoint.state != EndpointState::Retired);
    found.ok_or_else(|| Error::not_found("id", "endpoint"))
}

fn change<T: Send + 'static>(
    call: &Call<'_>,
    id: EndpointId,
    edit: impl FnOnce(&mut Tx<'_>, &mut Recipient) -> Result<T> + Send + 'static,
) -> Result<(View, T)> {
    find_and_change(call, id, own, edit)
}

/// Reads, changes and saves an endpoint in one transaction.
fn find_and_change<T: Send + 'static>(
    call: &Call<'_>,
    id: EndpointId,
    find: fn(Db<'_>, &Caller, EndpointId) -> Result<Recipient>,
    edit: impl FnOnce(&mut Tx<'_>, &mut Recipient) -> Result<T> + Send + 'static,
) -> Result<(View, T)> {
    let public_url = call.app.public_url.clone();
    call.change(move |tx, caller| {
        let mut recipient = find(**tx, caller, id)?;
        let before = recipient.clone();
        let extra = edit(tx, &mut recipient)?;
        // Two changes never share a time, so that `ifUpdatedAt` can tell them apart.
        recipient.endpoint.updated_at = tx.now.time.max(before.endpoint.updated_at + Period(1));
        tx.update_endpoint(&recipient.endpoint)?;
        let note = note_change(&before, &recipient);
        Ok(((view(**tx, caller, recipient, &public_url, tx.now)?, extra), note))
    })
}

fn note_change(before: &Recipient, after: &Recipient) -> AuditNote {
    let (old, new) = (&before.endpoint.settings, &after.endpoint.settings);
    let has_new_value = |(name, value)| old.headers.get(name).is_some_and(|old| old != value);
    let secret_url = before.profile.secret_url || after.profile.secret_url;
    let has_new_secret_url = secret_url && old.url != new.url;
    let hides_old_url = secret_url || (old.url != new.url && chat_url::is_secret_once_past(before));
    let has_new_credentials = has_new_secret_url || (&old.auth, &old.tls) != (&new.auth, &new.tls);
    AuditNote::about_endpoint(&after.endpoint.owner, after.endpoint.id)
        .with_differences(&audited(&before.endpoint, hides_old_url), &audited(&after.endpoint, secret_url))
        .with("headerValuesChanged", new.headers.iter().any(has_new_value).then_some(true))
        .with("credentialsChanged", has_new_credentials.then_some(true))
}

/// Makes what has waited for a retry since before the change due now.
pub(super) fn make_due(call: &Call<'_>, id: EndpointId, changed_at: Time) -> Result<()> {
    if call.is_rehearsal() {
        return Ok(());
    }
    call.app.store.make_due(id, changed_at, Weight::Heavy(call.turn()))
}

fn create(call: &Call<'_>, mut input: Create) -> Result<View> {
    let named = Named::from_input(input.project_id.take(), input.workspace_id.take())?;
    let named = Named::for_endpoints(call.caller, named, input.instance)?;
    let asked = input.profile.take();
    let profile = call.read(|db| {
        named.find(db, call.caller.scope)?;
        choose_profile(db, call.caller, asked.as_deref())
    })?;
    let kind = reach::kind_of(input.url.as_deref(), input.pull)?;
    let mut settings = Settings::new(String::new());
    let reach = Reach { url: input.url.take(), auth: input.auth.take(), tls: input.tls.take(), gives_headers: true };
    let reach = reach.vet(call, &settings, &profile)?;
    let warning = reach.warning();
    reach.apply(&mut settings)?;
    let public_url = call.app.public_url.clone();
    call.change(move |tx, caller| {
        // Read again, since it may have been deleted during the lookup.
        let profile = choose_profile(**tx, caller, Some(&profile.name))?;
        let secret = profile.secret(input.algorithm, input.secret.as_deref())?;
        let settings = input.changes().apply(settings, &profile)?;
        let owner = named.use_in(tx, caller.scope)?;
        check_room(**tx, owner.scope)?;
        let shown_secret = profile.verifying_key(&secret);
        let endpoint = Endpoint::new(EndpointId(tx.new_serial()), owner, &profile.name, settings, secret, tx.now.time);
        let endpoint = Endpoint { kind, ..endpoint };
        check_settings(**tx, &endpoint, &profile)?;
        tx.insert_endpoint(&endpoint)?;
        let defaults = Endpoint { settings: Settings::new(String::new()), ..endpoint.clone() };
        let note = AuditNote::about_endpoint(&endpoint.owner, endpoint.id)
            .with_differences(&audited(&defaults, false), &audited(&endpoint, profile.secret_url))
            .with("profile", &profile.name);
        let view = view(**tx, caller, Recipient { endpoint, profile }, &public_url, tx.now)?;
        Ok((View { secret: Some(shown_secret), warning, ..view }, note))
    })
}

/// What depends on the endpoint's kind or profile, or on its owner's other endpoints.
fn check_settings(db: Db<'_>, endpoint: &Endpoint, profile: &Profile) -> Result<()> {
    if endpoint.settings.auth.is_some() && profile.sends_header("authorization") {
        return Err(Error::invalid("auth", "it sets the `authorization` header, and so does the profile; remove one"));
    }
    if let Some(uid) = &endpoint.settings.uid
        && db.endpoint_with_uid(endpoint.owner.scope, uid)?.is_some_and(|other| other != endpoint.id)
    {
        return Err(Code::Conflict.error("another endpoint of the same owner has this uid").at("uid"));
    }
    match endpoint.kind {
        EndpointKind::Pull if profile.algorithm_of(&endpoint.secrets.current) == Algorithm::Ed25519 => {
            Err(Error::invalid("algorithm", "a pull endpoint's secret is its password, so it cannot be an ed25519 key"))
        }
        EndpointKind::Pull => reach::check_pull(&endpoint.settings),
        EndpointKind::Regular | EndpointKind::Destination => Ok(()),
    }
}

fn check_room(db: Db<'_>, scope: Scope) -> Result<()> {
    if db.endpoints_owned_by(scope)?.iter().filter(|owned| owned.kind.is_listed()).count() >= MAX_ENDPOINTS {
        return Err(Code::Invalid
            .error(format_args!("the limit is {MAX_ENDPOINTS} endpoints a project or workspace; delete one first")));
    }
    Ok(())
}

fn get(call: &Call<'_>, ById { id }: ById<EndpointId>) -> Result<View> {
    call.read(|db| view(db, call.caller, own(db, call.caller, id)?, &call.app.public_url, call.now()))
}

paged_input! {
    #[derive(Default)]
    pub struct Owned {
        /// The project.
        pub project_id: Option<TenantId>,
        /// Or the workspace.
        pub workspace_id: Option<TenantId>,
        /// Or, for admins, true.
        pub instance: Option<bool>,
        /// If true, only those that are failing or disabled: anywhere in the project or workspace, or else in the key's scope.
        pub unhealthy: Option<bool>,
    }
}

fn list(call: &Call<'_>, input: Owned) -> Result<List<View>> {
    let page = input.page();
    let only_unhealthy = input.unhealthy == Some(true);
    let named = Named::from_input(input.project_id, input.workspace_id)?;
    let named = match named {
        None if only_unhealthy && input.instance != Some(true) => None,
        named => Some(Named::for_endpoints(call.caller, named, input.instance)?),
    };
    call.read(|db| {
        let scope = match named {
            Some(named) => named.find(db, call.caller.scope)?.map(|owner| owner.scope),
            None => Some(call.caller.scope),
        };
        let fetch = |bounds| match scope {
            Some(scope) if only_unhealthy => unhealthy(db, call.caller, scope, bounds),
            Some(scope) => db.recipients(scope, EndpointKind::LISTED, bounds),
            None => Ok(Vec::new()),
        };
        // A page of more could pass the memory that one answer may take.
        let page = Page { limit: Some(page.bounds()?.limit.min(MAX_ENDPOINTS as u32)), ..page };
        page.of(fetch, |recipient| recipient.endpoint.id.0)?
            .try_map(|recipient| view(db, call.caller, recipient, &call.app.public_url, call.now()))
    })
}

fn unhealthy(db: Db<'_>, caller: &Caller, scope: Scope, bounds: PageBounds) -> Result<Vec<Recipient>> {
    let ids = db.unhealthy_endpoints(scope, bounds.before)?;
    ids.into_iter().filter_map(|id| reachable(db, caller, id).transpose()).take(bounds.limit as usize).collect()
}

fn update(call: &Call<'_>, input: Update) -> Result<View> {
    let mut input = input.with_cleared()?;
    let id = input.id;
    let asked = input.profile.take();
    let (old, new_profile) = call.read(|db| {
        let old = own(db, call.caller, id)?;
        let asked = asked.filter(|name| name.trim() != old.profile.name);
        Ok((old, asked.map(|name| choose_profile(db, call.caller, Some(&name))).transpose()?))
    })?;
    if let Some(new) = new_profile.as_ref().filter(|_| input.url.is_none()) {
        profile::check_url(&call.app.sender.egress, &old.endpoint, new)?;
    }
    let gives_headers = input.headers.is_some();
    let reach = Reach { url: input.url.take(), auth: input.auth.take(), tls: input.tls.take(), gives_headers };
    let reach = reach.vet(call, &old.endpoint.settings, new_profile.as_ref().unwrap_or(&old.profile))?;
    let warning = reach.warning();
    let (view, has_new_reach) = change(call, id, move |tx, Recipient { endpoint, profile }| {
        if input.if_updated_at.is_some_and(|seen| seen != endpoint.updated_at) {
            return Err(Code::Conflict.error("the endpoint was changed meanwhile; read it again").at("ifUpdatedAt"));
        }
        // Read again, since it may have been deleted during the lookup.
        let new_profile = new_profile.map(|new| profiles::named(**tx, "profile", &new.name)).transpose()?;
        let mut settings = endpoint.settings.clone();
        reach.apply(&mut settings)?;
        let settings = input.changes().apply(settings, new_profile.as_ref().unwrap_or(profile))?;
        let has_new_reach = !settings.has_same_reach(&endpoint.settings);
        endpoint.settings = settings;
        if let Some(new) = new_profile {
            profile::check_change(endpoint, profile, &new, tx.now.time)?;
            if new.secret_url != profile.secret_url {
                chat_url::hide_past_urls(tx, endpoint)?;
            }
            endpoint.profile = new.name.clone();
            *profile = new;
        }
        check_settings(**tx, endpoint, profile)?;
        if has_new_reach {
            endpoint.paused_until = None;
            tx.start_afresh(id)?;
        }
        Ok(has_new_reach)
    })?;
    if has_new_reach {
        if !call.is_rehearsal() {
            call.app.sender.egress.forget_token(id);
        }
        make_due(call, id, view.updated_at)?;
    }
    Ok(View { warning, ..view })
}

fn delete(call: &Call<'_>, ById { id }: ById<EndpointId>) -> Result<Deleted> {
    let deleted = call.change(move |tx, caller| {
        let recipient = own(**tx, caller, id)?;
        tx.delete_endpoint(id)?;
        let (endpoint, is_secret) = (&recipient.endpoint, chat_url::is_secret_once_past(&recipient));
        let url = json!({"from": chat_url::audited(is_secret, &endpoint.settings.url), "to": null});
        Ok((DELETED, AuditNote::about_endpoint(&endpoint.owner, id).with("url", url)))
    })?;
    call.app.sender.egress.forget_token(id);
    Ok(deleted)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotate {
    /// The endpoint's id.
    pub id: EndpointId,
    /// How long the old secret goes on signing. The default is the profile's; `0s` retires it now.
    pub overlap: Option<Period>,
    /// The new secret. The default is a random one.
    pub secret: Option<String>,
}

fn rotate(call: &Call<'_>, input: Rotate) -> Result<View> {
    let (view, secret) = change(call, input.id, move |tx, Recipient { endpoint, profile }| {
        let overlap = profile.overlap_for(input.overlap)?;
        if endpoint.secrets.overlap(tx.now.time).is_some() && overlap > Period::ZERO {
            let problem = "the last rotation's old secret still signs; call endpoints.endOverlap first, or give \"0s\" to retire both";
            return Err(Code::Conflict.error(problem).at("overlap"));
        }
        let old = endpoint.secrets.current.clone();
        let current = profile.secret(Some(profile.algorithm_of(&old)), input.secret.as_deref())?;
        if endpoint.settings.uid.is_some() {
            endpoint.settings.former_secrets.add(old.expose_secret());
        }
        endpoint.secrets =
            Secrets { current, previous: (overlap > Period::ZERO).then_some((old, tx.now.time + overlap)) };
        Ok(profile.verifying_key(&endpoint.secrets.current))
    })?;
    Ok(View { secret: Some(secret), ..view })
}

fn end_overlap(call: &Call<'_>, ById { id }: ById<EndpointId>) -> Result<View> {
    let (view, _) = change(call, id, |_, recipient| Ok(recipient.endpoint.secrets.previous.take()))?;
    Ok(view)
}

fn disable(call: &Call<'_>, ById { id }: ById<EndpointId>) -> Result<View> {
    let (view, ()) = change(call, id, |_, Recipient { endpoint, .. }| {
        if endpoint.state == EndpointState::Active {
            endpoint.state = EndpointState::Disabled(DisabledReason::Manual);
        }
        Ok(())
    })?;
    Ok(view)
}

fn enable(call: &Call<'_>, ById { id }: ById<EndpointId>) -> Result<View> {
    let (view, state_before) = change(call, id, move |tx, Recipient { endpoint, .. }| {
        tx.start_afresh(id)?;
        tx.resolve_notifications(NotificationKind::EndpointDisabled, Some(id))?;
        endpoint.paused_until = None;
        Ok(std::mem::replace(&mut endpoint.state, EndpointState::Active))
    })?;
    if state_before != EndpointState::Active {
        make_due(call, id, view.updated_at)?;
    }
    Ok(view)
}

fn retry_now(call: &Call<'_>, ById { id }: ById<EndpointId>) -> Result<View> {
    let (view, ()) = find_and_change(call, id, with_destination, move |tx, recipient| {
        recipient.endpoint.paused_until = None;
        tx.reset_pace(id);
        Ok(())
    })?;
    make_due(call, id, view.updated_at)?;
    Ok(view)
}
