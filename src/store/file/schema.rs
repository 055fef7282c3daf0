//! Creating the tables, and bringing an older file up to date.
//!
//! An upgrade copies the old file's rows into a new file, which then takes its place. So it needs
//! room for one more copy, cannot end halfway, and leaves the old file as it was.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rusqlite::Connection;

use super::{PRIVATE_MODE, connect, file_bytes, remove_if_present, sibling, staging, wal_token};
use crate::error::Context;
use crate::store::{Db, event_index};
use crate::{Code, Result};

const SCHEMA: &str = include_str!("../../../schema.sql");
/// "hklt"
pub const APPLICATION_ID: i32 = 0x686b_6c74;
pub const LATEST_FORMAT: u32 = 3;

/// For each released format before the latest: what copies its rows, attached as `old`, into `schema.sql`'s tables.
const UPGRADES: [(u32, &str); 1] = [(2, include_str!("from_format_2.sql"))];

/// The file's format, or `None` if it is empty. Refuses another program's file, and one that we cannot read.
pub fn format_of(db: Db<'_>) -> Result<Option<u32>> {
    if db.value::<i64>("SELECT count(*) FROM sqlite_schema", [])? == 0 {
        return Ok(None);
    }
    if db.value::<i32>("PRAGMA application_id", [])? != APPLICATION_ID {
        return Err(Code::Invalid.error("the file is not a hooklite database"));
    }
    match db.value("PRAGMA user_version", [])? {
        found if found > LATEST_FORMAT => Err(Code::Conflict.error(format_args!(
            "the file has format {found}, from a newer hooklite; this one reads up to {LATEST_FORMAT}. Upgrade hooklite, \
             or restore the snapshot from before the upgrade"
        ))),
        found if found == LATEST_FORMAT || upgrade_from(found).is_some() => Ok(Some(found)),
        found => Err(Code::Invalid.error(format_args!("the file has format {found}, which no release of hooklite wrote"))),
    }
}

fn upgrade_from(format: u32) -> Option<&'static str> {
    UPGRADES.iter().find(|(from, _)| *from == format).map(|(_, sql)| *sql)
}

/// Gives an empty file its tables, or puts an up-to-date file in place of an older one.
pub fn prepare(path: &Path) -> Result<()> {
    let connection = connect(path)?;
    let Some(format) = format_of(Db::new(&connection))? else { return create(&connection) };
    close(connection)?;
    match upgrade_from(format) {
        Some(sql) => {
            upgrade(path, format, sql).context(format_args!("it is left in format {format}, since the upgrade failed"))
        }
        None => Ok(()),
    }
}

/// This comes before the file gets a WAL, so that it always holds a token.
fn create(connection: &Connection) -> Result<()> {
    // Larger pages help large payloads, and smaller ones small commits.
    connection.execute_batch("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL; BEGIN IMMEDIATE")?;
    connection.execute_batch(SCHEMA)?;
    wal_token::begin(Db::new(connection))?;
    connection.execute_batch(&format!(
        "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {LATEST_FORMAT}; COMMIT"
    ))?;
    Ok(())
}

fn upgrade(path: &Path, format: u32, sql: &str) -> Result<()> {
    check_alone(path)?;
    let kept = kept_file(path, format);
    tracing::info!(
        from = format,
        to = LATEST_FORMAT,
        "upgrading the database; the old file is kept as {}",
        kept.display()
    );
    let began = Instant::now();
    let staged = staging::scratch_beside(path)?;
    // Format 3 takes up to a quarter more room.
    let room = (file_bytes(path) * 5 / 4).div_ceil(1 << 20);
    copy_rows(path, staged.path(), sql)
        .context(format_args!("cannot write a new file of about {room} MiB beside it"))?;
    check_alone(path)?;
    keep_as(path, &kept).context(format_args!("cannot keep the old file as {}", kept.display()))?;
    staging::put_in_place(staged, path, path)?;
    tracing::info!(seconds = began.elapsed().as_secs_f32(), "upgraded");
    Ok(())
}

pub fn kept_file(path: &Path, format: u32) -> PathBuf {
    sibling(path, &format!(".format-{format}"))
}

/// Never a rename, so that the database's name is never without a file.
pub fn keep_as(path: &Path, kept: &Path) -> Result<()> {
    remove_if_present(kept)?;
    // It holds the secrets, and a copy that was put back has the mode that `cp` gave it.
    if path.metadata().context("cannot read its mode")?.permissions().mode() & 0o777 != PRIVATE_MODE {
        fs::set_permissions(path, Permissions::from_mode(PRIVATE_MODE)).context("cannot make it private")?;
    }
    if fs::hard_link(path, kept).is_ok() {
        return Ok(());
    }
    // Some file systems have no hard links.
    let staged = staging::scratch_beside(path)?;
    fs::copy(path, staged.path()).context("cannot copy it")?;
    staging::put_in_place(staged, kept, path)
}

fn copy_rows(old: &Path, new: &Path, sql: &str) -> Result<()> {
    // A relative name that begins with `file:` would be read as a URI.
    let absolute = |path| std::path::absolute(path).context("cannot find the current folder");
    let connection = connect(&absolute(new)?)?;
    // The new file is thrown away after any failure, and is synced before it is used.
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON")?;
    create(&connection)?;
    connection.execute("ATTACH CAST(?1 AS TEXT) AS old", [absolute(old)?.as_os_str().as_bytes()])?;
    connection.execute_batch(&format!("PRAGMA main.cache_size = -32768; BEGIN; {sql}; COMMIT; DETACH old; BEGIN"))?;
    event_index::index_all(Db::new(&connection))?;
    connection.execute_batch("COMMIT")?;
    close(connection)
}

/// The last connection to close removes the `-wal`. Another program's would be taken for the new file's.
fn check_alone(path: &Path) -> Result<()> {
    if sibling(path, "-wal").exists() {
        return Err(Code::Conflict
            .error("another program, such as a sqlite3 shell, has the file open; close it and start again"));
    }
    Ok(())
}

fn close(connection: Connection) -> Result<()> {
    Ok(connection.close().map_err(|(_, error)| error)?)
}
