//! The two ways in which we open the application's file.
//!
//! SQLite folds the `-wal` into the file when the last connection closes. If one of ours outlived
//! the application's, a copy of the stopped application's file would lack commits, and a backup put
//! in its place would get another database's `-wal`. So we connect only for the moment that it takes
//! to read or delete rows. To learn whether there are any, we peek, which takes no lock and writes nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::{sharing, vfs};
use crate::error::Context;
use crate::outbox::{QUERY_DEADLINE, no_answer, unavailable};
use crate::store::file::{file_bytes, sibling};
use crate::{Error, Result};

const BUSY_WAIT: Duration = Duration::from_secs(2);
/// A peek reads the whole `-wal`. This is twice what SQLite lets it grow to by default.
const LONGEST_WAL_TO_PEEK: u64 = 8 << 20;
const PEEK_TRIES: usize = 5;
/// A connection that is still open this long after ours closed will see that it is the last.
const CLOSE_DURATION: Duration = Duration::from_millis(40);

/// Closing a descriptor drops all this process's locks on its file. So outboxes in one file take turns.
static TURNS: Mutex<BTreeMap<PathBuf, Arc<Mutex<()>>>> = Mutex::new(BTreeMap::new());

/// Changes whenever a transaction commits, or the file is replaced.
#[derive(Clone, PartialEq)]
pub struct Stamp {
    file: Option<Version>,
    wal: Option<Version>,
}

#[derive(Clone, PartialEq)]
struct Version {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        let version = |path: &Path| {
            let found = path.metadata().ok()?;
            Some(Version { inode: found.ino(), size: found.len(), modified: (found.mtime(), found.mtime_nsec()) })
        };
        Self { file: version(path), wal: version(&sibling(path, "-wal")) }
    }

    /// Whether all that was committed since `earlier` must be in the `-wal`.
    pub fn has_same_file_and_a_wal(&self, earlier: &Self) -> bool {
        self.file == earlier.file && self.wal_size() > 0
    }

    fn wal_size(&self) -> u64 {
        self.wal.as_ref().map_or(0, |wal| wal.size)
    }
}

pub struct AppFile {
    /// Without symbolic links.
    path: PathBuf,
    turn: Arc<Mutex<()>>,
    /// When we last closed a connection, which can leave a `-wal` behind.
    closed_at: Option<Instant>,
}

