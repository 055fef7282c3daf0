//! An outbox in the application's SQLite file. The file is the application's: we never create it,
//! change its settings, or connect to it without rows.

mod file;
mod lock;
mod oversize;
mod sharing;
mod vfs;
mod wal;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use file::{AppFile, Stamp};
use lock::FolderLock;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use wal::WalCursor;

use super::claim::{DaemonId, Rival};
use super::row::{self, Dialect, Outcome, Row};
use super::{Backend, Connect, Settled, Table, TableName, time, unavailable};
use crate::config::Config;
use crate::error::Context;
use crate::store::file::{folder_of, real_path, sibling};
use crate::{Code, Error, Result};

/// The longest that a file which seems unchanged goes unread.
const REREAD_INTERVAL: Duration = Duration::from_secs(5);
/// The coarsest steps in which file systems record the time of a write.
const TIMESTAMP_STEP: Duration = Duration::from_secs(2);

const DIALECT: Dialect = Dialect {
    // Given a bare column, SQLite takes the length from the row's header and loads nothing.
    length: |column| format!("octet_length({column})"),
    hex: |text| format!("hex({text})"),
};

pub static BACKEND: Backend = Backend {
    name: "sqlite",
    schemes: &["sqlite"],
    quote: '"',
    ddl: "\
CREATE TABLE IF NOT EXISTS {table} (
    id              INTEGER PRIMARY KEY,
    uid             TEXT NOT NULL DEFAULT (lower(hex(randomblob(16)))),
    created_at      TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
    project_id      TEXT NOT NULL,
    event_type      TEXT NOT NULL,
    data            TEXT NOT NULL,
    workspace_id    TEXT,
    subject         TEXT,
    api_version     TEXT,
    occurred_at     TEXT,
    idempotency_key TEXT,
    error           TEXT
);
CREATE INDEX IF NOT EXISTS {index} ON {table} (id) WHERE coalesce(error, '') = '';
",
    locate,
};

fn locate(url: &str, config: &Config) -> Result<Connect> {
    let given = url.strip_prefix("sqlite://").or_else(|| url.strip_prefix("sqlite:")).unwrap_or_default();
    if given.is_empty() {
        return Err(Code::Invalid.error("give the file's path, as in sqlite:///srv/app/app.db"));
    }
    let path = config.resolve(given.as_ref());
    if real_path(&path) == real_path(&config.database) {
        return Err(Code::Invalid.error("that is hooklite's own database; name the application's"));
    }
    let oversize_folder = sibling(&config.database, ".oversize");
    Ok(Arc::new(move |table, daemon| Ok(Box::new(Sqlite::new(&path, table, daemon, &oversize_folder)?))))
}

struct Sqlite {
    /// As the config gives it, perhaps through symbolic links.
    path: PathBuf,
    file: AppFile,
    lock: FolderLock,
    table: TableName,
    select: String,
    oversize_folder: PathBuf,
    empty: Option<Empty>,
    wal: WalCursor,
    /// Set when `lock` must be given up, as when `path` has come to lead to another folder.
    is_broken: bool,
}

/// The state of the files when they were last found to hold no waiting row.
struct Empty {
    stamp: Stamp,
    first_read: Instant,
    last_read: Instant,
    /// When `stamp` last changed.
    stamped_at: Instant,
    /// A page that must be written before a row can be waiting, if one is known.
    page: Option<u32>,
}

impl Empty {
    /// A write in the same tick of the file system's clock leaves the stamp as it was. So a new
    /// stamp is doubted, and the files are read again after pauses that double.
    fn still_holds(&self, stamp: &Stamp) -> bool {
        let pause = (self.last_read - self.first_read).min(REREAD_INTERVAL);
        self.stamp == *stamp && self.last_read.elapsed() < pause
    }
}

