//! Which events an endpoint gets.

use crate::model::{Endpoint, EndpointState, Lookups, NOTIFICATION_PREFIX, Scope, TypePattern};

/// Whether an event in the endpoint's scope, of this type and with this payload, gets a delivery to it.
pub fn wants(endpoint: &Endpoint, kind: &str, payload: &mut Lookups<'_>) -> bool {
    let is_notification = kind.starts_with(NOTIFICATION_PREFIX);
    let settings = &endpoint.settings;
    let wants_type = match endpoint.owner.scope {
        Scope::Instance if !is_notification => false,
        // A list that names no notification, as by a typo, must not silence every alert.
        Scope::Instance if !settings.event_types.iter().any(TypePattern::matches_a_notification) => true,
        _ => settings.subscribes_to(kind),
    };
    endpoint.state != EndpointState::Retired
        && wants_type
        && !(is_notification && is_about(endpoint, payload))
        && settings.filter.matches(payload)
}

/// Whether [`wants`] reads the payload.
pub fn needs_payload(endpoint: &Endpoint, kind: &str) -> bool {
    kind.starts_with(NOTIFICATION_PREFIX) || !endpoint.settings.filter.is_empty()
}

/// Telling an endpoint that it fails would only make more failures.
fn is_about(endpoint: &Endpoint, notification: &mut Lookups<'_>) -> bool {
    notification.scalar("/endpointId").is_some_and(|id| *id == endpoint.id.to_string())
}
