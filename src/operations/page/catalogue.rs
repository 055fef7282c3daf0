//! The catalogue, read a little at a time, since its examples and schemas are large.

use std::collections::BTreeMap;

use super::Named;
use crate::Result;
use crate::model::{CatalogueEntry, Need};
use crate::operations::{Call, Handler};

/// Each type with its description.
pub type Names = BTreeMap<String, Option<String>>;

pub const NAMES: Handler<Named, Names> = Handler::new(
    "page.typeNames",
    Need::ViewEndpoints,
    names,
    "List the saved types, and those that an owner has seen",
);
pub const GET: Handler<String, Option<CatalogueEntry>> = Handler::new(
    "page.eventType",
    Need::ViewEndpoints,
    |call, name| call.read(|db| db.event_type(&name)),
    "Show a saved type",
);
pub const KNOWS: Handler<(Named, String), bool> = Handler::new(
    "page.knowsType",
    Need::ViewEndpoints,
    |call, (named, name)| call.read(|db| db.knows_type(named.existing(db, call.caller.scope)?.scope, &name)),
    "Say whether a type is saved, or an owner has seen it",
);

fn names(call: &Call<'_>, named: Named) -> Result<Names> {
    call.read(|db| db.type_names(named.existing(db, call.caller.scope)?.scope))
}
