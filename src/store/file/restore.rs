//! `hooklite restore`

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::integrity::{self, View};
use super::recovery::{LeftOut, Pair};
use super::staging::{self, Scratch};
use super::wal_token::{self, Fit, Origin, Token};
use super::{
    Lock, connect, dated_sibling, folder_of, format_of, holders, remove_if_present, schema, sibling, sync_folder,
};
use crate::error::Context;
use crate::model::Time;
use crate::store::Db;
use crate::{Code, Result};

pub struct Restored {
    /// The `-wal` beside the source, if it could not be applied.
    pub left_out: Option<LeftOut>,
    /// Where the replaced file is kept.
    pub kept: Option<PathBuf>,
    /// Fails if the replaced file could not be read.
    pub keys: Result<KeyChanges>,
}

/// Of the keys that work in the source.
#[derive(Default)]
pub struct KeyChanges {
    /// Revoked or deleted since, and so revoked in the restored file.
    pub revoked: usize,
    /// Missing from a replaced file that is not known to be a later state of the source. They work.
    pub unknown: usize,
}

/// The keys of the file that is replaced.
struct ReplacedKeys {
    revoked_at: HashMap<Vec<u8>, Option<Time>>,
    origin: Option<Origin>,
}

/// Replaces `database` with a checked copy of `source`.
pub fn restore(source: &Path, database: &Path, now: Time) -> Result<Restored> {
    let lock = Lock::acquire(database)?;
    let database = lock.database();
    check_no_other_client(database)?;
    staging::sweep(folder_of(database));
    let cannot = format!("cannot restore {}", source.display());
    let staged = copy_with_wal(source, database).context(&cannot)?;
    let left_out = check_staged(staged.path()).context(&cannot)?;

    let connection = connect(staged.path())?;
    let keys = match read_keys(database, now) {
        Ok(replaced) => Ok(carry_revocations(&replaced, Db::new(&connection), now)?),
        Err(unreadable) => Err(unreadable),
    };
    end_sign_ins(Db::new(&connection))?;
    wal_token::begin(Db::new(&connection))?;
    // Closing would do this too, but would not say if it failed.
    connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?;
    connection.close().map_err(|(_, error)| error)?;

    let kept = keep_replaced(database)?;
    staging::put_in_place(staged, database, database)?;
    // These go last: until the new file is in place, the old one needs its WAL.
    for suffix in ["-wal", "-shm", "-journal", ".admin"] {
        remove_if_present(&sibling(database, suffix))?;
    }
    sync_folder(database)?;
    Ok(Restored { left_out, kept, keys })
}

/// The source is only read.
fn copy_with_wal(source: &Path, database: &Path) -> Result<Scratch> {
    let mut original = File::open(source).context("it cannot be read")?;
    let staged = staging::scratch_beside(database)?;
    if io::copy(&mut original, &mut staged.as_file()).context("it cannot be copied")? == 0 {
        return Err(Code::Invalid.error("the file is empty"));
    }
    let source = super::real_path(source);
    match File::open(sibling(&source, "-wal")) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        wal => {
            let copied = wal.and_then(|mut wal| io::copy(&mut wal, &mut File::create(sibling(staged.path(), "-wal"))?));
            copied.context("its -wal cannot be copied")?;
        }
    }
    Ok(staged)
}

/// Checks every page, and removes a WAL that cannot be applied.
fn check_staged(staged: &Path) -> Result<Option<LeftOut>> {
    let Some(pair) = Pair::read(staged)? else {
        return integrity::check(staged, View::FileAlone).map(|()| None);
    };
    let left_out = pair.find_sound_view()?;
    if left_out.is_some() {
        remove_if_present(&sibling(staged, "-wal"))?;
        remove_if_present(&sibling(staged, "-shm"))?;
    }
    Ok(left_out)
}

/// Damage elsewhere in the file does not matter here.
fn read_keys(database: &Path, now: Time) -> Result<ReplacedKeys> {
    if !database.exists() {
        return Err(Code::NotFound.error("there was none"));
    }
    let view = match Pair::read(database)? {
        Some(pair) if pair.fit() != Fit::Mismatch => View::WithWal,
        _ => View::FileAlone,
    };
    let connection = integrity::connect_read_only(database, view)?;
    let db = Db::new(&connection);
    if format_of(db)?.is_none() {
        return Err(Code::Invalid.error("it is empty"));
    }
    // A key that went with its project has no name.
    let sql = "SELECT hash, coalesce(revoked_at, iif(name = '', ?1, NULL)) FROM keys";
    let keys = db.all(sql, [now], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(ReplacedKeys { revoked_at: keys.into_iter().collect(), origin: origin_of(db)? })
}

/// Revokes, in the restored file, each key that had stopped working in the replaced one.
fn carry_revocations(replaced: &ReplacedKeys, restored: Db<'_>, now: Time) -> Result<KeyChanges> {
    // A key vanishes with its project. But it is also missing from a new installation, or from an older file.
    let is_later_state = match (replaced.origin, origin_of(restored)?) {
        (Some(replaced), Some(restored)) => {
            replaced.file == restored.file && replaced.written_at >= restored.written_at
        }
        _ => false,
    };
    let mut changes = KeyChanges::default();
    restored.run("BEGIN", [])?;
    for hash in restored.column::<Vec<u8>>("SELECT hash FROM keys WHERE revoked_at IS NULL AND name != ''", [])? {
        let revoked_at = match replaced.revoked_at.get(&hash) {
            Some(Some(revoked_at)) => *revoked_at,
            Some(None) => continue,
            None if is_later_state => now,
            None => {
                changes.unknown += 1;
                continue;
            }
        };
        changes.revoked += restored.run("UPDATE keys SET revoked_at = ?2 WHERE hash = ?1", (hash, revoked_at))?;
    }
    restored.run("COMMIT", [])?;
    Ok(changes)
}

/// A link may have been used since the copy, and a sign-in revoked.
fn end_sign_ins(restored: Db<'_>) -> Result<()> {
    let table = if format_of(restored)? == Some(2) { "passes" } else { "grants" };
    restored.run(&format!("DELETE FROM {table}"), []).map(drop)
}

fn origin_of(db: Db<'_>) -> Result<Option<Origin>> {
    Ok(Token::current(db)?.and_then(|token| token.origin))
}

fn keep_replaced(database: &Path) -> Result<Option<PathBuf>> {
    let kept = dated_sibling(database, "before-restore");
    for suffix in ["", "-wal"] {
        let part = sibling(database, suffix);
        if part.exists() {
            let cannot = format!("cannot keep the old database as {}", kept.display());
            schema::keep_as(&part, &sibling(&kept, suffix)).context(cannot)?;
        }
    }
    Ok(kept.exists().then_some(kept))
}

/// For changes that are made while the daemon is stopped. They would spoil Litestream's replica, and it would say nothing.
pub fn check_no_other_client(database: &Path) -> Result<()> {
    if File::open(database).is_ok_and(|file| holders::is_locked_elsewhere(&file)) {
        let names = holders::name_all(&holders::holders_of(database));
        return Err(Code::Conflict.error(format_args!("{names} has {} open; stop it first", database.display())));
    }
    Ok(())
}
