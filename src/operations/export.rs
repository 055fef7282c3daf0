//! `projects.export`

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::events::page_of_events;
use super::scope::existing_project;
use super::{Call, Handler, deliveries, endpoints, projects, webhooks};
use crate::Result;
use crate::model::{Attempt, DeliveryId, EndpointKind, Event, Need, Serial, TenantId};
use crate::store::{Db, EventFilter, PageBounds};

/// Each read is short, since a checkpoint waits for it.
const EVENTS_PER_READ: u32 = 100;
/// A page ends once it is about this large.
const PAGE_BYTES: usize = 16 << 20;
const BYTES_PER_ROW: usize = 500;

pub const EXPORT: Handler<Input, Export> = Handler::new(
    "projects.export",
    Need::Administer,
    export,
    "Export a project's endpoints, events and deliveries, without secrets",
);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// The project's id.
    id: TenantId,
    /// The `next` of the page before.
    after: Option<Serial>,
}

#[derive(Serialize, JsonSchema)]
pub struct Export {
    project: projects::View,
    destination: webhooks::Destination,
    /// On the first page only.
    endpoints: Vec<endpoints::View>,
    /// Newest first.
    events: Vec<Event>,
    /// Those of this page's events.
    deliveries: Vec<ExportedDelivery>,
    /// The `after` of the next page, for a project of more than about 16 MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Serial>,
}

#[derive(Serialize, JsonSchema)]
pub struct ExportedDelivery {
    #[serde(flatten)]
    delivery: deliveries::View,
    history: Vec<Attempt>,
}

fn export(call: &Call<'_>, Input { id, after }: Input) -> Result<Export> {
    let (scope, mut export) = call.read(|db| {
        let project = existing_project(db, call.caller.scope, "id", &id)?;
        let listed = if after.is_none() {
            db.recipients(project.scope(), EndpointKind::LISTED, PageBounds::ALL)?
        } else {
            Vec::new()
        };
        let export = Export {
            destination: webhooks::view(webhooks::destination_of(db, &project)?),
            endpoints: listed
                .into_iter()
                .map(|recipient| endpoints::view(db, call.caller, recipient, &call.app.public_url, call.now()))
                .collect::<Result<_>>()?,
            project: projects::view(project.clone()),
            events: Vec::new(),
            deliveries: Vec::new(),
            next: Some(after.unwrap_or(Serial::MAX)),
        };
        Ok((project.scope(), export))
    })?;
    let mut bytes = 0;
    while let Some(before) = export.next.filter(|_| bytes < PAGE_BYTES) {
        call.read(|db| {
            let page = page_of_events(db, EventFilter::within(scope), PageBounds { before, limit: EVENTS_PER_READ })?;
            let mut last = before;
            for (serial, event) in page.items {
                if bytes >= PAGE_BYTES {
                    export.next = Some(last);
                    return Ok(());
                }
                bytes += export.add(call, db, serial, event)?;
                last = serial;
            }
            export.next = page.next;
            Ok(())
        })?;
    }
    Ok(export)
}

impl Export {
    /// Adds an event with its deliveries, and returns about how many bytes that is.
    fn add(&mut self, call: &Call<'_>, db: Db<'_>, serial: Serial, event: Event) -> Result<usize> {
        let mut bytes = BYTES_PER_ROW + event.data.as_str().len();
        self.events.push(event);
        for id in db.deliveries_of(serial)?.into_iter().map(DeliveryId) {
            let Some(delivery) = db.delivery(id)? else { continue };
            let history = db.history(id)?;
            let texts =
                history.iter().flat_map(|attempt| [&attempt.url, &attempt.location, &attempt.response]).flatten();
            bytes += BYTES_PER_ROW * (1 + history.len()) + texts.map(String::len).sum::<usize>();
            self.deliveries.push(ExportedDelivery { delivery: deliveries::view(delivery, call.now()), history });
        }
        Ok(bytes)
    }
}
