//! Replaying, cancelling and backfilling many deliveries at once.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bulk::{self, Count};
use super::deliveries::{check_replayable, replay_one};
use super::scope::Named;
use super::selection::{Selected, Selection, made_between, selecting_input};
use super::{Call, Handler, endpoints};
use crate::model::{AuditNote, Delivery, DeliveryStatus, EndpointId, Format, Lookups, Need, Recipient, Serial, Time};
use crate::store::{Db, DeliveryWalk, EventFilter, EventWalk, Order, SLICE, Tx};
use crate::{Error, Result, policy};

/// Events that one read of a backfill looks at, if it must read their payloads for a filter.
const FILTERED_AT_ONCE: u32 = 50;

pub const REPLAY_MATCHING: Handler<Matching, Count> = Handler::new(
    "deliveries.replayMatching",
    Need::ChangeEndpoints,
    |call, input| replay(call, input.dry_run, input.into()),
    "Replay the selected deliveries, oldest first: the failed ones, unless another status is given",
);
pub const CANCEL_MATCHING: Handler<Matching, Count> = Handler::new(
    "deliveries.cancelMatching",
    Need::ChangeEndpoints,
    cancel,
    "Cancel the selected deliveries that are pending or held",
);
pub const REPLAY_FAILED: Handler<ReplayFailed, Replayed> = Handler::new(
    "deliveries.replayFailed",
    Need::ChangeEndpoints,
    replay_failed,
    "Replay an endpoint's failed deliveries",
);
pub const BACKFILL: Handler<Backfill, Count> = Handler::new(
    "endpoints.backfill",
    Need::ChangeEndpoints,
    backfill,
    "Send an endpoint the earlier events that it subscribes to and has no delivery of",
);

selecting_input! {
    pub struct Matching {
        /// Only count.
        pub dry_run: Option<bool>,
    }
}

/// A mistyped project or workspace must not pass for one that had nothing to cancel or replay.
fn select(call: &Call<'_>, selection: Selection, statuses: &[DeliveryStatus]) -> Result<Selected> {
    call.read(|db| {
        if let Some(named) = Named::from_input(selection.project_id.clone(), selection.workspace_id.clone())? {
            named.existing(db, call.caller.scope)?;
        }
        selection.resolve(db, call.caller, statuses)
    })
}

/// Applies `apply` to the selected deliveries that are `eligible`.
fn for_each_selected(
    call: &Call<'_>,
    dry_run: Option<bool>,
    Selected { filter, note }: Selected,
    eligible: impl Fn(&Delivery) -> bool,
    apply: impl Fn(&mut Tx<'_>, &Delivery) -> Result<bool> + Clone + Send + 'static,
) -> Result<Count> {
    let mut walk = call.read(|db| DeliveryWalk::for_bulk(db, filter))?;
    let find = |db: Db<'_>| {
        if walk.is_done() {
            return Ok(None);
        }
        Ok(Some(walk.next(db, SLICE)?.into_iter().filter(&eligible).collect()))
    };
    bulk::run(call, note, dry_run, find, apply)
}

fn replay(call: &Call<'_>, dry_run: Option<bool>, selection: Selection) -> Result<Count> {
    let status = selection.status.unwrap_or(DeliveryStatus::Failed);
    if matches!(status, DeliveryStatus::Pending | DeliveryStatus::Held) {
        return Err(Error::invalid("status", "only failed, delivered and cancelled deliveries can be replayed"));
    }
    let selected = select(call, selection, &[status])?;
    let is_replayable = |delivery: &Delivery| check_replayable(call.caller, delivery).is_ok();
    let public_url = call.app.public_url.clone();
    for_each_selected(call, dry_run, selected, is_replayable, move |tx, delivery| replay_one(tx, delivery, &public_url))
}

