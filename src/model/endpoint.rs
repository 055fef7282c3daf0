//! An endpoint: where events go, which ones, and how fast.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::{Auth, EndpointId, Filter, Owner, Profile, Scope, SteadyTime, Time, Tls, TypePattern};

// Not `Debug`: the URL and the headers must never reach a log.
#[derive(Clone)]
pub struct Endpoint {
    pub id: EndpointId,
    pub owner: Owner,
    pub kind: EndpointKind,
    pub profile: String,
    pub state: EndpointState,
    /// Set by a receiver's Retry-After.
    pub paused_until: Option<SteadyTime>,
    pub settings: Settings,
    pub secrets: Secrets,
    pub created_at: Time,
    pub updated_at: Time,
}

/// An endpoint with its profile: all that sending to it needs.
#[derive(Clone)]
pub struct Recipient {
    pub endpoint: Endpoint,
    pub profile: Arc<Profile>,
}

impl Recipient {
    /// The lower of the endpoint's limit and the profile's.
    pub fn rate_limit(&self) -> Option<f64> {
        self.endpoint.settings.rate_limit.into_iter().chain(self.profile.rate_limit).reduce(f64::min)
    }
}

/// `webhooks.*` manages a project's single destination, and `endpoints.*` the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EndpointKind {
    Regular,
    /// Nothing is sent to it: its receiver fetches its deliveries.
    Pull,
    Destination,
}

impl EndpointKind {
    /// What `endpoints.*` manages.
    pub const LISTED: &[Self] = &[Self::Regular, Self::Pull];

    pub fn is_listed(self) -> bool {
        Self::LISTED.contains(&self)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndpointState {
    Active,
    /// Deliveries are still made, and held.
    Disabled(DisabledReason),
    /// Switched off for good, unless it is saved anew. It gets nothing and keeps its history.
    Retired,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DisabledReason {
    Manual,
    Gone,
    Failing,
}

/// Custom headers by lower-case name.
pub type Headers = BTreeMap<String, String>;

/// What a maintainer chooses. Stored as JSON, so a renamed member needs a migration.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// Empty for a pull endpoint.
    pub url: String,
    pub description: Option<String>,
    pub event_types: Vec<TypePattern>,
    pub filter: Filter,
    pub headers: Headers,
    pub rate_limit: Option<f64>,
    pub max_in_flight: u32,
    pub ordered: bool,
    /// The application's own name for it, which no other endpoint of its owner has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth: Option<Arc<Auth>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Arc<Tls>>,
    #[serde(default, skip_serializing_if = "SavedByLink::is_neither")]
    pub saved_by_link: SavedByLink,
    /// Kept only for an endpoint with a `uid`, so that `apply` cannot bring one back.
    #[serde(default, skip_serializing_if = "FormerSecrets::is_empty")]
    pub former_secrets: FormerSecrets,
    /// Whether it has ever had a profile whose URLs are secret, and one whose URLs are not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub had_secret_url: bool,
}

/// Hashes of the latest secrets that rotations have replaced, oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FormerSecrets(Vec<String>);

impl FormerSecrets {
    const MOST: usize = 32;

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn hash(secret: &str) -> String {
        hex::encode(super::digest(&[Some(secret)]))
    }

    pub fn contains(&self, secret: &str) -> bool {
        self.0.contains(&Self::hash(secret))
    }

    pub fn add(&mut self, secret: &str) {
        self.0.push(Self::hash(secret));
        self.0.drain(..self.0.len().saturating_sub(Self::MOST));
    }
}

/// Which of an endpoint's URLs a link's user chose. Those get nothing from `network.allow`.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedByLink {
    pub url: bool,
    pub token_url: bool,
}

impl SavedByLink {
    fn is_neither(&self) -> bool {
        !self.url && !self.token_url
    }
}

impl Settings {
    pub const DEFAULT_MAX_IN_FLIGHT: u32 = 32;
    /// For one endpoint, and for the whole daemon, since each attempt in flight may take a thread.
    pub const MOST_IN_FLIGHT: u32 = 4096;

    pub fn new(url: String) -> Self {
        Self {
            url,
            description: None,
            event_types: Vec::new(),
            filter: Filter::default(),
            headers: Headers::new(),
            rate_limit: None,
            max_in_flight: Self::DEFAULT_MAX_IN_FLIGHT,
            ordered: false,
            uid: None,
            auth: None,
            tls: None,
            saved_by_link: SavedByLink::default(),
            former_secrets: FormerSecrets::default(),
            had_secret_url: false,
        }
    }

    /// Failures say nothing of a receiver once it is reached otherwise. Custom headers often hold its credentials.
    pub fn has_same_reach(&self, other: &Self) -> bool {
        (&self.url, &self.auth, &self.tls, &self.headers) == (&other.url, &other.auth, &other.tls, &other.headers)
    }

    /// No types stand for all but the notifications.
    pub fn subscribes_to(&self, kind: &str) -> bool {
        match self.event_types.as_slice() {
            [] => !kind.starts_with(super::NOTIFICATION_PREFIX),
            patterns => patterns.iter().any(|pattern| pattern.matches(kind)),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Secrets {
    pub current: SecretString,
    /// The secret before the last rotation, and when it stops signing.
    pub previous: Option<(SecretString, Time)>,
}

impl Secrets {
    pub fn only(current: SecretString) -> Self {
        Self { current, previous: None }
    }

    pub fn overlap(&self, now: Time) -> Option<&(SecretString, Time)> {
        self.previous.as_ref().filter(|(_, until)| now < *until)
    }
}

impl Endpoint {
    pub fn new(
        id: EndpointId,
        owner: Owner,
        profile: &str,
        settings: Settings,
        secret: SecretString,
        now: Time,
    ) -> Self {
        Self {
            id,
            owner,
            kind: EndpointKind::Regular,
            profile: profile.to_owned(),
            state: EndpointState::Active,
            paused_until: None,
            settings,
            secrets: Secrets::only(secret),
            created_at: now,
            updated_at: now,
        }
    }

    /// Whether the dispatcher makes attempts for it.
    pub fn is_sent_to(&self) -> bool {
        self.state == EndpointState::Active && self.kind != EndpointKind::Pull
    }

    /// Every endpoint waits under a pause of its owner, or of a scope around that. A workspace's endpoint also leaves
    /// out the projects that are paused. The instance's does not, since no tenant may hold back the operators' alerts.
    pub fn obeys_project_pauses(&self) -> bool {
        matches!(self.owner.scope, Scope::Workspace(_))
    }

    /// Whether it gets the operators' alerts.
    pub fn belongs_to_instance(&self) -> bool {
        self.owner.scope == Scope::Instance
    }

    pub fn disabled_reason(&self) -> Option<DisabledReason> {
        match self.state {
            EndpointState::Disabled(reason) => Some(reason),
            EndpointState::Active | EndpointState::Retired => None,
        }
    }
}
