//! The form that adds or changes an endpoint.

mod fields;

use std::collections::HashSet;

use askama::Template;
use fields::{Reading, VERSION};

use super::answer::{Answer, Flash};
use super::endpoint::Endpoint;
use super::form::{Fields, Form};
use super::kept_form;
use super::page::PageRequest;
use super::place::Place;
use super::view::{Shell, html};
use super::words;
use crate::model::{EndpointId, EndpointKind, Need, TypePattern, builtin};
use crate::operations::endpoints::{self, View};
use crate::operations::page::catalogue::{self, Names};
use crate::operations::page::drafts::{self, Draft, Edit};
use crate::operations::settings::Create;
use crate::operations::{paging, profiles};
use crate::{Code, Error, Result};

/// Where an endpoint can send: the value of the choice, its name, and a hint.
const TARGETS: [(&str, &str, &str); 5] = [
    ("server", "Your server", "Signed requests"),
    ("slack", "Slack", "Chat messages"),
    ("discord", "Discord", "Chat messages"),
    ("teams", "Teams", "Chat messages"),
    ("pull", "Pull", "Your code fetches them"),
];

/// The fields that show their own errors.
const SHOWN_FIELDS: &str = "url description eventTypes filter headers rateLimit maxInFlight algorithm secret auth \
                            auth.username auth.password auth.tokenUrl auth.clientId auth.clientSecret auth.scope \
                            auth.audience tls tls.certificate tls.key tls.ca";

struct Editor<'a> {
    request: &'a PageRequest<'a>,
    place: Place,
    /// `None` for a new one.
    endpoint: Option<Endpoint>,
    catalogue: Names,
}

#[derive(Template)]
#[template(config = "src/web/askama.toml", path = "endpoint_form.html")]
struct Page {
    shell: Shell,
    endpoint: Option<Endpoint>,
    /// Each type's name and description, and whether it is ticked.
    types: Vec<(String, Option<String>, bool)>,
    /// What an operator can choose from.
    profiles: Vec<String>,
    /// Set if someone else saved meanwhile: what is saved now, where the form differs from it.
    conflict: Option<Vec<(&'static str, String)>>,
    form: Form,
}

impl Page {
    fn is_pull(&self) -> bool {
        self.endpoint.as_ref().is_some_and(Endpoint::is_pull)
    }

    /// The choice of where to send that a saved chat endpoint stands for, unless it has settings that this would hide.
    fn chat_target(&self) -> Option<&str> {
        let endpoint = self.endpoint.as_ref().filter(|endpoint| endpoint.profile.is_chat() && !endpoint.is_pull())?;
        let view = &endpoint.view;
        let target = if builtin(&view.profile).is_some() { &view.profile } else { "chat" };
        (view.headers.is_empty() && view.auth.is_none() && view.tls.is_none()).then_some(target)
    }

    /// What the box for a secret says while it is empty.
    fn if_saved(&self, kind: &str) -> &'static str {
        let auth = self.endpoint.as_ref().and_then(|endpoint| endpoint.view.auth.as_ref());
        if auth.is_some_and(|auth| auth.kind == kind) { "Leave empty to keep it" } else { "" }
    }
}

pub fn edit(request: &PageRequest<'_>, id: Option<EndpointId>) -> Result<Answer> {
    let editor = Editor::load(request, id)?;
    let fields = kept_form::restore(request).unwrap_or_else(|| editor.saved_fields());
    editor.show(Form::of(fields), None)
}

pub fn save(request: &PageRequest<'_>, id: Option<EndpointId>) -> Result<Answer> {
    let editor = Editor::load(request, id)?;
    kept_form::forget(request);
    let Reading { draft, mut errors } = editor.read();
    if errors.is_empty() {
        match editor.store(draft) {
            Ok(saved) => return Ok(editor.report(saved)),
            Err(error) if error.code == Code::NotFound => return Err(error),
            Err(error) if error.member() == Some("ifUpdatedAt") => return Editor::load(request, id)?.show_conflict(),
            Err(error) => errors.push(error),
        }
    }
    // Saving stops at the first error, and the form is to show them all.
    if errors.iter().all(|error| error.code == Code::Invalid) {
        let mut more = request.call(&drafts::PROBLEMS, editor.read().draft)?;
        more.retain(|problem| errors.iter().all(|known| known.field != problem.field));
        errors.extend(more);
    }
    editor.show(Form { fields: request.form.clone(), errors }, None)
}

