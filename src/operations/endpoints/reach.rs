//! Saving how a receiver is reached: its URL and its credentials.

use std::sync::Arc;

use super::Kept;
use crate::egress::{self, UrlRules, Vetted};
use crate::model::{Auth, EndpointKind, Headers, Profile, Settings, Tls};
use crate::operations::Call;
use crate::{Error, Result};

/// What a caller gave. `None` leaves a setting alone, and `Some(None)` removes it.
pub struct Reach {
    pub url: Option<String>,
    pub auth: Option<Option<Auth>>,
    pub tls: Option<Option<Tls>>,
    pub gives_headers: bool,
}

/// The same, checked. Checking takes name lookups, so it comes before the transaction.
pub struct VettedReach {
    url: Option<Vetted>,
    auth: Option<Option<Auth>>,
    tls: Option<Option<Tls>>,
    gives_headers: bool,
    is_from_link: bool,
    warnings: Vec<String>,
}

impl Reach {
    pub fn vet(self, call: &Call<'_>, old: &Settings, profile: &Profile) -> Result<VettedReach> {
        let egress = &call.app.sender.egress;
        let is_from_link = call.caller.guest.is_some();
        // A URL that is given again keeps its standing, since a form sends the URL with every edit.
        let saved_by_link = |given: &str, saved: Option<&str>, standing: bool| {
            let target = egress.target(given, UrlRules::default());
            if target.is_some_and(|target| Some(target.as_str()) == saved) { standing } else { is_from_link }
        };
        let mut warnings = Vec::new();

        let tls = self.tls.map(|tls| tls.map_or(Ok(None), egress::vet_tls)).transpose()?;
        let expiry = tls.iter().flatten().find_map(egress::certificate_expiry);
        if expiry.is_some_and(|expiry| expiry < call.now().time) {
            warnings.push("The client certificate has expired, so the receiver is likely to refuse it.".to_owned());
        }
        let vet_url = |url: String| {
            let saved_by_link = saved_by_link(&url, Some(&old.url), old.saved_by_link.url);
            egress.vet(&url, UrlRules { plain: profile.plain_url, saved_by_link })
        };
        let url = self.url.map(vet_url).transpose()?;
        warnings.extend(url.as_ref().and_then(|url| url.warning.clone()));
        let mut vet_auth = |auth: Auth| {
            let given = auth.token_url().unwrap_or_default();
            let saved_by_link = saved_by_link(given, token_url(old), old.saved_by_link.token_url);
            let (auth, warning) = egress.vet_auth(auth, saved_by_link)?;
            warnings.extend(warning);
            Ok::<_, Error>(auth)
        };
        let auth = self.auth.map(|auth| auth.map(&mut vet_auth).transpose()).transpose()?;
        Ok(VettedReach { url, auth, tls, gives_headers: self.gives_headers, is_from_link, warnings })
    }
}

impl VettedReach {
    pub fn warning(&self) -> Option<String> {
        (!self.warnings.is_empty()).then(|| self.warnings.join(" "))
    }

    pub fn apply(self, settings: &mut Settings) -> Result<()> {
        let url = self.url.as_ref().map(|url| url.target.as_str());
        self.kept(settings).check(settings, url, self.auth.iter().flatten().find_map(Auth::token_url))?;
        if let Some(url) = url.filter(|url| *url != settings.url) {
            settings.url = url.to_owned();
            settings.saved_by_link.url = self.is_from_link;
        }
        if let Some(auth) = self.auth {
            if auth.as_ref().and_then(Auth::token_url) != token_url(settings) {
                settings.saved_by_link.token_url = self.is_from_link;
            }
            settings.auth = auth.map(Arc::new);
        }
        if let Some(tls) = self.tls {
            settings.tls = tls.map(Arc::new);
        }
        Ok(())
    }

    fn kept(&self, old: &Settings) -> Kept {
        Kept {
            headers: if self.gives_headers { Headers::new() } else { old.headers.clone() },
            has_auth: old.auth.is_some() && self.auth.is_none(),
            tls: old.tls.as_deref().filter(|_| self.tls.is_none()).cloned().unwrap_or_default(),
        }
    }
}

fn token_url(settings: &Settings) -> Option<&str> {
    settings.auth.as_deref().and_then(Auth::token_url)
}

/// The kind of a new endpoint.
pub fn kind_of(url: Option<&str>, pull: Option<bool>) -> Result<EndpointKind> {
    match (url, pull == Some(true)) {
        (Some(_), false) => Ok(EndpointKind::Regular),
        (None, true) => Ok(EndpointKind::Pull),
        (Some(_), true) => Err(Error::invalid("url", "a pull endpoint has no URL; give `url` or `pull`, not both")),
        (None, false) => Err(Error::invalid("url", "give the receiver's URL, or `pull: true`")),
    }
}

/// Refuses the settings that only a request of ours could obey.
pub fn check_pull(settings: &Settings) -> Result<()> {
    let for_sending = [
        ("url", !settings.url.is_empty()),
        ("headers", !settings.headers.is_empty()),
        ("auth", settings.auth.is_some()),
        ("tls", settings.tls.is_some()),
        ("rateLimit", settings.rate_limit.is_some()),
        ("maxInFlight", settings.max_in_flight != Settings::DEFAULT_MAX_IN_FLIGHT),
    ];
    match for_sending.into_iter().find(|(_, is_set)| *is_set) {
        Some((field, _)) => Err(Error::invalid(field, "nothing is sent to a pull endpoint, so leave this out")),
        None => Ok(()),
    }
}
