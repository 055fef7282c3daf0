//! A chat service's URL is its credential: whoever has it can post. Those who can only look see its host.

use crate::Result;
use crate::model::{Attempt, Caller, Endpoint, Need, Recipient};
use crate::store::Tx;

pub fn host_only(url: &str) -> String {
    url::Url::parse(url).map_or_else(|_| "…".to_owned(), |url| format!("{}/…", url.origin().ascii_serialization()))
}

pub fn is_hidden_from(caller: &Caller) -> bool {
    caller.require(Need::ChangeEndpoints).is_err()
}

/// Whether a URL that the endpoint no longer has may be a secret one.
pub fn is_secret_once_past(Recipient { endpoint, profile }: &Recipient) -> bool {
    profile.secret_url || endpoint.settings.had_secret_url
}

pub fn is_secret_in(attempt: &Attempt, recipient: &Recipient) -> bool {
    let is_current = attempt.url.as_ref() == Some(&recipient.endpoint.settings.url);
    if is_current { recipient.profile.secret_url } else { is_secret_once_past(recipient) }
}

/// A redirect or an error page may repeat the path, so those go too.
pub fn hide_in(attempt: &mut Attempt) {
    attempt.url = attempt.url.as_deref().map(host_only);
    attempt.location = attempt.location.as_deref().map(host_only);
    attempt.response = None;
}

/// An endpoint's URL as the audit log keeps it, which any viewer reads.
pub fn audited(is_secret: bool, url: &str) -> String {
    if is_secret { host_only(url) } else { url.to_owned() }
}

/// For an endpoint whose URL becomes secret, or ceases to be, by a change of its profile. Its past URLs stay
/// hidden, and the current one goes by the new profile. The caller saves it.
pub fn hide_past_urls(tx: &mut Tx<'_>, endpoint: &mut Endpoint) -> Result<()> {
    endpoint.settings.had_secret_url = true;
    tx.edit_audit_log(endpoint.id, |changes| {
        let sides = changes.get_mut("url").and_then(|url| url.as_object_mut());
        for side in sides.into_iter().flat_map(|sides| sides.values_mut()) {
            if let Some(url) = side.as_str() {
                *side = host_only(url).into();
            }
        }
    })
}
