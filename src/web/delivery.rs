//! One delivery, with its attempts and its body.

use askama::Template;

use super::answer::{Answer, Flash};
use super::endpoint::Endpoint;
use super::form::encode;
use super::page::PageRequest;
use super::payload::{self, Formatted};
use super::place::page_of;
use super::view::{Shell, html};
use super::words;
use crate::http::Reply;
use crate::model::{Attempt, DeliveryId, DeliveryStatus, name_of};
use crate::operations::ById;
use crate::operations::deliveries::{self, Cancelled, Detail};
use crate::{Code, Result};

/// A response is cut at 1 KiB, between two characters.
const SHORTEST_CUT_RESPONSE: usize = 1021;

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "delivery.html")]
struct Page {
    shell: Shell,
    detail: Detail,
    body: Formatted,
    endpoint: Endpoint,
}

impl Page {
    fn is_unfinished(&self) -> bool {
        matches!(self.detail.delivery.status, DeliveryStatus::Pending | DeliveryStatus::Held)
    }

    /// An attempt that had begun may still change a cancelled delivery.
    fn is_live(&self) -> bool {
        self.is_unfinished() || self.detail.delivery.status == DeliveryStatus::Cancelled
    }

    fn search(&self, text: impl ToString) -> String {
        self.shell.at(format!("deliveries?search={}", encode(&text.to_string())))
    }

    /// Says why a response is not shown, or not whole.
    fn response_note(&self, attempt: &Attempt) -> Option<&'static str> {
        attempt.status?;
        match attempt.response.as_deref() {
            _ if attempt.succeeded() => Some("The response to a successful attempt is not kept."),
            None if self.detail.is_erased => Some("The response was erased."),
            None if self.detail.hidden_attempts.contains(&attempt.number) => {
                Some("A chat service's response is shown only to those who can change the endpoint.")
            }
            None => Some("The response was not kept."),
            Some("") => Some("The response had no body."),
            Some(text) if text.len() >= SHORTEST_CUT_RESPONSE => {
                Some("The response is cut: only its first 1 KiB is kept.")
            }
            Some(_) => None,
        }
    }
}

pub fn show(request: &PageRequest<'_>, id: DeliveryId) -> Result<Answer> {
    let detail = request.call(&deliveries::GET, ById { id })?;
    let endpoint = Endpoint::load(request, detail.delivery.endpoint_id)?;
    let shell = request.shell(request.place_of(&endpoint.owner)?);
    html(200, &Page { shell, body: payload::format(&detail.body), detail, endpoint })
}

/// The exact bytes that are sent.
pub fn download(request: &PageRequest<'_>, id: DeliveryId) -> Result<Answer> {
    let Detail { delivery, body, .. } = request.call(&deliveries::GET, ById { id })?;
    if body.is_empty() {
        return Err(Code::Conflict.error("the delivery has no body now; open it again to see why"));
    }
    let disposition = format!("attachment; filename=\"{}.json\"", delivery.event_id);
    Ok(Answer::Page(Reply::json(body).with("Content-Disposition", disposition)))
}

pub fn act(request: &PageRequest<'_>, id: DeliveryId, action: &str) -> Result<Answer> {
    let endpoint_id = request.call(&deliveries::GET, ById { id })?.delivery.endpoint_id;
    let endpoint = Endpoint::load(request, endpoint_id)?;
    let place = request.place_of(&endpoint.owner)?;
    let outcome = match action {
        "replay" => request
            .call(&deliveries::REPLAY, ById { id })
            .map(|_| Flash::good("The delivery is queued again.").warn(endpoint.obstacle(&place))),
        "cancel" => request.call(&deliveries::CANCEL, ById { id }).map(describe_cancel),
        _ => Err(super::no_such_page()),
    };
    Answer::report(page_of(&endpoint.owner, &format!("deliveries/{id}")), outcome)
}

fn describe_cancel(Cancelled { delivery, in_flight }: Cancelled) -> Flash {
    match delivery.status {
        DeliveryStatus::Delivered => Flash::warning("The delivery arrived before it could be cancelled."),
        _ if in_flight => Flash::warning("No more attempts will be made, but one had begun and may still arrive."),
        _ => Flash::good("The delivery is cancelled."),
    }
}
