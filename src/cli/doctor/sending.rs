//! What is no fault, but explains why nothing arrives: a pause, a failing endpoint, an open notification, a config that is not loaded yet.

use std::path::Path;

use serde_json::json;

use crate::Result;
use crate::cli::Client;
use crate::daemon::Admin;
use crate::model::{Scope, TenantId};
use crate::store::Db;
use crate::store::file::{self, Lock};

const MOST_NAMED: u32 = 10;

/// A sentence for each kind of pause that there is.
pub(super) fn pauses(database: &Path) -> Result<Vec<String>> {
    // An older format has no pauses.
    let mut found = file::read_if_up_to_date(database, stored_pauses)?.unwrap_or_default();
    if Lock::is_held(database) {
        let status = Client::new(Admin::read(database)?).call("sending.status", json!({}))?;
        if status["paused"] == true && status["pausedAt"].is_null() {
            found.push("paused, since the daemon was started with --paused".to_owned());
        }
    }
    Ok(found)
}

fn stored_pauses(db: Db<'_>) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if let Some(since) = db.paused_since(Scope::Instance)? {
        found.push(format!("paused for everyone since {since}"));
    }
    let counts = db.pause_counts()?;
    let workspaces = ("workspaces", counts.workspaces, db.paused_workspaces(MOST_NAMED)?);
    let projects = ("projects", counts.projects, db.paused_projects(Scope::Instance, MOST_NAMED)?);
    for (what, count, named) in [workspaces, projects].into_iter().filter(|(_, count, _)| *count > 0) {
        let named: Vec<_> = named.iter().map(TenantId::as_str).collect();
        let more = if count > i64::from(MOST_NAMED) { " and more" } else { "" };
        found.push(format!("paused for {count} of the {what}: {}{more}", named.join(", ")));
    }
    Ok(found)
}

/// `None` if no endpoint is failing or disabled.
pub(super) fn unhealthy_endpoints(database: &Path) -> Result<Option<String>> {
    let counts = file::read_if_up_to_date(database, |db| db.endpoint_counts())?;
    let counts = counts.filter(|counts| counts.failing + counts.disabled > 0);
    Ok(counts.map(|counts| format!("{} failing and {} disabled", counts.failing, counts.disabled)))
}

/// Such as "2 outbox.bad_row", for each type that has unresolved notifications.
pub(super) fn open_notifications(database: &Path) -> Result<Vec<String>> {
    let counts = file::read_if_up_to_date(database, |db| db.open_notification_counts())?.unwrap_or_default();
    Ok(counts.into_iter().map(|(kind, count)| format!("{count} {kind}")).collect())
}

/// What a running daemon has to say of the outbox with this number, if that is bad news, and what to do then.
pub(super) fn outbox_trouble(database: &Path, number: usize) -> Result<Option<(&'static str, &'static str)>> {
    if !Lock::is_held(database) {
        return Ok(None);
    }
    let client = Client::new(Admin::read(database)?);
    let series = format!("hooklite_outbox_up{{outbox=\"{number}\"}} ");
    // Under a pause the answer does not say whether the daemon was started with --paused, and so relays nothing.
    let is_paused = client.call("sending.status", json!({}))?["paused"] == true;
    Ok(match client.get("/metrics")?.lines().find_map(|line| line.strip_prefix(&series)) {
        None if !is_paused => Some(("the running daemon does not relay it", "Restart the daemon.")),
        Some("0") => Some(("the running daemon reports it as down", "Unless it has just started, its log says why.")),
        _ => None,
    })
}
