//! What `doctor` checks about the database's file, its disk and its daemon.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{LOCAL_PATIENCE, Report, backups, fault, sending, within};
use crate::Result;
use crate::cli::Client;
use crate::config::Config;
use crate::daemon::Admin;
use crate::error::Context;
use crate::store::file::holders::{holders_of_removed, name_all};
use crate::store::file::{self, Lock, Space, file_bytes, real_path, sibling};

/// The integrity check reads every page. It gets this long, and more for a large file.
const INTEGRITY_PATIENCE: Duration = Duration::from_secs(60);
const SLOWEST_BYTES_A_SECOND: u64 = 2 << 20;

pub(super) fn check(report: &mut Report, config: &Config) -> Result<()> {
    let run = |patience, check: fn(&Path) -> Result<String>| {
        let database = config.database.clone();
        within(patience, move || check(&database))
    };
    let database = config.database.clone();
    let size = match within(LOCAL_PATIENCE, move || size_with_wal(&database)) {
        Ok(Some(size)) => size,
        Ok(None) => {
            let mend = "Its log names the file that it saved. Stop it, and run `hooklite restore` on that file.";
            return report.add("database", run(LOCAL_PATIENCE, check_missing), mend);
        }
        Err(error) => return report.add("database", Err(error), "Use sudo, and check the disk that holds it."),
    };

    let private = private_files(config);
    let mend = "Run `chmod 600` on the database's files, and `chmod o-rwx` on each file with a password.";
    report.add("file modes", within(LOCAL_PATIENCE, move || check_modes(&private)), mend)?;
    report.add("daemon", run(LOCAL_PATIENCE, check_daemon), "Read its log: `journalctl -u hooklite`.")?;
    // Before the integrity check, which has the file open and so holds checkpoints back.
    if config.litestream {
        let mend = "Start it, and read its log: `journalctl -u hooklite-litestream`.";
        report.add("litestream", run(LOCAL_PATIENCE, backups::check_litestream), mend)?;
    } else {
        let mend = "Close any program that keeps the file open; Litestream needs `litestream = true` in the config. \
                    Until this passes, back up with `hooklite backup`.";
        report.add("live copies", run(LOCAL_PATIENCE, backups::check_copies), mend)?;
    }
    let patience = INTEGRITY_PATIENCE + Duration::from_secs(size / SLOWEST_BYTES_A_SECOND);
    let mend = "If it is damaged, stop the daemon and run `hooklite restore FILE` with the latest backup.";
    report.add("integrity", run(patience, check_integrity), mend)?;
    report.add("disk", run(LOCAL_PATIENCE, check_disk), "Free some space, or shorten `retention`.")?;

    let database = config.database.clone();
    // If the file cannot be read, the check of the pauses says so.
    let open = within(LOCAL_PATIENCE, move || sending::open_notifications(&database)).unwrap_or_default();
    if !open.is_empty() {
        let mend = "`hooklite notifications list --open` says what each needs.";
        report.warn("notifications", &format!("open: {}", open.join(", ")), mend)?;
    }
    let database = config.database.clone();
    if let Ok(Some(counts)) = within(LOCAL_PATIENCE, move || sending::unhealthy_endpoints(&database)) {
        report.warn("endpoints", &counts, "`hooklite endpoints list --unhealthy` shows them.")?;
    }
    let database = config.database.clone();
    match within(LOCAL_PATIENCE, move || sending::pauses(&database)) {
        Ok(pauses) if pauses.is_empty() => report.add("sending", Ok("on".to_owned()), ""),
        Ok(pauses) => {
            let mend = "Deliveries wait meanwhile. `hooklite sending resume` ends a pause, with --project-id or --workspace-id that one's. Only a restart ends --paused.";
            report.warn("sending", &pauses.join("; "), mend)
        }
        Err(error) => report.add("sending", Err(error), "Mend the faults above first."),
    }
}

/// `None` if there is neither a file nor a WAL.
fn size_with_wal(database: &Path) -> Result<Option<u64>> {
    let wal = sibling(&real_path(database), "-wal");
    let exists = database.try_exists().context(format_args!("cannot look for {}", database.display()))?;
    Ok((exists || wal.exists()).then(|| file_bytes(database) + file_bytes(&wal)))
}

fn check_missing(database: &Path) -> Result<String> {
    if Lock::is_held(database) || !holders_of_removed(database).is_empty() {
        return Err(fault(format_args!("{} is gone, and the daemon that had it still runs", database.display())));
    }
    Ok(format!("{} will be made by `hooklite serve`", database.display()))
}

/// Each file, with the mode bits that it must not have.
fn private_files(config: &Config) -> Vec<(PathBuf, u32)> {
    let database = real_path(&config.database);
    let mut files = Vec::from(["", "-wal", "-shm"].map(|suffix| (sibling(&database, suffix), 0o077)));
    files.push((sibling(&config.database, ".admin"), 0o077));
    files.extend(config.files_with_passwords.iter().map(|path| (path.clone(), 0o007)));
    files
}

fn check_modes(files: &[(PathBuf, u32)]) -> Result<String> {
    for (path, forbidden) in files {
        let mode = match path.metadata() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            found => found.context(format_args!("cannot look at {}", path.display()))?.mode() & 0o777,
        };
        if mode & forbidden != 0 {
            return Err(fault(format_args!("{} has mode {mode:04o}, so others can use it", path.display())));
        }
    }
    Ok("private".to_owned())
}

fn check_daemon(database: &Path) -> Result<String> {
    if Lock::is_held(database) {
        return Client::new(Admin::read(database)?).get("/healthz").map(|_| "running and healthy".to_owned());
    }
    match holders_of_removed(&sibling(database, ".lock")).as_slice() {
        [] => Ok("not running".to_owned()),
        daemons => Err(fault(format_args!("{} still runs, though its files were removed", name_all(daemons)))),
    }
}

fn check_integrity(database: &Path) -> Result<String> {
    Ok(match file::check(database)? {
        Some(left_out) => format!("{} is sound by itself. {left_out}", database.display()),
        None => format!("{} is sound", database.display()),
    })
}

fn check_disk(database: &Path) -> Result<String> {
    let space = Space::of(database)?;
    let state = format!("{} MiB free, and publishes stop at {} MiB", space.room() >> 20, space.reserve() >> 20);
    if space.is_low() { Err(fault(format_args!("only {state}"))) } else { Ok(state) }
}