impl AppFile {
    pub fn new(path: PathBuf) -> Self {
        let mut turns = TURNS.lock();
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        let turn = turns.entry(path.clone()).or_default().clone();
        Self { path, turn, closed_at: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `work` on an ordinary connection, and closes it.
    pub fn connect<T>(&mut self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        sharing::check(&self.path)?;
        let _turn = self.turn.lock();
        let mut db = Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(explain)?;
        db.busy_timeout(BUSY_WAIT).map_err(explain)?;
        let result = with_deadline(&mut db, work);
        drop(db);
        self.closed_at = Some(Instant::now());
        result
    }

    /// Runs `read` without locks. If the application writes meanwhile the answer may be wrong, but
    /// then the stamp has changed, and the next look reads again.
    pub fn peek<T>(&mut self, read: impl Fn(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        sharing::check(&self.path)?;
        let mut tries = 0;
        loop {
            let before = Stamp::of(&self.path);
            if before.wal_size() > LONGEST_WAL_TO_PEEK && self.is_in_use()? {
                return self.connect(|db| read(db));
            }
            let result = {
                let _turn = self.turn.lock();
                let db = self.open_without_locks(&before).map_err(explain);
                db.and_then(|mut db| with_deadline(&mut db, |db| read(db)))
            };
            let after = Stamp::of(&self.path);
            tries += 1;
            match result {
                Err(_) if before != after && tries < PEEK_TRIES => {}
                // The file is half written. A real connection waits for the writer, or undoes a crashed one's work.
                Err(_) if file_bytes(&sibling(&self.path, "-journal")) > 0 => return self.connect(|db| read(db)),
                result => return result,
            }
        }
    }

    fn open_without_locks(&self, stamp: &Stamp) -> rusqlite::Result<Connection> {
        let name = percent_encode(self.path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        if stamp.wal_size() == 0 {
            return Connection::open_with_flags_and_vfs(format!("file:{name}?immutable=1"), flags, vfs::read_only());
        }
        let db = Connection::open_with_flags_and_vfs(format!("file:{name}"), flags, vfs::read_only())?;
        // Without locks this connection thinks that it is the last, and would try a checkpoint on closing.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // In this mode SQLite indexes the `-wal` in our own memory, and leaves the `-shm` alone.
        db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        Ok(db)
    }

    /// Whether another process has a connection to a file that is in WAL mode.
    fn is_in_use(&self) -> Result<bool> {
        let _turn = self.turn.lock();
        let file = File::open(&self.path).context("cannot open the file")?;
        let holder = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).context("cannot test the file's locks")?;
        Ok(holder.is_some())
    }

    /// If the application's last connection and ours close at the same moment, each leaves the
    /// `-wal` to the other. Connecting once more folds it in.
    pub fn remove_abandoned_wal(&mut self) -> Result<()> {
        let Some(closed_at) = self.closed_at else { return Ok(()) };
        let wal = sibling(&self.path, "-wal");
        if !wal.exists() {
            self.closed_at = None;
        } else if self.is_in_use()? {
            self.closed_at = Some(closed_at).filter(|time| time.elapsed() <= CLOSE_DURATION);
        } else if wal.exists() {
            // It was looked for again, since the application may have closed, and removed it, just now.
            self.connect(|db| db.query_row("PRAGMA schema_version", [], |_| Ok(())))?;
        }
        Ok(())
    }
}

fn with_deadline<T>(db: &mut Connection, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
    let interrupter = db.get_interrupt_handle();
    let (working, ended) = mpsc::channel::<()>();
    let interrupt_when_late = move || {
        let mut patience = QUERY_DEADLINE;
        // An interrupt that falls between two statements is lost, so it is repeated.
        while ended.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Timeout) {
            interrupter.interrupt();
            patience = Duration::from_millis(10);
        }
    };
    std::thread::Builder::new().spawn(interrupt_when_late).context("cannot start a thread")?;
    let result = work(db).map_err(explain);
    drop(working);
    result
}

fn explain(error: rusqlite::Error) -> Error {
    match error {
        // Without the statement, which is long and says nothing.
        rusqlite::Error::SqlInputError { msg, .. } => unavailable(msg),
        other if other.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => {
            no_answer("a query", QUERY_DEADLINE)
        }
        other => unavailable(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An application that is connected, with its one table in the `-wal`.
    fn application() -> (tempfile::TempDir, AppFile, Connection) {
        let folder = tempfile::tempdir().unwrap();
        let file = AppFile::new(folder.path().join("app.db"));
        let app = Connection::open(file.path()).unwrap();
        app.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE orders (note TEXT)").unwrap();
        (folder, file, app)
    }

    fn finds_orders(file: &AppFile, stamp: &Stamp) -> bool {
        file.open_without_locks(stamp).and_then(|db| db.execute_batch("SELECT * FROM orders")).is_ok()
    }

    #[test]
    fn a_peek_makes_no_wal_when_the_application_has_just_removed_its_own() {
        let (_folder, file, app) = application();
        let stamp = Stamp::of(file.path());
        assert!(finds_orders(&file, &stamp));
        drop(app);
        finds_orders(&file, &stamp);
        assert!(!sibling(file.path(), "-wal").exists());
    }

    #[test]
    fn a_peek_keeps_the_wal_when_a_copy_has_just_emptied_the_file() {
        let (_folder, file, _app) = application();
        let stamp = Stamp::of(file.path());
        File::create(file.path()).unwrap();
        assert!(!finds_orders(&file, &stamp));
        assert!(sibling(file.path(), "-wal").exists());
    }
}
