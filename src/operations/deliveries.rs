//! The delivery log, and one delivery at a time.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoints::chat_url;
use super::paging::{List, Page};
use super::scope::reachable;
use super::selection::{Selection, selecting_input};
use super::{ById, Call, Handler};
use crate::model::{
    Attempt, AuditNote, Caller, Canceller, Counts, Delivery, DeliveryId, DeliveryStatus, EndpointId, EventId,
};
use crate::model::{Fault, Need, Now, Reason, Recipient, Serial, TenantId, Time};
pub use crate::store::HISTORY_HOURS;
use crate::store::{Db, DeliveryWalk, Tx};
use crate::{Code, Error, Result, policy};

/// A search that finds little ends its page after this long, and `next` says where to go on.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const MOST_SEARCHED_AT_ONCE: u32 = 2000;

pub const LIST: Handler<Filter, List<View>> =
    Handler::new("deliveries.list", Need::ViewEndpoints, list, "List the selected deliveries");
pub const GET: Handler<ById<DeliveryId>, Detail> =
    Handler::new("deliveries.get", Need::ViewEndpoints, get, "Show a delivery with its body and every attempt");
pub const REPLAY: Handler<ById<DeliveryId>, View> = Handler::new(
    "deliveries.replay",
    Need::ChangeEndpoints,
    replay,
    "Send a finished delivery again, with a fresh schedule",
);
pub const CANCEL: Handler<ById<DeliveryId>, Cancelled> =
    Handler::new("deliveries.cancel", Need::ChangeEndpoints, cancel, "Cancel a pending or held delivery");
pub const STATS: Handler<Stats, List<Counts>> =
    Handler::new("deliveries.stats", Need::ViewEndpoints, stats, "Count attempts by hour");

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Delivery")]
pub struct View {
    pub id: DeliveryId,
    pub event_id: EventId,
    pub endpoint_id: EndpointId,
    pub project_id: Option<TenantId>,
    #[serde(rename = "type")]
    pub kind: String,
    pub subject: Option<String>,
    /// Whether endpoints.test made it. It is then never retried or replayed, and is no dead letter.
    pub test: bool,
    pub status: DeliveryStatus,
    pub attempts: u32,
    /// The HTTP status of the last attempt.
    pub last_status: Option<u16>,
    /// Why the last attempt got no answer.
    pub last_error: Option<Fault>,
    pub last_reason: Option<Reason>,
    pub created_at: Time,
    pub next_attempt_at: Option<Time>,
    pub delivered_at: Option<Time>,
}

pub(super) fn view(delivery: Delivery, now: Now) -> View {
    let due_at = delivery
        .due_at
        .map_or(delivery.created_at, |due_at| now.time_at(due_at).max(delivery.created_at.min(now.time)));
    View {
        id: delivery.id,
        event_id: delivery.event_id,
        endpoint_id: delivery.endpoint,
        project_id: delivery.project_id,
        kind: delivery.kind,
        subject: delivery.subject,
        test: delivery.is_test,
        status: delivery.status,
        attempts: delivery.attempts,
        last_status: delivery.last_status,
        last_error: delivery.last_error,
        last_reason: delivery.last_reason,
        created_at: delivery.created_at,
        next_attempt_at: (delivery.status == DeliveryStatus::Pending).then_some(due_at),
        delivered_at: delivery.finished_at.filter(|_| delivery.status == DeliveryStatus::Delivered),
    }
}

/// The delivery and its endpoint, if the caller may see it.
fn own(db: Db<'_>, caller: &Caller, id: DeliveryId) -> Result<(Delivery, Recipient)> {
    let missing = || Error::not_found("id", "delivery");
    let delivery = db.delivery(id)?.ok_or_else(missing)?;
    let recipient = reachable(db, caller, delivery.endpoint)?.ok_or_else(missing)?;
    Ok((delivery, recipient))
}

selecting_input! {
    pub struct Filter {
        /// How many items, 1 to 500. The default is 50.
        pub limit: Option<u32>,
        /// The `next` of the page before.
        pub after: Option<Serial>,
        /// For a caller that cannot wait the usual time.
        #[serde(skip)]
        pub search_time: Option<Duration>,
    }
}

