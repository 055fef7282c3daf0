//! What a person should be told beside an answer that is right, but may not be what they meant.

use serde_json::Value;

use super::Client;
use super::flags::Body;
use crate::Code;
use crate::model::json;

pub fn about(client: &Client, operation: &str, body: &Body, answer: &str) -> Vec<String> {
    let mut members = json::Lookups::new(answer);
    let note = match operation {
        "events.publish" if members.scalar("/deliveries").is_some_and(|count| count == 0) => {
            Some("it is stored, but no endpoint of that project takes it")
        }
        "sending.resume" if members.scalar("/pausedAt").is_some_and(Value::is_string) => {
            Some("that pause is of the workspace or the instance, and only its own resume ends it")
        }
        _ if operation.starts_with("deliveries.") && body.get("workspaceId").is_some() => Some(
            "--workspace-id selects the workspace's own endpoints, not those of its projects; its key selects both",
        ),
        _ => None,
    };
    unknown_owner(client, body, answer).into_iter().chain(note.map(str::to_owned)).collect()
}

/// The API lists nothing for a project or a workspace that is not used yet, and so also for a mistyped one.
fn unknown_owner(client: &Client, body: &Body, answer: &str) -> Option<String> {
    json::find(&json::members(answer)?, "items").filter(|items| *items == "[]")?;
    let mut owner = body.clone();
    owner.0.retain(|(name, _)| name == "projectId" || name == "workspaceId");
    // Any viewer may make this call, and it fails for such an id.
    let error = client.post("sending.status", &owner.to_json()).err()?;
    (error.code == Code::NotFound).then(|| error.problem().to_owned())
}
