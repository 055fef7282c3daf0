//! The delivery log, and one delivery with its attempts.

use askama::Template;
use serde_json::{Value, json};

use super::flash::Flash;
use super::form::Form;
use super::view::{self, Shell, html};
use super::visit::Visit;
use crate::http::Reply;
use crate::model::{DeliveryStatus, EndpointId, name_of};
use crate::operations::deliveries::{Detail, Replayed};
use crate::operations::endpoints::View;
use crate::operations::paging::List;
use crate::store::Delivery;
use crate::{Code, Result};

/// Rows of deliveries.
#[derive(Default)]
pub struct Log {
    /// Each with its endpoint's name, where more than one endpoint is listed.
    pub rows: Vec<(Delivery, Option<String>)>,
    /// The query of the next page.
    pub older: Option<String>,
}

impl Log {
    /// `filter` is the input of `deliveries.list`.
    pub fn load(visit: &Visit<'_>, filter: Value, endpoints: &[View]) -> Result<Self> {
        let is_mixed = filter["endpointId"].is_null();
        let List { items, next } = visit.call::<List<Delivery>>("deliveries.list", filter)?;
        let name = |id: EndpointId| {
            endpoints.iter().find(|endpoint| endpoint.id == id).map_or_else(|| id.to_string(), short_name)
        };
        let rows = items.into_iter().map(|delivery| {
            let endpoint = is_mixed.then(|| name(delivery.endpoint_id));
            (delivery, endpoint)
        });
        Ok(Self { rows: rows.collect(), older: next.map(|next| visit.query.with("after", next)) })
    }
}

fn short_name(endpoint: &View) -> String {
    endpoint.url.trim_start_matches("https://").split('?').next().unwrap_or_default().to_owned()
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "deliveries.html")]
struct Deliveries {
    shell: Shell,
    endpoints: Vec<View>,
    form: Form,
    log: Log,
}

pub fn list(visit: &Visit<'_>) -> Result<Reply> {
    let (query, project) = (&visit.query, visit.project_id().ok());
    let listed = project.map(|id| visit.items("endpoints.list", json!({"projectId": id, "limit": 500})));
    let endpoints: Vec<View> = listed.transpose()?.unwrap_or_default();
    let day = |name, time| query.get(name).map(|date| format!("{date}T{time}Z"));
    let filter = json!({
        "projectId": project,
        "endpointId": query.get("endpointId"),
        "status": query.get("status"),
        "eventId": query.get("eventId"),
        "since": day("since", "00:00:00"),
        "until": day("until", "23:59:59.999"),
        "after": query.get("after"),
    });
    let (log, error) = match Log::load(visit, filter, &endpoints) {
        Err(error) if error.code == Code::Invalid => (Log::default(), Some(error)),
        log => (log?, None),
    };
    let shell = visit.shell(project.map(|id| visit.project(id)).transpose()?);
    let page = Deliveries { shell, endpoints, form: Form { fields: query.clone(), error }, log };
    html(page.form.status(), &page)
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "delivery.html")]
struct Page {
    shell: Shell,
    detail: Detail,
    /// `None` for the single destination.
    endpoint: Option<View>,
}

pub fn show(visit: &Visit<'_>, id: &str) -> Result<Reply> {
    let detail: Detail = visit.call("deliveries.get", json!({"id": id}))?;
    let endpoint = visit.call("endpoints.get", json!({"id": detail.delivery.endpoint_id})).ok();
    let shell = visit.shell(detail.delivery.project_id.as_ref().and_then(|id| visit.project(id.as_str()).ok()));
    html(200, &Page { shell, detail, endpoint })
}

pub fn act(visit: &Visit<'_>, id: &str, action: &str) -> Result<Reply> {
    let (operation, news) = match action {
        "replay" => ("deliveries.replay", "The delivery is being sent again."),
        "cancel" => ("deliveries.cancel", "The delivery is cancelled."),
        _ => return Err(super::no_such_page()),
    };
    let outcome = visit.call::<Delivery>(operation, json!({"id": id})).map(|_| Flash::good(news));
    visit.report(&format!("deliveries/{id}"), outcome)
}

pub fn replay_failed(visit: &Visit<'_>) -> Result<Reply> {
    let id = visit.query.text("endpointId");
    let outcome =
        visit.call("deliveries.replayFailed", json!({"endpointId": id})).map(|Replayed { replayed }| match replayed {
            0 => Flash::good("There are no failed deliveries to replay."),
            _ => Flash::good(format!(
                "{} being sent again.",
                view::count(replayed, "failed delivery is", "failed deliveries are")
            )),
        });
    // The single destination has no page of its own.
    match visit.call::<View>("endpoints.get", json!({"id": id})) {
        Ok(endpoint) => visit.report(&format!("endpoints/{}", endpoint.id), outcome),
        Err(_) => visit.report(&view::of_project("deliveries", visit.project_id()?), outcome),
    }
}