fn cancel(call: &Call<'_>, input: Matching) -> Result<Count> {
    let dry_run = input.dry_run;
    let selection = Selection::from(input);
    if selection == Selection::default() {
        let problem =
            "the selection is empty; give a project, an endpoint, a status, a type, a subject, an event or a time";
        return Err(Error::invalid("projectId", problem));
    }
    let statuses = match selection.status {
        None => vec![DeliveryStatus::Pending, DeliveryStatus::Held],
        Some(status @ (DeliveryStatus::Pending | DeliveryStatus::Held)) => vec![status],
        Some(_) => return Err(Error::invalid("status", "only pending and held deliveries can be cancelled")),
    };
    // A large batch's events can be seen before its deliveries have rows, and a cancel must not miss those.
    call.app.store.write_all_deferred()?;
    let selected = select(call, selection, &statuses)?;
    let by = call.caller.canceller();
    for_each_selected(
        call,
        dry_run,
        selected,
        |_| true,
        move |tx, delivery| tx.cancel(delivery.endpoint, delivery.id, by),
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReplayFailed {
    /// The endpoint.
    pub endpoint_id: EndpointId,
    /// Only those made at or after this time.
    pub since: Option<Time>,
    /// Only those made at or before this time.
    pub until: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
pub struct Replayed {
    pub replayed: u64,
}

fn replay_failed(call: &Call<'_>, ReplayFailed { endpoint_id, since, until }: ReplayFailed) -> Result<Replayed> {
    let recipient = call.read(|db| super::scope::reachable(db, call.caller, endpoint_id))?;
    if recipient.is_some_and(|recipient| recipient.endpoint.state == crate::model::EndpointState::Retired) {
        return Err(super::deliveries::retired());
    }
    let selection = Selection { endpoint_id: Some(endpoint_id), since, until, ..Selection::default() };
    Ok(Replayed { replayed: replay(call, None, selection)?.count })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backfill {
    /// The endpoint's id.
    pub id: EndpointId,
    /// Events that were published at or after this time.
    pub since: Time,
    /// And at or before this time.
    pub until: Option<Time>,
    /// Only count.
    pub dry_run: Option<bool>,
}

fn backfill(call: &Call<'_>, Backfill { id, since, until, dry_run }: Backfill) -> Result<Count> {
    let recipient = call.read(|db| endpoints::own(db, call.caller, id))?;
    let made = call.read(|db| made_between(db, Some(since), until))?;
    let owner = &recipient.endpoint.owner;
    let note = AuditNote::about_endpoint(owner, id).with("since", since).with("until", until);
    let mut walk = EventWalk::new(EventFilter::within(owner.scope), made, Order::OldestFirst);
    let at_once = if recipient.endpoint.settings.filter.is_empty() { SLICE } else { FILTERED_AT_ONCE };
    let find = |db: Db<'_>| {
        if walk.is_done() {
            return Ok(None);
        }
        let mut missed = Vec::new();
        for event in walk.next(db, at_once)? {
            missed.extend(format_if_missed(call, db, &recipient, event)?.map(|format| (event, format)));
        }
        Ok(Some(missed))
    };
    bulk::run(call, note, dry_run, find, move |tx, (event, format)| match tx.cached_recipient(id)? {
        Some(recipient) => tx.backfill(*event, &recipient.endpoint, format),
        None => Err(Error::not_found("id", "endpoint")),
    })
}

/// The format of the delivery to make, if the endpoint wants the event and has no delivery of it.
fn format_if_missed(
    call: &Call<'_>,
    db: Db<'_>,
    Recipient { endpoint, profile }: &Recipient,
    serial: Serial,
) -> Result<Option<Format>> {
    // A link's user must not get by a new endpoint what a key has cancelled.
    if db.has_delivery(serial, endpoint.id)? || (call.caller.guest.is_some() && db.is_withheld(serial)?) {
        return Ok(None);
    }
    let Some(mut event) = db.event_without_data(serial)?.filter(|event| event.erased_at.is_none()) else {
        return Ok(None);
    };
    // Retention may have removed a delivery that the endpoint has had, even a cancelled one.
    let cutoff = call.app.now() - call.app.retention;
    if event.created_at <= cutoff && endpoint.created_at <= cutoff {
        return Ok(None);
    }
    if policy::needs_payload(endpoint, &event.kind) {
        event.data = db.payload(serial)?;
    }
    if !policy::wants(endpoint, &event.kind, &mut Lookups::new(event.data.as_str())) {
        return Ok(None);
    }
    db.current_format(profile, &event, &call.app.public_url).map(Some)
}
