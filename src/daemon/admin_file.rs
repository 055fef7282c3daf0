//! `<database>.admin`: whoever can read the data folder is admin, and no secret reaches the journal.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::store::file::{folder_of, sibling};
use crate::{Code, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Admin {
    pub url: String,
    pub key: String,
}

/// Removes the file when dropped.
pub(super) struct Written(PathBuf);

impl Admin {
    pub fn read(database: &Path) -> Result<Self> {
        let path = sibling(database, ".admin");
        let text = std::fs::read(&path).map_err(|error| {
            let mend = match error.kind() {
                ErrorKind::NotFound => {
                    "the daemon is not running; start it with `hooklite serve` or `systemctl start hooklite`"
                }
                _ => "use sudo",
            };
            Code::Unavailable
                .error(format_args!("cannot read {}: {mend}, or set HOOKLITE_URL and HOOKLITE_KEY", path.display()))
        })?;
        serde_json::from_slice(&text).context(format_args!("cannot read {}", path.display()))
    }

    /// Atomically, with mode 0600.
    pub(super) fn write(&self, database: &Path) -> Result<Written> {
        let path = sibling(database, ".admin");
        let cannot = format!("cannot write {}", path.display());
        let mut staged = tempfile::NamedTempFile::with_prefix_in(".hooklite-", folder_of(&path)).context(&cannot)?;
        staged.write_all(format!("{}\n", serde_json::json!(self)).as_bytes()).context(&cannot)?;
        staged.persist(&path).context(&cannot).map(|_| Written(database.to_owned()))
    }
}

pub(super) fn remove(database: &Path) {
    let _ = std::fs::remove_file(sibling(database, ".admin"));
}

impl Drop for Written {
    fn drop(&mut self) {
        remove(&self.0);
    }
}
