//! A file that holds millions of deliveries.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rusqlite::Connection;

use crate::load::*;
use crate::sending::publish;
use crate::support::*;

const DAY_MILLIS: i64 = 86_400_000;

/// Gives the project `old` a history that ends 30 days ago: `count` events with a delivery each,
/// spread over its endpoints, of which one in `failed_one_in` failed. Sending that many would take too long.
fn fill(rig: &mut Rig, count: usize, failed_one_in: u32) {
    rig.stop();
    let first = (rig.clock.now().0 - 60 * DAY_MILLIS) * 1000;
    let step = 30 * DAY_MILLIS * 1000 / count as i64;
    let script = format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000;
         CREATE TEMP TABLE targets AS SELECT serial, project FROM endpoints WHERE project = (SELECT serial FROM projects WHERE id = 'old');
         WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})
         INSERT INTO events SELECT {first} + n * {step}, unhex(printf('%016x%016x', {first} + n * {step}, n)), NULL, 1,
             (SELECT project FROM targets), 'old', NULL, iif(n = 5, 'rare', 'type' || n % 7), iif(n % 2, 'busy', n / 3),
             '1', '2027-01-01T00:00:00Z', '{}'
         FROM numbers;
         INSERT INTO deliveries (serial, event, endpoint, state, attempts, finished_at, envelope)
         SELECT v.serial + 1, v.serial, (SELECT serial FROM targets WHERE rowid = 1 + (v.serial - {first}) / {step} % (SELECT count(*) FROM targets)),
             iif(abs(random()) % {failed_one_in} = 0, 'failed', 'delivered'), 1, v.serial / 1000, 'standard'
         FROM events v WHERE project_id = 'old';
         INSERT OR IGNORE INTO attempts SELECT serial, 1, finished_at, 20, 500, NULL, NULL FROM deliveries WHERE state = 'failed';
         UPDATE deliveries SET first_at = finished_at, first_ms = 20, first_status = 204 WHERE state = 'delivered';
         WITH RECURSIVE hours (hour) AS (SELECT unixepoch() / 3600 - 167 UNION ALL SELECT hour + 1 FROM hours WHERE hour < unixepoch() / 3600)
         INSERT INTO hourly SELECT hour, serial, 1000, 3 FROM hours, targets;
         PRAGMA journal_mode = WAL;",
        order(200)
    );
    Connection::open(rig.path("hooklite.db")).unwrap().execute_batch(&script).unwrap();
    std::fs::File::open(rig.path("hooklite.db")).unwrap().sync_all().unwrap();
}

pub fn history() {
    let (mut rig, counter, count) = (Rig::new(), Counter::taking(0), scaled(1_000_000));
    rig.endpoint(&counter.url, json!({}));
    let [endpoint, ..] = [(); 100].map(|()| rig.endpoint(&counter.url, json!({"projectId": "old"})));
    let publish_rate = |rig: &Rig| counter.rate(100_000, || publish(rig, 100_000, 1000));
    report("1 KB events, into an empty file", publish_rate(&rig));
    fill(&mut rig, count, 10_000);
    report(format!("start-up with {count} deliveries"), ms(timed(|| rig.start())));
    report("1 KB events, into that file", publish_rate(&rig));

    let middle = hooklite::model::Time(rig.clock.now().0 - 45 * DAY_MILLIS);
    let delivery = rig.call("deliveries.list", json!({"projectId": "old", "until": middle}))["items"][0].take();
    let calls = [
        ("deliveries.list", json!({})),
        ("deliveries.list", json!({"limit": 500})),
        ("deliveries.list", json!({"status": "failed"})),
        ("deliveries.list", json!({"status": "pending"})),
        ("deliveries.list", json!({"status": "held"})),
        ("deliveries.list", json!({"endpointId": endpoint["id"], "status": "failed"})),
        ("deliveries.list", json!({"eventId": delivery["eventId"]})),
        ("deliveries.list", json!({"until": middle})),
        ("deliveries.list", json!({"since": middle, "status": "failed"})),
        ("deliveries.stats", json!({"hours": 168})),
        ("events.list", json!({"limit": 500})),
        ("events.list", json!({"type": "rare"})),
        ("events.list", json!({"subject": "busy", "limit": 500})),
        ("events.list", json!({"subject": "busy", "type": "rare"})),
        ("events.get", json!({"id": delivery["eventId"]})),
        ("endpoints.list", json!({"limit": 500})),
        ("eventTypes.list", json!({})),
        ("notifications.list", json!({})),
        ("projects.health", json!({})),
    ];
    let calls = calls.map(|(operation, input)| {
        (
            format!("{operation} {input}"),
            rig.request(operation, &merged(json!({"projectId": "old"}), input).to_string()),
        )
    });
    let sign_in = format!("key={}", rig.admin.key);
    let signed_in = rig
        .connect()
        .send(format!("POST /ui/sign-in HTTP/1.1\r\nContent-Length: {}\r\n\r\n{sign_in}", sign_in.len()))
        .answer()
        .1;
    let cookie = signed_in.split("Set-Cookie: ").nth(1).unwrap().split(';').next().unwrap();
    let pages = ["/metrics", "/ui/", "/ui/webhooks?project=old&range=week", "/ui/deliveries?project=old&status=failed"]
        .map(String::from);
    let pages = pages.into_iter().chain([
        format!("/ui/endpoints/{}", endpoint["id"].text()),
        format!("/ui/deliveries/{}", delivery["id"].text()),
    ]);
    let pages = pages.map(|path| {
        (
            path.clone(),
            format!("GET {path} HTTP/1.1\r\nCookie: {cookie}\r\nAuthorization: Bearer {}\r\n\r\n", rig.admin.key),
        )
    });

    let mut connection = rig.connect();
    let mut worst_of_five =
        |request: &str| (0..5).map(|_| timed(|| assert_eq!(connection.send(request).answer().0, 200))).max().unwrap();
    let mut times: Vec<_> =
        calls.into_iter().chain(pages).map(|(name, request)| (worst_of_five(&request), name)).collect();
    times.sort();
    report(
        format!("{} lists, filters, pages and scrapes", times.len()),
        format!("median {}; the slowest:", ms(times[times.len() / 2].0)),
    );
    times.iter().rev().take(3).for_each(|(time, name)| report(format!("  {name}"), ms(*time)));
}

