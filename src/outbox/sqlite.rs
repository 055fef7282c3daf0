//! An outbox in the application's SQLite file. The file is the application's: we never create it,
//! change its settings, or write to it without rows.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::row::{self, Key, Row};
use super::{Backend, Connect, Table, TableName, unreachable};
use crate::config::Config;
use crate::error::Context;
use crate::store::file::folder_of;
use crate::{Code, Result};

const BUSY_WAIT: Duration = Duration::from_secs(2);

pub static BACKEND: Backend = Backend {
    name: "sqlite",
    schemes: &["sqlite"],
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
    let given = url.strip_prefix("sqlite://").or_else(|| url.strip_prefix("sqlite:")).filter(|path| !path.is_empty());
    let path = config.resolve(
        given.ok_or_else(|| Code::Invalid.error("give the file's path, as in sqlite:///srv/app/app.db"))?.as_ref(),
    );
    if path == config.database {
        return Err(Code::Invalid.error("that is hooklite's own database; name the application's"));
    }
    Ok(Box::new(move |table| Ok(Box::new(Sqlite::open(&path, table)?))))
}

struct Sqlite {
    connection: Connection,
    path: PathBuf,
    inode: u64,
    select: String,
    delete: String,
    mark: String,
}

/// The owner, group and mode of a file.
#[derive(Clone, Copy)]
struct Access {
    user: u32,
    group: u32,
    mode: u32,
}

/// Whether the application could write a `-wal` or `-shm` made by `us`. SQLite gives those the
/// file's mode, and as root its owner too.
fn is_shareable(file: Access, folder: Access, us: (u32, u32)) -> bool {
    let (user, group) = us;
    let made_for_group = if folder.mode & 0o2000 != 0 { folder.group } else { group };
    user == 0
        || user == file.user
        || file.mode & 0o666 == 0o666
        || (file.mode & 0o060 == 0o060 && made_for_group == file.group)
}

impl Sqlite {
    fn open(path: &Path, table: &TableName) -> Result<Self> {
        let cannot = format!("cannot open {}", path.display());
        let real = path.canonicalize().context(&cannot)?;
        let (file, folder) = (real.metadata().context(&cannot)?, folder_of(&real).metadata().context(&cannot)?);
        let access = |found: &std::fs::Metadata| Access { user: found.uid(), group: found.gid(), mode: found.mode() };
        let us = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        if !is_shareable(access(&file), access(&folder), us) {
            return Err(unreachable(format_args!(
                "not opening {}: the -wal and -shm that hooklite would create could lock the application out. Give the \
                 file and its folder one group that both users are in, then `chmod 0660` the file and `chmod 2770` the folder",
                path.display()
            )));
        }
        // SQLite would fall back to reading only, and leave behind files that the owner cannot write.
        rustix::fs::access(&real, rustix::fs::Access::WRITE_OK).context(&cannot)?;
        let connection = Connection::open_with_flags(&real, OpenFlags::SQLITE_OPEN_READ_WRITE).context(&cannot)?;
        connection.busy_timeout(BUSY_WAIT).context(&cannot)?;
        let this_row = format!("WHERE id = ?1 AND CAST({} AS BLOB) = ?2", row::short_text("uid"));
        Ok(Self {
            connection,
            path: path.to_owned(),
            inode: file.ino(),
            select: row::select(table),
            delete: format!("DELETE FROM {table} {this_row}"),
            mark: format!("UPDATE {table} SET error = ?3 {this_row}"),
        })
    }

    fn read(&self) -> rusqlite::Result<Vec<Row>> {
        let mut select = self.connection.prepare_cached(&self.select)?;
        let rows = select.query_map([], |row| {
            let bytes = |index| Some(row.get_ref(index).ok()?.as_bytes().ok()?.to_vec());
            let texts = std::array::from_fn(|index| bytes(3 + index));
            Ok(Row { id: row.get(0)?, data_bytes: row.get::<_, u32>(1)? as usize, data: bytes(2), texts })
        })?;
        rows.collect()
    }

    fn write(&mut self, rows: &[(Key, Option<String>)]) -> rusqlite::Result<u64> {
        let change = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let (mut delete, mut mark) = (change.prepare_cached(&self.delete)?, change.prepare_cached(&self.mark)?);
        let mut changed = 0;
        for (Key { id, uid }, error) in rows {
            changed += match error {
                Some(error) => mark.execute((id, uid, error))?,
                None => delete.execute((id, uid))?,
            };
        }
        drop((delete, mark));
        change.commit().map(|()| changed as u64)
    }
}

impl Table for Sqlite {
    fn fetch(&mut self) -> Result<Vec<Row>> {
        if self.path.metadata().ok().map(|metadata| metadata.ino()) != Some(self.inode) {
            return Err(unreachable("the file was replaced or removed"));
        }
        self.read().map_err(explain)
    }

    fn settle(&mut self, rows: &[(Key, Option<String>)]) -> Result<u64> {
        self.write(rows).map_err(explain)
    }
}

fn explain(error: rusqlite::Error) -> crate::Error {
    match error {
        // Without the statement, which is long and says nothing.
        rusqlite::Error::SqlInputError { msg, .. } => unreachable(msg),
        other => unreachable(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_opened_only_if_its_owner_could_write_what_we_create() {
        let (app, us, shared) = (1000, (900, 900), 500);
        let access = |group, mode| Access { user: app, group, mode };
        assert!(is_shareable(access(shared, 0o660), access(shared, 0o2770), us));
        assert!(!is_shareable(access(shared, 0o660), access(shared, 0o770), us), "no setgid");
        assert!(!is_shareable(access(shared, 0o644), access(shared, 0o2770), us), "not group-writable");
        assert!(!is_shareable(access(app, 0o660), access(shared, 0o2770), us), "two groups");
        for user in [0, app] {
            assert!(is_shareable(access(app, 0o600), access(app, 0o700), (user, 900)));
        }
    }
}
