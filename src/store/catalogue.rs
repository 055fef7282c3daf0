//! The event types that the page offers.

use std::collections::BTreeMap;

use super::{Db, Tx};
use crate::Result;
use crate::model::{CatalogueEntry, Event, Format, Payload, Profile, Scope, Serial, Template};

/// An application that puts ids into its types would otherwise make the list endless.
const MOST_SEEN_TYPES: u32 = 1000;
const MOST_SEEN_NAMES: u32 = 5000;
/// The projects of one application publish the same types, so a few stand for a workspace or the instance.
const SAMPLED_PROJECTS: u32 = 100;

const SAVED: &str = "SELECT name, description, example, schema, summary FROM event_types";

fn entry(row: &rusqlite::Row<'_>) -> rusqlite::Result<CatalogueEntry> {
    let json = |column| row.get::<_, Option<String>>(column).map(|text| text.map(Payload::trusted));
    Ok(CatalogueEntry {
        name: row.get(0)?,
        description: row.get(1)?,
        example: json(2)?,
        schema: json(3)?,
        summary: row.get(4)?,
    })
}

/// The condition for the rows of `seen_types` in `scope`, and the value for its `?1`.
fn seen_in(scope: Scope) -> (&'static str, Option<Serial>) {
    scope.within("project IN (SELECT serial FROM projects WHERE workspace = ?1)", "project = ?1")
}

impl Db<'_> {
    /// Whether the type is saved, or was published in `scope`.
    pub fn knows_type(self, scope: Scope, name: &str) -> Result<bool> {
        let (within, serial) = seen_in(scope);
        let sql = format!(
            "SELECT EXISTS (SELECT 1 FROM event_types WHERE name = ?2 UNION ALL SELECT 1 FROM seen_types WHERE {within} AND type = ?2)"
        );
        self.value(&sql, (serial, name))
    }

    /// A saved type.
    pub fn event_type(self, name: &str) -> Result<Option<CatalogueEntry>> {
        self.one(&format!("{SAVED} WHERE name = ?1"), [name], entry)
    }

    /// The format that a delivery of this event would get now.
    pub fn current_format(self, profile: &Profile, event: &Event, public_url: &str) -> Result<Format> {
        let sql = "SELECT (SELECT summary FROM event_types WHERE name = ?1)";
        let summary = if profile.is_chat() { self.value(sql, [&event.kind])? } else { None };
        Ok(profile.format(event, summary, public_url))
    }

    pub(super) fn summaries(self) -> Result<Vec<(String, Template)>> {
        self.all("SELECT name, summary FROM event_types WHERE summary IS NOT NULL", [], |row| row.try_into())
    }

    /// The saved types and those that were published in `scope`, each with its description.
    pub fn type_names(self, scope: Scope) -> Result<BTreeMap<String, Option<String>>> {
        let (within, serial) = scope.within("workspace = ?1", "serial = ?1");
        let seen = format!(
            "SELECT DISTINCT type, NULL FROM (SELECT serial FROM projects WHERE {within} ORDER BY serial LIMIT ?2)
             CROSS JOIN seen_types ON project = serial LIMIT ?3"
        );
        let seen = self.all(&seen, (serial, SAMPLED_PROJECTS, MOST_SEEN_NAMES), |row| row.try_into())?;
        let saved = self.all("SELECT name, description FROM event_types", [], |row| row.try_into())?;
        Ok(seen.into_iter().chain(saved).collect::<BTreeMap<String, Option<String>>>())
    }

    /// The saved types and those that were published in `scope`, by name.
    pub fn event_types(self, scope: Option<Scope>) -> Result<Vec<CatalogueEntry>> {
        // It takes the same parameter as the other conditions.
        let no_rows = ("?1 IS NOT NULL", None);
        let (within, serial) = scope.map_or(no_rows, seen_in);
        let seen = format!(
            "SELECT DISTINCT type, NULL, NULL, NULL, NULL FROM seen_types WHERE {within} ORDER BY type LIMIT ?2"
        );
        let seen = self.all(&seen, (serial, MOST_SEEN_TYPES), entry)?;
        let saved = self.all(SAVED, [], entry)?;
        let by_name: BTreeMap<_, _> = seen.into_iter().chain(saved).map(|entry| (entry.name.clone(), entry)).collect();
        Ok(by_name.into_values().collect())
    }
}

impl Tx<'_> {
    pub fn save_event_type(&mut self, entry: &CatalogueEntry) -> Result<()> {
        let CatalogueEntry { name, description, example, schema, summary } = entry;
        let [example, schema] = [example, schema].map(|json| json.as_ref().map(Payload::as_str));
        let sql = "REPLACE INTO event_types (name, description, example, schema, summary) VALUES (?1, ?2, ?3, ?4, ?5)";
        self.run(sql, (name, description, example, schema, summary.as_ref().map(Template::source)))?;
        self.state.cache.summaries = None;
        self.keep_template(summary.as_ref())
    }

    /// Returns whether it was listed. It is listed again when it is next published.
    pub fn delete_event_type(&mut self, name: &str) -> Result<bool> {
        self.state.cache.clear();
        let saved = self.run("DELETE FROM event_types WHERE name = ?1", [name])?;
        let seen = self.run("DELETE FROM seen_types WHERE type = ?1", [name])?;
        Ok(saved + seen > 0)
    }
}
