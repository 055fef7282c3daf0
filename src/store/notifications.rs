//! The list of notifications.

use super::{Db, PageBounds, Tx};
use crate::Result;
use crate::model::{EndpointId, Notification, NotificationKind, Scope, Serial, SteadyTime};

pub struct NotificationFilter {
    pub scope: Scope,
    pub only_open: bool,
    /// An endpoint whose notifications are left out.
    pub hidden: Option<EndpointId>,
}

impl Db<'_> {
    pub fn notifications(self, filter: &NotificationFilter, bounds: PageBounds) -> Result<Vec<Notification>> {
        let (within, serial) = filter.scope.within("n.workspace = ?1", "n.project = ?1");
        let condition = format!(
            "{within} AND n.serial < ?2 AND (NOT ?4 OR resolved_at IS NULL) AND (?5 IS NULL OR endpoint IS NOT ?5)
             ORDER BY n.serial DESC LIMIT ?3"
        );
        self.notifications_where(&condition, (serial, bounds.before, bounds.limit, filter.only_open, filter.hidden))
    }

    pub fn open_notification_counts(self) -> Result<Vec<(String, u32)>> {
        let sql = "SELECT type, count(*) FROM notifications WHERE resolved_at IS NULL GROUP BY type";
        self.all(sql, [], |row| row.try_into())
    }

    pub fn notification(self, id: Serial) -> Result<Option<Notification>> {
        Ok(self.notifications_where("n.serial = ?1", [id])?.pop())
    }

    fn notifications_where(self, condition: &str, params: impl rusqlite::Params) -> Result<Vec<Notification>> {
        let sql = format!(
            "SELECT n.serial, type, p.id, endpoint, text, n.created_at, resolved_at, n.project, n.workspace
             FROM notifications n LEFT JOIN projects p ON p.serial = n.project WHERE {condition}"
        );
        self.all(&sql, params, |row| {
            Ok(Notification {
                id: row.get(0)?,
                kind: row.get(1)?,
                project_id: row.get(2)?,
                endpoint_id: row.get(3)?,
                text: row.get(4)?,
                created_at: row.get(5)?,
                resolved_at: row.get(6)?,
                scope: match (row.get(7)?, row.get(8)?) {
                    (Some(project), workspace) => Scope::Project { project, workspace },
                    (None, Some(workspace)) => Scope::Workspace(workspace),
                    (None, None) => Scope::Instance,
                },
            })
        })
    }
}

impl Tx<'_> {
    pub fn insert_notification(
        &mut self,
        kind: NotificationKind,
        scope: Scope,
        endpoint: Option<EndpointId>,
        text: &str,
    ) -> Result<Serial> {
        let serial = self.new_serial();
        let sql = "INSERT INTO notifications (serial, type, project, workspace, endpoint, text, created_at)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
        self.run(sql, (serial, kind, scope.project(), scope.workspace(), endpoint, text, self.created_at(serial)))?;
        self.effects.notifications.push((kind, endpoint));
        Ok(serial)
    }

    pub fn resolve_notification(&mut self, id: Serial) -> Result<()> {
        self.resolve_where("serial = ?2", (self.now.time, id))
    }

    /// Those of one kind about an endpoint, or else about the instance.
    pub fn resolve_notifications(&mut self, kind: NotificationKind, endpoint: Option<EndpointId>) -> Result<()> {
        self.resolve_where("endpoint IS ?2 AND type = ?3", (self.now.time, endpoint, kind))
    }

    /// The reports of dead letters, once the endpoint has none left that can be replayed.
    pub(super) fn resolve_dead_letters_if_gone(&mut self, endpoint: EndpointId) -> Result<()> {
        let sql = "SELECT EXISTS (SELECT 1 FROM deliveries WHERE state = 'failed' AND endpoint = ?1 AND finished_at IS NOT NULL
                   AND NOT (SELECT test OR erased_at IS NOT NULL FROM events WHERE serial = event))";
        if self.value(sql, [endpoint])? {
            return Ok(());
        }
        self.run("UPDATE dead_letter_reports SET unreported = 0 WHERE endpoint = ?1", [endpoint])?;
        self.resolve_notifications(NotificationKind::DeliveryFailed, Some(endpoint))
    }

    pub fn reopen_dead_letter_notification(&mut self, endpoint: EndpointId, made_at: SteadyTime) -> Result<()> {
        let sql = "UPDATE notifications SET resolved_at = NULL WHERE resolved_at IS NOT NULL AND serial =
                   (SELECT serial FROM notifications WHERE serial >= ?1 AND endpoint = ?2 AND type = ?3 ORDER BY serial)";
        self.run(sql, (Serial::at(made_at), endpoint, NotificationKind::DeliveryFailed)).map(drop)
    }

    pub(super) fn resolve_all_about(&mut self, endpoint: EndpointId) -> Result<()> {
        self.resolve_where("endpoint = ?2", (self.now.time, endpoint))
    }

    fn resolve_where(&self, condition: &str, params: impl rusqlite::Params) -> Result<()> {
        self.run(
            &format!("UPDATE notifications SET resolved_at = ?1 WHERE resolved_at IS NULL AND {condition}"),
            params,
        )?;
        Ok(())
    }
}
