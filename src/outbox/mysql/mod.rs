//! An outbox in MySQL or MariaDB. Each statement is its own transaction, so a connection that is cut
//! off holds no row. Reads take no lock, and writes lock only the rows that they name.

mod inspect;
mod presence;
mod session;
mod url;

use std::sync::Arc;

use presence::Presence;
use session::{Connector, Session, literal};

use super::claim::{DaemonId, Rival};
use super::row::{BATCH_BYTES, BATCH_ROWS, COLUMNS, IS_WAITING, Outcome, Row, RowKey, SHORT_COLUMN_BYTES};
use super::{Backend, Connect, Settled, Table, TableName, unavailable};
use crate::config::Config;
use crate::model::MAX_DATA_BYTES;
use crate::{Error, Result};

/// The server loads a value to measure it. So it is asked for few sizes at first, and then for four
/// times as many as the last batch had room for.
const FEWEST_MEASURED_ROWS: usize = 64;

pub static BACKEND: Backend = Backend {
    name: "mysql",
    schemes: &["mysql", "mariadb", "mysql2"],
    quote: '`',
    ddl: "\
CREATE TABLE IF NOT EXISTS {table} (
    id              bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    uid             char(36) NOT NULL DEFAULT (uuid()),
    created_at      datetime(6) NOT NULL DEFAULT (utc_timestamp(6)),
    project_id      text NOT NULL,
    event_type      text NOT NULL,
    data            longtext NOT NULL,
    workspace_id    text,
    subject         text,
    api_version     text,
    occurred_at     text,
    idempotency_key text,
    error           varchar(255),
    INDEX unsent (error, id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
",
    locate,
};

fn locate(url: &str, config: &Config) -> Result<Connect> {
    let connector = Connector::new(url::parse(url, config)?);
    Ok(Arc::new(move |table, daemon| Ok(Box::new(Mysql::new(connector.connect()?, table, daemon)?))))
}

struct Mysql {
    session: Session,
    presence: Presence,
    table: TableName,
    /// The database that holds the table.
    schema: String,
    has_binary_log: bool,
    rows_to_measure: usize,
}

impl Mysql {
    fn new(mut session: Session, table: &TableName, daemon: DaemonId) -> Result<Self> {
        let found = session.one("SELECT database(), @@lower_case_table_names, @@log_bin")?;
        let [default_schema, ignores_case, has_binary_log] = found.texts();
        let schema = table.schema().unwrap_or(default_schema).to_owned();
        if schema.is_empty() {
            return Err(unavailable("the URL names no database; give mysql://USER:PASSWORD@HOST/NAME"));
        }
        let mut full_name = format!("{schema}.{}", table.without_schema());
        if ignores_case != "0" {
            full_name = full_name.to_lowercase();
        }
        Ok(Self {
            presence: Presence::new(&full_name, daemon),
            table: table.clone(),
            schema,
            has_binary_log: has_binary_log == "1",
            rows_to_measure: FEWEST_MEASURED_ROWS,
            session,
        })
    }

    /// The ids of the oldest waiting rows, as many as make a batch.
    fn next_batch(&mut self) -> Result<Vec<i64>> {
        let (table, limit) = (&self.table, self.rows_to_measure);
        // There is no partial index. Asked apart, each of the two is a range of the index, in order.
        let oldest = ["error IS NULL", "error = ''"]
            .map(|condition| {
                format!("(SELECT id, length(data) FROM {table} WHERE {condition} ORDER BY id LIMIT {limit})")
            })
            .join(" UNION ALL ");
        let mut ids = Vec::new();
        let mut batch_bytes = 0;
        for found in self.session.query(&format!("{oldest} ORDER BY id LIMIT {limit}"))? {
            if batch_bytes >= BATCH_BYTES {
                break;
            }
            ids.push(RowKey::new(found.text(0), None)?.id);
            let data_bytes = found.text(1).and_then(|text| text.parse().ok()).unwrap_or(0);
            batch_bytes += MAX_DATA_BYTES.min(data_bytes);
        }
        self.rows_to_measure = (ids.len() * 4).clamp(FEWEST_MEASURED_ROWS, BATCH_ROWS);
        Ok(ids)
    }

    /// The result is as [`Row::new`] takes it.
    fn select(&self, condition: &str) -> String {
        let values = COLUMNS.map(bounded).join(", ");
        format!(
            "SELECT id, {}, {values} FROM {} FORCE INDEX (PRIMARY) WHERE {condition} ORDER BY id",
            key(),
            self.table
        )
    }

    /// `statement` ends with the table, which `then` follows. The server would rather scan a small table
    /// than use its key, and the scan would wait for each row of a transaction that is still open.
    fn change(&mut self, statement: &str, then: &str, outcomes: &[&Outcome]) -> Result<u64> {
        if outcomes.is_empty() {
            return Ok(0);
        }
        let ids = list(outcomes.iter().map(|outcome| outcome.key.id));
        let keys = list(outcomes.iter().map(|Outcome { key, .. }| literal(&format!("{}:{}", key.id, key.uid))));
        let these_rows = format!("id IN ({ids}) AND concat(id + 0, ':', {}) IN ({keys})", key());
        self.session.execute(&format!("{statement} FORCE INDEX (PRIMARY) {then} WHERE {these_rows}"))
    }

    fn delete(&mut self, outcomes: &[&Outcome]) -> Result<u64> {
        self.change(&format!("DELETE {table} FROM {table}", table = self.table), "", outcomes)
    }

    fn mark(&mut self, outcomes: &[&Outcome]) -> Result<u64> {
        let mut cases = String::new();
        for Outcome { key, error } in outcomes {
            cases += &format!("WHEN {} THEN {} ", key.id, literal(error.as_deref().unwrap_or_default()));
        }
        self.change(&format!("UPDATE {}", self.table), &format!("SET error = CASE id {cases} END"), outcomes)
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// A column's text in UTF-8, or its bytes if it has no character set. It is null only if it is too
/// long to read.
fn bounded(column: &str) -> String {
    let most_bytes = if column == "data" { MAX_DATA_BYTES } else { SHORT_COLUMN_BYTES };
    let converted = format!("CONVERT({column} USING utf8mb4)");
    // The server puts `?` for a character that it cannot convert. We give a byte that is not UTF-8.
    let is_altered = format!("char_length(replace({column}, '?', '')) <> char_length(replace({converted}, '?', ''))");
    format!(
        "CASE WHEN {column} IS NULL THEN x''
              WHEN length({column}) > {most_bytes} THEN NULL
              WHEN charset({column}) IN ('binary', 'utf8mb4') THEN CAST({column} AS BINARY)
              WHEN {is_altered} THEN x'ff'
              ELSE CAST({converted} AS BINARY) END"
    )
}

/// What [`RowKey::uid`] is compared with.
fn key() -> String {
    format!("hex(coalesce({}, x''))", bounded("uid"))
}

impl Table for Mysql {
    fn rival(&mut self) -> Result<Option<Rival>> {
        self.presence.rival(&mut self.session)
    }

    fn claim(&mut self) -> Result<()> {
        self.presence.claim();
        Ok(())
    }

    fn release(&mut self) {
        self.session.is_broken = true;
    }

    fn inspect(&mut self) -> Result<Option<Error>> {
        let fault = inspect::fault(&mut self.session, &self.table, &self.schema)?;
        // An empty table's values are never asked for, so only this shows that a column is missing.
        self.session.query(&self.select("FALSE"))?;
        Ok(fault.map(unavailable))
    }

    fn fetch(&mut self) -> Result<Vec<Row>> {
        let ids = self.next_batch()?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.session.query(&self.select(&format!("id IN ({}) AND {IS_WAITING}", list(&ids))))?;
        found.into_iter().map(|found| Row::new(|index| found.bytes(index).map(<[u8]>::to_vec))).collect()
    }

    /// InnoDB shows a commit a moment before it is on disk. A later commit returns only once all earlier
    /// ones are safe, so we make one that changes no meaning. With a binary log, a commit is written
    /// there before it shows.
    fn wait_until_durable(&mut self, fetched: &RowKey) -> Result<()> {
        if self.has_binary_log {
            return Ok(());
        }
        let toggle = format!("UPDATE {} SET error = if(error IS NULL, '', NULL)", self.table);
        self.session.execute(&format!("{toggle} WHERE id = {} AND {IS_WAITING}", fetched.id)).map(drop)
    }

    fn settle(&mut self, outcomes: &[Outcome]) -> Result<Settled> {
        let (published, refused): (Vec<_>, Vec<_>) = outcomes.iter().partition(|outcome| outcome.error.is_none());
        let deleted = self.delete(&published)?;
        match self.mark(&refused) {
            Ok(marked) => Ok(Settled { deleted, marked }),
            // The relay learns of this from the counts, and gets the error once no other row moves.
            Err(_) if deleted > 0 => Ok(Settled { deleted, marked: 0 }),
            Err(error) => Err(error),
        }
    }

    fn value(&mut self, query: &str) -> Result<Option<String>> {
        Ok(self.session.query(query)?.first().and_then(|found| found.text(0)).map(str::to_owned))
    }

    fn is_broken(&self) -> bool {
        self.session.is_broken
    }
}
