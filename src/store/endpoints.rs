//! Endpoints.

use std::sync::{Arc, OnceLock};

use secrecy::ExposeSecret;

use super::sql::Json;
use super::{Change, Db, Tx, Window};
use crate::egress::Target;
use crate::model::{Endpoint, EndpointId, EndpointState, Owner, Scope, Secrets, Serial, Time};
use crate::profile::Profile;
use crate::{Code, Result};

/// An endpoint with its profile: all that sending to it needs.
pub struct Route {
    pub endpoint: Endpoint,
    pub profile: Profile,
    /// Its URL as the first attempt parsed it. The network rules cannot change while the daemon runs.
    pub target: OnceLock<Option<Arc<Target>>>,
}

impl Route {
    pub fn new(endpoint: Endpoint, profile: Profile) -> Self {
        Self { endpoint, profile, target: OnceLock::new() }
    }
}

impl Db<'_> {
    /// Whoever it belongs to, and a destination too.
    pub fn route(self, id: EndpointId) -> Result<Option<Route>> {
        let sql = "SELECT project, workspace, is_destination, profile, state, disabled_reason, paused_until, secret,
                          old_secret, overlap_until, created_at, updated_at, settings
                   FROM endpoints WHERE serial = ?1 AND state != 'deleted'";
        let found = self.one(sql, [id], |row| {
            let state = match row.get(5)? {
                Some(reason) => EndpointState::Disabled(reason),
                None if row.get_ref(4)?.as_str()? == "retired" => EndpointState::Retired,
                None => EndpointState::Active,
            };
            let previous = row.get::<_, Option<String>>(8)?.map(Into::into).zip(row.get::<_, Option<Time>>(9)?);
            let endpoint = Endpoint {
                id,
                owner: Owner::INSTANCE,
                is_destination: row.get(2)?,
                profile: row.get(3)?,
                state,
                paused_until: row.get(6)?,
                secrets: Secrets { current: row.get::<_, String>(7)?.into(), previous },
                created_at: row.get(10)?,
                updated_at: row.get(11)?,
                settings: row.get::<_, Json<_>>(12)?.0,
            };
            Ok((row.get(0)?, row.get(1)?, endpoint))
        })?;
        let Some((project, workspace, endpoint)) = found else { return Ok(None) };
        let Some(owner) = self.owner(project, workspace)? else { return Ok(None) };
        let profile = self
            .profile(&endpoint.profile)?
            .ok_or_else(|| Code::Unavailable.error("an endpoint's profile is missing"))?;
        Ok(Some(Route::new(Endpoint { owner, ..endpoint }, profile)))
    }

    /// The endpoints that `scope` itself owns, oldest first, its destination included.
    pub fn endpoint_ids(self, scope: Scope) -> Result<Vec<EndpointId>> {
        let sql = "SELECT serial FROM endpoints WHERE project IS ?1 AND workspace IS ?2 AND state != 'deleted' ORDER BY serial";
        self.column(sql, scope.columns())
    }

    /// The same, newest first, without the destination.
    pub fn routes(self, scope: Scope, window: Window) -> Result<Vec<Route>> {
        let sql = "SELECT serial FROM endpoints WHERE project IS ?1 AND workspace IS ?2 AND state != 'deleted'
                   AND NOT is_destination AND serial < ?3 ORDER BY serial DESC LIMIT ?4";
        let (project, workspace) = scope.columns();
        let ids = self.column(sql, (project, workspace, window.before, window.limit))?;
        ids.into_iter().filter_map(|id| self.route(id).transpose()).collect()
    }

    pub fn count_endpoints(self, scope: Scope) -> Result<u32> {
        let sql = "SELECT count(*) FROM endpoints WHERE project IS ?1 AND workspace IS ?2 AND state != 'deleted' AND NOT is_destination";
        self.value(sql, scope.columns())
    }

    /// The project's single destination, even if it is retired.
    pub fn destination(self, project: Serial) -> Result<Option<Endpoint>> {
        let id = self
            .one("SELECT serial FROM endpoints WHERE project = ?1 AND is_destination", [project], |row| row.get(0))?;
        Ok(id.map(|id| self.route(id)).transpose()?.flatten().map(|route| route.endpoint))
    }
}

impl Tx<'_> {
    pub(super) fn cached_route(&mut self, id: EndpointId) -> Result<Option<Arc<Route>>> {
        if let Some(route) = self.memory.routes.get(&id) {
            return Ok(Some(route.clone()));
        }
        let route = self.route(id)?.map(Arc::new);
        self.memory.routes.extend(route.clone().map(|route| (id, route)));
        Ok(route)
    }

    /// Inserts or replaces. Attempts that start after the commit use what is saved.
    pub fn save_endpoint(&mut self, endpoint: &Endpoint) -> Result<()> {
        let (state, reason) = match endpoint.state {
            EndpointState::Active => ("active", None),
            EndpointState::Disabled(reason) => ("disabled", Some(reason)),
            EndpointState::Retired => ("retired", None),
        };
        let (project, workspace) = endpoint.owner.scope.columns();
        let (old_secret, overlap_until) =
            endpoint.secrets.overlap(self.now).map(|(old, until)| (old.expose_secret(), until)).unzip();
        self.run(
            "REPLACE INTO endpoints VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)",
            rusqlite::params![
                endpoint.id,
                project,
                workspace,
                endpoint.is_destination,
                endpoint.profile,
                state,
                reason,
                endpoint.paused_until,
                endpoint.secrets.current.expose_secret(),
                old_secret,
                overlap_until,
                endpoint.created_at,
                endpoint.updated_at,
                Json(&endpoint.settings),
            ],
        )?;
        if self.run("INSERT OR IGNORE INTO health (endpoint) VALUES (?1)", [endpoint.id])? > 0 {
            match &endpoint.owner.project_id {
                Some(project) => drop(self.memory.audiences.remove(project)),
                None => self.memory.audiences.clear(),
            }
        }
        self.endpoint_changed(endpoint.id);
        Ok(())
    }

    /// Its secrets go now; its deliveries are left for [`Store::clear_deleted`](super::Store::clear_deleted).
    pub fn delete_endpoint(&mut self, id: EndpointId) -> Result<()> {
        let sql = "UPDATE endpoints SET state = 'deleted', secret = '', old_secret = NULL, overlap_until = NULL, settings = '{}'
                   WHERE serial = ?1";
        self.run(sql, [id])?;
        self.run("DELETE FROM health WHERE endpoint = ?1", [id])?;
        self.endpoint_changed(id);
        self.changes.push(Change::Removed);
        Ok(())
    }

    pub(super) fn endpoint_changed(&mut self, id: EndpointId) {
        self.memory.routes.remove(&id);
        self.changes.push(Change::Stale(id));
    }
}