impl<'a> Editor<'a> {
    fn load(request: &'a PageRequest<'a>, id: Option<EndpointId>) -> Result<Self> {
        request.caller.require(Need::ChangeEndpoints)?;
        let endpoint = id.map(|id| Endpoint::load(request, id)).transpose()?;
        let place = match &endpoint {
            Some(endpoint) if endpoint.is_destination() => return Err(super::no_such_page()),
            Some(endpoint) => request.place_of(&endpoint.owner)?,
            None => request.place()?,
        };
        // The instance's endpoints get only notifications, which are in no catalogue.
        let catalogue = match place.is_instance() {
            true => request.caller.require(Need::Administer).map(|()| Names::new())?,
            false => request.call(&catalogue::NAMES, place.named.clone())?,
        };
        Ok(Self { request, place, endpoint, catalogue })
    }

    fn saved_fields(&self) -> Fields {
        let offers = |name: &str| self.catalogue.contains_key(name);
        self.endpoint.as_ref().map(|endpoint| fields::of_endpoint(&endpoint.view, offers)).unwrap_or_default()
    }

    fn read(&self) -> Reading {
        fields::read(&self.request.form, self.endpoint.as_ref().map(|endpoint| &endpoint.view))
    }

    fn store(&self, draft: Draft) -> Result<View> {
        if let Some(id) = draft.id {
            let if_updated_at = self.request.form.parsed(VERSION)?;
            return self.request.call(&drafts::UPDATE, Edit { id, draft, if_updated_at });
        }
        let Draft { profile, url, auth, tls, secret, algorithm, changes, .. } = draft;
        let input = Create {
            project_id: self.place.project_id(),
            workspace_id: self.place.as_workspace(),
            instance: Some(self.place.is_instance()),
            pull: Some(url.is_none()),
            url,
            auth,
            tls,
            profile,
            secret,
            algorithm,
            ..Create::default()
        };
        self.request.call(&endpoints::CREATE, input.with(changes))
    }

    fn report(&self, saved: View) -> Answer {
        let news = if self.endpoint.is_some() { "The endpoint is saved." } else { "The endpoint is added." };
        let is_pull = saved.kind == EndpointKind::Pull;
        let is_chat = builtin(&saved.profile).is_some_and(|profile| profile.is_chat());
        let flash = Flash::good(news).warn(saved.warning).warn(self.unmatched(&saved.event_types));
        let flash = flash.showing(saved.secret.filter(|_| is_pull || !is_chat), is_pull);
        Answer::tell(self.place.page(&format!("endpoints/{}", saved.id)), flash)
    }

    /// A type that matches nothing is most likely mistyped, though it may be one that is still to come.
    fn unmatched(&self, patterns: &[TypePattern]) -> Option<String> {
        const MOST_NAMED: usize = 5;
        let is_known = |pattern: &&TypePattern| {
            pattern.matches_a_notification() || self.catalogue.keys().any(|name| pattern.matches(name))
        };
        let unknown: Vec<_> =
            patterns.iter().filter(|pattern| !is_known(pattern)).take(MOST_NAMED).map(ToString::to_string).collect();
        let warning = format!("No known event type matches {}. Check the spelling.", unknown.join(", "));
        (!unknown.is_empty()).then_some(warning)
    }

    /// Keeps what was typed, and takes the new version, so that saving again is a choice to overwrite.
    fn show_conflict(self) -> Result<Answer> {
        let (saved, typed) = (self.saved_fields(), &self.request.form);
        let conflict = fields::differences(&saved, typed);
        let fields = typed.with(VERSION, saved.text(VERSION));
        let error = Error { code: Code::Conflict, ..Error::invalid(VERSION, "the endpoint was changed meanwhile") };
        self.show(Form { fields, errors: vec![error] }, Some(conflict))
    }

    fn show(self, mut form: Form, conflict: Option<Vec<(&'static str, String)>>) -> Result<Answer> {
        let mut names = Vec::new();
        if self.request.may(Need::ViewProject) {
            let all = self.request.call(&profiles::LIST, paging::Page::LARGEST)?.items;
            if form.fields.get("profile").is_none() {
                form.fields.add("profile", all.iter().find(|profile| profile.is_default).map(|profile| &profile.name));
            }
            let is_offered =
                |name: &str, is_chat: bool| !is_chat || builtin(name).is_none() || form.fields.has("profile", name);
            names.extend(
                all.iter()
                    .filter(|profile| is_offered(&profile.name, profile.is_chat()))
                    .map(|profile| profile.name.clone()),
            );
        }
        let ticked: HashSet<_> = form.fields.all("type").collect();
        let types = self.catalogue.into_iter().map(|(name, description)| {
            let is_ticked = ticked.contains(name.as_str());
            (name, description, is_ticked)
        });
        let types = types.collect();
        let page = Page {
            shell: self.request.shell(self.place),
            endpoint: self.endpoint,
            types,
            profiles: names,
            conflict,
            form,
        };
        html(page.form.status(), &page)
    }
}
