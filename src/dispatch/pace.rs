//! Whether a receiver answers at once, so that its attempts take turns in the [crew](super::crew).

use std::time::Duration;

use crate::model::{Period, Time};

/// One answer within this shows that a receiver answers at once: under load, most also wait for the processor.
const QUICK: Duration = Duration::from_millis(1);
const QUICK_LASTS: Period = Period::seconds(10);
const LATE: Duration = Duration::from_millis(30);
/// First attempts include a handshake, so a receiver that may be quick is taken to be for this long.
const TRIAL_LASTS: Period = Period(250);

#[derive(Default)]
pub struct Pace {
    /// `None` until the trial begins.
    quick_until: Option<Time>,
    /// This only suspends the turns: without them the workers thrash, and no answer could earn them again.
    was_late: bool,
}

impl Pace {
    /// `answered_in` leaves out the lookup, and is `None` if no answer came.
    pub fn note(&mut self, answered_in: Option<Duration>, now: Time) {
        let in_time = answered_in.filter(|time| *time < LATE);
        self.was_late = in_time.is_none();
        match in_time {
            Some(time) if time < QUICK => self.quick_until = Some(now + QUICK_LASTS),
            Some(_) => _ = self.quick_until.get_or_insert(now + TRIAL_LASTS),
            None => {}
        }
    }

    pub fn takes_turns(&self, now: Time) -> bool {
        !self.was_late && self.quick_until.is_some_and(|end| now < end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the receiver takes turns after each of these answers: when it came, and in how many milliseconds.
    fn turns_after<const N: usize>(answers: [(i64, Option<u64>); N]) -> [bool; N] {
        let mut pace = Pace::default();
        answers.map(|(at, millis)| {
            pace.note(millis.map(Duration::from_millis), Time(at));
            pace.takes_turns(Time(at))
        })
    }

    #[test]
    fn a_quick_receiver_gets_its_turns_back_after_a_stall() {
        let answers = [(0, Some(0)), (500, Some(40)), (510, Some(20)), (520, None), (530, Some(20))];
        assert_eq!(turns_after(answers), [true, false, true, false, true]);
    }

    #[test]
    fn a_slow_handshake_puts_off_the_trial_which_comes_once() {
        let answers = [(0, Some(60)), (500, Some(5)), (600, Some(5)), (800, Some(5)), (900, Some(5))];
        assert_eq!(turns_after(answers), [false, true, true, false, false]);
    }

    #[test]
    fn a_receiver_that_is_no_longer_quick_loses_its_turns() {
        assert_eq!(turns_after([(0, Some(0)), (9_000, Some(5)), (11_000, Some(5))]), [true, true, false]);
    }
}
