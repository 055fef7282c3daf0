//! `projects.export`

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{App, endpoints, projects, webhooks};
use crate::Result;
use crate::model::{Attempt, Caller, DeliveryId, Event, Serial, TenantId};
use crate::store::{Delivery, EventQuery, Window};

/// Each read is short, since a checkpoint waits for it.
const EVENTS_PER_READ: u32 = 100;
/// A page ends once it is about this large.
const PAGE_BYTES: usize = 16 << 20;
const BYTES_PER_ROW: usize = 300;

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
    delivery: Delivery,
    history: Vec<Attempt>,
}

pub fn project(app: &App, caller: &Caller, Input { id, after }: Input) -> Result<Export> {
    let (project, mut export) = app.store.read(|db| {
        let project = projects::existing(db, caller, &id)?;
        let routes = if after.is_none() { db.routes(project.scope(), Window::ALL)? } else { Vec::new() };
        let export = Export {
            destination: webhooks::view(db.destination(project.serial)?),
            endpoints: routes.into_iter().map(|route| endpoints::view(db, route, app.now())).collect::<Result<_>>()?,
            project: projects::view(project.clone()),
            events: Vec::new(),
            deliveries: Vec::new(),
            next: Some(after.unwrap_or(Serial::MAX)),
        };
        Ok((project.serial, export))
    })?;
    let mut bytes = 0;
    while let Some(before) = export.next.filter(|_| bytes < PAGE_BYTES) {
        app.store.read(|db| {
            let (events, has_more) =
                db.events(project, &EventQuery::default(), Window { before, limit: EVENTS_PER_READ })?;
            export.next = events.last().filter(|_| has_more).map(|(serial, _)| *serial);
            for (serial, event) in events {
                let serials = db.delivery_serials(serial)?;
                for id in (serials.start.0..serials.end.0).map(|serial| DeliveryId(Serial(serial))) {
                    let Some(delivery) = db.delivery(id)? else { continue };
                    let history = db.history(id)?;
                    let responses: usize = history.iter().flat_map(|attempt| &attempt.response).map(String::len).sum();
                    bytes += BYTES_PER_ROW * (1 + history.len()) + responses;
                    export.deliveries.push(ExportedDelivery { delivery, history });
                }
                bytes += BYTES_PER_ROW + event.data.as_str().len();
                export.events.push(event);
            }
            Ok(())
        })?;
    }
    Ok(export)
}
