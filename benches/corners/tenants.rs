//! Many projects, with receivers, disks and resolvers as slow as real ones.

use std::time::{Duration, Instant};

use crate::daemon::{Daemon, Delays};
use crate::load::*;
use crate::probe::{Bystander, during, request_probe};
use crate::receiver::Receivers;
use crate::report::{Report, number, percentiles, rate, time};
use crate::support::{json, sleep};

/// Publishes to the projects at random, as fast as the daemon takes it, and describes how that went.
pub fn publish_at_random(daemon: &Daemon, receivers: &Receivers, projects: usize, events: usize) -> String {
    let data = order(1000);
    let written_before = daemon.bytes_written();
    let elapsed =
        receivers.time(events, || call_many(daemon, "events.publish", events, |_| keyed_event(projects, &data)));
    let kilobytes = (daemon.bytes_written() - written_before) / events / 1000;
    format!("{} in {}; {kilobytes} KB written an event", rate(events, elapsed), daemon.peak_memory())
}

fn with_quick_receivers(daemon: &Daemon, projects: usize, events: usize) -> String {
    let receivers = Receivers::start();
    create_projects(daemon, projects, |n| receivers.url(n));
    publish_at_random(daemon, &receivers, projects, events)
}

pub fn many(report: &Report, projects: usize) {
    let result = with_quick_receivers(&Daemon::new(), projects, 50_000);
    report.row(format!("{} projects, each with an endpoint", number(projects)), result);
}

pub fn slow_disk(report: &Report, projects: usize) {
    let daemon = Daemon::with_shim(Delays { fsync_millis: 3, ..Delays::default() });
    let result = with_quick_receivers(&daemon, projects, 20_000);
    report.row(format!("{} projects; an fsync takes 3 ms", number(projects)), result);
}

pub fn slow_resolver(report: &Report, projects: usize) {
    let daemon = Daemon::with_shim(Delays { lookup_millis: 20, ..Delays::default() });
    let result = with_quick_receivers(&daemon, projects, 20_000);
    report.row(format!("{} projects; a name lookup takes 20 ms", number(projects)), result);
}

pub fn slow_receivers(report: &Report, projects: usize) {
    let daemon = Daemon::with_shim(Delays::default());
    let receivers = Receivers::start();
    create_projects(&daemon, projects, |n| receivers.own_host_url(n, 500));
    // Long enough to show whether connections are kept, and not only what the first ones cost.
    let result = publish_at_random(&daemon, &receivers, projects, 90_000);
    report.row(format!("{} projects, each with a receiver of its own that takes 500 ms", number(projects)), result);
}

pub fn outage(report: &Report, projects: usize) {
    let daemon = Daemon::with_shim(Delays::default());
    let bystander = Bystander::create(&daemon);
    let receivers = Receivers::start();
    create_projects(&daemon, projects, |n| receivers.own_host_url(n, 0));
    let data = order(1000);
    let publish = |events| call_many(&daemon, "events.publish", events, |n| event(&project(n % projects), &data));
    receivers.time(projects, || publish(projects));

    receivers.hang();
    let waits = during(bystander.delivery_probe(&daemon), || {
        publish(2 * projects);
        // Long enough for the first attempts to time out, and for the next to take their place.
        sleep(17_000);
    });
    report.row(
        format!("{} receivers hang at once; another project's event reaches its receiver in", number(projects)),
        format!("{}; {}", percentiles(waits), daemon.peak_memory()),
    );
}

pub fn steady(report: &Report) {
    const PROJECTS: usize = 2_000;
    const EVENTS: usize = 20_000;
    let daemon = Daemon::with_shim(Delays::default());
    let receivers = Receivers::start();
    create_projects(&daemon, PROJECTS, |n| receivers.own_host_url(n, 200 + 1800 * n / PROJECTS));

    let data = order(1000);
    let interval = Duration::from_secs(1) / 2000;
    let publishing =
        timed(|| call_every(interval, &daemon, "events.publish", EVENTS, |_| keyed_event(PROJECTS, &data)));
    let published_at = Instant::now();
    let lag = receivers.await_count(EVENTS) - published_at;
    report.row(
        "2,000 events a second for 10 s, to 2,000 receivers that take 0.2 to 2 s",
        format!(
            "{} published, and all answered {} after the last; {}",
            rate(EVENTS, publishing),
            time(lag),
            daemon.peak_memory()
        ),
    );
}

pub fn flood(report: &Report) {
    let daemon = Daemon::new();
    let bystander = Bystander::create(&daemon);
    let receivers = Receivers::start();
    for endpoint in 0..100 {
        daemon.endpoint(&receivers.url(endpoint), json!({"projectId": "flood"}));
    }
    let batch = batch(&event("flood", &order(200)), 1000);
    let mut elapsed = Duration::ZERO;
    let mut publishes = Vec::new();
    let health_probe = request_probe(&daemon, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n".into());
    let health_checks = during(health_probe, || {
        publishes = during(bystander.publish_probe(&daemon), || {
            elapsed = timed(|| call_many(&daemon, "events.publishBatch", 16, |_| batch.clone()));
        });
    });
    report.row(
        "16 batches of 1,000 at once, each event to 100 endpoints",
        format!("accepted in {}; {}", time(elapsed), daemon.peak_memory()),
    );
    report.row("Another project's publish meanwhile", percentiles(publishes));
    report.row("`/healthz` meanwhile, always 200", percentiles(health_checks));
}

pub fn trickle(report: &Report, projects: usize) {
    const EVENTS: usize = 50;
    let mut daemon = Daemon::new();
    let receivers = Receivers::start();
    create_projects(&daemon, projects, |n| receivers.url(n));
    // The checkpoint of the setup's pages must not count.
    daemon.stop();
    daemon.start();

    let data = order(1000);
    let written_before = daemon.bytes_written();
    let interval = Duration::from_millis(200);
    call_every(interval, &daemon, "events.publish", EVENTS, |_| keyed_event(projects, &data));
    receivers.await_count(EVENTS);
    // The last events' checkpoint must.
    sleep(2000);
    let kilobytes = (daemon.bytes_written() - written_before) / EVENTS / 1000;
    report.row(
        format!("5 events a second over {} projects", number(projects)),
        format!("{kilobytes} KB written an event"),
    );
}
