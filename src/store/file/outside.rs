//! Reading the database from a command, whether or not a daemon has it.

use std::path::Path;

use rusqlite::Connection;

use super::integrity::{self, View};
use super::recovery::{LeftOut, Pair};
use super::{Lock, connect, real_path, schema};
use crate::Result;
use crate::error::Context;
use crate::store::Db;

/// Shows what a running daemon sees, or else what a start would find. A start may leave a WAL out.
pub fn connect_as_daemon_would(database: &Path) -> Result<(Connection, Option<LeftOut>)> {
    let cannot = format!("cannot open {}", database.display());
    let path = real_path(database);
    // A daemon has judged the WAL at its start.
    let pair = if Lock::is_held(&path) { None } else { Pair::read(&path).context(&cannot)? };
    let left_out = pair.map(|pair| pair.judge()).transpose().context(&cannot)?.flatten();
    path.metadata().context(&cannot)?;
    let connection = match left_out {
        Some(_) => integrity::connect_read_only(&path, View::FileAlone),
        // Unlike a read-only connection, this one removes the -wal and -shm that it makes.
        None => connect(&path),
    };
    Ok((connection.context(&cannot)?, left_out))
}

/// `None` if the file has an older format, which the daemon's next start upgrades.
pub fn read_if_up_to_date<T>(database: &Path, work: impl FnOnce(Db<'_>) -> Result<T>) -> Result<Option<T>> {
    let (connection, _) = connect_as_daemon_would(database)?;
    let db = Db::new(&connection);
    if db.value::<u32>("PRAGMA user_version", [])? != schema::LATEST_FORMAT {
        return Ok(None);
    }
    work(db).map(Some)
}

/// Checks the format and every page.
pub fn check(database: &Path) -> Result<Option<LeftOut>> {
    let (connection, left_out) = connect_as_daemon_would(database)?;
    integrity::check_connection(&connection).map(|()| left_out)
}
