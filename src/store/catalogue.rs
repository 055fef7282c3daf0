//! The event types that the page offers.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Db, Tx};
use crate::model::{Payload, Scope};
use crate::{Error, Result};

/// An application that puts ids into its types would otherwise make the list endless.
const MOST_SEEN_TYPES: u32 = 1000;

#[derive(Serialize, JsonSchema)]
pub struct CatalogueEntry {
    pub name: String,
    pub description: Option<String>,
    pub example: Option<Payload>,
}

impl Db<'_> {
    /// The saved types and those that were published in `scope`, by name.
    pub fn event_types(self, scope: Option<Scope>) -> Result<Vec<CatalogueEntry>> {
        let of_workspace = "project IN (SELECT serial FROM projects WHERE workspace = ?1)";
        let (within, serial) =
            scope.map_or(("?1 IS NOT NULL", None), |scope| scope.within(of_workspace, "project = ?1"));
        let seen = format!("SELECT DISTINCT type, NULL, NULL FROM seen_types WHERE {within} ORDER BY type LIMIT ?2");
        let entry = |row: &rusqlite::Row<'_>| {
            let example = row.get::<_, Option<String>>(2)?.map(Payload::trusted);
            Ok(CatalogueEntry { name: row.get(0)?, description: row.get(1)?, example })
        };
        let seen = self.all(&seen, (serial, MOST_SEEN_TYPES), entry)?;
        let saved = self.all("SELECT name, description, example FROM event_types", [], entry)?;
        let by_name: BTreeMap<_, _> = seen.into_iter().chain(saved).map(|entry| (entry.name.clone(), entry)).collect();
        Ok(by_name.into_values().collect())
    }
}

impl Tx<'_> {
    pub fn save_event_type(&mut self, entry: &CatalogueEntry) -> Result<()> {
        let row = (&entry.name, &entry.description, entry.example.as_ref().map(Payload::as_str));
        self.run("REPLACE INTO event_types VALUES (?1, ?2, ?3)", row).map(drop)
    }

    /// The type is listed again when it is next published.
    pub fn delete_event_type(&mut self, name: &str) -> Result<()> {
        self.memory.audiences.clear();
        match self.run("DELETE FROM event_types WHERE name = ?1", [name])?
            + self.run("DELETE FROM seen_types WHERE type = ?1", [name])?
        {
            0 => Err(Error::not_found("name", "event type")),
            _ => Ok(()),
        }
    }
}
