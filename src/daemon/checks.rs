//! What is checked each minute: the clock, deferred deliveries, the kept counts, the dispatcher's view of the
//! queue, and the notifications that are due with time rather than with an attempt.

use crate::clock::SWEEP_INTERVAL;
use crate::model::{EndpointId, NotificationKind, Period};
use crate::notifier::Notifier;
use crate::operations::App;
use crate::store::{Tx, WRITING_DEFERRED};
use crate::wakeup::Wakeup;
use crate::{Code, Result, policy};

/// An idle daemon notes the time this often, so that the next start can tell a jump from a quiet spell.
const NOTE_WHILE_IDLE: Period = Period::hours(1);
const ENDPOINTS_PER_COMMIT: usize = 100;

/// Runs at the start, each minute, and when the clock steps.
pub fn run(app: &App, wakeup: &Wakeup) {
    let on_step = wakeup.clone();
    app.clock.on_step(move || on_step.wake());
    let steps: [(&str, &dyn Fn() -> Result<()>); 8] = [
        ("the clock", &|| watch_clock(app)),
        (WRITING_DEFERRED, &|| app.store.write_all_deferred()),
        ("the queue's counts", &|| check_counts(app)),
        ("the dispatcher", &|| app.dispatcher.as_ref().map_or(Ok(()), |dispatcher| dispatcher.reconcile(&app.store))),
        ("notifications", &|| warn_of_failing(app)),
        ("notifications", &|| warn_of_unfetched(app)),
        ("notifications", &|| send_digests(app)),
        ("the writer", &|| app.store.clear_cache()),
    ];
    wakeup.repeat(SWEEP_INTERVAL, || super::background::take_steps(app, wakeup, &steps));
}

fn watch_clock(app: &App) -> Result<()> {
    if app.clock.read().is_trusted {
        app.resolve(NotificationKind::ClockJumped)?;
    }
    if let Some(jump) = app.clock.take_jump() {
        let hours = jump.0 / Period::hours(1).0;
        tracing::warn!(hours, "the clock jumped ahead; in case it is wrong, nothing expires for 24 hours");
        let text = format!(
            "The clock of hooklite's machine jumped {hours} hours ahead. Nothing expires for 24 hours; if the clock is \
             wrong, correct it before then."
        );
        app.notify(NotificationKind::ClockJumped, text)?;
    }
    app.store.note_clock(NOTE_WHILE_IDLE)
}

fn check_counts(app: &App) -> Result<()> {
    match app.store.check_backlogs()? {
        0 => Ok(()),
        wrong => Err(Code::Unavailable
            .error(format_args!("the kept counts of {wrong} endpoints differed from their rows, and were mended"))),
    }
}

fn warn_of_failing(app: &App) -> Result<()> {
    for_each(app, &app.store.read(|db| db.quietly_failing_endpoints())?, Notifier::warn_if_failing)
}

fn warn_of_unfetched(app: &App) -> Result<()> {
    for_each(app, &app.store.read(|db| db.waiting_pull_endpoints())?, Notifier::warn_if_unfetched)
}

fn send_digests(app: &App) -> Result<()> {
    let an_hour_ago = app.clock.read().steady - policy::DIGEST_INTERVAL;
    for_each(app, &app.store.read(|db| db.dead_letters_reported_by(an_hour_ago))?, Notifier::report_dead_letters)
}

fn for_each(
    app: &App,
    endpoints: &[EndpointId],
    notify: fn(&Notifier, &mut Tx<'_>, EndpointId) -> Result<()>,
) -> Result<()> {
    for some in endpoints.chunks(ENDPOINTS_PER_COMMIT).map(<[EndpointId]>::to_vec) {
        let notifier = app.notifier.clone();
        app.store.write_slice(move |tx| some.into_iter().try_for_each(|endpoint| notify(&notifier, tx, endpoint)))?;
    }
    Ok(())
}
