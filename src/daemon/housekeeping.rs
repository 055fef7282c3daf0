//! Removing rows: those of what was deleted, and those that are old.

use crate::Result;
use crate::clock::SWEEP_INTERVAL;
use crate::operations::App;
use crate::store::Topic;
use crate::wakeup::Wakeup;

/// Runs at the start, each minute, and when something was deleted.
pub fn run(app: &App, wakeup: &Wakeup) {
    app.store.wake_on(Topic::Deletion, wakeup);
    let steps: [(&str, &dyn Fn() -> Result<()>); 3] = [
        ("deletion", &|| app.store.clear_deleted()),
        ("retention", &|| expire(app)),
        ("giving space back", &|| app.store.shrink()),
    ];
    wakeup.repeat(SWEEP_INTERVAL.min(app.retention.duration()), || super::background::take_steps(app, wakeup, &steps));
}

fn expire(app: &App) -> Result<()> {
    let now = app.clock.read();
    if now.is_trusted { app.store.expire(app.retention, now) } else { Ok(()) }
}
