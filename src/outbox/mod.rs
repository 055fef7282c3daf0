//! The transactional outbox: rows that the application commits in its own database become events.

mod postgres;
mod relay;
mod row;
mod sqlite;

use std::fmt;

pub use relay::relay;
use row::Row;
use secrecy::ExposeSecret;

use crate::config::{Config, DEFAULT_OUTBOX_TABLE};
use crate::{Code, Error, Result};

/// A kind of database that can hold an outbox.
pub struct Backend {
    pub name: &'static str,
    schemes: &'static [&'static str],
    /// The table's DDL, under its default name.
    ddl: &'static str,
    /// Checks a URL without connecting.
    locate: fn(&str, &Config) -> Result<Connect>,
}

pub static BACKENDS: [&Backend; 2] = [&sqlite::BACKEND, &postgres::BACKEND];

type Connect = Box<dyn Fn(&TableName) -> Result<Box<dyn Table>> + Send>;

/// An open outbox table.
trait Table {
    /// The result of [`row::select`].
    fn fetch(&mut self) -> Result<Vec<Row>>;
    /// Deletes the rows that have no error, and writes the others' errors. Returns how many changed.
    fn settle(&mut self, rows: &[(row::Key, Option<String>)]) -> Result<u64>;
}

impl Backend {
    pub fn ddl(&self, table: &TableName) -> String {
        let index = format!("{}_unsent", table.0.rsplit('.').next().unwrap_or_default());
        self.ddl.replace("{index}", &TableName(index).to_string()).replace("{table}", &table.to_string())
    }
}

/// A table's name, perhaps with its schema. It prints as SQL.
pub struct TableName(String);

impl TableName {
    pub fn new(given: Option<&str>) -> Result<Self> {
        let name = given.unwrap_or(DEFAULT_OUTBOX_TABLE).trim();
        let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if name.split('.').count() > 2 || !name.split('.').all(is_word) {
            return Err(Error::invalid(
                "table",
                "use letters, digits and `_`, with at most a schema and a dot before them",
            ));
        }
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_str() {
            DEFAULT_OUTBOX_TABLE => f.write_str(DEFAULT_OUTBOX_TABLE),
            name => write!(f, "\"{}\"", name.replace('.', "\".\"")),
        }
    }
}

/// One `[[outbox]]` of the config. It prints without its URL, which may hold a password.
pub struct Outbox {
    /// Its place in the config, from 1.
    number: usize,
    backend: &'static Backend,
    table: TableName,
    connect: Connect,
}

impl Outbox {
    pub fn all(config: &Config) -> Result<Vec<Self>> {
        let one = |number, url: &str, table| {
            let (scheme, _) = url.split_once(':').unwrap_or_default();
            let backend = BACKENDS.into_iter().find(|backend| backend.schemes.contains(&scheme));
            let backend =
                backend.ok_or_else(|| Error::invalid("url", "give sqlite:///PATH or postgres://USER@HOST/NAME"))?;
            let connect = (backend.locate)(url, config).map_err(|error| error.at("url"))?;
            Ok(Self { number, backend, table: TableName::new(table)?, connect })
        };
        let entries = config.outbox.iter().enumerate().map(|(index, entry)| {
            let outbox = one(index + 1, entry.url.expose_secret().trim(), entry.table.as_deref());
            outbox.map_err(|error: Error| error.at(&format!("outbox[{index}]")))
        });
        entries.collect()
    }

    /// Connects, and tries everything that the relay needs. Changes nothing.
    pub fn check(&self) -> Result<()> {
        let mut table = (self.connect)(&self.table)?;
        table.fetch().and_then(|_| table.settle(&[])).map(drop)
    }
}

impl fmt::Display for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "outbox {} ({}, table {})", self.number, self.backend.name, self.table.0)
    }
}

fn unreachable(cause: impl fmt::Display) -> Error {
    Code::Unavailable.error(cause)
}
