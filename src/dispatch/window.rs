//! How many attempts one receiver gets at once.
//!
//! More at once help only a receiver that serves them side by side. One that queues them answers later and later,
//! until attempts time out. So a window grows only by answers that are about as quick as under a light load.

use super::lane::Limits;
use crate::model::Settings;

/// The size for a receiver that has not succeeded yet. So many at once are a light load.
const FIRST_SIZE: u32 = 4;
/// Each further attempt at once costs both sides a handshake, so a window doubles no faster than this.
const DOUBLING_MILLIS: u32 = 500;
/// The time under a light load is a mean over about this many answers.
const SAMPLES: u8 = 8;
/// An answer is late past this many times that mean, plus the slack. The slack is for our own delays.
const LATE_FACTOR: f32 = 2.0;
const SLACK_MILLIS: f32 = 20.0;
/// The share of the timeout that an answer may take after the window has grown, if the receiver queues its requests.
const SHARE_OF_TIMEOUT: f32 = 0.9;

pub struct Window {
    size: u32,
    /// The time that answers have taken since it last grew.
    busy_millis: u32,
    /// The mean time of an answer under a light load, and how many answers that rests on.
    light_millis: f32,
    samples: u8,
    late_in_a_row: u32,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: FIRST_SIZE, busy_millis: 0, light_millis: 0.0, samples: 0, late_in_a_row: 0 }
    }
}

impl Window {
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Notes a success that took `millis`, and began as one of `at_once`.
    pub fn measure(&mut self, millis: u32, at_once: u32) {
        if at_once <= FIRST_SIZE {
            self.samples = (self.samples + 1).min(SAMPLES);
            self.light_millis += (millis as f32 - self.light_millis) / f32::from(self.samples);
        }
    }

    /// For a success while others were waiting for the window.
    pub fn adjust(&mut self, millis: u32, at_once: u32, limits: &Limits) {
        if millis as f32 > LATE_FACTOR * self.light_millis + SLACK_MILLIS {
            self.late_in_a_row += 1;
            // A receiver that has only become slower is measured anew at the first size, and then grows again.
            if self.late_in_a_row >= self.size {
                self.late_in_a_row = 0;
                self.size = (self.size / 2).max(FIRST_SIZE);
            }
            return;
        }
        self.late_in_a_row = 0;
        // Late answers come a whole window after the growth that caused them, which may be past the timeout.
        let millis_if_queued = millis as f32 * (self.size + 1) as f32 / at_once as f32;
        if limits.timeout.is_some_and(|timeout| millis_if_queued > SHARE_OF_TIMEOUT * timeout.0 as f32) {
            return;
        }
        self.busy_millis += millis.clamp(1, DOUBLING_MILLIS);
        if self.busy_millis >= DOUBLING_MILLIS {
            self.busy_millis -= DOUBLING_MILLIS;
            self.size = (self.size + 1).min(limits.max_in_flight.unwrap_or(Settings::MOST_IN_FLIGHT).max(FIRST_SIZE));
        }
    }

    /// After a timeout.
    pub fn close(&mut self) {
        self.size = 1;
    }

    /// After any answer.
    pub fn reopen(&mut self) {
        self.size = self.size.max(FIRST_SIZE);
    }
}
