//! From a row of the outbox table to an event.

use super::{TableName, time, unavailable};
use crate::model::{ExactTime, MAX_DATA_BYTES, NewEvent, Origin, Payload, Time};
use crate::{Code, Error, Result};

pub const BATCH_ROWS: usize = 1000;
pub const BATCH_BYTES: usize = 4 << 20;
/// Any column but `data` is far too long with more than this.
pub const SHORT_COLUMN_BYTES: usize = 2000;
/// Fits the `varchar(255)` that an ORM makes.
const MAX_ERROR_LENGTH: usize = 255;

/// Word for word the condition of the table's index.
pub const IS_WAITING: &str = "coalesce(error, '') = ''";

/// The columns that make an event, in the order of [`Row::values`].
pub const COLUMNS: [&str; 10] = [
    "uid",
    "created_at",
    "project_id",
    "event_type",
    "workspace_id",
    "subject",
    "api_version",
    "occurred_at",
    "idempotency_key",
    "data",
];

/// The SQL of [`select`] that differs between SQLite and PostgreSQL.
pub struct Dialect {
    /// A column's length in bytes, found without loading it.
    pub length: fn(&str) -> String,
    /// Text in hexadecimal, as it is stored.
    pub hex: fn(&str) -> String,
}

impl Dialect {
    /// A column as text. It is null only if it is too long to read. A short column that is far too
    /// long is cut to a length that is still refused.
    pub fn bounded(&self, column: &str) -> String {
        let length = (self.length)(column);
        let text = format!("CAST({column} AS TEXT)");
        let cut = match column {
            "data" => String::new(),
            _ => format!("WHEN {length} > {SHORT_COLUMN_BYTES} THEN substr({text}, 1, 300)"),
        };
        format!("CASE WHEN {length} > {MAX_DATA_BYTES} THEN NULL {cut} ELSE coalesce({text}, '') END")
    }

    /// What [`RowKey::uid`] is compared with.
    pub fn key(&self, uid_column: &str) -> String {
        (self.hex)(&format!("coalesce({}, '')", self.bounded(uid_column)))
    }
}

/// The oldest rows without an error, as [`Row::new`] takes them. Each value is text, wrapped in `encode`.
pub fn select(table: &TableName, dialect: &Dialect, encode: fn(&str) -> String) -> String {
    let id = encode("CAST(id AS TEXT)");
    let key = encode(&dialect.key("uid"));
    let values = COLUMNS.map(|column| encode(&dialect.bounded(column))).join(", ");
    let length = (dialect.length)("data");
    format!(
        "SELECT {id} AS row_id, {key}, {values}
         FROM (SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS bytes_before
               FROM (SELECT id, CASE WHEN {length} <= {MAX_DATA_BYTES} THEN {length} ELSE 0 END AS bytes FROM {table}
                     WHERE {IS_WAITING} ORDER BY id LIMIT {BATCH_ROWS}) AS oldest) AS sized
         JOIN {table} USING (id) WHERE bytes_before < {BATCH_BYTES} ORDER BY sized.id"
    )
}

/// SQLite and MySQL may use an `id` again once its row is deleted, so it takes both to name a row.
pub struct RowKey {
    pub id: i64,
    /// In hexadecimal, so that no conversion of text can change it.
    pub uid: String,
}

impl RowKey {
    pub fn new(id: Option<&str>, uid: Option<&str>) -> Result<Self> {
        let id = id.and_then(|text| text.parse().ok());
        let id = id.ok_or_else(|| unavailable("the column `id` does not hold integers"))?;
        Ok(Self { id, uid: uid.unwrap_or_default().to_owned() })
    }
}

/// What is to be done with a row: it is deleted, or marked if there is an error.
pub struct Outcome {
    pub key: RowKey,
    /// Short, and in ASCII, so that any database can store it.
    pub error: Option<String>,
}

pub struct Row {
    pub key: RowKey,
    /// `None` stands for a value that is too long to read.
    values: [Option<Vec<u8>>; COLUMNS.len()],
    /// Why the database could not give the values.
    unreadable: Option<Error>,
}

impl Row {
    /// `field` gives each field by its index: the id, [`RowKey::uid`], and then the [`COLUMNS`].
    pub fn new(field: impl Fn(usize) -> Option<Vec<u8>>) -> Result<Self> {
        let text = |index| String::from_utf8(field(index)?).ok();
        let key = RowKey::new(text(0).as_deref(), text(1).as_deref())?;
        Ok(Self { key, values: std::array::from_fn(|index| field(2 + index)), unreadable: None })
    }

