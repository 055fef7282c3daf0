//! The steps from a path to the writer's connection.

use std::fs::{self, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::{
    PRIVATE_MODE, connect, folder_of, format_of, inherit_owner, recovery, schema, sibling, staging, wal_token,
};
use crate::Result;
use crate::error::Context;
use crate::kernel::SharedFile;
use crate::store::Db;

const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -4096;";

/// The connection must be closed before the file.
pub fn open(path: &Path) -> Result<(SharedFile, Connection)> {
    let cannot = format!("cannot open {}", path.display());
    staging::sweep(folder_of(path));
    recovery::before_start(path).context(&cannot)?;
    create_if_missing(path)?;
    if !is_up_to_date(path).context(&cannot)? {
        // This may put another file in place, so nothing holds the file open yet.
        schema::prepare(path).context(&cannot)?;
    }
    let file = File::options().read(true).write(true).open(path).context(&cannot)?;
    let file = SharedFile::new(path, file).context(&cannot)?;
    let connection = connect_writer(path).context(&cannot)?;
    make_private(path).context(&cannot)?;
    Ok((file, connection))
}

/// Read from the header, because closing a connection would checkpoint a crash's WAL without a lease.
fn is_up_to_date(path: &Path) -> std::io::Result<bool> {
    // With a journal beside it, the header may be from a transaction that SQLite will undo.
    if sibling(path, "-journal").exists() {
        return Ok(false);
    }
    let Some(header) = wal_token::read_header(&File::open(path)?)? else { return Ok(false) };
    Ok(header.application_id == schema::APPLICATION_ID && header.user_version == schema::LATEST_FORMAT)
}

fn create_if_missing(path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let created = File::options().append(true).create(true).mode(PRIVATE_MODE).open(path);
    created.context(format_args!("cannot make {}", path.display()))?;
    tracing::info!("made a new, empty database at {}", path.display());
    inherit_owner(path, folder_of(path))
}

fn connect_writer(path: &Path) -> Result<Connection> {
    let connection = connect(path)?;
    // By then the file may be another's. A clean stop turns this off again.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // The WAL may hold a newer hooklite's upgrade.
    format_of(Db::new(&connection))?;
    connection.execute_batch(SETTINGS)?;
    // The first read makes the -wal and the -shm.
    connection.query_row("PRAGMA schema_version", [], |_| Ok(()))?;
    Ok(connection)
}

/// A copy that was put back has the mode that `cp` gave it.
fn make_private(path: &Path) -> std::io::Result<()> {
    for suffix in ["", "-wal", "-shm"] {
        let part = sibling(path, suffix);
        match part.metadata() {
            Ok(found) if found.permissions().mode() & 0o777 == PRIVATE_MODE => {}
            Ok(_) => fs::set_permissions(&part, Permissions::from_mode(PRIVATE_MODE))?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
