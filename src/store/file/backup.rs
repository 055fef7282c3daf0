//! `hooklite backup`

use std::fs::File;
use std::path::Path;

use super::file_id::Stat;
use super::format::FileHeader;
use super::outside::connect_as_daemon_would;
use super::recovery::LeftOut;
use super::{Lock, file_bytes, folder_of, format_of, real_path, schema, sibling, staging, wal_token};
use crate::error::Context;
use crate::store::Db;
use crate::{Code, Result};

/// Writes a compact snapshot of `database`, whether or not a daemon has it.
pub fn backup(database: &Path, target: &Path) -> Result<Option<LeftOut>> {
    check_target(&real_path(database), target)?;
    staging::sweep(folder_of(database));
    staging::sweep(folder_of(target));
    let (connection, left_out) = connect_as_daemon_would(database)?;
    if format_of(Db::new(&connection)).context(format_args!("cannot open {}", database.display()))?.is_none() {
        return Err(Code::Invalid.error(format_args!("{} is empty", database.display())));
    }
    staging::snapshot(&connection, target, database)?;
    Ok(left_out)
}

/// Only an earlier snapshot may be replaced.
fn check_target(database: &Path, target: &Path) -> Result<()> {
    // Replacing it would leave the real file stale, and under `sudo` following it could write anywhere.
    if target.is_symlink() {
        return Err(Code::Invalid.error("that is a symbolic link; name the file that it leads to"));
    }
    let Ok(existing) = Stat::of_path(target) else { return Ok(()) };
    let is_target = |suffix: &&str| Stat::of_path(&sibling(database, suffix)).is_ok_and(|part| part.id == existing.id);
    if ["", "-wal", "-shm", ".lock"].iter().any(is_target) {
        return Err(Code::Invalid.error("that is the database itself; name another file"));
    }
    if target.is_dir() {
        return Err(Code::Invalid.error("that is a folder; name a file in it"));
    }
    let header = our_header(target);
    if !target.is_file() || (file_bytes(target) > 0 && header.is_none()) {
        return Err(Code::Conflict.error("that file exists and is not a hooklite database; name another"));
    }
    if Lock::is_held(target) {
        return Err(Code::Conflict.error("another hooklite is running on that file; name another"));
    }
    // A daemon gives a file a WAL, and a snapshot has none.
    if header.is_some_and(|header| header.uses_wal) {
        return Err(Code::Conflict.error("that file is a database or a plain copy, not a snapshot; name another"));
    }
    Ok(())
}

fn our_header(path: &Path) -> Option<FileHeader> {
    // Opening a pipe would wait for a writer.
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    wal_token::read_header(&file).ok()?.filter(|header| header.application_id == schema::APPLICATION_ID)
}
