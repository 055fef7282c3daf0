//! Whether the file can be backed up while it is served: by a plain copy, or else by Litestream.

use std::path::Path;
use std::time::{Duration, Instant};

use super::fault;
use crate::cli::Client;
use crate::daemon::Admin;
use crate::store::file::holders::{Holder, holders_of, name_all};
use crate::store::file::{Lock, PROMISED_AGE, file_bytes, real_path, sibling};
use crate::{Result, kernel};

const RETRY: Duration = Duration::from_millis(100);

pub(super) fn check_copies(database: &Path) -> Result<String> {
    if !Lock::is_held(database) {
        return check_copies_without_daemon(database);
    }
    // A copy that is being made just now is no fault.
    patiently(|| ask_daemon_about_copies(database))
}

/// Repeats a check that fails, for a short while.
fn patiently(check: impl Fn() -> Result<String>) -> Result<String> {
    let deadline = Instant::now() + PROMISED_AGE;
    loop {
        let found = check();
        if found.is_ok() || Instant::now() >= deadline {
            return found;
        }
        std::thread::sleep(RETRY);
    }
}

/// Only the daemon knows whether it gets its leases, since it may run with other rights than this command.
fn ask_daemon_about_copies(database: &Path) -> Result<String> {
    let metrics = Client::new(Admin::read(database)?).get("/metrics")?;
    let age = metric(&metrics, "hooklite_database_age_seconds")?;
    let others = holders_besides_daemon(database);
    if !others.is_empty() {
        let names = name_all(&others);
        return Err(fault(format_args!(
            "{names} has the file open, so it is not written, and is {age:.0} seconds behind"
        )));
    }
    if metric(&metrics, "hooklite_database_copy_safe")? == 1.0 {
        return Ok("a plain `cp` is safe".to_owned());
    }
    if age > PROMISED_AGE.as_secs_f64() {
        return Err(fault(format_args!("the file is {age:.0} seconds behind, so a plain copy would lack events")));
    }
    if metric(&metrics, "hooklite_database_ok")? == 0.0 {
        return Err(fault("the daemon is not writing the file as it should, so a plain copy is not safe"));
    }
    Err(fault(
        "the daemon gets no lease on the file, so a plain copy is not safe; it must own the file, on a local disk",
    ))
}

fn holders_besides_daemon(database: &Path) -> Vec<Holder> {
    let daemons = holders_of(&sibling(&real_path(database), ".lock"));
    holders_of(database).into_iter().filter(|holder| !daemons.contains(holder)).collect()
}

fn metric(text: &str, name: &str) -> Result<f64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
    value.ok_or_else(|| fault("the daemon has another version or config, and does not say; restart it"))
}

fn check_copies_without_daemon(database: &Path) -> Result<String> {
    match kernel::try_lease(database) {
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
            Err(fault(format_args!("{} has the file open", name_all(&holders_of(database)))))
        }
        Err(error) => {
            Err(fault(format_args!("no lease on the file ({error}), so a copy of it is not safe while it is served")))
        }
        Ok(()) if file_bytes(&sibling(database, "-wal")) > 0 => {
            Ok("leases work; until the next start, a copy needs the -wal too".to_owned())
        }
        Ok(()) => Ok("leases work, and no daemon is writing the file".to_owned()),
    }
}

pub(super) fn check_litestream(database: &Path) -> Result<String> {
    if !Lock::is_held(database) {
        return Ok("no daemon is writing the file".to_owned());
    }
    // The daemon looks for it twice a second.
    patiently(|| ask_daemon_about_litestream(database))
}

fn ask_daemon_about_litestream(database: &Path) -> Result<String> {
    let metrics = Client::new(Admin::read(database)?).get("/metrics")?;
    let others = holders_besides_daemon(database);
    // The daemon takes any SQLite client for Litestream. We may see its name.
    let is_litestream = |holder: &Holder| holder.name.as_ref().is_none_or(|name| name.starts_with("litestream"));
    if !others.is_empty() && !others.iter().any(is_litestream) {
        return Err(fault(format_args!("{} has the file open, and Litestream does not", name_all(&others))));
    }
    if metric(&metrics, "hooklite_litestream_up")? == 1.0 {
        return Ok("it has the file open; a plain `cp` is not safe meanwhile".to_owned());
    }
    if others.is_empty() {
        return Err(fault("it does not have the file open, so its replica is falling behind"));
    }
    Err(fault("it has made no checkpoint for minutes, so the -wal is growing"))
}
