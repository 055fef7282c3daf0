//! One attempt: sign, send, and say what happened.

use std::sync::Arc;
use std::time::Instant;

use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use crate::clock::Clock;
use crate::egress::{Answer, Approach, Egress, Request};
use crate::metrics::Metrics;
use crate::model::{Attempt, EventId, Fault, name_of};
use crate::profile::Order;
use crate::store::Route;

const RESPONSE_BYTES: usize = 1024;

pub struct Sender {
    pub egress: Egress,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
}

impl Sender {
    /// Begins an attempt. Does not block.
    pub fn approach(&self, route: &Route) -> Result<Approach, Fault> {
        self.egress.approach(&route.endpoint.settings.url, route.profile.plain_url)
    }

    /// Returns the attempt, numbered 1, and the answer's Retry-After.
    pub fn attempt(
        &self,
        route: &Route,
        approach: Result<Approach, Fault>,
        event: EventId,
        body: &[u8],
    ) -> (Attempt, Option<String>) {
        let (at, began) = (self.clock.now(), Instant::now());
        // A receiver's odd answer must not take a worker with it.
        let send = std::panic::AssertUnwindSafe(|| self.send(route, &approach?, &event.to_string(), body, began));
        let (answer, error) = match std::panic::catch_unwind(send).unwrap_or(Err(Fault::Protocol)) {
            Ok(answer) => (Some(answer), None),
            Err(fault) => (None, Some(fault)),
        };
        let (took, status) = (began.elapsed(), answer.as_ref().map(|answer| answer.status));
        let mut attempt =
            Attempt { number: 1, at, duration_ms: took.as_millis() as u32, status, error, response: None };
        if let Some(answer) = answer.as_ref().filter(|_| !attempt.succeeded() && route.profile.keeps_responses) {
            let text = String::from_utf8_lossy(&answer.body);
            attempt.response = Some(text[..text.floor_char_boundary(RESPONSE_BYTES)].to_owned());
        }
        let outcome =
            error.map_or_else(|| if attempt.succeeded() { "success" } else { "http_error" }.to_owned(), name_of);
        tracing::debug!(%event, endpoint = %route.endpoint.id, outcome, status, ms = attempt.duration_ms, "attempt");
        self.metrics.attempts.get_or_create(&[("outcome", outcome)]).inc();
        self.metrics.attempt_seconds.observe(took.as_secs_f64());
        (attempt, answer.and_then(|answer| answer.retry_after))
    }

    fn send(
        &self,
        Route { endpoint, profile }: &Route,
        to: &Approach,
        id: &str,
        body: &[u8],
        began: Instant,
    ) -> Result<Answer, Fault> {
        let now = self.clock.now();
        let post = |order| {
            let signed = profile.sign(&endpoint.secrets, order, id, now, body);
            let custom = endpoint.settings.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            let ours = signed
                .iter()
                .map(|(name, value)| (*name, value.as_str()))
                .chain([("content-type", "application/json")]);
            let mut headers = HeaderMap::with_capacity(8);
            for (name, value) in custom.chain(ours) {
                let name = HeaderName::try_from(name).map_err(|_| Fault::Protocol)?;
                headers.insert(name, HeaderValue::try_from(value).map_err(|_| Fault::Protocol)?);
            }
            self.egress.post(&Request { to, headers, body, deadline: began + profile.timeout.duration() })
        };
        match post(Order::OldLast)? {
            answer if profile.resends_reordered(&endpoint.secrets, answer.status, now) => post(Order::NewLast),
            answer => Ok(answer),
        }
    }
}