pub(super) fn list(call: &Call<'_>, input: Filter) -> Result<List<View>> {
    let limit = Page { limit: input.limit, after: input.after }.bounds()?.limit as usize;
    let after = input.after.map(DeliveryId);
    let deadline = Instant::now() + input.search_time.unwrap_or(SEARCH_TIME);
    let statuses = input.status.map_or(DeliveryStatus::ALL.to_vec(), |status| vec![status]);
    let mut walk = call.read(|db| {
        DeliveryWalk::for_list(db, Selection::from(input).resolve(db, call.caller, &statuses)?.filter, after)
    })?;

    let mut found = Vec::new();
    // One more than fits tells whether there is a next page.
    let mut at_once = limit as u32 + 1;
    while !walk.is_done() && found.len() <= limit && (Instant::now() < deadline || walk.last_seen().is_none()) {
        found.extend(call.read(|db| walk.next(db, at_once))?);
        at_once = (2 * at_once).min(MOST_SEARCHED_AT_ONCE);
    }
    let last =
        if found.len() > limit { Some(found[limit - 1].id) } else { walk.last_seen().filter(|_| !walk.is_done()) };
    let now = call.now();
    Ok(List {
        items: found.into_iter().take(limit).map(|delivery| view(delivery, now)).collect(),
        next: last.map(|id| id.0),
    })
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "DeliveryDetail")]
pub struct Detail {
    #[serde(flatten)]
    pub delivery: View,
    /// The exact text that every attempt sends. Empty if it cannot be rendered, and once the event is erased.
    pub body: String,
    /// Where and why the template or the summary fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub render_error: Option<String>,
    pub history: Vec<Attempt>,
    /// By this caller. It is for the page.
    #[serde(skip)]
    pub is_replayable: bool,
    /// For the page.
    #[serde(skip)]
    pub is_erased: bool,
    /// The numbers of those whose URL and response this caller may not see. It is for the page too.
    #[serde(skip)]
    pub hidden_attempts: Vec<u32>,
}

fn get(call: &Call<'_>, ById { id }: ById<DeliveryId>) -> Result<Detail> {
    let mut hidden_attempts = Vec::new();
    let (delivery, source, history) = call.read(|db| {
        let (delivery, recipient) = own(db, call.caller, id)?;
        let format = db.job(id)?.format;
        let mut history = db.history(id)?;
        for attempt in &mut history {
            if chat_url::is_hidden_from(call.caller) && chat_url::is_secret_in(attempt, &recipient) {
                chat_url::hide_in(attempt);
                hidden_attempts.push(attempt.number);
            }
        }
        let source = if delivery.is_erased { None } else { Some((format, db.event_to_send(delivery.event)?)) };
        Ok((delivery, source, history))
    })?;
    let (body, render_error) = match source.map(|(format, event)| format.body(&event)).transpose() {
        Ok(body) => (String::from_utf8_lossy(&body.unwrap_or_default()).into_owned(), None),
        Err(error) if policy::is_render_failure(&error) => (String::new(), render_error(call, error)),
        Err(error) => return Err(error),
    };
    let is_replayable = check_replayable(call.caller, &delivery).is_ok();
    let is_erased = delivery.is_erased;
    let delivery = view(delivery, call.now());
    Ok(Detail { delivery, body, render_error, history, is_replayable, is_erased, hidden_attempts })
}

/// A link's user cannot mend a template, and the text may quote data that the template leaves out.
pub(super) fn render_error(call: &Call<'_>, error: Error) -> Option<String> {
    call.caller.guest.is_none().then_some(error.message)
}

pub(super) fn retired() -> Error {
    Code::Conflict.error("the project's destination was removed; save one first")
}

pub(super) fn check_replayable(caller: &Caller, delivery: &Delivery) -> Result<()> {
    if delivery.finished_at.is_none() {
        Err(Code::Conflict.error("the delivery is not finished; wait for it, or use endpoints.retryNow").at("id"))
    } else if delivery.is_test {
        Err(Code::Conflict.error("a test is not replayed; send another with endpoints.test").at("id"))
    } else if delivery.is_erased {
        Err(Code::Conflict.error("the delivery's event was erased").at("id"))
    } else if delivery.endpoint_is_retired {
        Err(retired())
    } else if caller.guest.is_some() && delivery.cancelled_by == Some(Canceller::Key) {
        Err(Code::Forbidden.error("the sender cancelled this delivery, so only the sender can replay it").at("id"))
    } else {
        Ok(())
    }
}

