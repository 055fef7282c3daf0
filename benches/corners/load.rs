//! Making load and measuring it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hooklite::receiver::Receiver;

use crate::support::*;

const CONNECTIONS: usize = 64;

pub fn scaled(usual: usize) -> usize {
    usual * std::env::var("SCALE").map_or(1, |scale| scale.parse().unwrap())
}

pub fn report(what: impl std::fmt::Display, figures: impl std::fmt::Display) {
    println!("  {:<46} {figures}", what.to_string());
}

pub fn rate(count: usize, time: Duration) -> String {
    format!("{:.0}/s", count as f64 / time.as_secs_f64())
}

pub fn ms(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}

pub fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| ms(times[(times.len() - 1) * percent / 100]);
    format!("p50 {}, p99 {}, worst {}", at(50), at(99), at(100))
}

pub fn peak_memory(rig: &Rig) -> String {
    format!("peak {} MB", rig.memory("VmHWM") >> 10)
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

/// The daemon's processor time so far.
pub fn cpu_time(rig: &Rig) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", rig.pid())).unwrap();
    let ticks: u64 = stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
    Duration::from_millis(ticks * 10)
}

/// An order of about this many bytes.
pub fn order(bytes: usize) -> Value {
    let line = json!({"sku": "TEA-0417", "title": "Loose leaf, 250 g", "count": 3, "cents": 1249});
    json!({"order": 1042, "lines": vec![line.clone(); bytes / (line.to_string().len() + 1)]})
}

pub fn event(project: &str, data: impl std::fmt::Display, extra: &str) -> String {
    format!(r#"{{"projectId":"{project}","type":"order.paid",{extra}"data":{data}}}"#)
}

/// Calls an operation `count` times over 64 connections. `body` gets each call's number.
pub fn call_many(api: &Api, operation: &str, count: usize, body: impl Fn(usize) -> String + Sync) {
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for _ in 0..CONNECTIONS {
            scope.spawn(|| {
                let mut connection = api.connect();
                for number in std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|number| *number < count)
                {
                    let (status, _, answer) = connection.send(api.request(operation, &body(number))).answer();
                    assert_eq!(status, 200, "{answer}");
                }
            });
        }
    });
}

/// A TLS receiver that counts.
pub struct Counter {
    pub url: String,
    count: Arc<AtomicUsize>,
    _receiver: Receiver,
}

impl Counter {
    pub fn taking(millis: u64) -> Self {
        let count = Arc::new(AtomicUsize::new(0));
        let shared = count.clone();
        let receiver = listen(move |_, out| {
            sleep(millis);
            shared.fetch_add(1, Relaxed);
            answer(out, 204, &[], b"")
        });
        Self { url: url_of(&receiver), count, _receiver: receiver }
    }

    /// Waits for as long as requests keep coming.
    pub fn await_count(&self, wanted: usize) {
        while let seen = self.count.load(Relaxed)
            && seen < wanted
        {
            wait_until("the next delivery", || self.count.load(Relaxed) > seen);
        }
    }

    /// From the start of `publish` to the arrival of `deliveries` more.
    pub fn rate(&self, deliveries: usize, publish: impl FnOnce()) -> String {
        let before = self.count.load(Relaxed);
        let time = timed(|| {
            publish();
            self.await_count(before + deliveries);
        });
        rate(deliveries, time)
    }
}

/// From the start of each `send` to the arrival of its request, with a pause after each.
pub fn waits(hook: &Hook, count: usize, mut send: impl FnMut()) -> String {
    let first = hook.count() + 1;
    let mut began = Vec::new();
    for number in first..first + count {
        began.push(Instant::now());
        send();
        sleep(rand::random_range(5..15));
        hook.hit(number);
    }
    percentiles(began.into_iter().zip(first..).map(|(began, number)| hook.hit(number).at - began).collect())
}
