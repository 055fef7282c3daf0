//! `hooklite backup` and `hooklite restore`

use std::path::Path;

use super::print;
use crate::clock::Clock;
use crate::daemon::StopSignals;
use crate::error::Context;
use crate::store::file::{self, staging};
use crate::{Result, kernel};

pub fn backup(database: &Path, target: &Path) -> Result<()> {
    clean_up_if_interrupted()?;
    if let Some(left_out) = file::backup(database, target)? {
        eprintln!("warning: {left_out}");
    }
    let (target, database) = (target.display(), database.display());
    print(format_args!(
        "Wrote {target}. It is a snapshot of {database}, with the signing secrets, so keep it private.\n"
    ))
}

pub fn restore(database: &Path, source: &Path) -> Result<()> {
    clean_up_if_interrupted()?;
    let restored = file::restore(source, database, Clock::default().now())?;
    let has_replaced = restored.kept.is_some();
    let kept = restored.kept.map(|kept| format!(" The file that it replaced is kept as {}.", kept.display()));
    print(format_args!("Restored {}.{}\n", database.display(), kept.unwrap_or_default()))?;
    if let Some(left_out) = restored.left_out {
        eprintln!("warning: {left_out}");
    }
    match restored.keys {
        Ok(keys) => {
            if keys.revoked > 0 {
                print(format_args!(
                    "Keys that were revoked or deleted since the copy stay revoked: {}.\n",
                    keys.revoked
                ))?;
            }
            if keys.unknown > 0 {
                eprintln!("warning: keys that the replaced file does not know, and that work now: {}.", keys.unknown);
            }
        }
        Err(_) if !has_replaced => {
            eprintln!("note: no file was replaced, so every key that worked when the copy was made works now.")
        }
        Err(why) => eprintln!(
            "warning: the replaced file could not be read ({why}), so a key that was revoked since the copy works again."
        ),
    }
    print("Every link and sign-in has ended.\n")?;
    eprintln!(
        "warning: all else went back: events and keys made since the copy are gone, a secret rotated since is the old \
         one, and later erasures, cancels and pauses are undone. `hooklite serve --paused` lets you look before anything is sent."
    );
    Ok(())
}

/// A partial copy holds secrets, and may be as large as the database.
fn clean_up_if_interrupted() -> Result<()> {
    // Catching a hangup that is ignored would undo `nohup`.
    let mut signals = StopSignals::catch(!kernel::is_ignored(libc::SIGHUP))?;
    let wait = move || {
        signals.wait();
        staging::discard_and_exit(1)
    };
    std::thread::Builder::new().name("signals".into()).spawn(wait).context("cannot start a thread").map(drop)
}
