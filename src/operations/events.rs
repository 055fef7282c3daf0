//! Reading events, and the resource URL.

use schemars::JsonSchema;
use serde::Deserialize;

use super::paging::{List, paged_input};
use super::scope::find_project;
use super::{Call, Handler};
use crate::model::{Event, EventId, Need, Serial, TenantId};
use crate::store::{Db, EventFilter, EventWalk, Order, PageBounds, Span};
use crate::{Error, Result};

/// A page of events ends early once it holds this much.
const PAGE_BYTES: usize = 8 << 20;

pub const GET: Handler<Get, Event> = Handler::new("events.get", Need::ReadEvents, get, "Show an event");
pub const LIST: Handler<Filter, List<Event>> =
    Handler::new("events.list", Need::ReadEvents, list, "List a project's events");
pub const RESOURCE: Handler<Resource, Event> =
    Handler::new("resources.get", Need::ReadEvents, resource, "Show the latest retained event about a subject");

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Get {
    /// The event's project.
    project_id: TenantId,
    /// The event's id.
    id: EventId,
}

fn get(call: &Call<'_>, input: Get) -> Result<Event> {
    let by_id = |all| EventFilter { id: Some(input.id), ..all };
    select(call, &input.project_id, by_id, PageBounds::NEWEST)?
        .items
        .pop()
        .ok_or_else(|| Error::not_found("id", "event"))
}

paged_input! {
    pub struct Filter {
        /// The project.
        project_id: TenantId,
        /// Only events of this type.
        #[serde(rename = "type")]
        kind: Option<String>,
        /// Only events about this subject.
        #[serde(default, deserialize_with = "crate::model::optional_text")]
        subject: Option<String>,
    }
}

fn list(call: &Call<'_>, input: Filter) -> Result<List<Event>> {
    let bounds = input.page().bounds()?;
    if input.kind.as_ref().is_some_and(|kind| kind.contains('*')) {
        return Err(Error::invalid("type", "give a whole type; only deliveries.list takes patterns"));
    }
    select(call, &input.project_id, |all| EventFilter { kind: input.kind, subject: input.subject, ..all }, bounds)
}

pub struct Resource {
    pub project_id: TenantId,
    pub subject: String,
}

fn resource(call: &Call<'_>, Resource { project_id, subject }: Resource) -> Result<Event> {
    let by_subject = |all| EventFilter { subject: Some(subject), ..all };
    select(call, &project_id, by_subject, PageBounds::NEWEST)?
        .items
        .pop()
        .ok_or_else(|| Error::not_found("subject", "resource"))
}

fn select(
    call: &Call<'_>,
    project: &TenantId,
    narrow: impl FnOnce(EventFilter) -> EventFilter,
    bounds: PageBounds,
) -> Result<List<Event>> {
    call.read(|db| {
        let Some(project) = find_project(db, call.caller.scope, project)? else { return Ok(List::default()) };
        let page = page_of_events(db, narrow(EventFilter::within(project.scope())), bounds)?;
        page.try_map(|(_, event)| Ok(event))
    })
}

/// Newest first, with their serials.
pub(super) fn page_of_events(db: Db<'_>, filter: EventFilter, bounds: PageBounds) -> Result<List<(Serial, Event)>> {
    let older = Span::all().within(Serial::MIN..bounds.before);
    let mut page = List::default();
    let mut bytes = 0;
    for serial in EventWalk::new(filter, older, Order::NewestFirst).take(db, bounds.limit + 1)? {
        if page.items.len() == bounds.limit as usize || bytes >= PAGE_BYTES {
            page.next = page.items.last().map(|(serial, _)| *serial);
            break;
        }
        if let Some(event) = db.event(serial)? {
            bytes += event.data.as_str().len();
            page.items.push((serial, event));
        }
    }
    Ok(page)
}
