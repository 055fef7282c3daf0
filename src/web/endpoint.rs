//! One endpoint: its page, its form and its buttons.

use askama::Template;
use serde_json::json;

use super::chart::Chart;
use super::flash::Flash;
use super::form::{Fields, Form};
use super::log::Log;
use super::view::{self, ProjectName, Shell, html, of_project};
use super::visit::Visit;
use crate::http::Reply;
use crate::model::{Attempt, name_of};
use crate::operations::Deleted;
use crate::operations::endpoints::View;
use crate::profile::{Profile, Scheme};
use crate::store::CatalogueEntry;
use crate::{Code, Error, Result};

fn get(visit: &Visit<'_>, id: &str) -> Result<View> {
    visit.call("endpoints.get", json!({"id": id}))
}

fn project_of(visit: &Visit<'_>, endpoint: &View) -> Result<Option<ProjectName>> {
    endpoint.project_id.as_ref().map(|id| visit.project(id.as_str())).transpose()
}

fn profiles(visit: &Visit<'_>) -> Result<Vec<Profile>> {
    visit.items("profiles.list", json!({"limit": 500}))
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "endpoint.html")]
struct Page {
    shell: Shell,
    endpoint: View,
    profile: Profile,
    chart: Chart,
    log: Log,
}

pub fn show(visit: &Visit<'_>, id: &str) -> Result<Reply> {
    let endpoint = get(visit, id)?;
    let page = Page {
        profile: profiles(visit)?
            .into_iter()
            .find(|profile| profile.name == endpoint.profile)
            .ok_or_else(super::no_such_page)?,
        chart: Chart::load(visit, json!({"endpointId": id}))?,
        log: Log::load(visit, json!({"endpointId": id, "limit": 10}), &[])?,
        shell: visit.shell(project_of(visit, &endpoint)?),
        endpoint,
    };
    html(200, &page)
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "endpoint_form.html")]
struct Editor {
    shell: Shell,
    /// `None` for a new one.
    endpoint: Option<View>,
    catalogue: Vec<CatalogueEntry>,
    profiles: Vec<Profile>,
    form: Form,
}

pub fn edit(visit: &Visit<'_>, id: Option<&str>) -> Result<Reply> {
    show_form(visit, id, None)
}

fn show_form(visit: &Visit<'_>, id: Option<&str>, error: Option<Error>) -> Result<Reply> {
    let endpoint = id.map(|id| get(visit, id)).transpose()?;
    let project = match &endpoint {
        Some(endpoint) => project_of(visit, endpoint)?,
        None => Some(visit.project(visit.project_id()?)?),
    };
    let catalogue: Vec<CatalogueEntry> =
        visit.items("eventTypes.list", json!({"projectId": project.as_ref().map(|p| &p.id), "limit": 500}))?;
    let fields = match &endpoint {
        Some(endpoint) if error.is_none() => {
            Fields::of_endpoint(endpoint, |name| catalogue.iter().any(|entry| entry.name == name))
        }
        _ => visit.form.clone(),
    };
    let page = Editor {
        shell: visit.shell(project),
        endpoint,
        catalogue,
        profiles: profiles(visit)?,
        form: Form { fields, error },
    };
    html(page.form.status(), &page)
}

pub fn save(visit: &Visit<'_>, id: Option<&str>) -> Result<Reply> {
    let (operation, member, value, news) = match id {
        Some(id) => ("endpoints.update", "id", id, "The endpoint is saved."),
        None => ("endpoints.create", "projectId", visit.project_id()?, "The endpoint is added."),
    };
    let saved = visit.form.endpoint_input().and_then(|mut input| {
        input[member] = value.into();
        visit.call::<View>(operation, input)
    });
    match saved {
        Ok(saved) => Ok(visit.go(
            &format!("endpoints/{}", saved.id),
            Flash { secret: saved.secret, bad: saved.warning, ..Flash::good(news) },
        )),
        Err(error) if error.code == Code::NotFound => Err(error),
        Err(error) => show_form(visit, id, Some(error)),
    }
}

pub fn act(visit: &Visit<'_>, id: &str, action: &str) -> Result<Reply> {
    let (endpoint, input) = (get(visit, id)?, json!({"id": id}));
    let change = |operation, news: &str| {
        visit.call::<View>(operation, input.clone()).map(|view| Flash { secret: view.secret, ..Flash::good(news) })
    };
    let outcome = match action {
        "test" => visit.call("endpoints.test", input).map(describe_test),
        "rotate" => change("endpoints.rotate", "The endpoint has a new secret."),
        "end-overlap" => change("endpoints.endOverlap", "The old secret has stopped signing."),
        "disable" => change("endpoints.disable", "The endpoint is disabled."),
        "enable" => change("endpoints.enable", "The endpoint is enabled, and its held deliveries are on their way."),
        "retry-now" => change("endpoints.retryNow", "Everything that was waiting is being tried now."),
        "delete" => {
            visit.call::<Deleted>("endpoints.delete", input)?;
            let home = endpoint.project_id.map(|project| of_project("webhooks", project.as_str()));
            return Ok(visit.go(&home.unwrap_or_default(), Flash::good("The endpoint is deleted.")));
        }
        _ => Err(super::no_such_page()),
    };
    visit.report(&format!("endpoints/{}", endpoint.id), outcome)
}

fn describe_test(attempt: Attempt) -> Flash {
    let answer = format!("{} after {} ms.", view::answer(&attempt.status, &attempt.error), attempt.duration_ms);
    match attempt.response.as_deref().filter(|text| !text.is_empty()) {
        _ if attempt.succeeded() => Flash::good(format!("The test event was delivered: {answer}")),
        Some(response) => Flash::bad(format!("The test event failed: {answer} The receiver said: {response}")),
        None => Flash::bad(format!("The test event failed: {answer}")),
    }
}
