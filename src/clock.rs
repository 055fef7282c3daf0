//! The time of day, and what keeps a wrong one from doing harm.
//!
//! Each reading is compared with the time since boot, which nobody can set. A step backwards is
//! added to [`SteadyTime`], so that waits go on as before. A long jump forwards makes the clock
//! distrusted for a day, and nothing expires meanwhile. As far as that jump only undoes steps
//! backwards, as when a machine boots in 1970 and then learns the time, steady time ignores it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use crate::model::{ClockState, Now, Period, SteadyTime, Time};

/// How often the safety nets and the housekeeping run.
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// A smaller difference is drift, or the gap between reading the two clocks.
const SMALLEST_STEP: Period = Period::seconds(1);
const LONGEST_TRUSTED_JUMP: Period = Period::days(1);
const DISTRUST_LASTS: Period = Period::days(1);

#[derive(Clone, Default)]
pub struct Clock(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Zero outside tests and the demo.
    test_offset: AtomicI64,
    /// Zero outside tests and the demo.
    test_uptime: AtomicI64,
    state: Mutex<State>,
    listeners: Mutex<Vec<Box<dyn Fn() + Send>>>,
}

#[derive(Default)]
struct State {
    /// How far steady time is ahead of the clock.
    ahead_by: Period,
    /// The steady time of the boot, as the last reading gave it.
    booted_at: Option<SteadyTime>,
    distrusted_until: Option<SteadyTime>,
    /// A jump while running that nobody has been told of.
    unreported_jump: Option<Period>,
}

impl State {
    /// Takes in a reading that should have been `expected`, and returns how far off it was.
    fn compare(&mut self, time: Time, expected: SteadyTime) -> Period {
        let steady = SteadyTime(time.0 + self.ahead_by.0);
        let step = steady - expected;
        if step.0 <= -SMALLEST_STEP.0 {
            self.ahead_by.0 -= step.0;
        }
        if step > LONGEST_TRUSTED_JUMP {
            self.distrusted_until = Some(steady + DISTRUST_LASTS);
        }
        step
    }

    /// Like [`State::compare`], while running. Only then is it known that no time passed in a jump.
    fn observe(&mut self, time: Time, expected: SteadyTime) -> Period {
        let step = self.compare(time, expected);
        if step > LONGEST_TRUSTED_JUMP {
            let undone = step.min(self.ahead_by);
            self.ahead_by.0 -= undone.0;
            self.distrusted_until = self.distrusted_until.map(|until| until - undone);
            self.unreported_jump = Some(step);
        }
        step
    }
}

impl Clock {
    /// The time of day alone.
    pub fn now(&self) -> Time {
        let system = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        Time(system + self.0.test_offset.load(Ordering::Relaxed))
    }

    /// The time since the machine's boot, which no step of the clock changes.
    pub fn uptime(&self) -> Period {
        let time = clock_gettime(ClockId::Boottime);
        Period(time.tv_sec * 1000 + time.tv_nsec / 1_000_000 + self.0.test_uptime.load(Ordering::Relaxed))
    }

    /// The time of day and the steady time. This is where a step is noticed.
    pub fn read(&self) -> Now {
        let mut state = self.0.state.lock();
        let time = self.now();
        let uptime = self.uptime();
        let step = match state.booted_at {
            Some(booted_at) => state.observe(time, booted_at + uptime),
            None => Period::ZERO,
        };
        let steady = SteadyTime(time.0 + state.ahead_by.0);
        state.booted_at = Some(steady - uptime);
        let is_trusted = state.distrusted_until.is_none_or(|until| until <= steady);
        drop(state);
        if step.0.abs() >= SMALLEST_STEP.0 {
            self.0.listeners.lock().iter().for_each(|listener| listener());
        }
        Now { time, steady, is_trusted }
    }

    /// Goes on from where the last run left off.
    pub fn resume(&self, saved: ClockState) {
        self.0.listeners.lock().clear();
        let mut state =
            State { ahead_by: saved.ahead_by, distrusted_until: saved.distrusted_until, ..State::default() };
        let gap = saved.seen_at.map_or(Period::ZERO, |seen_at| state.compare(self.now(), seen_at));
        *self.0.state.lock() = state;
        let now = self.read();
        if gap > LONGEST_TRUSTED_JUMP {
            tracing::warn!(
                hours = gap.0 / Period::hours(1).0,
                "the clock is over a day past the last run; in case it is wrong, nothing expires for 24 hours"
            );
        } else if let Some(until) = saved.distrusted_until.filter(|_| !now.is_trusted) {
            let until = now.time_at(until);
            tracing::warn!(%until, "the clock jumped ahead before this start; in case it is wrong, nothing expires yet");
        }
    }

    /// What the next run must know.
    pub fn state(&self, now: Now) -> ClockState {
        let distrusted_until = self.0.state.lock().distrusted_until;
        ClockState { ahead_by: now.ahead_by(), seen_at: Some(now.steady), distrusted_until }
    }

    /// A jump of over a day while running. Each is returned once.
    pub fn take_jump(&self) -> Option<Period> {
        self.0.state.lock().unreported_jump.take()
    }

    /// For threads that sleep until a time. `listener` must not block or read the clock.
    pub fn on_step(&self, listener: impl Fn() + Send + 'static) {
        self.0.listeners.lock().push(Box::new(listener));
    }

    /// Sets the clock forwards or backwards, so that tests can cover days at once.
    pub fn step(&self, millis: i64) {
        self.0.test_offset.fetch_add(millis, Ordering::Relaxed);
        self.read();
    }

    /// For tests. Unlike a step, this looks as if the time had really passed.
    pub fn pass(&self, millis: i64) {
        let _no_reading_meanwhile = self.0.state.lock();
        self.0.test_uptime.fetch_add(millis, Ordering::Relaxed);
        self.0.test_offset.fetch_add(millis, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YEAR: i64 = Period::days(365).0;

    #[test]
    fn steady_time_follows_the_clock_forwards_and_never_backwards() {
        let clock = Clock::default();
        let start = clock.read();
        clock.step(YEAR);
        clock.step(-YEAR);
        let end = clock.read();
        assert!(end.time - start.time < Period::hours(1));
        assert!(end.steady - start.steady >= Period(YEAR - 5));
    }

    #[test]
    fn steady_time_ignores_a_clock_that_was_behind_and_is_corrected() {
        let clock = Clock::default();
        let start = clock.read();
        clock.step(-YEAR);
        clock.step(YEAR);
        let end = clock.read();
        assert!(end.steady - start.steady < Period::hours(1) && !end.is_trusted);
        clock.step(Period::hours(13).0);
        clock.step(Period::hours(13).0);
        assert!(clock.read().is_trusted);
    }

    #[test]
    fn a_long_jump_is_distrusted_for_a_day_even_across_a_restart() {
        let clock = Clock::default();
        clock.read();
        clock.step(Period::hours(23).0);
        assert!(clock.read().is_trusted && clock.take_jump().is_none());
        clock.step(YEAR);
        assert!(clock.take_jump().is_some() && clock.take_jump().is_none());
        clock.resume(clock.state(clock.read()));
        for is_trusted in [false, true] {
            clock.step(Period::hours(13).0);
            assert_eq!(clock.read().is_trusted, is_trusted);
        }
    }
}
