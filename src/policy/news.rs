//! When people are told about an endpoint, and in what words.

use crate::model::{DeadLetterReport, Endpoint, EndpointNews, FailingRun, NotificationKind, Period, Profile};
use crate::model::{SteadyTime, TenantId, Time};

const WARN_AFTER: Period = Period::hours(1);
/// Longer than a day, since a pull endpoint's client may be a nightly job.
pub const UNFETCHED_AFTER: Period = Period::days(2);
pub const DIGEST_INTERVAL: Period = Period::hours(1);

/// The warning that is due for this run, if one is, with the run as it then stands.
pub fn failing_warning(profile: &Profile, run: FailingRun, now: Time) -> Option<(EndpointNews, FailingRun)> {
    let since = run.since.filter(|_| !run.warned)?;
    let halfway = profile.disable_after.map_or(WARN_AFTER, |limit| Period(limit.0 / 2));
    let news = EndpointNews::Failing { since, may_be_disabled: profile.disable_after.is_some() };
    (now - since >= WARN_AFTER.min(halfway)).then_some((news, FailingRun { warned: true, owes_recovery: true, ..run }))
}

/// The first dead letter is reported at once, and later ones at most once an hour.
pub fn dead_letter_digest(report: DeadLetterReport, now: SteadyTime) -> Option<(EndpointNews, DeadLetterReport)> {
    let is_due = report.unreported > 0 && now - report.reported_at >= DIGEST_INTERVAL;
    let news = EndpointNews::DeadLetters { count: report.unreported };
    is_due.then_some((news, DeadLetterReport { reported_at: now, unreported: 0 }))
}

impl EndpointNews {
    pub fn kind(self) -> NotificationKind {
        match self {
            Self::Failing { .. } | Self::Unfetched => NotificationKind::EndpointFailing,
            Self::Recovered => NotificationKind::EndpointRecovered,
            Self::Gone | Self::NotFound | Self::FailedTooLong { .. } => NotificationKind::EndpointDisabled,
            Self::DeadLetters { .. } => NotificationKind::DeliveryFailed,
        }
    }

    /// It may go to a chat tool, so it holds ids only, and none that could be read as a mention or a link.
    pub fn text(self, endpoint: &Endpoint) -> String {
        let is_plain = |id: &&TenantId| id.as_str().chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let owner = match (&endpoint.owner.project_id, &endpoint.owner.workspace_id) {
            (Some(project), _) => Some(project).filter(is_plain).map(|id| format!(" of project {id}")),
            (None, workspace) => workspace.as_ref().filter(is_plain).map(|id| format!(" of workspace {id}")),
        };
        format!("Endpoint {}{} {}", endpoint.id, owner.unwrap_or_default(), self.predicate())
    }

    fn predicate(self) -> String {
        const HELD: &str = "Its deliveries are held until it is enabled again.";
        match self {
            Self::Failing { since, may_be_disabled: true } => {
                format!("has failed every attempt since {since}, and will be disabled if that goes on.")
            }
            Self::Failing { since, may_be_disabled: false } => format!("has failed every attempt since {since}."),
            Self::Unfetched => {
                "has a delivery that has waited two days for its receiver to fetch and acknowledge it.".to_owned()
            }
            Self::Recovered => "is taking deliveries again.".to_owned(),
            Self::Gone => format!("was disabled because it answered 410 Gone. {HELD}"),
            Self::NotFound => format!("was disabled because it answered 404 Not Found. {HELD}"),
            Self::FailedTooLong { since } => {
                format!("was disabled because every attempt since {since} has failed. {HELD}")
            }
            Self::DeadLetters { count: 1 } => {
                "has a delivery that failed for good. It is not retried unless it is replayed.".to_owned()
            }
            Self::DeadLetters { count } => {
                format!("has {count} deliveries that failed for good. They are not retried unless they are replayed.")
            }
        }
    }
}
