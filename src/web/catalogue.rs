//! The event types, with their schemas and examples.

use askama::Template;

use super::answer::Answer;
use super::endpoint::{Endpoint, send_test};
use super::form::{Form, Pager, encode};
use super::overview::endpoints_of;
use super::page::{PageRequest, id_in};
use super::payload::{self, Formatted};
use super::view::{Shell, html};
use super::words;
use crate::Result;
use crate::model::text::trim_pasted;
use crate::model::{Need, Payload};
use crate::operations::page::catalogue;
use crate::operations::paging;

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "catalogue.html")]
struct List {
    shell: Shell,
    form: Form,
    types: Vec<(String, Option<String>)>,
    count: usize,
    pager: Pager,
}

pub fn list(request: &PageRequest<'_>) -> Result<Answer> {
    let place = request.place()?;
    let search = trim_pasted(request.query.text("search")).to_lowercase();
    let is_found = |text: &String| text.to_lowercase().contains(&search);
    let mut types = Vec::from_iter(request.call(&catalogue::NAMES, place.named.clone())?);
    types.retain(|(name, description)| is_found(name) || description.as_ref().is_some_and(is_found));
    let count = types.len();
    let list = paging::Page { limit: Some(100), after: request.query.parsed("after")? }.cut(types)?;
    let pager = Pager::new(&request.query, list.next);
    html(
        200,
        &List { shell: request.shell(place), form: Form::of(request.query.clone()), types: list.items, count, pager },
    )
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "event_type.html")]
struct Page {
    shell: Shell,
    name: String,
    description: Option<String>,
    example: Option<Formatted>,
    schema: Option<Formatted>,
    /// Those that the example can be sent to.
    endpoints: Vec<Endpoint>,
}

pub fn show(request: &PageRequest<'_>) -> Result<Answer> {
    let place = request.place()?;
    let name = request.query.text("name").to_owned();
    let description =
        request.call(&catalogue::NAMES, place.named.clone())?.remove(&name).ok_or_else(super::no_such_page)?;
    let (example, schema) =
        request.call(&catalogue::GET, name.clone())?.map(|entry| (entry.example, entry.schema)).unwrap_or_default();
    let format = |json: Option<Payload>| json.map(|json| payload::format(json.as_str()));
    let can_send = example.is_some() && !place.is_paused && request.may(Need::ChangeEndpoints);
    let mut endpoints = if can_send { endpoints_of(request, &place)?.collect::<Result<_>>()? } else { Vec::new() };
    endpoints.retain(|endpoint| !endpoint.is_pull());
    let page = Page {
        shell: request.shell(place),
        name,
        description,
        example: format(example),
        schema: format(schema),
        endpoints,
    };
    html(200, &page)
}

pub fn send_example(request: &PageRequest<'_>) -> Result<Answer> {
    let endpoint = Endpoint::load(request, id_in(request.form.text("endpointId")))?;
    send_test(request, &endpoint, request.query.parsed("name")?)
}
