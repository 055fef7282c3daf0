//! One attempt: sign, send, and say what happened.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use percent_encoding::{CONTROLS, utf8_percent_encode};
use ureq::http::header::{CONTENT_TYPE, USER_AGENT};
use ureq::http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::clock::Clock;
use crate::egress::{Abort, Addresses, Answer, Egress, Request, Target, UrlRules};
use crate::metrics::Metrics;
use crate::model::text::cut;
use crate::model::{Attempt, Event, EventId, Headers, Period, Profile, Reason, Recipient, name_of};
use crate::policy::{SignatureOrder, TEST_HEADER};

const RESPONSE_BYTES: usize = 1024;
const LOCATION_BYTES: usize = 1024;

pub struct Sender {
    pub egress: Egress,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
}

/// What a request carries of its event.
pub struct Outgoing {
    pub id: EventId,
    /// Empty unless the profile has a header for it.
    pub kind: String,
    pub body: Vec<u8>,
    pub is_test: bool,
}

impl Outgoing {
    pub fn new(profile: &Profile, event: &Event, body: Vec<u8>) -> Self {
        let kind = if profile.type_header.is_some() { event.kind.clone() } else { String::new() };
        Self { id: event.id, kind, body, is_test: false }
    }
}

/// The first step of an attempt: where it may go.
pub struct Resolved {
    /// `None` if the URL is not allowed.
    pub target: Option<Target>,
    /// What the name lookup found.
    pub addresses: Arc<Addresses>,
    /// The wait for the lookup, which counts towards the attempt's timeout.
    pub lookup: Range<Instant>,
}

impl Resolved {
    pub fn refused() -> Self {
        let now = Instant::now();
        Self { target: None, addresses: Arc::default(), lookup: now..now }
    }
}

impl Sender {
    pub(super) fn target(&self, recipient: &Recipient) -> Option<Target> {
        let settings = &recipient.endpoint.settings;
        let rules = UrlRules { plain: recipient.profile.plain_url, saved_by_link: settings.saved_by_link.url };
        self.egress.target(&settings.url, rules)
    }

    /// A whole attempt outside the queue.
    pub fn attempt_now(&self, recipient: &Recipient, outgoing: &Outgoing) -> Attempt {
        let began = Instant::now();
        let target = self.target(recipient);
        let addresses = match &target {
            Some(target) => {
                self.egress.resolver.look_up_within(target.host().to_owned(), recipient.profile.timeout.duration())
            }
            None => Addresses::default(),
        };
        let resolved = Resolved { target, addresses: Arc::new(addresses), lookup: began..Instant::now() };
        let (attempt, _) = self.attempt(recipient, &resolved, outgoing, &Abort::default());
        attempt
    }

    /// Returns the attempt and the answer's Retry-After. Its number is 1 until the store gives it the real one.
    pub(super) fn attempt(
        &self,
        recipient: &Recipient,
        resolved: &Resolved,
        outgoing: &Outgoing,
        abort: &Abort,
    ) -> (Attempt, Option<String>) {
        let waited = resolved.lookup.end - resolved.lookup.start;
        let at = self.clock.now() - Period(waited.as_millis() as i64);
        let began = Instant::now() - waited;
        let deadline = began + recipient.profile.timeout.duration();
        // A receiver's odd answer must not take a worker with it.
        let send = AssertUnwindSafe(|| self.send(recipient, resolved, outgoing, deadline, abort));
        let result = catch_unwind(send).unwrap_or(Err(Reason::Internal));
        let took = began.elapsed();

        let reason = result.as_ref().err().copied();
        let mut attempt = Attempt {
            number: 1,
            at,
            duration_ms: took.as_millis() as u32,
            url: Some(recipient.endpoint.settings.url.clone()),
            status: result.as_ref().ok().map(|answer| answer.status),
            error: reason.map(Reason::fault),
            reason,
            location: None,
            response: None,
        };
        if let Ok(answer) = &result
            && !attempt.succeeded()
        {
            let keeps_responses = recipient.profile.keeps_responses;
            attempt.location = location(answer, keeps_responses);
            attempt.response = keeps_responses.then(|| cut(&String::from_utf8_lossy(&answer.body), RESPONSE_BYTES));
        }
        self.count(&attempt, recipient, outgoing.id, took);
        (attempt, result.ok().and_then(|answer| answer.retry_after))
    }

