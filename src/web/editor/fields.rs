//! The endpoint form's fields, to and from an operation's input.

use std::collections::HashSet;
use std::str::FromStr;

use serde_json::json;

use crate::model::text::trim_pasted;
use crate::model::{Auth, BasicAuth, EndpointKind, Filter, Headers, Oauth2, Settings, Tls, TypePattern, json};
use crate::operations::endpoints::{AuthView, View};
use crate::operations::page::drafts::Draft;
use crate::operations::settings::Changes;
use crate::web::form::Fields;
use crate::{Error, Result};

/// When the endpoint was last changed, as the form's user saw it.
pub const VERSION: &str = "version";
const FILTER_FORM: &str = "write a JSON object, such as {\"/status\": \"paid\"}";

/// The form for an endpoint as it is. Types that the catalogue `offers` are ticked; the rest are typed.
pub fn of_endpoint(endpoint: &View, offers: impl Fn(&str) -> bool) -> Fields {
    let mut fields = endpoint.auth.as_ref().map(of_auth).unwrap_or_default();
    let (ticked, typed): (Vec<_>, Vec<_>) =
        endpoint.event_types.iter().map(ToString::to_string).partition(|name| offers(name));
    for name in ticked {
        fields.add("type", Some(name));
    }
    fields.add("eventTypes", Some(typed.join(", ")));
    fields.add(VERSION, Some(endpoint.updated_at));
    fields.add("url", endpoint.url.as_ref());
    // A browser drops the line breaks of a one-line field, which would run the words together.
    fields.add("description", endpoint.description.as_ref().map(|text| text.replace('\n', " ")));
    fields.add("profile", Some(&endpoint.profile));
    fields.add("filter", Some(&endpoint.filter).filter(|filter| !filter.is_empty()).map(|filter| json!(filter)));
    fields.add("rateLimit", endpoint.rate_limit);
    fields.add("maxInFlight", Some(endpoint.max_in_flight).filter(|most| *most != Settings::DEFAULT_MAX_IN_FLIGHT));
    fields.add("ordered", endpoint.ordered.then_some("on"));
    fields
}

fn of_auth(auth: &AuthView) -> Fields {
    let mut fields = Fields::default();
    fields.add("auth", Some(auth.kind));
    fields.add("auth.username", auth.username.as_ref());
    fields.add("auth.tokenUrl", auth.token_url.as_ref());
    fields.add("auth.clientId", auth.client_id.as_ref());
    fields.add("auth.scope", auth.scope.as_ref());
    fields.add("auth.audience", auth.audience.as_ref());
    fields
}

/// The label and the `saved` value of each field that is `typed` otherwise.
pub fn differences(saved: &Fields, typed: &Fields) -> Vec<(&'static str, String)> {
    let text = |fields: &Fields, names: &[&str]| {
        let values = names.iter().flat_map(|name| fields.all(name)).map(str::trim).filter(|value| !value.is_empty());
        values.collect::<Vec<_>>().join(", ")
    };
    let labelled: [(_, &[&str]); 9] = [
        ("URL", &["url"]),
        ("Description", &["description"]),
        ("Events", &["type", "eventTypes"]),
        ("Payload filter", &["filter"]),
        ("Profile", &["profile"]),
        ("Authentication", &["auth", "auth.username", "auth.tokenUrl", "auth.clientId", "auth.scope", "auth.audience"]),
        ("Requests a second", &["rateLimit"]),
        ("Requests at once", &["maxInFlight"]),
        ("Send in order", &["ordered"]),
    ];
    // A form without a choice of profile leaves the saved one alone.
    let is_sent = |names: &[&str]| names != ["profile"] || typed.get("profile").is_some();
    let differing =
        labelled.into_iter().filter(|(_, names)| is_sent(names) && text(saved, names) != text(typed, names));
    differing.map(|(label, names)| (label, text(saved, names))).collect()
}

/// All that could be read of a form, and an error for each field that could not.
#[derive(Default)]
pub struct Reading {
    pub draft: Draft,
    pub errors: Vec<Error>,
}

impl Reading {
    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.errors.push(error)).ok()
    }
}

/// Fields that the choice of where to send hides are not read.
pub fn read(form: &Fields, saved: Option<&View>) -> Reading {
    let mut reading = Reading::default();
    let target = form.text("target");
    let is_pull = saved.map_or(target == "pull", |saved| saved.kind == EndpointKind::Pull);
    let is_chat = matches!(target, "slack" | "discord" | "teams" | "chat");
    let mut draft = Draft {
        id: saved.map(|saved| saved.id),
        profile: if is_chat { saved.is_none().then(|| target.to_owned()) } else { form.owned("profile") },
        changes: Changes {
            description: Some(form.owned("description")),
            event_types: reading.note(event_types(form)).map(Some),
            filter: reading.note(filter(form)),
            ..Changes::default()
        },
        removed_headers: form.all("removeHeader").map(str::to_owned).collect(),
        removes_certificate: form.get("removeCertificate").is_some(),
        removes_ca: form.get("removeCa").is_some(),
        ..Draft::default()
    };
    if !is_pull {
        draft.url = reading.note(required(form, "url", "give the address that requests go to"));
        draft.changes.rate_limit = reading.note(number(form, "rateLimit", "give a number, such as 10 or 0.5"));
        draft.changes.max_in_flight = reading.note(number(form, "maxInFlight", "give a whole number, such as 8"));
        draft.changes.ordered = Some(form.get("ordered").is_some());
    }
    if !is_pull && !is_chat {
        draft.changes.headers = reading.note(headers(form)).map(Some);
        draft.auth = reading.note(auth(form, saved.and_then(|saved| saved.auth.as_ref()))).flatten();
        if draft.auth.as_ref().is_some_and(Option::is_some) {
            reading.errors.extend(empty_credentials(form));
        }
        let [certificate, key, ca] = ["tls.certificate", "tls.key", "tls.ca"].map(|name| form.owned(name));
        draft.tls = Some(Some(Tls { certificate, key, ca }).filter(|tls| *tls != Tls::default()));
        draft.secret = form.owned("secret");
        draft.algorithm = reading.note(form.choice("algorithm")).flatten();
    }
    Reading { draft, ..reading }
}

