//! The sweep: deletions, retention, giving space back, and watching the disk.

use crate::Result;
use crate::bell::Bell;
use crate::clock::SWEEP_INTERVAL;
use crate::model::Period;
use crate::operations::App;
use crate::store::file::Disk;
use crate::store::{NotificationKind, Store};

/// Sweeps at the start, each minute, and when `bell` says that something was deleted.
pub fn run(app: &App, retention: Period, bell: &Bell) {
    let mut disk_reported = false;
    loop {
        if let Err(error) = watch_disk(app, &mut disk_reported).and(sweep(&app.store, retention)) {
            tracing::warn!(%error, "the sweep did not finish");
        }
        if !bell.wait(SWEEP_INTERVAL.min(retention.duration())) {
            return;
        }
    }
}

fn sweep(store: &Store, retention: Period) -> Result<()> {
    store.clear_deleted()?;
    store.expire(retention)?;
    store.shrink()?;
    store.forget_routes()
}

fn watch_disk(app: &App, reported: &mut bool) -> Result<()> {
    let disk = Disk::of(app.store.path())?;
    if disk.is_nearly_full() && !*reported {
        let text = format!(
            "The disk that holds hooklite's database has only {} MiB free. Publishes will be refused when it is full.",
            disk.free >> 20
        );
        app.store.write(move |tx| tx.notify(NotificationKind::DiskLow, &text))?;
        *reported = true;
    }
    // Half of the free space must suffice, so that hovering at the mark does not report again and again.
    *reported &= Disk { free: disk.free / 2, ..disk }.is_nearly_full();
    Ok(())
}