    fn send(
        &self,
        Recipient { endpoint, profile, .. }: &Recipient,
        resolved: &Resolved,
        outgoing: &Outgoing,
        deadline: Instant,
        abort: &Abort,
    ) -> Result<Answer, Reason> {
        let target = resolved.target.as_ref().ok_or(Reason::UrlNotAllowed)?;
        let now = self.clock.now();
        let (id, body) = (&outgoing.id.to_string(), outgoing.body.as_slice());
        let post = |order| {
            let headers = &|| {
                headers(
                    &endpoint.settings.headers,
                    profile,
                    outgoing,
                    profile.sign(&endpoint.secrets, order, id, now, body),
                )
            };
            self.egress.post(&Request {
                endpoint,
                target,
                addresses: &resolved.addresses,
                headers,
                body,
                deadline,
                abort,
            })
        };
        match post(SignatureOrder::OldLast)? {
            answer if profile.resends_reordered(&endpoint.secrets, answer.status, now) => post(SignatureOrder::NewLast),
            answer => Ok(answer),
        }
    }

    /// Puts the attempt in the metrics and the log.
    #[inline(never)]
    fn count(&self, attempt: &Attempt, recipient: &Recipient, event: EventId, took: Duration) {
        let outcome = match attempt.error {
            Some(fault) => name_of(fault),
            None if attempt.succeeded() => "success".to_owned(),
            None => "http_error".to_owned(),
        };
        let endpoint = recipient.endpoint.id;
        let Attempt { status, reason, duration_ms, .. } = *attempt;
        tracing::debug!(%event, %endpoint, outcome, status, reason = reason.map(name_of), ms = duration_ms, "attempt");
        if let Some(reason) = reason.filter(|reason| reason.is_senders_fault()) {
            self.metrics.report("sending", format_args!("an attempt for {endpoint} ended as {}", name_of(reason)));
        }
        self.metrics.attempts.get_or_create(&[("outcome", outcome)]).inc();
        self.metrics.attempt_seconds.observe(took.as_secs_f64());
    }
}

/// Where a redirect points. A path or a query can echo the request, so a profile that keeps no
/// responses keeps only the origin.
fn location(answer: &Answer, keeps_responses: bool) -> Option<String> {
    let is_redirect = (300..400).contains(&answer.status);
    let location = answer.location.as_deref().filter(|location| is_redirect && !location.is_empty())?;
    if keeps_responses {
        return Some(cut(location, LOCATION_BYTES));
    }
    let origin = Url::parse(location).ok()?.origin();
    origin.is_tuple().then(|| cut(&origin.ascii_serialization(), LOCATION_BYTES))
}

fn headers(custom: &Headers, profile: &Profile, outgoing: &Outgoing, signed: Vec<(&str, String)>) -> Option<HeaderMap> {
    let mut headers = HeaderMap::with_capacity(8);
    for (name, value) in custom.iter() {
        headers.insert(HeaderName::try_from(name.as_str()).ok()?, value.as_str().try_into().ok()?);
    }
    for (name, value) in signed {
        headers.insert(HeaderName::try_from(name).ok()?, value.try_into().ok()?);
    }
    if let Some(name) = &profile.type_header {
        // A header holds only ASCII, and a type may not.
        headers.insert(
            HeaderName::try_from(name).ok()?,
            utf8_percent_encode(&outgoing.kind, CONTROLS).to_string().try_into().ok()?,
        );
    }
    if let Some(agent) = &profile.user_agent {
        headers.insert(USER_AGENT, agent.try_into().ok()?);
    }
    if outgoing.is_test {
        headers.insert(TEST_HEADER, HeaderValue::from_static("true"));
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Some(headers)
}
