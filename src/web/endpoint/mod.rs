//! One endpoint, of any kind, and its page.

mod actions;

use std::ops::Deref;

pub use actions::{act, ask, send_test};
use askama::Template;

use super::answer::Answer;
use super::chart::Chart;
use super::history::History;
use super::log::Log;
use super::page::PageRequest;
use super::place::{Place, page_of};
use super::view::{Shell, html};
use super::words;
use crate::Result;
use crate::model::{Encoding, EndpointId, EndpointKind, Need, Scheme, name_of};
use crate::operations::audit;
use crate::operations::deliveries::{Filter, Stats};
use crate::operations::page::endpoints::{self, Described};

pub struct Endpoint(Described);

impl Deref for Endpoint {
    type Target = Described;

    fn deref(&self) -> &Described {
        &self.0
    }
}

impl Endpoint {
    pub fn load(request: &PageRequest<'_>, id: EndpointId) -> Result<Self> {
        request.call(&endpoints::GET, id).map(Self)
    }

    pub fn page(&self) -> String {
        page_of(&self.owner, &format!("endpoints/{}", self.view.id))
    }

    pub fn is_destination(&self) -> bool {
        self.view.kind == EndpointKind::Destination
    }

    pub fn is_pull(&self) -> bool {
        self.view.kind == EndpointKind::Pull
    }

    /// A chat service checks no signature.
    pub fn has_secret(&self) -> bool {
        self.is_pull() || !self.profile.is_chat()
    }

    /// The badge's class and text.
    pub fn state(&self) -> (&'static str, &'static str) {
        match &self.view {
            _ if self.is_retired => ("", "removed"),
            view if view.disabled_reason.is_some() => ("held", "disabled"),
            view if view.health.failing_since.is_some() => ("failed", "failing"),
            view if view.paused_until.is_some() => ("pending", "waiting"),
            _ => ("delivered", "active"),
        }
    }

    /// The first few types, for a list.
    pub fn subscriptions(&self) -> String {
        const SHOWN: usize = 4;
        let types = &self.view.event_types;
        let first: Vec<_> = types.iter().take(SHOWN).map(ToString::to_string).collect();
        match types.len() {
            0 if self.view.instance => "All notifications".to_owned(),
            0 => "All events".to_owned(),
            1..=SHOWN => first.join(", "),
            all => format!("{} and {} more", first.join(", "), all - SHOWN),
        }
    }

    /// Why what has just been queued may not arrive soon.
    pub fn obstacle(&self, place: &Place) -> Option<String> {
        let obstacle = match &self.view {
            view if view.disabled_reason.is_some() => {
                "The endpoint is disabled, so nothing goes out until it is enabled."
            }
            _ if place.is_paused => "Sending is paused, so nothing goes out until it is resumed.",
            _ if self.is_pull() => "Nothing is sent to a pull endpoint: its receiver has to fetch.",
            view if view.paused_until.is_some() => "The receiver asked us to wait, so nothing goes out until then.",
            view if view.health.failing_since.is_some() => "The endpoint's last attempt failed, so the next may too.",
            _ => return None,
        };
        Some(obstacle.to_owned())
    }
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "endpoint.html")]
struct Page {
    shell: Shell,
    place: Place,
    endpoint: Endpoint,
    chart: Chart,
    log: Log,
    /// For operators.
    history: Option<History>,
}

impl Page {
    fn path(&self, action: &str) -> String {
        self.shell.at(format!("endpoints/{}/{action}", self.endpoint.view.id))
    }

    /// What is signed before the body, as an expression of Python or JavaScript.
    fn preamble(&self, id: &str) -> Option<String> {
        let pattern = self.endpoint.profile.signed_content.trim_end_matches("{body}");
        let expression = format!("\"{pattern}\"")
            .replace("{id}", &format!("\" + {id} + \""))
            .replace("{timestamp}", "\" + sent + \"");
        let expression = expression.trim_start_matches("\"\" + ").trim_end_matches(" + \"\"");
        (!pattern.is_empty()).then(|| expression.to_owned())
    }
}

pub fn show(request: &PageRequest<'_>, id: EndpointId) -> Result<Answer> {
    let endpoint = Endpoint::load(request, id)?;
    let place = request.place_of(&endpoint.owner)?;
    let changes = audit::Filter { endpoint_id: Some(id), limit: Some(5), ..Default::default() };
    let page = Page {
        chart: Chart::load(request, Stats { endpoint_id: Some(id), ..Stats::default() })?,
        log: Log::load(request, Filter { endpoint_id: Some(id), limit: Some(10), ..Filter::default() })?,
        history: request.may(Need::ViewProject).then(|| History::load(request, changes)).transpose()?,
        shell: request.shell(place.clone()),
        place,
        endpoint,
    };
    html(200, &page)
}