pub(super) fn replay_one(tx: &mut Tx<'_>, delivery: &Delivery, public_url: &str) -> Result<bool> {
    let is_replayed = tx.replay(delivery)?;
    // Such a delivery has no bytes to keep, so it gets the template as it has been mended since.
    if is_replayed
        && delivery.last_reason == Some(Reason::RenderFailed)
        && let Some(recipient) = tx.cached_recipient(delivery.endpoint)?
        && let Some(event) = tx.event_without_data(delivery.event)?
    {
        let format = tx.current_format(&recipient.profile, &event, public_url)?;
        tx.change_format(delivery.id, &format)?;
    }
    Ok(is_replayed)
}

fn replay(call: &Call<'_>, ById { id }: ById<DeliveryId>) -> Result<View> {
    let public_url = call.app.public_url.clone();
    change(call, id, move |tx, caller, delivery| {
        check_replayable(caller, delivery)?;
        replay_one(tx, delivery, &public_url).map(drop)
    })
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "CancelledDelivery")]
pub struct Cancelled {
    #[serde(flatten)]
    pub delivery: View,
    /// An attempt had begun, and cannot be taken back. If it succeeds, the delivery becomes `delivered`.
    pub in_flight: bool,
}

fn cancel(call: &Call<'_>, ById { id }: ById<DeliveryId>) -> Result<Cancelled> {
    let delivery = change(call, id, |tx, caller, delivery| {
        match tx.cancel(delivery.endpoint, delivery.id, caller.canceller())? {
            true => Ok(()),
            false => Err(Code::Conflict.error("the delivery is finished already").at("id")),
        }
    })?;
    let is_being_sent = match &call.app.dispatcher {
        // A dispatcher that does not answer cannot rule it out.
        Some(dispatcher) => dispatcher.is_still_sending(delivery.endpoint_id, id).unwrap_or(true),
        None => false,
    };
    let in_flight = is_being_sent || call.app.open_pages.holds(delivery.endpoint_id, id);
    // The attempt may have been recorded just now.
    let current = call.read(|db| db.delivery(id))?.map(|current| view(current, call.now()));
    Ok(Cancelled { delivery: current.unwrap_or(delivery), in_flight })
}

fn change(
    call: &Call<'_>,
    id: DeliveryId,
    act: impl FnOnce(&mut Tx<'_>, &Caller, &Delivery) -> Result<()> + Send + 'static,
) -> Result<View> {
    call.change(move |tx, caller| {
        let (before, Recipient { endpoint, .. }) = own(**tx, caller, id)?;
        act(tx, caller, &before)?;
        let (after, _) = own(**tx, caller, id)?;
        Ok((view(after, tx.now), AuditNote::about_endpoint(&endpoint.owner, endpoint.id).with("deliveryId", id)))
    })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Stats {
    /// Attempts to this project's own endpoints.
    pub project_id: Option<TenantId>,
    /// Attempts to this endpoint.
    pub endpoint_id: Option<EndpointId>,
    /// How many hours back, 1 to 168. The default is 24.
    pub hours: Option<u32>,
}

fn stats(call: &Call<'_>, Stats { project_id, endpoint_id, hours }: Stats) -> Result<List<Counts>> {
    let hours = hours.unwrap_or(24);
    if !(1..=HISTORY_HOURS).contains(&hours) {
        return Err(Error::invalid("hours", format_args!("give 1 to {HISTORY_HOURS}")));
    }
    if project_id.is_none() && endpoint_id.is_none() {
        return Err(Error::invalid("projectId", "give projectId or endpointId"));
    }
    call.read(|db| {
        let (_, sources) = Selection { project_id, endpoint_id, ..Selection::default() }.sources(db, call.caller)?;
        let own = sources.into_iter().flatten().filter(|source| source.shared_project.is_none());
        let own: Vec<_> = own.map(|source| source.endpoint).collect();
        Ok(List::whole(db.hourly(&own, hours, call.app.now())?.into_iter().rev().collect()))
    })
}
