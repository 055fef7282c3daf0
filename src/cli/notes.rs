//! What a person should be told beside a call that is valid, but may not be what they meant.

use super::Client;
use super::flags::Body;
use crate::Code;
use crate::model::json;

/// These come before the call, and so before any question.
pub fn on_input(operation: &str, body: &Body) -> Vec<&'static str> {
    let is_endpoint = operation.starts_with("endpoints.");
    let notes = [
        (
            operation.starts_with("deliveries.") && body.get("workspaceId").is_some(),
            "--workspace-id selects the workspace's own endpoints, not those of its projects; its key selects both",
        ),
        (
            is_endpoint && body.get("filter").is_some_and(|filter| filter.contains("\"/data/")),
            "pointers begin inside `data`, so `/data/…` is a member of it that is also called `data`",
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}

pub fn on_answer(client: &Client, operation: &str, body: &Body, answer: &str) -> Option<String> {
    // Each member is looked for only when its operation matches, since an answer may be a whole export.
    let member = |pointer| json::Lookups::new(answer).scalar(pointer).cloned().unwrap_or_default();
    let note = match operation {
        "events.publish" if member("/duplicate") != true && member("/deliveries") == 0 => {
            "it is stored, but no endpoint of that project takes it"
        }
        "sending.resume" if member("/pausedAt").is_string() => {
            "that pause is of the workspace or the instance, and only its own resume ends it"
        }
        "endpoints.update" | "endpoints.retryNow" if member("/disabledReason").is_string() => {
            "it is disabled, so its deliveries are held until `hooklite endpoints enable`"
        }
        "endpoints.create" | "endpoints.update"
            if body.get("eventTypes") == Some("[]") && member("/instance") != true =>
        {
            "with no event types, it takes any type that you publish"
        }
        _ => return unknown_owner(client, body, answer),
    };
    Some(note.to_owned())
}

/// The API lists nothing for a project or a workspace that is not used yet, and so also for a mistyped one.
fn unknown_owner(client: &Client, body: &Body, answer: &str) -> Option<String> {
    let mut owner = body.clone();
    owner.0.retain(|(name, _)| name == "projectId" || name == "workspaceId");
    if owner.0.is_empty() || json::find(&json::members(answer)?, "items") != Some("[]") {
        return None;
    }
    // Any viewer may make this call, and it fails for such an id.
    let error = client.post("sending.status", &owner.to_json()).err()?;
    (error.code == Code::NotFound).then(|| error.problem().to_owned())
}