    pub fn unreadable(key: RowKey, error: Error) -> Self {
        Self { key, values: Default::default(), unreadable: Some(error) }
    }

    pub fn into_outcome(self, error: Option<Error>) -> Outcome {
        let storable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
        let error = error.map(|error| error.message.chars().map(storable).take(MAX_ERROR_LENGTH).collect());
        Outcome { key: self.key, error }
    }

    fn bytes(&self, column: &str) -> Result<&[u8]> {
        let index = COLUMNS.iter().position(|name| *name == column).expect("the column is selected");
        if let Some(bytes) = &self.values[index] {
            return Ok(bytes);
        }
        if column == "data" {
            Payload::check_size(MAX_DATA_BYTES + 1).map_err(|error| error.at(column))?;
        }
        Err(Error::invalid(column, "it is far too long"))
    }

    /// Empty text counts as absent: some ORMs write it for a column that was not set.
    fn text(&self, column: &str) -> Result<Option<&str>> {
        let text = str::from_utf8(self.bytes(column)?).map_err(|_| Error::invalid(column, "it is not UTF-8"))?;
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    fn optional<T>(&self, column: &str, parse: fn(&str) -> Result<T, &'static str>) -> Result<Option<T>> {
        let Some(text) = self.text(column)? else { return Ok(None) };
        parse(text).map(Some).map_err(|problem| Error::invalid(column, problem))
    }

    fn required<T>(&self, column: &str, parse: fn(&str) -> Result<T, &'static str>) -> Result<T> {
        self.optional(column, parse)?.ok_or_else(|| Error::invalid(column, "it is empty; give a value"))
    }

    fn payload(&self) -> Result<Payload> {
        let text = self.text("data")?.unwrap_or_default();
        Payload::parse(text.to_owned()).map_err(|error| Error::invalid("data", format_args!("it is not JSON: {error}")))
    }

    pub fn created_at(&self) -> Result<ExactTime> {
        self.required("created_at", time::parse)
    }

    /// `created_at`, if the event takes its time from there.
    pub fn time(&self) -> Result<Option<ExactTime>> {
        if self.unreadable.is_some() || self.text("occurred_at") != Ok(None) {
            return Ok(None);
        }
        self.created_at().map(Some)
    }

    /// `created_at`, if it is in a form that goes into the event's id.
    fn time_in_id(&self) -> Option<Time> {
        let text = self.text("created_at").ok()??;
        time::parse_standard(text).map(to_millis)
    }

    pub fn event(&self) -> Result<NewEvent> {
        let mut event = self.event_without_other_times()?;
        if self.time_in_id().is_some() {
            return Ok(event);
        }
        let Some(time) = self.time()? else { return Ok(event) };
        match &mut event.origin {
            // The key alone makes the id here, and rows that repeat it must not differ in `occurred_at`.
            Some(origin) if event.idempotency_key.is_some() => origin.written_at = Some(to_millis(time)),
            _ => event.occurred_at = Some(time),
        }
        Ok(event)
    }

    /// Whether `error` may only mean that the row is an event already, but one that was stored
    /// without its time. Then [`Self::event_without_other_times`] is a duplicate of that event.
    pub fn may_be_published_without_time(&self, error: &Error) -> bool {
        error.code == Code::Conflict && error.member() == Some("idempotencyKey") && self.time_in_id().is_none()
    }

    /// The event, leaving out a `created_at` that is not in a standard form.
    pub fn event_without_other_times(&self) -> Result<NewEvent> {
        if let Some(error) = &self.unreadable {
            return Err(error.clone());
        }
        let uid = self.bytes("uid")?.to_vec();
        if uid.is_empty() {
            return Err(Error::invalid("uid", "it is empty; give it a random default"));
        }
        let text = |text: &str| Ok(text.to_owned());
        let tenant = |text: &str| text.to_owned().try_into();
        Ok(NewEvent {
            origin: Some(Origin { row: self.key.id, uid, written_at: self.time_in_id() }),
            project_id: self.required("project_id", tenant)?,
            kind: self.required("event_type", |text| text.trim().parse())?,
            workspace_id: self.optional("workspace_id", tenant)?,
            subject: self.optional("subject", text)?,
            api_version: self.optional("api_version", text)?,
            occurred_at: self.optional("occurred_at", time::parse)?,
            idempotency_key: self.optional("idempotency_key", text)?,
            data: self.payload()?,
        })
    }
}

pub fn to_millis(time: ExactTime) -> Time {
    Time(time.0.as_millisecond())
}
