//! A profile is an endpoint's wire format and retry policy, as data.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Period, Template};

/// A wire format and a retry policy.
// Derived profiles are stored in this form, so a renamed member needs a migration.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub name: String,
    /// Null for the built-in profiles.
    pub extends: Option<String>,
    /// Whether new endpoints and links get it.
    #[serde(rename = "default", default)]
    pub is_default: bool,
    pub scheme: Scheme,
    /// What the HMAC is taken of, such as `{id}.{timestamp}.{body}`.
    pub signed_content: String,
    pub encoding: Encoding,
    /// What goes before each encoded HMAC.
    pub signature_prefix: String,
    pub id_header: String,
    pub signature_header: String,
    pub timestamp_header: Option<String>,
    pub type_header: Option<String>,
    /// Null for `hooklite/<version>`.
    pub user_agent: Option<String>,
    pub envelope: Envelope,
    /// Set if the envelope is `template`.
    pub template: Option<Template>,
    pub resource_url: Option<String>,
    pub timeout: Period,
    /// The delay before each attempt after the first.
    pub retry: Vec<Period>,
    /// The most attempts a second to one endpoint, whatever its own limit.
    pub rate_limit: Option<f64>,
    /// What a 410 leads to.
    pub on_gone: Reaction,
    /// What a 404 leads to.
    pub on_not_found: Reaction,
    /// What any other 4xx but 429 leads to.
    pub on_client_error: Reaction,
    pub retry_after: RetryAfter,
    /// How long the old secret signs after a rotation. Null if receivers expect one signature.
    pub overlap: Option<Period>,
    /// Null if endpoints are never disabled for failing.
    pub disable_after: Option<Period>,
    /// Whether URLs must use port 443 and have no query.
    pub plain_url: bool,
    /// Whether the start of a failure's body is kept.
    pub keeps_responses: bool,
    /// Whether an endpoint's URL is a credential, as a chat service's is. Viewers then see only its host.
    #[serde(default)]
    pub secret_url: bool,
}

impl Profile {
    pub fn is_builtin(&self) -> bool {
        self.extends.is_none()
    }

    /// Whether its body is a chat message that we write.
    pub fn is_chat(&self) -> bool {
        self.envelope.is_chat()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reaction {
    Retry,
    Fail,
    Disable,
}

/// Which answers' Retry-After is obeyed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RetryAfter {
    AnyFailure,
    On429,
    Ignored,
}

/// How the secret becomes a key, and how the signature header is laid out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Scheme {
    /// Standard Webhooks: signatures between spaces, keyed by the secret's decoded bytes.
    Standard,
    /// The same, keyed by the secret's text.
    StandardText,
    /// One signature, keyed by the secret's text.
    BodyHex,
    /// `t=<unix>` and the signatures between commas, keyed by the secret's text.
    TimestampedHex,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Hex,
    Base64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Envelope {
    Standard,
    Versioned,
    Thin,
    Ticket,
    Raw,
    Template,
    Slack,
    Discord,
    Teams,
}

/// All that a body depends on besides its event. Each delivery stores its own, so that its bytes
/// stay the same when the profile, a summary or `public_url` changes.
#[derive(Debug, Clone)]
pub struct Format {
    pub envelope: Envelope,
    pub resource_url: Option<String>,
    /// The body's template, or a chat message's summary.
    pub template: Option<Template>,
}

impl Envelope {
    pub fn is_chat(self) -> bool {
        matches!(self, Self::Slack | Self::Discord | Self::Teams)
    }
}
