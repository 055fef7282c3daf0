//! Replaying, cancelling and backfilling what the log's filter selects. Each asks first, with the count.

use super::answer::{Answer, Flash};
use super::endpoint::Endpoint;
use super::form::join;
use super::log::filter_in_query;
use super::overview::endpoints_of;
use super::page::PageRequest;
use super::place::Place;
use super::view::Question;
use super::words;
use crate::Result;
use crate::model::{DeliveryStatus, EndpointId, Need, Time, name_of};
use crate::operations::deliveries::Filter;
use crate::operations::matching::{self, Backfill, Matching};
use crate::operations::page::Named;

/// When the count was taken. What comes later was not asked about, and is left alone.
const COUNTED_AT: &str = "countedAt";

/// The endpoint to backfill, if that would keep to the filter. A backfill goes by endpoint and time alone.
pub fn backfill_target(request: &PageRequest<'_>, filter: &Filter) -> Result<Option<EndpointId>> {
    let Filter { project_id, endpoint_id, status, kind, subject, event_id, .. } = filter;
    let is_narrower = status.is_some() || kind.is_some() || subject.is_some() || event_id.is_some();
    let Some(id) = endpoint_id.filter(|_| !is_narrower) else { return Ok(None) };
    // A project's log also has its workspace's endpoints, which would get every project's events.
    let is_shared = project_id.is_some() && !matches!(Endpoint::load(request, id)?.owner, Named::Project(_));
    Ok((!is_shared).then_some(id))
}

fn run(request: &PageRequest<'_>, action: &str, filter: Filter, counted_at: Time, is_dry: bool) -> Result<u64> {
    let until = Some(filter.until.map_or(counted_at, |until| until.min(counted_at)));
    if filter.since > until {
        return Ok(0);
    }
    let dry_run = Some(is_dry);
    let backfilled = backfill_target(request, &filter)?;
    let Filter { project_id, workspace_id, endpoint_id, status, kind, subject, event_id, since, .. } = filter;
    let matching =
        Matching { project_id, workspace_id, endpoint_id, status, kind, subject, event_id, since, until, dry_run };
    let done = match (action, backfilled) {
        ("replay", _) => request.call(&matching::REPLAY_MATCHING, matching),
        ("cancel", _) => request.call(&matching::CANCEL_MATCHING, matching),
        ("backfill", Some(id)) => {
            request.call(&matching::BACKFILL, Backfill { id, since: since.unwrap_or(Time::EPOCH), until, dry_run })
        }
        _ => Err(super::no_such_page()),
    };
    done.map(|done| done.count)
}

/// Such as "3 failed deliveries".
fn counted(action: &str, filter: &Filter, count: u64) -> String {
    let which = match action {
        "backfill" => return words::count(count, "missed event", "missed events"),
        "replay" => name_of(filter.status.unwrap_or(DeliveryStatus::Failed)),
        _ => filter.status.map_or_else(|| "waiting".to_owned(), name_of),
    };
    words::count(count, &format!("{which} delivery"), &format!("{which} deliveries"))
}

/// Says what the filter selects, since what is typed into its boxes counts only once it is applied.
fn describe(request: &PageRequest<'_>, filter: &Filter) -> Result<String> {
    let endpoint = filter.endpoint_id.map(|id| Endpoint::load(request, id)).transpose()?;
    let endpoints = match &endpoint {
        Some(endpoint) => &endpoint.name,
        None if filter.workspace_id.is_some() => "the workspace’s own endpoints (not those of its projects)",
        None => "all endpoints",
    };
    let events =
        request.query.get("search").map_or_else(|| "every event".to_owned(), |text| format!("the search “{text}”"));
    let time = if filter.since.or(filter.until).is_some() { "the chosen time" } else { "all time" };
    Ok(format!("This covers {endpoints}, {events} and {time}."))
}

fn log_page(request: &PageRequest<'_>) -> String {
    join("deliveries", &request.query.without(&[COUNTED_AT]).encoded())
}

pub fn ask(request: &PageRequest<'_>, action: &str) -> Result<Answer> {
    let place = request.place()?;
    let filter = filter_in_query(request, &place)?;
    let now = request.app.now();
    let count = run(request, action, filter.clone(), now, true)?;
    let (verb, text) = match action {
        "replay" => (
            "Replay",
            "Each is sent again under its event's id, oldest first. Tests and erased events are left out. A request cannot be taken back.",
        ),
        "cancel" => ("Cancel", "They are not sent, and stay in the log. An attempt that has begun may still arrive."),
        _ => (
            "Send",
            "The endpoint subscribes to these events and has no delivery of them. A request cannot be taken back.",
        ),
    };
    let what = format!("{verb} {}", counted(action, &filter, count));
    let back = log_page(request);
    let question = if count == 0 {
        let text = format!("The filter selects {}.", counted(action, &filter, 0));
        Question { title: format!("Nothing to {action}"), text, back, ..Question::default() }
    } else {
        let target = Some(join(&format!("deliveries/all/{action}"), &request.query.with(COUNTED_AT, now).encoded()));
        let text = format!("{} {text}", describe(request, &filter)?);
        Question { title: format!("{what}?"), text, button: what, back, target, deadline: None }
    };
    question.ask(request, place, Need::ChangeEndpoints)
}

pub fn act(request: &PageRequest<'_>, action: &str) -> Result<Answer> {
    let place = request.place()?;
    let filter = filter_in_query(request, &place)?;
    let counted_at = request.query.parsed(COUNTED_AT)?.unwrap_or_else(|| request.app.now());
    let outcome = run(request, action, filter.clone(), counted_at, false).and_then(|count| {
        let what = counted(action, &filter, count);
        Ok(match action {
            "cancel" => Flash::good(format!("Cancelled {what}. An attempt that had begun may still arrive.")),
            _ => Flash::good(format!("Queued {what}.")).warn(obstacle(request, &place, &filter)?),
        })
    });
    Answer::report(log_page(request), outcome)
}

fn obstacle(request: &PageRequest<'_>, place: &Place, filter: &Filter) -> Result<Option<String>> {
    if let Some(id) = filter.endpoint_id {
        return Ok(Endpoint::load(request, id)?.obstacle(place));
    }
    for endpoint in endpoints_of(request, place)? {
        let endpoint = endpoint?;
        if let Some(obstacle) = endpoint.obstacle(place).filter(|_| !endpoint.is_pull()) {
            if place.is_paused {
                return Ok(Some(obstacle));
            }
            return Ok(Some(format!("For any that go to {}: {obstacle}", endpoint.name)));
        }
    }
    Ok(None)
}