fn required(form: &Fields, name: &str, mend: &str) -> Result<String> {
    form.owned(name).ok_or_else(|| Error::invalid(name, mend))
}

fn number<T: FromStr>(form: &Fields, name: &str, mend: &str) -> Result<Option<T>> {
    form.get(name).map(|text| trim_pasted(text).parse().map_err(|_| Error::invalid(name, mend))).transpose()
}

fn event_types(form: &Fields) -> Result<Vec<TypePattern>> {
    let typed = form.text("eventTypes").split(|c: char| c == ',' || c.is_whitespace());
    let mut seen = HashSet::new();
    let names = form.all("type").chain(typed).map(trim_pasted).filter(|name| !name.is_empty() && seen.insert(*name));
    names.map(str::parse).collect::<Result<_, _>>().map_err(|problem| Error::invalid("eventTypes", problem))
}

fn filter(form: &Fields) -> Result<Option<Filter>> {
    let Some(text) = form.get("filter").map(trim_pasted) else { return Ok(None) };
    let filter = serde_json::from_str(text).map_err(|_| Error::invalid("filter", FILTER_FORM))?;
    // A parser keeps only the last of two members with one name.
    let mut seen = HashSet::new();
    let mut pointers = json::members(text).into_iter().flatten().map(|member| member.name);
    match pointers.find(|pointer| !seen.insert(pointer.clone())) {
        Some(pointer) => Err(Error::invalid(
            "filter",
            format_args!("{pointer:.100} is given twice; give it once, with a list such as [\"a\", \"b\"]"),
        )),
        None => Ok(filter),
    }
}

fn headers(form: &Fields) -> Result<Headers> {
    let mut headers = Headers::new();
    for line in form.text("headers").lines().map(trim_pasted).filter(|line| !line.is_empty()) {
        let (name, value) =
            line.split_once(':').ok_or_else(|| Error::invalid("headers", "write one a line, as Name: value"))?;
        let name = name.trim().to_ascii_lowercase();
        if headers.insert(name.clone(), value.trim().to_owned()).is_some() {
            return Err(Error::invalid(
                "headers",
                format_args!("the header {name:.130} is given twice; keep one line"),
            ));
        }
    }
    Ok(headers)
}

/// Saving would name only the first of them.
fn empty_credentials(form: &Fields) -> Vec<Error> {
    let names: &[&str] =
        if form.has("auth", "oauth2") { &["auth.tokenUrl", "auth.clientId", "auth.clientSecret"] } else { &[] };
    names.iter().filter_map(|name| required(form, name, "fill this in").err()).collect()
}

/// `None` leaves the saved credentials alone: the form cannot show their secret, so an empty box means no change.
fn auth(form: &Fields, saved: Option<&AuthView>) -> Result<Option<Option<Auth>>> {
    let (secret, others): (_, &[&str]) = match form.text("auth") {
        "basic" => ("auth.password", &["auth", "auth.username"]),
        "oauth2" => ("auth.clientSecret", &["auth", "auth.tokenUrl", "auth.clientId", "auth.scope", "auth.audience"]),
        _ => return Ok(Some(None)),
    };
    // A user name without a password is the secret, and is not shown. One that is typed replaces it.
    let replaces_name = form.has("auth", "basic") && form.get("auth.username").is_some();
    let saved = saved.filter(|saved| !(replaces_name && saved.username.is_none()));
    if let Some(saved) = saved.map(of_auth)
        && form.text(secret).is_empty()
    {
        let is_same = others.iter().all(|name| saved.text(name) == form.text(name));
        return if is_same {
            Ok(None)
        } else {
            Err(Error::invalid(secret, "give it again, since the rest has changed"))
        };
    }
    if form.has("auth", "basic") && saved.is_some_and(|saved| saved.kind == "basic" && saved.username.is_none()) {
        return Err(Error::invalid("auth.username", "give it again: the saved one is not shown, and would be lost"));
    }
    let text = |name| form.text(name).to_owned();
    Ok(Some(Some(match form.text("auth") {
        "basic" => Auth::Basic(BasicAuth { username: text("auth.username"), password: text(secret) }),
        _ => Auth::Oauth2(Oauth2 {
            token_url: text("auth.tokenUrl"),
            client_id: text("auth.clientId"),
            client_secret: text(secret),
            scope: form.owned("auth.scope"),
            audience: form.owned("auth.audience"),
        }),
    })))
}
