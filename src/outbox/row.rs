//! From a row of the outbox table to an event.

use super::TableName;
use crate::model::{ExactTime, MAX_DATA_BYTES, NewEvent, Origin, Payload, Time};
use crate::{Code, Error, Result};

pub const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

/// The short columns, in the order of [`Row::texts`].
const TEXTS: [&str; 9] = [
    "uid",
    "created_at",
    "project_id",
    "event_type",
    "workspace_id",
    "subject",
    "api_version",
    "occurred_at",
    "idempotency_key",
];

/// A column as text. One that is far too long is cut to a length that is still refused.
pub fn short_text(column: &str) -> String {
    let text = format!("CAST({column} AS TEXT)");
    format!("coalesce(CASE WHEN octet_length({text}) > 2000 THEN substr({text}, 1, 300) ELSE {text} END, '')")
}

/// The oldest rows without an error: `id`, the length of `data`, `data` unless it is too long, then
/// [`TEXTS`]. There is no cursor, so a transaction that commits late is not missed.
pub fn select(table: &TableName) -> String {
    let texts = TEXTS.map(short_text).join(", ");
    format!(
        "SELECT id, bytes, CASE WHEN bytes <= {MAX_DATA_BYTES} THEN CAST(data AS TEXT) END, {texts}
         FROM (SELECT id, bytes, sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before
               FROM (SELECT id, coalesce(octet_length(CAST(data AS TEXT)), 0) AS bytes FROM {table}
                     WHERE coalesce(error, '') = '' ORDER BY id LIMIT {BATCH_ROWS}) AS oldest) AS sized
         JOIN {table} USING (id) WHERE bytes_before < {BATCH_BYTES} ORDER BY id"
    )
}

/// SQLite uses an `id` again once its row is deleted, so it takes both to name a row.
pub struct Key {
    pub id: i64,
    pub uid: Vec<u8>,
}

pub struct Row {
    pub id: i64,
    pub data_bytes: usize,
    pub data: Option<Vec<u8>>,
    pub texts: [Option<Vec<u8>>; TEXTS.len()],
}

/// SQL's own times have no offset, and are in UTC.
fn parse_time(text: &str) -> Result<ExactTime, &'static str> {
    text.parse().or_else(|_| format!("{text}Z").parse())
}

impl Row {
    pub fn key(&self) -> Key {
        Key { id: self.id, uid: self.texts[0].clone().unwrap_or_default() }
    }

    pub fn written_at(&self) -> Option<Time> {
        Some(Time(parse_time(self.text("created_at").ok()??).ok()?.0.as_millisecond()))
    }

    /// Empty text counts as absent: some ORMs write it for a column that was not set.
    fn text(&self, column: &str) -> Result<Option<&str>> {
        let index = TEXTS.iter().position(|name| *name == column).expect("the column is selected");
        let bytes = self.texts[index].as_deref().filter(|bytes| !bytes.is_empty());
        bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| Error::invalid(column, "it is not UTF-8"))).transpose()
    }

    fn optional<T>(&self, column: &str, parse: fn(&str) -> Result<T, &'static str>) -> Result<Option<T>> {
        self.text(column)?.map(|text| parse(text).map_err(|problem| Error::invalid(column, problem))).transpose()
    }

    fn required<T>(&self, column: &str, parse: fn(&str) -> Result<T, &'static str>) -> Result<T> {
        self.optional(column, parse)?.ok_or_else(|| Error::invalid(column, "it is empty; give a value"))
    }

    fn payload(&mut self) -> Result<Payload> {
        Payload::check_size(self.data_bytes)?;
        let text = String::from_utf8(self.data.take().unwrap_or_default())
            .map_err(|_| Code::Invalid.error("it is not UTF-8"))?;
        Payload::parse(text).map_err(|error| Code::Invalid.error(format_args!("it is not JSON: {error}")))
    }

    pub fn into_event(mut self) -> Result<NewEvent> {
        let Key { id, uid } = self.key();
        if uid.is_empty() {
            return Err(Error::invalid("uid", "it is empty; give it a random default"));
        }
        let (text, tenant) = (|text: &str| Ok(text.to_owned()), |text: &str| text.to_owned().try_into());
        Ok(NewEvent {
            origin: Some(Origin { row: id, uid, written_at: self.written_at() }),
            project_id: self.required("project_id", tenant)?,
            kind: self.required("event_type", |text| text.trim().parse())?,
            workspace_id: self.optional("workspace_id", tenant)?,
            subject: self.optional("subject", text)?,
            api_version: self.optional("api_version", text)?,
            occurred_at: self.optional("occurred_at", |text| parse_time(text.trim()))?,
            idempotency_key: self.optional("idempotency_key", text)?,
            data: self.payload().map_err(|error| error.at("data"))?,
        })
    }
}
