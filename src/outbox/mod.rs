//! The transactional outbox: rows that the application commits in its own database become events.
//!
//! A back end implements [`Table`]. The files beside this one hold all that back ends share.

mod claim;
mod health;
mod mysql;
mod postgres;
mod relay;
mod remote;
mod row;
mod sqlite;
mod time;
mod url_options;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use claim::{DaemonId, Rival};
use health::Outages;
pub use relay::relay;
use row::{Outcome, Row, RowKey};
use secrecy::ExposeSecret;

use crate::config::{self, Config, DEFAULT_OUTBOX_TABLE};
use crate::{Code, Error, Result, deadline};

/// How long a database may leave a statement without an answer.
const QUERY_DEADLINE: Duration = Duration::from_secs(8);
/// For all the steps of a check together.
const CHECK_DEADLINE: Duration = Duration::from_secs(20);

/// A kind of database that can hold an outbox.
pub struct Backend {
    pub name: &'static str,
    schemes: &'static [&'static str],
    /// What goes around a name in SQL.
    quote: char,
    /// The table's DDL, under its default name.
    ddl: &'static str,
    /// Checks a URL without connecting.
    locate: fn(&str, &Config) -> Result<Connect>,
}

pub static BACKENDS: [&Backend; 3] = [&sqlite::BACKEND, &postgres::BACKEND, &mysql::BACKEND];

type Connect = Arc<dyn Fn(&TableName, DaemonId) -> Result<Box<dyn Table>> + Send + Sync>;

/// An outbox table that has been reached. Every method has a deadline.
trait Table {
    /// Looks for another daemon that has this outbox.
    fn rival(&mut self) -> Result<Option<Rival>>;
    /// Shows other daemons that this one takes the rows, until the table is dropped.
    fn claim(&mut self) -> Result<()>;
    /// Gives the claim up. It may do so by becoming broken.
    fn release(&mut self);
    /// Shows the holder that this daemon wants the rows too, where claims cannot be enforced.
    fn stand_by(&mut self) {}
    /// Finds a fault that fetching would not show, such as rows that are hidden from us.
    fn inspect(&mut self) -> Result<Option<Error>>;
    /// The oldest rows without an error, up to a batch. There is no cursor, so a late commit is not missed.
    fn fetch(&mut self) -> Result<Vec<Row>>;
    /// Returns once a crash of the server can no longer undo the rows that were fetched, given one of them.
    fn wait_until_durable(&mut self, _fetched: &RowKey) -> Result<()> {
        Ok(())
    }
    /// Deletes the rows that have no error and writes the others' errors.
    fn settle(&mut self, outcomes: &[Outcome]) -> Result<Settled>;
    /// The text in the first row of a query that has one column.
    fn value(&mut self, query: &str) -> Result<Option<String>>;
    /// Whether an error calls for a new connection.
    fn is_broken(&self) -> bool;
}

/// How many rows were really changed.
#[derive(Default)]
struct Settled {
    deleted: u64,
    marked: u64,
}

impl Backend {
    pub fn ddl(&self, table: &TableName) -> String {
        let index = TableName { name: format!("{}_unsent", table.without_schema()), quote: self.quote };
        self.ddl.replace("{index}", &index.to_string()).replace("{table}", &table.in_sql_of(self).to_string())
    }
}

/// A table's name, perhaps with its schema. It prints as SQL.
#[derive(Clone)]
pub struct TableName {
    name: String,
    quote: char,
}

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
        Ok(Self { name: name.to_owned(), quote: '"' })
    }

    fn in_sql_of(&self, backend: &Backend) -> Self {
        Self { name: self.name.clone(), quote: backend.quote }
    }

    fn schema(&self) -> Option<&str> {
        self.name.split_once('.').map(|(schema, _)| schema)
    }

    fn without_schema(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = self.quote;
        match self.name.as_str() {
            DEFAULT_OUTBOX_TABLE => f.write_str(DEFAULT_OUTBOX_TABLE),
            name => write!(f, "{quote}{}{quote}", name.replace('.', &format!("{quote}.{quote}"))),
        }
    }
}

/// One `[[outbox]]` of the config. It prints without its URL, which may hold a password.
#[derive(Clone)]
pub struct Outbox {
    /// Its place in the config, from 1.
    pub number: usize,
    backend: &'static Backend,
    table: TableName,
    connect: Connect,
    /// The time between looks at a table with no rows waiting.
    poll: Duration,
    /// hooklite's own file.
    database: PathBuf,
    /// Shared by all the outboxes of one config.
    outages: Arc<Outages>,
}

impl Outbox {
    pub fn all(config: &Config) -> Result<Vec<Self>> {
        let outages = Arc::new(Outages::new(config.outbox.len()));
        let mut outboxes = Vec::new();
        for (index, entry) in config.outbox.iter().enumerate() {
            let outbox = Self::new(index + 1, entry, config, outages.clone());
            outboxes.push(outbox.map_err(|error| error.at(&format!("outbox[{index}]")))?);
        }
        Ok(outboxes)
    }

    fn new(number: usize, entry: &config::Outbox, config: &Config, outages: Arc<Outages>) -> Result<Self> {
        let url = entry.url.expose_secret().trim();
        let (scheme, _) = url.split_once(':').unwrap_or_default();
        let Some(backend) = BACKENDS.into_iter().find(|backend| backend.schemes.contains(&scheme)) else {
            return Err(Error::invalid(
                "url",
                "give sqlite:///PATH, postgres://USER@HOST/NAME or mysql://USER@HOST/NAME",
            ));
        };
        let connect = (backend.locate)(url, config).map_err(|error| error.at("url"))?;
        let table = TableName::new(entry.table.as_deref())?.in_sql_of(backend);
        let poll = entry.poll.duration();
        Ok(Self { number, backend, table, connect, poll, database: config.database.clone(), outages })
    }

    fn open(&self) -> Result<Box<dyn Table>> {
        (self.connect)(&self.table, DaemonId::of(&self.database))
    }

    /// Connects, and tries everything that the relay needs. Changes nothing and claims nothing.
    pub fn check(&self) -> Result<()> {
        // A call into a file system that hangs cannot be interrupted, so its thread is left behind.
        let outbox = self.clone();
        let explain = |error| match error {
            RecvTimeoutError::Timeout => no_answer("the check", CHECK_DEADLINE),
            RecvTimeoutError::Disconnected => unavailable("its driver failed"),
        };
        deadline::within(CHECK_DEADLINE, move || outbox.try_each_step(), explain)
    }

    fn try_each_step(&self) -> Result<()> {
        let mut table = self.open()?;
        if let Some(rival) = table.rival()? {
            return Err(rival.error());
        }
        if let Some(fault) = table.inspect()? {
            return Err(fault);
        }
        let rows = table.fetch()?;
        table.settle(&[])?;

        // A time that cannot be read is nearly always the column's fault, and will stop every row.
        let in_waiting_row = rows.iter().find_map(|row| row.time().err()).map(|error| error.message);
        let marked =
            format!("SELECT substr(error, 1, 300) FROM {} WHERE error LIKE 'created_at:%' LIMIT 1", self.table);
        match in_waiting_row.or(table.value(&marked)?) {
            Some(problem) => Err(unavailable(format_args!("a row cannot be published: {problem}"))),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "outbox {} ({}, table {})", self.number, self.backend.name, self.table.name)
    }
}

fn unavailable(cause: impl fmt::Display) -> Error {
    Code::Unavailable.error(cause)
}

fn no_answer(step: &str, deadline: Duration) -> Error {
    unavailable(format_args!("{step} timed out after {} s", deadline.as_secs()))
}
