//! What the dispatcher has learnt of an endpoint's receiver. It outlasts the endpoint's lane.

use super::pace::Pace;
use super::window::Window;
use crate::model::{Attempt, Fault, Period, SteadyTime};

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
    pub window: Window,
    pub pace: Pace,
    /// About the longest of its recent answers.
    usual_time: Period,
}

impl Reputation {
    pub fn untried(now: SteadyTime) -> Self {
        Self {
            standing: Standing::Untried,
            heard_at: now,
            window: Window::default(),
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

    pub fn answered_in(&mut self, time: Period) {
        self.standing = Standing::Answering;
        self.usual_time = time.max(Period(self.usual_time.0 * 15 / 16));
        self.window.reopen();
    }

    pub fn timed_out(&mut self) {
        self.standing = Standing::Hanging;
        self.window.close();
    }
}
