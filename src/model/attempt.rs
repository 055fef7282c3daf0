//! One request for a delivery, and what came of it.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Fault, Reason, Time};

#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// Counts from 1, and goes on through replays.
    pub number: u32,
    pub at: Time,
    pub duration_ms: u32,
    /// Where it went. Null if its body could not be rendered, or version 0.1 made it.
    pub url: Option<String>,
    /// The HTTP status, if the receiver answered.
    pub status: Option<u16>,
    /// The step that failed, if there was no answer.
    pub error: Option<Fault>,
    /// The cause of `error`.
    pub reason: Option<Reason>,
    /// Where a redirect pointed. It is not followed.
    pub location: Option<String>,
    /// The first 1 KiB of a failure's body.
    pub response: Option<String>,
}

impl Attempt {
    /// What to mend after an answer with this status.
    pub fn advice_for(status: u16) -> Option<&'static str> {
        let advice = match status {
            300..=399 => "Redirects are not followed: give the receiver's final URL.",
            401 | 403 => {
                "The receiver did not let the request in: check the secret that it verifies with, and the credentials."
            }
            404 | 405 => "Nothing takes a POST at this URL: check its path.",
            413 => "The body is larger than the receiver takes: raise its limit.",
            429 => "The receiver wants fewer requests: set a rate limit on the endpoint.",
            500..=599 => "The receiver, or a proxy before it, has a fault: look in its log.",
            _ => return None,
        };
        Some(advice)
    }

    /// One that sent nothing, since its template failed.
    pub fn unrendered(at: Time) -> Self {
        Self {
            number: 1,
            at,
            duration_ms: 0,
            url: None,
            status: None,
            error: Some(Reason::RenderFailed.fault()),
            reason: Some(Reason::RenderFailed),
            location: None,
            response: None,
        }
    }

    pub fn succeeded(&self) -> bool {
        matches!(self.status, Some(200..=299))
    }
}