impl Sqlite {
    fn new(path: &Path, table: &TableName, daemon: DaemonId, oversize_folder: &Path) -> Result<Self> {
        let real = path.canonicalize().context(format_args!("cannot open {}", path.display()))?;
        Ok(Self {
            path: path.to_owned(),
            lock: FolderLock::new(&real, table, daemon)?,
            file: AppFile::new(real),
            table: table.clone(),
            select: row::select(table, &DIALECT, str::to_owned),
            oversize_folder: oversize_folder.to_owned(),
            empty: None,
            wal: WalCursor::default(),
            is_broken: false,
        })
    }

    fn check_place(&mut self) -> Result<()> {
        let real = self.path.canonicalize().context(format_args!("cannot open {}", self.path.display()))?;
        if real != self.file.path() || !self.lock.covers(folder_of(&real)) {
            self.is_broken = true;
            return Err(unavailable("the file has moved to another folder or name"));
        }
        Ok(())
    }

    /// Lets the last finding stand if the application has only committed to other tables since.
    fn skip_other_commits(&mut self, stamp: &Stamp) {
        let Some(empty) = &mut self.empty else { return };
        let Some(page) = empty.page.filter(|_| stamp.has_same_file_and_a_wal(&empty.stamp)) else { return };
        if empty.stamp != *stamp {
            empty.stamp = stamp.clone();
            empty.stamped_at = Instant::now();
        }
        let may_have_changed = empty.stamped_at.elapsed() < TIMESTAMP_STEP;
        if may_have_changed && self.wal.may_have_written(&sibling(self.file.path(), "-wal"), page) {
            self.empty = None;
        }
    }

    fn has_waiting_rows(&mut self) -> Result<bool> {
        let stamp = Stamp::of(self.file.path());
        self.skip_other_commits(&stamp);
        if self.empty.as_ref().is_some_and(|empty| empty.still_holds(&stamp)) {
            return Ok(false);
        }
        let earlier = self.empty.take().filter(|empty| empty.stamp == stamp);
        self.check_place()?;
        let any = format!("SELECT 1 FROM {} WHERE {} LIMIT 1", self.table, row::IS_WAITING);
        let read = |db: &Connection| Ok((db.prepare(&any)?.exists([])?, first_page(db, &self.table)?));
        let (has_rows, page) = self.file.peek(read)?;
        if has_rows {
            return Ok(true);
        }
        self.file.remove_abandoned_wal()?;
        let now = Instant::now();
        let first_read = earlier.as_ref().map_or(now, |empty| empty.first_read);
        let stamped_at = earlier.map_or(now, |empty| empty.stamped_at);
        self.empty = Some(Empty { stamp, first_read, last_read: now, stamped_at, page });
        Ok(false)
    }
}

impl Table for Sqlite {
    fn rival(&mut self) -> Result<Option<Rival>> {
        self.check_place()?;
        Ok(self.lock.is_held_by_another()?.then(|| Rival::Holder("on this machine".to_owned())))
    }

    fn claim(&mut self) -> Result<()> {
        self.lock.hold()
    }

    fn release(&mut self) {
        self.is_broken = true;
    }

    fn inspect(&mut self) -> Result<Option<Error>> {
        let fault = self.file.peek(|db| {
            db.prepare(&self.select)?;
            column_fault(db, &self.table)
        })?;
        Ok(fault.map(unavailable))
    }

    fn fetch(&mut self) -> Result<Vec<Row>> {
        if !self.has_waiting_rows()? {
            return Ok(Vec::new());
        }
        self.file.connect(|db| {
            let mut select = db.prepare(&self.select)?;
            let rows = select.query_map([], |found| {
                Ok(Row::new(|index| Some(found.get_ref(index).ok()?.as_bytes().ok()?.to_vec())))
            })?;
            rows.collect()
        })?
    }

