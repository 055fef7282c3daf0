//! A chat service's URL is its credential: whoever has it can post. Those who can only look see its host.

use crate::model::{Caller, Need, Profile};

pub fn host_only(url: &str) -> String {
    url::Url::parse(url).map_or_else(|_| "…".to_owned(), |url| format!("{}/…", url.origin().ascii_serialization()))
}

/// A URL of an endpoint with this profile, as the caller may see it.
pub fn shown_to(caller: &Caller, profile: &Profile, url: String) -> String {
    if profile.is_chat() && caller.require(Need::ChangeEndpoints).is_err() { host_only(&url) } else { url }
}

/// Likewise for the audit log, which any viewer reads.
pub fn audited(profile: &Profile, url: &str) -> String {
    if profile.is_chat() { host_only(url) } else { url.to_owned() }
}
