//! What the dispatcher has learnt of an endpoint's receiver. It outlasts the endpoint's lane.

use super::pace::Pace;
use crate::model::{Attempt, Fault, Period, Settings, SteadyTime};

/// Attempts at once to a receiver that has not succeeded yet.
const FIRST_WINDOW: u32 = 4;
/// Each further attempt at once costs both sides a handshake, so a window doubles no faster than this.
const DOUBLING_MILLIS: u32 = 500;
/// An attempt is overdue after this many times its receiver's usual time, and never sooner than the floor.
const OVERDUE_FACTOR: i64 = 4;
const OVERDUE_FLOOR: Period = Period(500);
/// A lookup or a connection that fails this late ties up a slot just as a timeout does.
const LATE_FAILURE_MILLIS: u32 = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Standing {
    Answering,
    Untried,
    /// Its last attempt timed out, or is overdue.
    Hanging,
}

impl Standing {
    pub const ALL: [Self; 3] = [Self::Answering, Self::Untried, Self::Hanging];
}

pub struct Reputation {
    pub standing: Standing,
    /// When the last attempt that it answered began. For an untried one, when its first delivery came.
    pub heard_at: SteadyTime,
    /// How many attempts it may have in flight.
    pub window: u32,
    /// The time that attempts have taken since the window last grew.
    busy_millis: u32,
    pub pace: Pace,
    /// About the longest of its recent answers.
    usual_time: Period,
}

impl Reputation {
    pub fn untried(now: SteadyTime) -> Self {
        Self {
            standing: Standing::Untried,
            heard_at: now,
            window: FIRST_WINDOW,
            busy_millis: 0,
            pace: Pace::default(),
            usual_time: Period::ZERO,
        }
    }

    /// For a new URL, or after someone has said that the receiver is mended.
    pub fn reset(&mut self, now: SteadyTime) {
        *self = Self { pace: std::mem::take(&mut self.pace), ..Self::untried(now) };
        self.pace.end_slowing();
    }

    /// `None` unless we know how long the receiver takes.
    pub fn overdue_after(&self) -> Option<Period> {
        (self.standing == Standing::Answering).then(|| Period(self.usual_time.0 * OVERDUE_FACTOR).max(OVERDUE_FLOOR))
    }

    pub fn learn(&mut self, attempt: &Attempt, started_at: SteadyTime, now: SteadyTime) {
        let failed_late = attempt.status.is_none() && attempt.duration_ms >= LATE_FAILURE_MILLIS;
        if attempt.error == Some(Fault::Timeout) || failed_late {
            return self.timed_out();
        }
        self.answered_in(Period(attempt.duration_ms.into()));
        self.heard_at = self.heard_at.max(started_at);
        if attempt.succeeded() {
            self.pace.succeeded(now);
        }
    }

    /// An attempt has succeeded while others were waiting for the window. It gains one for each `DOUBLING_MILLIS`
    /// of attempts' time, so a window that is kept full doubles in about that time at best.
    pub fn widen(&mut self, attempt: &Attempt) {
        self.busy_millis += attempt.duration_ms.clamp(1, DOUBLING_MILLIS);
        if self.busy_millis >= DOUBLING_MILLIS {
            self.busy_millis -= DOUBLING_MILLIS;
            self.window = (self.window + 1).min(Settings::MOST_IN_FLIGHT);
        }
    }

    pub fn answered_in(&mut self, time: Period) {
        self.standing = Standing::Answering;
        self.usual_time = time.max(Period(self.usual_time.0 * 15 / 16));
        self.window = self.window.max(FIRST_WINDOW);
    }

    pub fn timed_out(&mut self) {
        self.standing = Standing::Hanging;
        self.window = 1;
    }
}
