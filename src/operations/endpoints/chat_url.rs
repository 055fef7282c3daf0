//! A chat service's URL is its credential: whoever has it can post. Those who can only look see its host.

use serde_json::{Map, Value};

use crate::model::{Attempt, Caller, Need, Payload};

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
pub fn audited(is_chat: bool, url: &str) -> String {
    if is_chat { host_only(url) } else { url.to_owned() }
}

/// For a chat endpoint's entry in the audit log, which may be from before it had that profile.
pub fn hide_in_changes(changes: &mut Payload) {
    let Ok(mut members) = serde_json::from_str::<Map<String, Value>>(changes.as_str()) else { return };
    let Some(Value::Object(sides)) = members.get_mut("url") else { return };
    for side in sides.values_mut() {
        *side = side.as_str().map(host_only).into();
    }
    *changes = Payload::trusted(Value::Object(members).to_string());
}
