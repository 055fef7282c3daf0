//! The record of who changed what.

use serde_json::{Map, Value, json};

use super::{EndpointId, Owner, Payload, Serial, TenantId, Time};

/// The longest URL fits. A longer value is only said to have changed, so that entries stay small.
const MAX_VALUE_BYTES: usize = 2100;

/// Who made a change, and by which operation.
#[derive(Clone)]
pub struct Author {
    pub operation: &'static str,
    /// `None` for hooklite itself.
    pub key_name: Option<String>,
    pub actor: Option<TenantId>,
}

/// What a change concerned, and what it changed. It must hold no secret and no header's value.
#[derive(Clone)]
pub struct AuditNote {
    pub owner: Owner,
    pub endpoint: Option<EndpointId>,
    pub changes: Map<String, Value>,
}

impl AuditNote {
    pub fn about(owner: &Owner) -> Self {
        // An entry has a member for its project, but none for a workspace.
        Self { owner: owner.clone(), endpoint: None, changes: Map::new() }.with("workspaceId", owner.own_workspace_id())
    }

    pub fn about_endpoint(owner: &Owner, endpoint: EndpointId) -> Self {
        Self { endpoint: Some(endpoint), ..Self::about(owner) }
    }

    /// Adds a fact, unless it is null.
    pub fn with(mut self, name: &str, value: impl serde::Serialize) -> Self {
        let value = json!(value);
        if !value.is_null() {
            self.changes.insert(name.to_owned(), value);
        }
        self
    }

    /// Adds each member of an object as a fact.
    pub fn with_all(self, facts: impl serde::Serialize) -> Self {
        json!(facts).as_object().into_iter().flatten().fold(self, |note, (name, value)| note.with(name, value))
    }

    /// Adds `{from, to}` for each member in which two JSON objects differ.
    pub fn with_differences(mut self, before: &Value, after: &Value) -> Self {
        let names = [after, before].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        for name in names.filter(|name| before[name] != after[name]) {
            let fits = |value: &Value| value.to_string().len() <= MAX_VALUE_BYTES;
            let (from, to) = (&before[name], &after[name]);
            let change =
                if fits(from) && fits(to) { json!({"from": from, "to": to}) } else { json!({"changed": true}) };
            self.changes.insert(name.clone(), change);
        }
        self
    }
}

pub struct AuditEntry {
    pub id: Serial,
    pub at: Time,
    pub operation: String,
    pub key_name: Option<String>,
    pub actor: Option<TenantId>,
    pub project_id: Option<TenantId>,
    pub endpoint: Option<EndpointId>,
    pub changes: Payload,
}
