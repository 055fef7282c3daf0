//! How an endpoint has been doing, and what an attempt changes of that.

use schemars::JsonSchema;
use serde::Serialize;

use super::{DisabledReason, Period, SteadyTime, Time};

/// Attempts in one hour.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Counts {
    /// The start of the hour.
    pub at: Time,
    pub succeeded: i64,
    pub failed: i64,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// Deliveries that are pending or held.
    pub queued: i64,
    /// Attempts that succeeded in the last 24 hours.
    pub recent_successes: i64,
    /// Attempts that failed in the last 24 hours.
    pub recent_failures: i64,
    /// The first failure since the last success.
    pub failing_since: Option<Time>,
}

/// An unbroken run of failures. The default is that of a healthy endpoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FailingRun {
    pub since: Option<Time>,
    pub failures: u32,
    /// How long sending was paused during it. The receiver had no chance to succeed then.
    pub paused: Period,
    /// `endpoint.failing` was sent for this run.
    pub warned: bool,
    /// It was sent for this run or for one that ended without a success.
    pub owes_recovery: bool,
}

impl FailingRun {
    /// After an enable or a new URL, earlier failures no longer count.
    pub fn restarted(self) -> Self {
        Self { owes_recovery: self.owes_recovery, ..Self::default() }
    }
}

/// When an endpoint's dead letters were last reported, and how many have come since.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DeadLetterReport {
    pub reported_at: SteadyTime,
    pub unreported: u32,
}

/// All that follows from an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Consequences {
    pub next: NextStep,
    pub run: FailingRun,
    /// The receiver asked that nothing be sent for this long.
    pub pause: Option<Period>,
    pub disable: Option<DisabledReason>,
    pub news: Option<EndpointNews>,
}

/// What becomes of the delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NextStep {
    Delivered,
    Retry {
        after: Period,
        tries: u32,
        spared: u32,
    },
    DeadLetter,
    /// It was finished by someone else while the attempt was in flight, and stays so.
    Unchanged,
}

/// What people are told about an endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndpointNews {
    Failing { since: Time, may_be_disabled: bool },
    Unfetched,
    Recovered,
    Gone,
    NotFound,
    FailedTooLong { since: Time },
    DeadLetters { count: u32 },
}
