//! Everything that `/metrics` shows.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::encoding::{prometheus_text, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::model::{DeliveryId, EndpointId};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// Prometheus's text format, version 0.0.4.
    Prometheus,
    OpenMetrics,
}

impl Format {
    /// OpenMetrics for a client whose `Accept` header lists it, and does not refuse it with `q=0`.
    pub fn accepted_by(accept: Option<&str>) -> Self {
        let is_zero = |parameter: &str| parameter.strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        let asks_for_open_metrics = |range: &str| {
            let mut parts = range.split(';').map(str::trim);
            let kind = parts.next().unwrap_or_default();
            kind.eq_ignore_ascii_case("application/openmetrics-text") && !parts.any(is_zero)
        };
        if accept.unwrap_or_default().split(',').any(asks_for_open_metrics) {
            Self::OpenMetrics
        } else {
            Self::Prometheus
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Prometheus => prometheus_text::CONTENT_TYPE,
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
        }
    }
}

/// An error that repeats is counted each time, and logged this often.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub type Seconds = Gauge<f64, AtomicU64>;
/// A metric with one label, whose values are never a user's text.
pub type Labelled<M> = Family<[(&'static str, String); 1], M>;

pub struct Metrics {
    registry: Mutex<Registry>,
    errors: Labelled<Counter>,
    /// When each kind of error was last logged.
    logged_at: Mutex<HashMap<&'static str, Instant>>,
    pub events: Counter,
    pub publish_seconds: Histogram,
    pub attempts: Labelled<Counter>,
    pub attempt_seconds: Histogram,
    pub in_flight: Gauge,
    pub dead_letters: Counter,
    pub queue_depth: Labelled<Gauge>,
    pub oldest_due_seconds: Seconds,
    pub oldest_pending_seconds: Seconds,
    pub endpoints: Labelled<Gauge>,
    pub paused: Labelled<Gauge>,
    pub clock_distrusted: Gauge,
    pub outbox_up: Labelled<Gauge>,
    pub outbox_lag_seconds: Labelled<Seconds>,
    pub outbox_rows: Labelled<Counter>,
    pub outbox_bad_rows: Labelled<Counter>,
    pub file_bytes: Gauge,
    pub wal_bytes: Gauge,
    pub disk_free_bytes: Gauge,
    pub failed_commits: Counter,
    pub unguarded_checkpoints: Counter,
    pub api_connections: Gauge,
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("hooklite");
        let all = &mut registry;
        let latency = || Histogram::new(exponential_buckets(0.000_25, 2.0, 18));
        Self {
            events: add(all, "events", "Events published", Counter::default()),
            publish_seconds: add(all, "publish_duration_seconds", "From a publish to its being on disk", latency()),
            attempts: add(all, "attempts", "Attempts by outcome", Family::default()),
            attempt_seconds: add(all, "attempt_duration_seconds", "How long attempts took", latency()),
            in_flight: add(all, "attempts_in_flight", "Attempts under way", Gauge::default()),
            dead_letters: add(
                all,
                "dead_letters",
                "Deliveries that ran out of attempts or of time",
                Counter::default(),
            ),
            queue_depth: add(all, "queue_depth", "Unfinished deliveries by status", Family::default()),
            oldest_due_seconds: add(all, "oldest_due_age_seconds", "Age of the oldest due delivery", Gauge::default()),
            oldest_pending_seconds: add(
                all,
                "oldest_pending_age_seconds",
                "Age of the oldest pending delivery, due or not",
                Gauge::default(),
            ),
            endpoints: add(all, "endpoints", "Endpoints by state", Family::default()),
            paused: add(all, "sending_paused", "Pauses of sending by scope", Family::default()),
            clock_distrusted: add(
                all,
                "clock_distrusted",
                "Whether nothing expires because the clock has jumped",
                Gauge::default(),
            ),
            outbox_up: add(all, "outbox_up", "Whether the outbox can be relayed", Family::default()),
            outbox_lag_seconds: add(all, "outbox_lag_seconds", "How far the relay is behind", Family::default()),
            outbox_rows: add(all, "outbox_rows", "Outbox rows that became events", Family::default()),
            outbox_bad_rows: add(all, "outbox_bad_rows", "Outbox rows that could not", Family::default()),
            file_bytes: add(all, "database_size_bytes", "Size of the database file", Gauge::default()),
            wal_bytes: add(all, "wal_size_bytes", "Size of the write-ahead log", Gauge::default()),
            disk_free_bytes: add(all, "disk_free_bytes", "Free space on the database's disk", Gauge::default()),
            failed_commits: add(all, "failed_commits", "Transactions that could not be written", Counter::default()),
            unguarded_checkpoints: add(
                all,
                "checkpoints_under_reader",
                "Times that the file was written while another process had it open",
                Counter::default(),
            ),
            api_connections: add(all, "api_connections", "Open API connections", Gauge::default()),
            errors: add(all, "errors", "Errors in background work, by what failed", Family::default()),
            logged_at: Mutex::default(),
            registry: Mutex::new(registry),
        }
    }
}

impl Metrics {
    /// Adds a metric that belongs to one part of the daemon.
    pub fn add<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        add(&mut self.registry.lock(), name, help, metric)
    }

    /// Logs and counts an error that no caller will see. `error` must hold no URL, payload or receiver's text.
    pub fn report(&self, what: &'static str, error: impl Display) {
        self.errors.get_or_create(&[("in", what.to_owned())]).inc();
        let mut logged_at = self.logged_at.lock();
        if logged_at.get(what).is_none_or(|time| time.elapsed() >= LOG_INTERVAL) {
            logged_at.insert(what, Instant::now());
            tracing::error!(%error, "an error in {what}");
        }
    }

    pub fn note_dead_letter(&self, endpoint: EndpointId, delivery: DeliveryId) {
        self.dead_letters.inc();
        tracing::warn!(%delivery, %endpoint, "a delivery failed for good");
    }

    pub fn render(&self, format: Format) -> String {
        let registry = self.registry.lock();
        let mut output = String::new();
        let written = match format {
            Format::Prometheus => prometheus_text::encode(&mut output, &registry),
            Format::OpenMetrics => text::encode(&mut output, &registry),
        };
        written.expect("a string takes any text");
        output
    }
}
