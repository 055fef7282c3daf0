//! `eventTypes.*`

use schemars::JsonSchema;
use serde::Deserialize;

use super::input::label;
use super::paging::{List, paged_input};
use super::{App, ByName, DELETED, Deleted};
use crate::model::{Caller, EventType, Payload, TenantId};
use crate::store::CatalogueEntry;
use crate::{Code, Result};

/// The whole catalogue is read for each endpoint form.
const MAX_EXAMPLE_BYTES: usize = 16 << 10;

paged_input! {
    pub struct Filter {
        /// Of the types that were seen, only this project's.
        project_id: Option<TenantId>,
    }
}

pub fn list(app: &App, caller: &Caller, input: Filter) -> Result<List<CatalogueEntry>> {
    input.page().cut(app.store.read(|db| db.event_types(db.narrow(caller.scope, input.project_id.as_ref())?))?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Save {
    /// The event type.
    name: EventType,
    /// What it means, for the people who pick it.
    description: Option<String>,
    /// An example of its `data`, up to 16 KiB.
    example: Option<Payload>,
}

pub fn save(app: &App, _: &Caller, Save { name, description, example }: Save) -> Result<CatalogueEntry> {
    if let Some(example) = &example {
        example.check_limits().map_err(|error| error.at("example"))?;
        if example.as_str().len() > MAX_EXAMPLE_BYTES {
            return Err(Code::TooLarge.error("the limit is 16 KiB; shorten it").at("example"));
        }
    }
    let entry =
        CatalogueEntry { name: name.to_string(), description: label("description", description, 1000)?, example };
    app.store.write(|tx| tx.save_event_type(&entry).map(|()| entry))
}

pub fn delete(app: &App, _: &Caller, ByName { name }: ByName) -> Result<Deleted> {
    app.store.write(move |tx| tx.delete_event_type(&name)).map(|()| DELETED)
}
