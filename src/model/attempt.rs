//! What became of a delivery and of each try at it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryStatus {
    Pending,
    Held,
    Delivered,
    Failed,
}

/// Why an attempt got no answer.
// Only the kind is kept: a library's error text can hold the URL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Dns,
    Blocked,
    Connect,
    Tls,
    Timeout,
    Protocol,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// Counts from 1, and goes on through replays.
    pub number: u32,
    pub at: Time,
    pub duration_ms: u32,
    /// The HTTP status, if the receiver answered.
    pub status: Option<u16>,
    /// Why there was no answer.
    pub error: Option<Fault>,
    /// The first 1 KiB of a failure's body.
    pub response: Option<String>,
}

impl Attempt {
    pub fn succeeded(&self) -> bool {
        matches!(self.status, Some(200..=299))
    }
}
