//! One request from someone who is signed in.

use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use super::flash::{Flash, Flashes};
use super::form::Fields;
use super::sign_in::session_cookie;
use super::view::{ProjectName, Shell};
use crate::http::{Reply, Request};
use crate::model::{Caller, TokenHash};
use crate::operations::App;
use crate::operations::paging::List;
use crate::operations::projects::ProjectHealth;
use crate::{Code, Error, Result};

pub struct Visit<'a> {
    pub app: &'a App,
    pub caller: Caller,
    pub session: &'a str,
    pub query: Fields,
    pub form: Fields,
    flashes: &'a Flashes,
    /// What follows `/ui/`, with the query.
    page: String,
    csrf: String,
}

impl<'a> Visit<'a> {
    pub fn begin(app: &'a App, flashes: &'a Flashes, request: &'a Request) -> Result<Self> {
        let session = session_cookie(request).unwrap_or_default();
        let (caller, form) = (app.session(session)?, Fields::parse(&request.body));
        let csrf = hex::encode(TokenHash::of(&format!("csrf {session}")).0);
        if request.method() != "GET" && !bool::from(form.text("csrf").as_bytes().ct_eq(csrf.as_bytes())) {
            return Err(
                Code::Forbidden.error("this form is from another sign-in; go back, reload the page and try again")
            );
        }
        let path = request.path().rsplit_once("/ui/").map_or("", |(_, path)| path);
        let page = [path, request.query()].join("?").trim_end_matches('?').to_owned();
        Ok(Self { app, caller, session, query: Fields::parse(request.query().as_bytes()), form, flashes, page, csrf })
    }

    pub fn call<O: 'static>(&self, operation: &str, input: Value) -> Result<O> {
        self.app.call(&self.caller, operation, &input)
    }

    pub fn items<T: 'static>(&self, operation: &str, input: Value) -> Result<Vec<T>> {
        self.call::<List<T>>(operation, input).map(|list| list.items)
    }

    pub fn is_operator(&self) -> bool {
        self.caller.guest.is_none()
    }

    /// The project that the query names.
    pub fn project_id(&self) -> Result<&str> {
        Some(self.query.text("project"))
            .filter(|id| !id.is_empty())
            .ok_or_else(|| Error::not_found("projectId", "project"))
    }

    /// A project that is not used yet goes by its id.
    pub fn project(&self, id: &str) -> Result<ProjectName> {
        let found = self.items::<ProjectHealth>("projects.health", json!({"projectId": id}))?.pop();
        Ok(ProjectName {
            id: id.to_owned(),
            name: found.and_then(|found| found.project.name).unwrap_or_else(|| id.to_owned()),
        })
    }

    pub fn shell(&self, project: Option<ProjectName>) -> Shell {
        Shell {
            csrf: Some(self.csrf.clone()),
            lists_projects: self.caller.scope.project().is_none(),
            is_operator: self.is_operator(),
            project,
            flash: self.flashes.take(self.session, &self.page),
            ..Shell::signed_out(self.app)
        }
    }

    /// Redirects to `page`, which follows `/ui/`, and shows `flash` there.
    pub fn go(&self, page: &str, flash: Flash) -> Reply {
        self.flashes.put(self.session, page, flash);
        Reply::redirect(&format!("{}/ui/{page}", self.app.public_path()))
    }

    /// Like [`Visit::go`], for an action whose refusal is best shown where it was asked for.
    pub fn report(&self, page: &str, outcome: Result<Flash>) -> Result<Reply> {
        match outcome {
            Err(error) if matches!(error.code, Code::NotFound | Code::Forbidden) => Err(error),
            outcome => {
                Ok(self.go(page, outcome.unwrap_or_else(|error| Flash::bad(super::view::sentence(error.problem())))))
            }
        }
    }
}
