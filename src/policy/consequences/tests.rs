use rand::prelude::*;

use super::*;
use crate::model::{DeliveryState, SteadyTime, builtin, builtins};

const NOW: Time = Time(784_111_717_000);
const URL: &str = "https://example.com/hook";

type Edit = fn(&mut Circumstances<'_>);

fn answered(status: u16) -> Attempt {
    let url = Some(URL.to_owned());
    Attempt {
        number: 1,
        at: NOW,
        duration_ms: 5,
        url,
        status: Some(status),
        error: None,
        reason: None,
        location: None,
        response: None,
    }
}

/// What follows for a new delivery to a healthy endpoint, once `edit` has changed that.
fn after(profile: &str, attempt: &Attempt, edit: impl FnOnce(&mut Circumstances<'_>)) -> Consequences {
    let mut given = Circumstances {
        attempt,
        retry_after: None,
        position: Serial(1),
        was_sent_too_fast: false,
        delivery: Progress { state: DeliveryState::New, attempts: 0, tries: 0, spared: 0, position: Serial(1) },
        profile: builtin(profile).unwrap(),
        has_new_reach: false,
        state: EndpointState::Active,
        run: FailingRun::default(),
        now: Now { time: NOW, steady: SteadyTime(NOW.0), is_trusted: true },
        luck: 0.0,
    };
    edit(&mut given);
    consequences(&given)
}

fn retry(seconds: i64, tries: u32, spared: u32) -> NextStep {
    NextStep::Retry { after: Period::seconds(seconds), tries, spared }
}

fn failing(given: &mut Circumstances<'_>, minutes: i64, failures: u32) {
    given.run = FailingRun { since: Some(NOW - Period::minutes(minutes)), failures, ..FailingRun::default() };
}

#[test]
fn the_next_step_of_a_delivery() {
    #[rustfmt::skip]
    let table: [(&str, &str, u16, Edit, NextStep); 18] = [
        ("a success", "standard", 204, |_| (), NextStep::Delivered),
        ("a success after a cancel", "standard", 204, |c| c.delivery.state = DeliveryState::Cancelled, NextStep::Delivered),
        ("a first failure", "standard", 500, |_| (), retry(5, 1, 0)),
        ("the last try", "standard", 500, |c| c.delivery.tries = 9, NextStep::DeadLetter),
        ("a failure after a cancel", "standard", 500, |c| c.delivery.state = DeliveryState::Cancelled, NextStep::Unchanged),
        ("a failure after a replay", "localmind", 400, |c| c.delivery.position = Serial(9), retry(0, 0, 0)),
        ("a failure of the old URL", "localmind", 400, |c| c.has_new_reach = true, retry(0, 0, 0)),
        ("a final refusal", "localmind", 404, |_| (), NextStep::DeadLetter),
        ("a 410 that disables", "standard", 410, |c| c.delivery.tries = 9, retry(0, 9, 0)),
        ("a 410 that is retried", "feedbacks", 410, |_| (), retry(30, 1, 0)),
        ("the last try, which disables", "standard", 500, |c| { c.delivery.tries = 9; failing(c, 72 * 60, 9) }, retry(0, 9, 0)),
        ("a Retry-After", "standard", 503, |c| { c.retry_after = Some("2"); c.delivery.tries = 2 }, retry(2, 3, 0)),
        ("a short one at the fourth try", "standard", 503, |c| { c.retry_after = Some("2"); c.delivery.tries = 3 }, retry(7200, 4, 0)),
        ("one that is ignored", "feedback4", 503, |c| c.retry_after = Some("2"), retry(30, 1, 0)),
        ("overload of our making", "standard", 429, |c| { c.was_sent_too_fast = true; c.delivery.tries = 3 }, retry(5, 3, 1)),
        ("the same once too often", "standard", 429, |c| { c.was_sent_too_fast = true; c.delivery.spared = 5 }, retry(5, 1, 5)),
        ("the same under published rules", "localmind", 429, |c| c.was_sent_too_fast = true, retry(60, 1, 0)),
        ("a redirect", "localmind", 301, |_| (), retry(60, 1, 0)),
    ];
    for (name, profile, status, edit, wanted) in table {
        assert_eq!(after(profile, &answered(status), edit).next, wanted, "{name}");
    }
}

#[test]
fn what_becomes_of_the_endpoint_and_who_is_told() {
    let ago = |minutes| NOW - Period::minutes(minutes);
    let warning = |minutes, may_be_disabled| Some(EndpointNews::Failing { since: ago(minutes), may_be_disabled });
    let too_long = Some(EndpointNews::FailedTooLong { since: ago(72 * 60) });
    type Row = (&'static str, &'static str, u16, Edit, Option<DisabledReason>, Option<EndpointNews>);
    #[rustfmt::skip]
    let table: [Row; 12] = [
        ("a short run", "standard", 500, |c| failing(c, 59, 100), None, None),
        ("an hour of it", "standard", 500, |c| failing(c, 60, 1), None, warning(60, true)),
        ("the same where nothing disables", "feedbacks", 500, |c| failing(c, 60, 1), None, warning(60, false)),
        ("after the warning", "standard", 500, |c| { failing(c, 600, 1); c.run.warned = true }, None, None),
        ("the limit", "standard", 500, |c| failing(c, 72 * 60, 4), Some(DisabledReason::Failing), too_long),
        ("the limit with few failures", "standard", 500, |c| failing(c, 72 * 60, 3), None, warning(72 * 60, true)),
        ("the limit by a clock that jumped", "standard", 500, |c| { failing(c, 72 * 60, 4); c.now.is_trusted = false }, None, warning(72 * 60, true)),
        ("a 410", "standard", 410, |_| (), Some(DisabledReason::Gone), Some(EndpointNews::Gone)),
        ("a 410 while disabled", "standard", 410, |c| c.state = EndpointState::Disabled(DisabledReason::Manual), None, None),
        ("a 410 from the old URL", "standard", 410, |c| c.has_new_reach = true, None, None),
        ("a success after a warning", "standard", 200, |c| c.run.owes_recovery = true, None, Some(EndpointNews::Recovered)),
        ("a success without one", "standard", 200, |c| failing(c, 5, 3), None, None),
    ];
    for (name, profile, status, edit, disable, news) in table {
        let found = after(profile, &answered(status), edit);
        assert_eq!((found.disable, found.news), (disable, news), "{name}");
    }
}

#[test]
fn an_attempt_that_was_cut_short_uses_no_try_and_is_no_failure_of_the_endpoint() {
    let cut = Attempt { status: None, reason: Some(Reason::CutShort), ..answered(0) };
    let found = after("standard", &cut, |given| given.delivery.tries = 9);
    assert_eq!((found.next, found.run), (retry(0, 9, 0), FailingRun::default()));
}

#[test]
fn an_outage_of_our_proxy_is_retried_and_disables_no_endpoint() {
    let unsent = Attempt { status: None, reason: Some(Reason::ProxyUnreachable), ..answered(0) };
    let found = after("standard", &unsent, |given| failing(given, 72 * 60, 4));
    assert_eq!((found.next, found.run.failures, found.disable, found.news), (retry(5, 1, 0), 4, None, None));
}

#[test]
fn a_run_that_began_by_a_fast_clock_begins_again() {
    let found = after("standard", &answered(500), |given| failing(given, -600, 1));
    assert_eq!(found.run.since, Some(NOW));
}

#[test]
fn jitter_stays_within_a_tenth_and_within_the_schedule() {
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..5000 {
        let profile = builtins().choose(&mut rng).unwrap();
        let tries = rng.random_range(0..profile.retry.len());
        let found = after(&profile.name, &answered(500), |given| {
            given.delivery.tries = tries as u32;
            given.luck = rng.random_range(-1.0..=1.0);
        });
        let NextStep::Retry { after: jittered, .. } = found.next else { panic!("{found:?}") };
        let delay = profile.retry[tries];
        assert!((jittered.0 - delay.0).abs() <= delay.0 / 10);
        assert!((profile.retry[0]..=*profile.retry.last().unwrap()).contains(&jittered));
    }
}
