//! `endpoints.test`: one attempt now, rendered and signed as a real event's is.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::with_destination;
use crate::dispatch::Outgoing;
use crate::model::{
    Attempt, DeliveryId, EndpointId, EndpointKind, Event, EventId, EventType, Format, Need, Recipient, Serial,
};
use crate::operations::deliveries::render_error;
use crate::operations::{Call, Handler};
use crate::policy::is_render_failure;
use crate::store::{Db, Weight};
use crate::{Code, Error, Result};

pub const SEND_TEST: Handler<Test, Tested> = Handler::new(
    "endpoints.test",
    Need::ChangeEndpoints,
    test,
    "Send one test event now, as a real one is sent, and show the attempt",
);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// The endpoint's id.
    pub id: EndpointId,
    /// A type of the catalogue, whose `example` is sent. The default is a `hooklite.test` event.
    #[serde(rename = "type")]
    pub kind: Option<EventType>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "TestAttempt")]
pub struct Tested {
    #[serde(flatten)]
    pub attempt: Attempt,
    /// The test's entry in the endpoint's log. Null if that could not be written.
    pub delivery_id: Option<DeliveryId>,
    /// Where and why the template or the summary failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub render_error: Option<String>,
}

fn test(call: &Call<'_>, Test { id, kind }: Test) -> Result<Tested> {
    let (recipient, event, format) = call.read(|db| {
        let recipient = with_destination(db, call.caller, id)?;
        check_sendable(call, db, &recipient)?;
        let event = test_event(call, db, &recipient, kind.as_ref())?;
        let format = db.current_format(&recipient.profile, &event, &call.app.public_url)?;
        Ok((recipient, event, format))
    })?;
    let _permit = call.app.quotas.tests.acquire(recipient.endpoint.owner.scope)?;
    let (attempt, render_error) = match format.body(&event) {
        Ok(body) => {
            let outgoing = Outgoing { is_test: true, ..Outgoing::new(&recipient.profile, &event, body) };
            (call.app.sender.attempt_now(&recipient, &outgoing), None)
        }
        Err(error) if is_render_failure(&error) => (Attempt::unrendered(call.app.now()), render_error(call, error)),
        Err(error) => return Err(error),
    };
    // The request has been made, so the caller must hear its outcome whatever becomes of the log.
    let delivery_id = log(call, id, event, format, attempt.clone()).unwrap_or_else(|error| {
        call.app.metrics.report("logging a test", error);
        None
    });
    Ok(Tested { attempt, delivery_id, render_error })
}

fn check_sendable(call: &Call<'_>, db: Db<'_>, Recipient { endpoint, .. }: &Recipient) -> Result<()> {
    if endpoint.kind == EndpointKind::Pull {
        return Err(Code::Conflict.error("nothing is sent to a pull endpoint; publish an event, and fetch it"));
    }
    if call.app.dispatcher.is_none() {
        return Err(Code::Unavailable.error("the daemon is paused and sends nothing; start it without --paused"));
    }
    if db.is_paused(endpoint.owner.scope)? {
        return Err(Code::Conflict.error("sending is paused, so no test is sent until it is resumed"));
    }
    Ok(())
}

fn test_event(
    call: &Call<'_>,
    db: Db<'_>,
    Recipient { endpoint, .. }: &Recipient,
    kind: Option<&EventType>,
) -> Result<Event> {
    let now = call.now();
    let data = json!({"text": "This is a test event from hooklite.", "endpointId": endpoint.id});
    let own = Event::own(EventId::fresh(Serial::at(now.steady)), "test", &endpoint.owner, &data, now.time);
    let Some(kind) = kind.filter(|kind| kind.as_str() != own.kind) else { return Ok(own) };
    let example = db.event_type(kind.as_str())?.and_then(|entry| entry.example).ok_or_else(|| {
        Error::invalid(
            "type",
            "the catalogue has no example of this type; choose another, or add one with eventTypes.save",
        )
    })?;
    Ok(Event { kind: kind.to_string(), data: example, ..own })
}

/// `None` if the endpoint was deleted meanwhile.
fn log(call: &Call<'_>, id: EndpointId, event: Event, format: Format, attempt: Attempt) -> Result<Option<DeliveryId>> {
    call.app.store.file().admit_publish()?;
    call.app.store.write_as(Weight::Light(call.turn()), move |tx| {
        let recipient = tx.cached_recipient(id)?;
        recipient.map(|recipient| tx.insert_test(&recipient.endpoint, event, &format, &attempt)).transpose()
    })
}
