//! Who changed what, from the audit log.

use std::collections::BTreeMap;

use askama::Template;
use serde_json::{Map, Value};

use super::answer::Answer;
use super::form::Pager;
use super::page::PageRequest;
use super::view::{Shell, html};
use super::words;
use crate::Result;
use crate::model::{EndpointId, Serial, Time};
use crate::operations::audit::{self, Filter, View};
use crate::operations::page::endpoints;

pub struct History {
    pub entries: Vec<Entry>,
    pub next: Option<Serial>,
}

pub struct Entry {
    pub at: Time,
    pub title: String,
    /// Who did it, and to which endpoint or project.
    pub context: String,
    pub changes: Vec<Change>,
}

/// A setting that changed, or a fact about the work, which has no `from`.
pub struct Change {
    pub label: String,
    pub from: Option<String>,
    pub to: String,
    /// Set if `to` is a time.
    pub time: Option<Time>,
}

impl History {
    pub fn load(request: &PageRequest<'_>, filter: Filter) -> Result<Self> {
        let is_mixed = filter.endpoint_id.is_none();
        let names_projects = is_mixed && filter.project_id.is_none();
        let list = request.call(&audit::LIST, filter)?;
        let ids = list.items.iter().filter_map(|entry| entry.endpoint_id).collect();
        let names = is_mixed.then(|| request.call(&endpoints::NAMES, ids)).transpose()?;
        let entries = list.items.into_iter().map(|view| entry(view, names.as_ref(), names_projects)).collect();
        Ok(Self { entries, next: list.next })
    }
}

fn entry(view: View, names: Option<&BTreeMap<EndpointId, String>>, names_project: bool) -> Entry {
    let mut context = vec![match (&view.actor, &view.key_name) {
        (Some(actor), _) => format!("By user {actor}"),
        (None, Some(key)) => format!("By key {key}"),
        (None, None) => "Automatic".to_owned(),
    }];
    if let Some((id, names)) = view.endpoint_id.zip(names) {
        context.push(names.get(&id).cloned().unwrap_or_else(|| format!("the deleted endpoint {id}")));
    }
    context.extend(view.project_id.filter(|_| names_project).map(|id| format!("project {id}")));
    let facts: Map<String, Value> = serde_json::from_str(view.changes.as_str()).unwrap_or_default();
    // The context names the endpoint, and the page's backfill over all time starts at the epoch.
    let epoch = Value::from(Time::EPOCH.to_string());
    let changes = facts
        .iter()
        .filter(|&(name, value)| name != "endpointId" && *value != epoch)
        .map(|(name, value)| change(name, value))
        .collect();
    Entry { at: view.at, title: title(&view.operation).to_owned(), context: context.join(" · "), changes }
}

fn change(name: &str, value: &Value) -> Change {
    let (from, to) = match (value.get("from"), value.get("to")) {
        (Some(from), Some(to)) => (Some(text(from)).filter(|from| from != NONE), text(to)),
        _ if value.get("changed").is_some() => (None, "changed".to_owned()),
        // The log says only that a subject was given.
        _ if name == "subject" => (None, "not recorded".to_owned()),
        _ => (None, text(value)),
    };
    let is_time = |text: &String| text.parse::<Time>().is_ok();
    Change { label: label(name), from: from.filter(|from| !is_time(from)), time: to.parse().ok(), to }
}

const NONE: &str = "none";

fn text(value: &Value) -> String {
    let parts: Vec<_> = match value {
        Value::Null => Vec::new(),
        Value::Bool(true) => return "yes".to_owned(),
        Value::Bool(false) => return "no".to_owned(),
        Value::String(text) => return text.clone(),
        Value::Number(number) => return number.to_string(),
        Value::Array(items) => items.iter().map(text).collect(),
        Value::Object(members) => members
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| format!("{name}: {}", text(value)))
            .collect(),
    };
    if parts.is_empty() { NONE.to_owned() } else { parts.join(", ") }
}

/// `eventTypes` becomes "Event types".
fn label(name: &str) -> String {
    match name {
        "url" | "tls" => name.to_uppercase(),
        _ => {
            let spaced: String =
                name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain([c])).collect();
            words::sentence(&spaced.to_lowercase()).trim_end_matches('.').to_owned()
        }
    }
}

fn title(operation: &str) -> &str {
    match operation {
        "endpoints.create" => "Endpoint added",
        "endpoints.update" => "Endpoint changed",
        "endpoints.delete" => "Endpoint deleted",
        "endpoints.disable" => "Endpoint disabled",
        "endpoints.enable" => "Endpoint enabled",
        "endpoints.rotate" | "webhooks.rotate" => "Secret rotated",
        "endpoints.endOverlap" => "Old secret retired",
        "endpoints.retryNow" => "Waiting deliveries retried",
        "endpoints.backfill" => "Missed events queued",
        "deliveries.replay" => "Delivery replayed",
        "deliveries.replayMatching" | "deliveries.replayFailed" => "Deliveries replayed",
        "deliveries.cancel" => "Delivery cancelled",
        "deliveries.cancelMatching" => "Deliveries cancelled",
        "events.erase" => "Events erased",
        "webhooks.save" => "Destination saved",
        "webhooks.disable" => "Destination removed",
        "sending.pause" => "Sending paused",
        "sending.resume" => "Sending resumed",
        "projects.create" => "Project created",
        "projects.update" => "Project changed",
        "projects.delete" => "Project deleted",
        "keys.create" => "Key made",
        "keys.revoke" => "Key revoked",
        "links.revoke" => "Links revoked",
        "links.create" => "Link made",
        "page.signIn" => "Signed in",
        other => other,
    }
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "history.html")]
struct Page {
    shell: Shell,
    endpoint_name: Option<String>,
    history: History,
    pager: Pager,
}

pub fn list(request: &PageRequest<'_>) -> Result<Answer> {
    let place = request.place()?;
    let endpoint_id = request.query.parsed("endpointId")?;
    if endpoint_id.is_none() && !place.is_project_or_own() {
        return Err(super::no_such_page());
    }
    let filter =
        Filter { project_id: place.project_id(), endpoint_id, after: request.query.parsed("after")?, limit: None };
    let history = History::load(request, filter)?;
    let endpoint_name = request.call(&endpoints::NAMES, Vec::from_iter(endpoint_id))?.into_values().next();
    let pager = Pager::new(&request.query, history.next);
    html(200, &Page { shell: request.shell(place), endpoint_name, history, pager })
}
