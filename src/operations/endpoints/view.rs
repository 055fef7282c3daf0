//! An endpoint as callers and the audit log see it: without its secrets.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::chat_url;
use crate::model::{
    Auth, Caller, DisabledReason, Endpoint, EndpointId, EndpointKind, EndpointState, Filter, Health, Now,
};
use crate::model::{Recipient, Scope, TenantId, Time, Tls, TypePattern};
use crate::policy::{Algorithm, public_key};
use crate::store::Db;
use crate::{Result, egress};

#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EndpointStatus {
    Active,
    Disabled,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Endpoint")]
pub struct View {
    pub id: EndpointId,
    /// Only on creation. For ed25519 it is the public key, which is all that the receiver needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    pub project_id: Option<TenantId>,
    pub workspace_id: Option<TenantId>,
    pub instance: bool,
    /// `destination` only in the list of unhealthy endpoints: `webhooks.*` manages that one.
    pub kind: EndpointKind,
    pub uid: Option<String>,
    /// Null for a pull endpoint. A viewer sees only the host of a chat service's.
    pub url: Option<String>,
    /// Where the receiver of a pull endpoint fetches its events.
    pub pull_url: Option<String>,
    pub description: Option<String>,
    pub profile: String,
    pub status: EndpointStatus,
    pub disabled_reason: Option<DisabledReason>,
    /// Set while a receiver's Retry-After holds.
    pub paused_until: Option<Time>,
    pub event_types: Vec<TypePattern>,
    pub filter: Filter,
    /// The names of the custom headers.
    pub headers: Vec<String>,
    pub auth: Option<AuthView>,
    pub tls: Option<TlsView>,
    pub rate_limit: Option<f64>,
    pub max_in_flight: u32,
    pub ordered: bool,
    pub algorithm: Algorithm,
    /// The `whpk_` key of an ed25519 endpoint.
    pub public_key: Option<String>,
    /// Set while the old secret still signs.
    pub overlap_until: Option<Time>,
    #[serde(flatten)]
    pub health: Health,
    pub created_at: Time,
    pub updated_at: Time,
    /// Set if it was saved though a host does not resolve yet, or the client certificate has expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AuthSummary")]
pub struct AuthView {
    /// `basic` or `oauth2`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// Null if there is no password, since it is then the secret.
    pub username: Option<String>,
    pub token_url: Option<String>,
    pub client_id: Option<String>,
    pub scope: Option<String>,
    pub audience: Option<String>,
}

impl AuthView {
    fn of(auth: &Auth) -> Self {
        match auth.clone() {
            // A user name without a password is an API key.
            Auth::Basic(basic) if basic.password.is_empty() => Self { kind: "basic", ..Self::default() },
            Auth::Basic(basic) => Self { kind: "basic", username: Some(basic.username), ..Self::default() },
            Auth::Oauth2(oauth2) => Self {
                kind: "oauth2",
                username: None,
                token_url: Some(oauth2.token_url),
                client_id: Some(oauth2.client_id),
                scope: oauth2.scope,
                audience: oauth2.audience,
            },
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "TlsSummary")]
pub struct TlsView {
    /// Null if there is no client certificate.
    pub certificate_expires_at: Option<Time>,
    /// Whether the endpoint has authorities of its own.
    pub has_ca: bool,
}

impl TlsView {
    fn of(tls: &Tls) -> Self {
        Self { certificate_expires_at: egress::certificate_expiry(tls), has_ca: tls.ca.is_some() }
    }
}

pub fn view(db: Db<'_>, caller: &Caller, recipient: Recipient, public_url: &str, now: Now) -> Result<View> {
    let Recipient { endpoint, profile } = recipient;
    let disabled_reason = endpoint.disabled_reason();
    let is_pull = endpoint.kind == EndpointKind::Pull;
    let settings = endpoint.settings;
    let hides_url = profile.secret_url && chat_url::is_hidden_from(caller);
    let url = if hides_url { chat_url::host_only(&settings.url) } else { settings.url };
    Ok(View {
        id: endpoint.id,
        secret: None,
        workspace_id: endpoint.owner.own_workspace_id(),
        project_id: endpoint.owner.project_id,
        instance: endpoint.owner.scope == Scope::Instance,
        kind: endpoint.kind,
        uid: settings.uid,
        url: (!is_pull).then_some(url),
        pull_url: is_pull.then(|| format!("{public_url}/pull/{}", endpoint.id)),
        description: settings.description,
        profile: endpoint.profile,
        status: if disabled_reason.is_some() { EndpointStatus::Disabled } else { EndpointStatus::Active },
        disabled_reason,
        paused_until: endpoint.paused_until.filter(|until| *until > now.steady).map(|until| now.time_at(until)),
        event_types: settings.event_types,
        filter: settings.filter,
        headers: settings.headers.into_keys().collect(),
        auth: settings.auth.as_deref().map(AuthView::of),
        tls: settings.tls.as_deref().map(TlsView::of),
        rate_limit: settings.rate_limit,
        max_in_flight: settings.max_in_flight,
        ordered: settings.ordered,
        algorithm: profile.algorithm_of(&endpoint.secrets.current),
        public_key: public_key(profile.scheme, &endpoint.secrets.current),
        overlap_until: endpoint.secrets.overlap(now.time).map(|(_, until)| *until),
        health: db.health(&[endpoint.id], now.time)?,
        created_at: endpoint.created_at,
        updated_at: endpoint.updated_at,
        warning: None,
    })
}

/// What the audit log may hold of an endpoint.
pub fn audited(endpoint: &Endpoint, secret_url: bool) -> Value {
    let settings = &endpoint.settings;
    let is_active = endpoint.state == EndpointState::Active;
    json!({
        "uid": settings.uid,
        "url": Some(&settings.url).filter(|url| !url.is_empty()).map(|url| chat_url::audited(secret_url, url)),
        "profile": endpoint.profile,
        "description": settings.description,
        "eventTypes": settings.event_types,
        "filter": settings.filter,
        "headers": settings.headers.keys().collect::<Vec<_>>(),
        "auth": settings.auth.as_deref().map(AuthView::of),
        "tls": settings.tls.as_deref().map(TlsView::of),
        "rateLimit": settings.rate_limit,
        "maxInFlight": settings.max_in_flight,
        "ordered": settings.ordered,
        "status": if is_active { EndpointStatus::Active } else { EndpointStatus::Disabled },
        "overlapUntil": endpoint.secrets.previous.as_ref().map(|(_, until)| until),
    })
}