    fn settle(&mut self, outcomes: &[Outcome]) -> Result<Settled> {
        let this_row = format!("WHERE id = ?1 AND {} = ?2", DIALECT.key("uid"));
        let (table, folder) = (&self.table, &self.oversize_folder);
        let mut unmarked = None;
        let settled = self.file.connect(|db| {
            // Copying takes a while, so it is done before the application's writers are locked out.
            let mut marks = Vec::new();
            for outcome in outcomes {
                let Some(error) = &outcome.error else { continue };
                match oversize::copy_out(db, table, &this_row, &outcome.key, folder) {
                    Ok(copies) => marks.push((&outcome.key, error, copies)),
                    Err(error) => unmarked = Some(error),
                }
            }

            let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut settled = Settled::default();
            let mut delete = change.prepare(&format!("DELETE FROM {table} {this_row}"))?;
            for Outcome { key, .. } in outcomes.iter().filter(|outcome| outcome.error.is_none()) {
                settled.deleted += delete.execute((key.id, &key.uid))? as u64;
            }
            drop(delete);
            for (key, error, copies) in marks {
                let mut error = error.clone();
                let mut emptied = String::new();
                for oversize::Copy { column, path } in copies {
                    error += &format!(". The value of `{column}` was moved to {}", path.display());
                    emptied += &format!(", {column} = ''");
                }
                let mut mark = change.prepare_cached(&format!("UPDATE {table} SET error = ?3{emptied} {this_row}"))?;
                settled.marked += mark.execute((key.id, &key.uid, error))? as u64;
            }
            change.commit()?;
            Ok(settled)
        })?;
        // While other rows move, the relay learns of this one from the counts.
        match unmarked {
            Some(error) if settled.deleted + settled.marked == 0 => Err(error),
            _ => Ok(settled),
        }
    }

    fn value(&mut self, query: &str) -> Result<Option<String>> {
        self.file.peek(|db| db.query_row(query, [], |found| found.get(0)).optional())
    }

    fn is_broken(&self) -> bool {
        self.is_broken
    }
}

/// The page that the next waiting row will go into: the root of the index of waiting rows, or of
/// the table if that is empty.
fn first_page(db: &Connection, table: &TableName) -> rusqlite::Result<Option<u32>> {
    let find = format!(
        "SELECT rootpage FROM sqlite_schema WHERE lower(tbl_name) = lower(?1) AND rootpage > 0
         AND CASE type WHEN 'index' THEN sql LIKE '% WHERE ' || ?2 ELSE NOT EXISTS (SELECT 1 FROM {table}) END"
    );
    db.query_row(&find, (table.without_schema(), row::IS_WAITING), |found| found.get(0)).optional()
}

fn column_fault(db: &Connection, table: &TableName) -> rusqlite::Result<Option<String>> {
    let first_id = format!("SELECT typeof(id) FROM {table} WHERE {} ORDER BY id LIMIT 1", row::IS_WAITING);
    let id_type: Option<String> = db.query_row(&first_id, [], |found| found.get(0)).optional()?;
    let describe = "SELECT upper(type), dflt_value FROM pragma_table_xinfo(?1) WHERE lower(name) = ?2";
    let name = table.without_schema();
    let declared_id: String = db.query_row(describe, (name, "id"), |found| found.get(0))?;
    let is_declared_as_text = declared_id.contains("TEXT") || declared_id.contains("CHAR");
    if is_declared_as_text || id_type.is_some_and(|kind| kind != "integer") {
        return Ok(Some("the column `id` does not hold integers; declare it as INTEGER PRIMARY KEY".to_owned()));
    }

    let default: Option<String> = db.query_row(describe, (name, "created_at"), |found| found.get(1))?;
    let Some(default) = default else { return Ok(None) };
    if default.to_lowercase().contains("localtime") {
        return Ok(Some("the default of `created_at` is local time, which would be read as UTC".to_owned()));
    }
    // A default may call a function that only the application has. Then each row is judged as it comes.
    let Ok(mut evaluate) = db.prepare(&format!("SELECT CAST(({default}) AS TEXT)")) else { return Ok(None) };
    let sample: Option<String> = evaluate.query_row([], |found| found.get(0))?;
    let problem = sample.filter(|text| !text.is_empty()).and_then(|text| time::parse(&text).err());
    Ok(problem.map(|problem| format!("the default of `created_at` cannot be used: {problem}")))
}
