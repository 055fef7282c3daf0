//! What the endpoint form needs beyond the API: every problem at once, and edits beside secrets that it cannot see.

use crate::egress::UrlRules;
use crate::model::{Auth, EndpointId, Need, Profile, Settings, Time, Tls};
use crate::operations::endpoints::{self, Kept, Reach, View};
use crate::operations::settings::{Changes, Update};
use crate::operations::{Call, Handler};
use crate::policy::Algorithm;
use crate::{Error, Result};

pub const PROBLEMS: Handler<Draft, Vec<Error>> =
    Handler::new("page.problems", Need::ChangeEndpoints, problems, "Check each setting of an endpoint by itself");
/// It is `endpoints.update` to the audit log.
pub const UPDATE: Handler<Edit, View> = Handler::new(
    endpoints::UPDATE.name,
    Need::ChangeEndpoints,
    update,
    "Change an endpoint, and keep its other secrets",
);

/// An endpoint as a form gives it.
#[derive(Default)]
pub struct Draft {
    /// `None` for a new one.
    pub id: Option<EndpointId>,
    pub profile: Option<String>,
    pub url: Option<String>,
    pub auth: Option<Option<Auth>>,
    pub tls: Option<Option<Tls>>,
    pub secret: Option<String>,
    pub algorithm: Option<Algorithm>,
    /// Its header names are in lower case.
    pub changes: Changes,
    pub removed_headers: Vec<String>,
    pub removes_certificate: bool,
    pub removes_ca: bool,
}

fn problems(call: &Call<'_>, draft: Draft) -> Result<Vec<Error>> {
    let (old, profile) = call.read(|db| match draft.id {
        Some(id) => endpoints::own(db, call.caller, id).map(|old| (old.endpoint.settings, old.profile)),
        None => {
            Ok((Settings::new(String::new()), endpoints::choose_profile(db, call.caller, draft.profile.as_deref())?))
        }
    })?;
    let mut problems = draft.kept(&old).problems(&old, draft.checked_url(call).as_deref(), draft.token_url());
    let nothing = || Reach { url: None, auth: None, tls: None, gives_headers: false };
    let reaches = [
        Reach { url: draft.url, ..nothing() },
        Reach { auth: draft.auth, ..nothing() },
        Reach { tls: draft.tls, ..nothing() },
    ];
    problems.extend(reaches.into_iter().filter_map(|reach| reach.vet(call, &old, &profile).err()));
    problems.extend(problems_in(draft.changes, &profile));
    if draft.id.is_none() {
        problems.extend(profile.secret(draft.algorithm, draft.secret.as_deref()).err());
    }
    Ok(problems)
}

fn problems_in(changes: Changes, profile: &Profile) -> impl Iterator<Item = Error> {
    let Changes { description, event_types, filter, headers, rate_limit, max_in_flight, .. } = changes;
    let each_alone = [
        Changes { description, ..Changes::default() },
        Changes { event_types, ..Changes::default() },
        Changes { filter, ..Changes::default() },
        Changes { headers, ..Changes::default() },
        Changes { rate_limit, ..Changes::default() },
        Changes { max_in_flight, ..Changes::default() },
    ];
    each_alone.into_iter().filter_map(|change| change.apply(Settings::new(String::new()), profile).err())
}

pub struct Edit {
    pub id: EndpointId,
    pub draft: Draft,
    pub if_updated_at: Option<Time>,
}

/// Unlike in `endpoints.update`, the headers and certificates that are given are added to those that are stored.
fn update(call: &Call<'_>, Edit { id, mut draft, if_updated_at }: Edit) -> Result<View> {
    let old = call.read(|db| endpoints::own(db, call.caller, id))?.endpoint;
    // What is merged here must still be what is stored when the change is made.
    let version = if_updated_at.unwrap_or(old.updated_at);
    if version == old.updated_at {
        // To `endpoints.update`, what is merged looks as if it were given again, so it is checked here.
        let kept = draft.kept(&old.settings);
        kept.check(&old.settings, draft.checked_url(call).as_deref(), draft.token_url())?;
        draft.merge(kept);
    }
    let Draft { url, auth, tls, profile, changes, .. } = draft;
    let update = Update { id, url, auth, tls, profile, if_updated_at: Some(version), ..Update::default() };
    endpoints::UPDATE.call(call.app, call.caller, update.with(changes))
}

impl Draft {
    /// As it would be saved.
    fn checked_url(&self, call: &Call<'_>) -> Option<String> {
        let target = call.app.sender.egress.target(self.url.as_deref()?, UrlRules::default())?;
        Some(target.as_str().to_owned())
    }

    fn token_url(&self) -> Option<&str> {
        self.auth.iter().flatten().find_map(Auth::token_url)
    }

    fn kept(&self, old: &Settings) -> Kept {
        let given = self.changes.headers.clone().flatten().unwrap_or_default();
        let mut headers = old.headers.clone();
        headers.retain(|name, _| !self.removed_headers.contains(name) && !given.contains_key(name));

        let given = self.tls.clone().flatten().unwrap_or_default();
        let mut tls = old.tls.as_deref().cloned().unwrap_or_default();
        if self.removes_certificate || given.certificate.is_some() || given.key.is_some() {
            (tls.certificate, tls.key) = (None, None);
        }
        if self.removes_ca || given.ca.is_some() {
            tls.ca = None;
        }
        Kept { headers, has_auth: old.auth.is_some() && self.auth.is_none(), tls }
    }

    fn merge(&mut self, Kept { mut headers, tls, .. }: Kept) {
        headers.extend(self.changes.headers.take().flatten().unwrap_or_default());
        self.changes.headers = Some(Some(headers));

        let given = self.tls.take().flatten().unwrap_or_default();
        if given != Tls::default() || self.removes_certificate || self.removes_ca {
            let certificate = given.certificate.or(tls.certificate);
            self.tls = Some(Some(Tls { certificate, key: given.key.or(tls.key), ca: given.ca.or(tls.ca) }));
        }
    }
}
