//! All that follows from an attempt, for its delivery and for its endpoint.

use super::{failing_warning, parse_retry_after};
use crate::model::{Attempt, Consequences, DisabledReason, EndpointNews, EndpointState, FailingRun, NextStep, Now};
use crate::model::{Period, Profile, Progress, Reaction, Reason, RetryAfter, Serial, Time};

const JITTER: f64 = 0.1;
/// From this try on, a short Retry-After no longer hurries a delivery to its dead letter.
const SCHEDULE_IS_FLOOR_FROM: u32 = 4;
const FAILURES_BEFORE_DISABLING: u32 = 5;
/// How often a delivery that was sent too fast is retried without using up a try. There is a limit, since a
/// payload that the receiver can never take must still end as a dead letter.
const MOST_SPARED: u32 = 5;

/// An attempt, and how things stand when it is recorded.
pub struct Circumstances<'a> {
    pub attempt: &'a Attempt,
    pub retry_after: Option<&'a str>,
    /// The delivery's position when the attempt began.
    pub position: Serial,
    /// The receiver is taking other deliveries, and refused this one because too many came at once.
    pub was_sent_too_fast: bool,
    pub delivery: Progress,
    pub profile: &'a Profile,
    /// The endpoint's URL or credentials have changed since the attempt began.
    pub has_new_reach: bool,
    pub state: EndpointState,
    pub run: FailingRun,
    pub now: Now,
    /// For the jitter: uniform in -1..=1. The caller draws it, so that `consequences` stays pure.
    pub luck: f64,
}

/// Standard Webhooks advises a sender to slow down at these.
pub fn signals_overload(status: Option<u16>) -> bool {
    matches!(status, Some(429 | 502 | 504))
}

pub fn consequences(given: &Circumstances<'_>) -> Consequences {
    let Circumstances { attempt, delivery, run, has_new_reach, .. } = *given;
    let nothing = Consequences { next: NextStep::Unchanged, run, pause: None, disable: None, news: None };
    let again_at_once = NextStep::Retry { after: Period::ZERO, tries: delivery.tries, spared: delivery.spared };

    if attempt.succeeded() {
        if has_new_reach {
            return Consequences { next: NextStep::Delivered, ..nothing };
        }
        let news = run.owes_recovery.then_some(EndpointNews::Recovered);
        return Consequences { next: NextStep::Delivered, run: FailingRun::default(), news, ..nothing };
    }

    let is_unrendered = attempt.reason == Some(Reason::RenderFailed);
    let says_nothing_of_the_receiver = has_new_reach || is_unrendered || attempt.reason == Some(Reason::CutShort);
    // While our own proxy is down, a delivery follows its schedule, but its endpoint is not failing.
    let is_our_fault = attempt.reason.is_some_and(Reason::is_senders_fault);
    let for_endpoint = if says_nothing_of_the_receiver || is_our_fault { nothing } else { given.for_endpoint() };
    let was_replayed_meanwhile = delivery.position != given.position;
    // A disabled endpoint keeps its deliveries. This one uses up no try, and is due once the endpoint is enabled.
    let is_held = for_endpoint.disable.is_some() || given.reaction() == Reaction::Disable;
    let next = if delivery.state.is_finished() {
        NextStep::Unchanged
    } else if is_unrendered && !was_replayed_meanwhile {
        // The same event and template would fail again.
        NextStep::DeadLetter
    } else if says_nothing_of_the_receiver || was_replayed_meanwhile || is_held {
        again_at_once
    } else {
        given.for_delivery(for_endpoint.pause)
    };
    Consequences { next, ..for_endpoint }
}

impl Circumstances<'_> {
    fn reaction(&self) -> Reaction {
        self.attempt.status.map_or(Reaction::Retry, |status| self.profile.reaction(status))
    }

    /// What a failure means for the endpoint.
    fn for_endpoint(&self) -> Consequences {
        let now = self.now.time;
        // A run cannot begin in the future, but a clock that was fast can make it seem to.
        let since = self.run.since.map_or(now, |since| since.min(now));
        let run = FailingRun { since: Some(since), failures: self.run.failures.saturating_add(1), ..self.run };
        let pause = self.profile.asked_pause(self.attempt.status, self.retry_after, now);
        let failure = Consequences { next: NextStep::Unchanged, run, pause, disable: None, news: None };
        if self.state != EndpointState::Active {
            return failure;
        }
        if self.reaction() == Reaction::Disable {
            let news = if self.attempt.status == Some(404) { EndpointNews::NotFound } else { EndpointNews::Gone };
            return Consequences { disable: Some(DisabledReason::Gone), news: Some(news), ..failure };
        }
        if self.has_failed_too_long(since, run.failures) {
            let news = Some(EndpointNews::FailedTooLong { since });
            return Consequences { disable: Some(DisabledReason::Failing), news, ..failure };
        }
        match failing_warning(self.profile, run, now) {
            Some((news, run)) => Consequences { news: Some(news), run, ..failure },
            None => failure,
        }
    }

    fn has_failed_too_long(&self, since: Time, failures: u32) -> bool {
        let failed_for = self.now.time - self.run.paused - since;
        let is_past_limit = self.profile.disable_after.is_some_and(|limit| failed_for >= limit);
        is_past_limit && failures >= FAILURES_BEFORE_DISABLING && self.now.is_trusted
    }

    /// What a failure means for the delivery, by its schedule.
    fn for_delivery(&self, asked_pause: Option<Period>) -> NextStep {
        let Progress { tries, spared, .. } = self.delivery;
        if self.reaction() == Reaction::Fail {
            return NextStep::DeadLetter;
        }
        // Profiles with another Retry-After rule follow published schedules, which count every attempt.
        let may_spare = self.profile.retry_after == RetryAfter::AnyFailure && spared < MOST_SPARED;
        if let Some(&first_delay) = self.profile.retry.first().filter(|_| self.was_sent_too_fast && may_spare) {
            return NextStep::Retry { after: self.jittered(first_delay), tries, spared: spared + 1 };
        }
        let Some(&delay) = self.profile.retry.get(tries as usize) else { return NextStep::DeadLetter };
        let after = match asked_pause {
            Some(asked) if tries + 1 >= SCHEDULE_IS_FLOOR_FROM => asked.max(delay),
            Some(asked) => asked,
            None => self.jittered(delay),
        };
        NextStep::Retry { after, tries: tries + 1, spared }
    }

    fn jittered(&self, delay: Period) -> Period {
        let shortest = self.profile.retry.iter().copied().fold(delay, Period::min);
        let longest = self.profile.retry.iter().copied().fold(delay, Period::max);
        Period((delay.0 as f64 * (1.0 + JITTER * self.luck)).round() as i64).clamp(shortest, longest)
    }
}

impl Profile {
    pub(super) fn reaction(&self, status: u16) -> Reaction {
        match status {
            404 => self.on_not_found,
            410 => self.on_gone,
            429 => Reaction::Retry,
            400..=499 => self.on_client_error,
            _ => Reaction::Retry,
        }
    }

    /// How long an answer's Retry-After asks for, if this profile obeys it.
    pub fn asked_pause(&self, status: Option<u16>, retry_after: Option<&str>, now: Time) -> Option<Period> {
        let obeys = match self.retry_after {
            RetryAfter::AnyFailure => true,
            RetryAfter::On429 => status == Some(429),
            RetryAfter::Ignored => false,
        };
        parse_retry_after(retry_after.filter(|_| obeys)?, now)
    }
}

#[cfg(test)]
mod tests;
