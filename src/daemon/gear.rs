//! Trades a little latency for throughput, only while the load is heavy.
//!
//! Under load, threads that push each other aside at every wake-up waste a quarter of the CPU.
//! `SCHED_BATCH` ends that, but beside a busy application it adds 20 ms to a lone event.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::kernel;

const SAMPLE_TIME: Duration = Duration::from_millis(50);
/// Changes to the queue a second. A delivery makes two: one when it is queued, one when it ends.
const HEAVY_LOAD: f64 = 10_000.0;

#[derive(Default)]
pub struct Gear(Mutex<Sample>);

#[derive(Default)]
struct Sample {
    began: Option<Instant>,
    changes: usize,
    is_heavy: bool,
}

impl Gear {
    pub fn count(&self, changes: usize) {
        let mut sample = self.0.lock();
        sample.changes += changes;
        let elapsed = sample.began.get_or_insert_with(Instant::now).elapsed();
        if elapsed < SAMPLE_TIME {
            return;
        }
        let wanted = sample.changes as f64 / elapsed.as_secs_f64() >= HEAVY_LOAD;
        let is_heavy = if wanted == sample.is_heavy || kernel::set_batch_scheduling(wanted).is_ok() {
            wanted
        } else {
            sample.is_heavy
        };
        *sample = Sample { began: Some(Instant::now()), changes: 0, is_heavy };
    }
}