/// Reports how long `work` takes, and how publishes fare meanwhile.
fn beside_publishes(what: String, rig: &Rig, work: impl FnOnce()) {
    let (done, mut connection, request) =
        (AtomicBool::new(false), rig.connect(), rig.request("events.publish", &event("shop", order(1000), "")));
    std::thread::scope(|scope| {
        let probe = scope.spawn(|| {
            let mut publish = || timed(|| assert_eq!(connection.send(&request).answer().0, 200));
            std::iter::from_fn(|| (!done.load(Relaxed)).then(&mut publish)).inspect(|_| sleep(5)).collect()
        });
        let time = timed(work);
        done.store(true, Relaxed);
        report(what, format!("{:.0} s; publishes {}", time.as_secs_f64(), percentiles(probe.join().unwrap())));
    });
}

/// Waits until the file has given back nine tenths of `size`, and reports the largest WAL meanwhile.
fn await_shrinking(rig: &Rig, size: u64) {
    let (size_of, mut largest_wal) = (|name| rig.path(name).metadata().unwrap().len(), 0);
    while size_of("hooklite.db") > size / 10 {
        largest_wal = largest_wal.max(size_of("hooklite.db-wal"));
        std::thread::sleep(Duration::from_millis(50));
    }
    report(
        "  the file",
        format!(
            "{} MB to {} MB, with a WAL of at most {} MB",
            size >> 20,
            size_of("hooklite.db") >> 20,
            largest_wal >> 20
        ),
    );
}

pub fn bulk() {
    let (counter, count) = (Counter::taking(0), scaled(1_000_000));
    let filled = || {
        let mut rig = Rig::new();
        let endpoint = rig.endpoint(&counter.url, json!({"projectId": "old"}));
        fill(&mut rig, count, 1);
        let size = rig.path("hooklite.db").metadata().unwrap().len();
        (rig, endpoint, size)
    };
    let (mut rig, endpoint, size) = filled();
    rig.start();
    beside_publishes(format!("replay and delivery of {count}"), &rig, || {
        assert_eq!(rig.call("deliveries.replayFailed", json!({"endpointId": endpoint["id"]}))["replayed"], count);
        counter.await_count(count);
    });
    beside_publishes(format!("deletion of a project with {count}"), &rig, || {
        rig.call("projects.delete", json!({"id": "old"}));
        await_shrinking(&rig, size);
    });
    drop(rig);
    let (mut rig, _, size) = filled();
    rig.configure("retention = \"10d\"");
    rig.start();
    beside_publishes(format!("retention of {count}"), &rig, || await_shrinking(&rig, size));
}
