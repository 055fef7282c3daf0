//! One daemon to a file.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::file_id::Stat;
use super::{PRIVATE_MODE, folder_of, inherit_owner, make_folder, real_path, remove_if_present, sibling};
use crate::error::Context;
use crate::{Code, Result};

/// [`Lock::is_held`] takes the lock for an instant, which must not turn a daemon away.
const PATIENCE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(5);

/// Held on a file of its own: closing any descriptor of the database would drop SQLite's locks on it.
pub struct Lock {
    database: PathBuf,
    held: File,
}

impl Lock {
    /// Makes the database's folder if need be. A conflict means that a daemon has the file.
    pub fn acquire(database: &Path) -> Result<Self> {
        make_folder(folder_of(database))?;
        let database = real_path(database);
        let path = sibling(&database, ".lock");
        let cannot = format!("cannot lock {}", path.display());
        let mut options = File::options();
        options.write(true).create(true).mode(PRIVATE_MODE).custom_flags(libc::O_NOFOLLOW);
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let file = options.open(&path).context(&cannot)?;
            match file.try_lock() {
                // The last holder removes the file, perhaps after we opened it.
                Ok(()) if !is_at(&file, &path) => {}
                Ok(()) => {
                    inherit_owner(&path, &database)?;
                    return Ok(Self { database, held: file });
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(RETRY),
                Err(TryLockError::Error(error)) => return Err(error).context(&cannot),
            }
        }
        let name = database.display();
        Err(Code::Conflict.error(format_args!("another hooklite is already running on {name}; stop it first")))
    }

    /// A `.lock` that a crash or a copy left behind is not held. One that we may not read is taken to be.
    pub fn is_held(database: &Path) -> bool {
        match File::open(sibling(&real_path(database), ".lock")) {
            Ok(file) => file.try_lock_shared().is_err(),
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }

    pub fn database(&self) -> &Path {
        &self.database
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let path = sibling(&self.database, ".lock");
        // If ours was removed, the name may be another daemon's by now.
        if is_at(&self.held, &path)
            && let Err(error) = remove_if_present(&path)
        {
            tracing::error!("{error}");
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((Stat::of_file(file), Stat::of_path(path)), (Ok(open), Ok(named)) if open.id == named.id)
}
