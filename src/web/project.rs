//! The list of projects, a project's overview with its single destination, and notifications.

use askama::Template;
use serde_json::json;

use super::chart::Chart;
use super::flash::Flash;
use super::form::Form;
use super::log::Log;
use super::view::{self, Shell, html, of_project};
use super::visit::Visit;
use crate::Result;
use crate::http::Reply;
use crate::model::{Period, name_of};
use crate::operations::endpoints;
use crate::operations::paging::List;
use crate::operations::projects::ProjectHealth;
use crate::operations::webhooks::{Destination, NewSecret};
use crate::store::Notification;

/// How long a notification is also shown on the overview.
const NEWS_TIME: Period = Period::days(1);

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "projects.html")]
struct Projects {
    shell: Shell,
    projects: List<ProjectHealth>,
}

pub fn home(visit: &Visit<'_>) -> Result<Reply> {
    let projects: List<ProjectHealth> = visit.call("projects.health", json!({"after": visit.query.get("after")}))?;
    match projects.items.first().filter(|_| visit.caller.scope.project().is_some()) {
        Some(only) => Ok(visit.go(&of_project("webhooks", only.project.id.as_str()), Flash::default())),
        None => html(200, &Projects { shell: visit.shell(None), projects }),
    }
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "overview.html")]
struct Overview {
    shell: Shell,
    news: Option<Notification>,
    endpoints: Vec<endpoints::View>,
    chart: Chart,
    log: Log,
    /// For operators.
    destination: Option<Destination>,
    form: Form,
}

pub fn overview(visit: &Visit<'_>) -> Result<Reply> {
    show_overview(visit, Form::default())
}

fn show_overview(visit: &Visit<'_>, form: Form) -> Result<Reply> {
    let id = visit.project_id()?;
    let endpoints = visit.items("endpoints.list", json!({"projectId": id, "limit": 500}))?;
    let latest = visit.items::<Notification>("notifications.list", json!({"projectId": id, "limit": 1}))?.pop();
    let page = Overview {
        news: latest.filter(|news| visit.app.now() - news.created_at < NEWS_TIME),
        chart: Chart::load(visit, json!({"projectId": id}))?,
        log: Log::load(visit, json!({"projectId": id, "limit": 8}), &endpoints)?,
        destination: visit.is_operator().then(|| visit.call("webhooks.get", json!({"projectId": id}))).transpose()?,
        shell: visit.shell(Some(visit.project(id)?)),
        endpoints,
        form,
    };
    html(page.form.status(), &page)
}

pub fn change_destination(visit: &Visit<'_>, action: &str) -> Result<Reply> {
    let id = visit.project_id()?;
    let outcome = match action {
        "save" => {
            match visit.call::<Destination>("webhooks.save", json!({"projectId": id, "url": visit.form.text("url")})) {
                Ok(saved) => {
                    Ok(Flash { secret: saved.secret, bad: saved.warning, ..Flash::good("The destination is saved.") })
                }
                Err(error) if error.field.as_deref() == Some("url") => {
                    return show_overview(visit, Form { fields: visit.form.clone(), error: Some(error) });
                }
                Err(error) => Err(error),
            }
        }
        "rotate" => visit.call("webhooks.rotate", json!({"projectId": id})).map(|NewSecret { secret }| Flash {
            secret: Some(secret),
            ..Flash::good("The destination has a new secret. The old one has stopped signing.")
        }),
        "disable" => visit
            .call::<Destination>("webhooks.disable", json!({"projectId": id}))
            .map(|_| Flash::good("The destination is removed.")),
        _ => Err(super::no_such_page()),
    };
    visit.report(&of_project("webhooks", id), outcome)
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "notifications.html")]
struct Notifications {
    shell: Shell,
    list: List<Notification>,
    older: Option<String>,
}

pub fn notifications(visit: &Visit<'_>) -> Result<Reply> {
    let project = visit.project_id().ok();
    let list: List<Notification> =
        visit.call("notifications.list", json!({"projectId": project, "after": visit.query.get("after")}))?;
    let shell = visit.shell(project.map(|id| visit.project(id)).transpose()?);
    html(200, &Notifications { shell, older: list.next.map(|next| visit.query.with("after", next)), list })
}
