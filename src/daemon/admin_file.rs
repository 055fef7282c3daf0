//! `<database>.admin`: whoever can read the data folder is admin, and no secret reaches the journal.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::store::file::{Lock, remove_if_present, sibling, staging};
use crate::{Code, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Admin {
    pub url: String,
    pub key: String,
}

/// Removes the file when dropped.
pub(super) struct Written {
    database: PathBuf,
    text: String,
}

impl Admin {
    pub fn read(database: &Path) -> Result<Self> {
        let path = sibling(database, ".admin");
        // One that a crash or a copy left behind leads to no daemon, or to the daemon of another database.
        let text = if Lock::is_held(database) { std::fs::read(&path) } else { Err(ErrorKind::NotFound.into()) };
        let text = text.map_err(|error| {
            let problem = match error.kind() {
                ErrorKind::NotFound => format!(
                    "the daemon of {} is not running; start it with `hooklite serve` or `systemctl start hooklite`",
                    database.display()
                ),
                _ => format!("cannot read {}: use sudo", path.display()),
            };
            Code::Unavailable.error(format_args!("{problem}, or set HOOKLITE_URL and HOOKLITE_KEY"))
        })?;
        serde_json::from_slice(&text).context(format_args!("cannot read {}", path.display()))
    }

    /// Atomically, with mode 0600.
    pub(super) fn write(&self, database: &Path) -> Result<Written> {
        let path = sibling(database, ".admin");
        let cannot = format!("cannot write {}", path.display());
        let text = format!("{}\n", serde_json::json!(self));
        let staged = staging::scratch_beside(&path)?;
        staged.as_file().write_all(text.as_bytes()).context(&cannot)?;
        std::fs::rename(staged.path(), &path).context(&cannot)?;
        Ok(Written { database: database.to_owned(), text })
    }
}

pub(super) fn remove(database: &Path) {
    if let Err(error) = remove_if_present(&sibling(database, ".admin")) {
        tracing::error!("{error}");
    }
}

impl Drop for Written {
    fn drop(&mut self) {
        // If the folder was replaced, the file may be another daemon's.
        if std::fs::read_to_string(sibling(&self.database, ".admin")).is_ok_and(|text| text == self.text) {
            remove(&self.database);
        }
    }
}
