//! The file itself: locking, opening, migrating, checkpoints that are safe to copy, and backups.
//!
//! | When | Modules |
//! |---|---|
//! | A start | `lock`, then `open`, which calls `recovery` and `schema` |
//! | While the daemon runs | `live` writes; `ownership` and `space` are what it checks; `monitor` shows the findings |
//! | Commands | `backup`, `restore`, `outside`; an erasure calls `old_file` |
//! | Shared | `wal_token`, `format`, `file_id`, `integrity`, `staging`, `holders` |

mod backup;
mod file_id;
pub mod format;
pub mod holders;
mod integrity;
mod live;
mod lock;
mod monitor;
mod old_file;
mod open;
mod outside;
mod ownership;
mod recovery;
mod restore;
mod schema;
mod space;
pub mod staging;

pub mod wal_token;

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use backup::backup;
pub(super) use live::Live;
pub use lock::Lock;
pub use monitor::{LitestreamState, Monitor, PROMISED_AGE, Status, Unguarded};
pub use old_file::remove_old_file_with;
pub use outside::{check, read_if_up_to_date};
pub use restore::check_no_other_client;
pub use restore::restore;
use rusqlite::{Connection, OpenFlags};
use schema::format_of;
pub use space::Space;

use crate::Result;
use crate::clock::Clock;
use crate::error::Context;

/// How long a statement waits for another process's lock.
const BUSY_WAIT: Duration = Duration::from_secs(5);
const CACHED_STATEMENTS: usize = 128;
pub const PRIVATE_MODE: u32 = 0o600;

/// `path` with `suffix` added to its name.
pub fn sibling(path: &Path, suffix: &str) -> PathBuf {
    PathBuf::from(OsString::from_iter([path.as_os_str(), suffix.as_ref()]))
}

/// A name such as `hooklite.db.LABEL-20270104T173000.000Z`.
fn dated_sibling(path: &Path, label: &str) -> PathBuf {
    let now = Clock::default().now().timestamp();
    sibling(path, &format!(".{label}-{}", now.strftime("%Y%m%dT%H%M%S%.3fZ")))
}

/// Where a symbolic link leads, even if that file is yet to be made. The `-wal` and the lock lie beside that.
pub fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.read_link() {
        Ok(target) => folder_of(path).join(target),
        Err(_) => path.to_owned(),
    })
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn file_bytes(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

fn make_folder(folder: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .context(format_args!("cannot make {}", folder.display()))
}

/// Makes the renames in the folder of `path` outlast a power cut.
fn sync_folder(path: &Path) -> Result<()> {
    let folder = folder_of(path);
    File::open(folder).and_then(|folder| folder.sync_all()).context(format_args!("cannot write {}", folder.display()))
}

pub fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.context(format_args!("cannot remove {}", path.display())),
    }
}

/// Opens a file that exists.
fn connect(path: &Path) -> Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    set_up(&connection)?;
    Ok(connection)
}

fn set_up(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // Otherwise SQLite compiles a statement anew each time that its `LIMIT` is bound.
    connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.busy_timeout(BUSY_WAIT)
}

pub(super) fn set_up_reader(connection: &Connection) -> rusqlite::Result<()> {
    set_up(connection)?;
    // Every commit empties a reader's cache, so a large one buys nothing.
    connection.execute_batch("PRAGMA query_only = ON; PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY")
}

/// Under `sudo`, what we make beside the database must belong to the daemon's user.
fn inherit_owner(made: &Path, model: &Path) -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let owner =
        model.metadata().or_else(|_| folder_of(model).metadata()).context("cannot read the database's owner")?;
    match lchown(made, Some(owner.uid()), Some(owner.gid())) {
        // This root lacks CAP_CHOWN, or the owner is outside its user namespace, as in some containers.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => {
            tracing::warn!(%error, "{} stays root's", made.display());
            Ok(())
        }
        changed => changed.context(format_args!("cannot set the owner of {}", made.display())),
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus;

    use super::*;

    #[test]
    fn a_statement_with_a_bound_limit_is_compiled_once() {
        let connection = Connection::open_in_memory().unwrap();
        set_up(&connection).unwrap();
        let mut statement = connection.prepare("SELECT name FROM sqlite_schema LIMIT ?1").unwrap();
        for limit in [5, 5, 50] {
            assert!(!statement.exists([limit]).unwrap());
        }
        assert_eq!(statement.get_status(StatementStatus::RePrepare), 0);
    }
}
