//! The delivery log, and its filter.

use std::collections::BTreeMap;
use std::time::Duration;

use askama::Template;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::answer::Answer;
use super::form::{Fields, Form, Pager};
use super::page::PageRequest;
use super::place::Place;
use super::view::{Shell, html};
use super::words;
use crate::model::text::trim_pasted;
use crate::model::{DeliveryId, DeliveryStatus, EndpointId, Period, Serial, Time, name_of};
use crate::operations::deliveries::{self, Filter, View};
use crate::operations::page::{catalogue, endpoints};
use crate::{Code, Error, Result};

/// A search that finds little stops after this long, and offers to go on.
const SEARCH_TIME: Duration = Duration::from_millis(20);
const ROWS: u32 = 50;

/// Rows of deliveries.
#[derive(Default)]
pub struct Log {
    pub rows: Vec<View>,
    /// Empty where all rows are one endpoint's.
    names: BTreeMap<EndpointId, String>,
    shows_projects: bool,
    next: Option<Serial>,
}

impl Log {
    pub fn load(request: &PageRequest<'_>, filter: Filter) -> Result<Self> {
        let is_mixed = filter.endpoint_id.is_none();
        let shows_projects = is_mixed && filter.project_id.is_none();
        let list = request.call(&deliveries::LIST, Filter { search_time: Some(SEARCH_TIME), ..filter })?;
        let ids = list.items.iter().map(|row| row.endpoint_id).filter(|_| is_mixed).collect();
        Ok(Self { names: request.call(&endpoints::NAMES, ids)?, rows: list.items, shows_projects, next: list.next })
    }

    /// What tells a row from its neighbours, besides its type and subject.
    pub fn context(&self, row: &View) -> String {
        let name =
            self.names.get(&row.endpoint_id).map_or_else(|| row.event_id.to_string(), |name| format!("To {name}"));
        match row.project_id.as_ref().filter(|_| self.shows_projects) {
            Some(project) => format!("{name} · {project}"),
            None => name,
        }
    }
}

/// The deliveries that the query selects. The bulk actions take the same query.
pub fn filter_in_query(request: &PageRequest<'_>, place: &Place) -> Result<Filter> {
    let query = &request.query;
    let mut filter = Filter {
        project_id: place.project_id(),
        workspace_id: place.as_workspace(),
        endpoint_id: query.parsed("endpointId")?,
        status: query.choice("status")?,
        since: time_in(query, "since", Period::ZERO)?,
        // The box has minutes, and the last one is meant whole.
        until: time_in(query, "until", Period(Period::minutes(1).0 - 1))?,
        ..Filter::default()
    };
    if filter.until.is_some() && filter.since > filter.until {
        return Err(Error::invalid("since", "give a time before the one in To"));
    }
    let Some(search) = query.get("search").map(trim_pasted) else { return Ok(filter) };
    let is_event_id = search.strip_prefix("evt_").is_some_and(|rest| rest.len() == 32);
    let is_type = || -> Result<bool> {
        Ok(search.contains('*')
            || search.starts_with(crate::model::NOTIFICATION_PREFIX)
            || request.call(&catalogue::KNOWS, (place.named.clone(), search.to_owned()))?)
    };
    if is_event_id {
        filter.event_id = query.parsed("search")?;
    } else if is_type()? {
        filter.kind = query.parsed("search")?;
    } else {
        filter.subject = Some(search.to_owned());
    }
    Ok(filter)
}

/// The script sends an instant. Without it, the box is labelled UTC and sends no offset.
fn time_in(query: &Fields, name: &str, rest_of_minute: Period) -> Result<Option<Time>> {
    let Some(text) = query.get(name) else { return Ok(None) };
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let time = text.parse().ok().or_else(|| in_utc().map(|time| Time(time.as_millisecond())));
    time.map(|time| Some(time + rest_of_minute)).ok_or_else(|| Error::invalid(name, "give a date and a time"))
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "deliveries.html")]
struct Deliveries {
    shell: Shell,
    place: Place,
    endpoints: BTreeMap<EndpointId, String>,
    form: Form,
    log: Log,
    pager: Pager,
    /// Set if the search ran out of time before it had filled the page.
    searched_back_to: Option<Time>,
    /// The name and the label of each bulk action that fits the filter.
    actions: Vec<(&'static str, &'static str)>,
}

impl Deliveries {
    fn selection(&self) -> String {
        self.form.fields.without(&["after", "trail"]).encoded()
    }

    /// For the box, which takes no offset.
    fn in_utc(&self, name: &str) -> String {
        let time = time_in(&self.form.fields, name, Period::ZERO).ok().flatten();
        time.map(|time| time.timestamp().strftime("%Y-%m-%dT%H:%M").to_string()).unwrap_or_default()
    }
}

pub fn list(request: &PageRequest<'_>) -> Result<Answer> {
    let place = request.place()?;
    // Any text parses as an id, so only one that reads back the same is taken for one.
    let is_delivery_id = |text: &&str| text.parse::<DeliveryId>().is_ok_and(|id| id.to_string() == *text);
    if let Some(id) = request.query.get("search").map(trim_pasted).filter(is_delivery_id) {
        return Ok(Answer::go(place.page(&format!("deliveries/{id}"))));
    }
    let found = filter_in_query(request, &place).and_then(|filter| {
        let actions = actions_for(&place, &filter, super::bulk::backfill_target(request, &filter)?.is_some());
        let page = Filter { after: request.query.parsed("after")?, limit: Some(ROWS), ..filter };
        Ok((Log::load(request, page)?, actions))
    });
    let ((log, actions), errors) = match found {
        Err(error) if error.code == Code::Invalid => (Default::default(), vec![error]),
        found => (found?, Vec::new()),
    };
    let serving = request.call(&endpoints::SERVING, place.named.clone())?;
    let stopped_at = log.next.filter(|_| log.rows.len() < ROWS as usize);
    let page = Deliveries {
        endpoints: request.call(&endpoints::NAMES, serving)?,
        form: Form { fields: request.query.clone(), errors },
        pager: Pager::new(&request.query, log.next),
        searched_back_to: stopped_at.map(|serial| request.app.clock.read().time_at(serial.made_at())),
        log,
        actions,
        shell: request.shell(place.clone()),
        place,
    };
    html(page.form.status(), &page)
}

fn actions_for(place: &Place, filter: &Filter, can_backfill: bool) -> Vec<(&'static str, &'static str)> {
    use DeliveryStatus::{Cancelled, Delivered, Failed, Held, Pending};
    if place.is_instance() && filter.endpoint_id.is_none() {
        return Vec::new();
    }
    let mut actions = match filter.status {
        None => vec![("replay", "Replay failed"), ("cancel", "Cancel waiting")],
        Some(Failed | Delivered | Cancelled) => vec![("replay", "Replay these")],
        Some(Pending | Held) => vec![("cancel", "Cancel these")],
    };
    if can_backfill {
        actions.push(("backfill", "Backfill"));
    }
    actions
}
