//! The time of day, passed in so that tests can cover days of retries at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;

use crate::model::Time;

/// How often the safety nets and the housekeeping run.
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// The system's clock plus an offset, which is zero outside tests.
#[derive(Clone, Default)]
pub struct Clock(Arc<Offset>);

#[derive(Default)]
struct Offset {
    millis: AtomicI64,
    changed: Notify,
}

impl Clock {
    pub fn now(&self) -> Time {
        let system = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        Time(system + self.0.millis.load(Ordering::Relaxed))
    }

    /// Moves the clock forwards or backwards.
    pub fn step(&self, millis: i64) {
        self.0.millis.fetch_add(millis, Ordering::Relaxed);
        self.0.changed.notify_one();
    }

    /// Completes after a [`Clock::step`], for the one task that sleeps until a time of day.
    pub(crate) async fn stepped(&self) {
        self.0.changed.notified().await;
    }
}
