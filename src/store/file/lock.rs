//! One daemon to a file.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{PRIVATE_MODE, folder_of, inherit_owner, sibling};
use crate::error::Context;
use crate::{Code, Result};

/// Held on a file of its own: closing any descriptor of the database would drop SQLite's locks on it.
pub struct Lock {
    database: PathBuf,
    _held: File,
}

impl Lock {
    /// Makes the database's folder if need be. A conflict means that a daemon has the file.
    pub fn acquire(database: &Path) -> Result<Self> {
        let folder = folder_of(database);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .context(format_args!("cannot make {}", folder.display()))?;
        // Two names for one file must meet at one lock.
        let database = database.canonicalize().unwrap_or_else(|_| database.to_owned());
        let path = sibling(&database, ".lock");
        let cannot = format!("cannot lock {}", path.display());
        loop {
            let mut options = File::options();
            let file = options
                .write(true)
                .create(true)
                .mode(PRIVATE_MODE)
                .custom_flags(libc::O_NOFOLLOW)
                .open(&path)
                .context(&cannot)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    let name = database.display();
                    return Err(Code::Conflict
                        .error(format_args!("another hooklite is already running on {name}; stop it first")));
                }
                locked => locked.context(&cannot)?,
            }
            // The last holder removes the file, perhaps after we opened it.
            if file.metadata().context(&cannot)?.nlink() > 0 {
                inherit_owner(&path, &database)?;
                return Ok(Self { database, _held: file });
            }
        }
    }

    pub fn database(&self) -> &Path {
        &self.database
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(sibling(&self.database, ".lock"));
    }
}
