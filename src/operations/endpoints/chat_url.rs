//! A chat service's URL is its credential: whoever has it can post. Those who can only look see its host.

use crate::model::{Attempt, Caller, Need, Profile};

pub fn host_only(url: &str) -> String {
    url::Url::parse(url).map_or_else(|_| "…".to_owned(), |url| format!("{}/…", url.origin().ascii_serialization()))
}

pub fn is_hidden_from(caller: &Caller) -> bool {
    caller.require(Need::ChangeEndpoints).is_err()
}

/// A redirect or an error page may repeat the path, so those go too.
pub fn hide_in(attempt: &mut Attempt) {
    attempt.url = attempt.url.as_deref().map(host_only);
    attempt.location = attempt.location.as_deref().map(host_only);
    attempt.response = None;
}

/// An endpoint's URL as the audit log keeps it, which any viewer reads.
pub fn audited(profile: &Profile, url: &str) -> String {
    if profile.is_chat() { host_only(url) } else { url.to_owned() }
}
