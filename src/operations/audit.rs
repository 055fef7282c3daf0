//! `audit.list`

use schemars::JsonSchema;
use serde::Serialize;

use super::paging::{List, paged_input};
use super::{Call, Handler, scope};
use crate::model::{AuditEntry, EndpointId, EndpointKind, Need, Payload, Scope, Serial, TenantId, Time};
use crate::store::{AuditFilter, PageBounds};
use crate::{Error, Result};

pub const LIST: Handler<Filter, List<View>> =
    Handler::new("audit.list", Need::ViewProject, list, "List who changed what, and who signed in to the page");

paged_input! {
    #[derive(Default)]
    pub struct Filter {
        /// Only this project's. The default is all in the key's scope.
        pub project_id: Option<TenantId>,
        /// Only this endpoint's, even if it is deleted.
        pub endpoint_id: Option<EndpointId>,
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AuditEntry")]
pub struct View {
    pub id: Serial,
    pub at: Time,
    /// An operation's name, or `page.signIn`.
    pub operation: String,
    /// The key that was used, or that made the link. Null if hooklite made the change itself.
    pub key_name: Option<String>,
    /// The link's `actor`.
    pub actor: Option<TenantId>,
    pub project_id: Option<TenantId>,
    pub endpoint_id: Option<EndpointId>,
    /// An object: `{from, to}` for each setting that changed, and for other work what it concerned.
    pub changes: Payload,
}

fn list(call: &Call<'_>, input: Filter) -> Result<List<View>> {
    let scope = call.caller.scope;
    let entries = call.read(|db| {
        let project = match (&input.project_id, scope) {
            (Some(id), _) => Some(scope::find_project(db, scope, id)?.map_or_else(|| id.clone(), |project| project.id)),
            (None, Scope::Project { .. }) => scope::own(db, call.caller)?.project_id,
            (None, _) => None,
        };
        let filter = AuditFilter {
            scope,
            project_id: project.as_ref(),
            endpoint: input.endpoint_id,
            with_instance_endpoints: call.caller.reaches_kind(Scope::Instance, EndpointKind::Regular),
        };
        if let Some(id) = input.endpoint_id
            && scope::reachable(db, call.caller, id)?.is_none()
            && db.audit(&filter, PageBounds::NEWEST)?.is_empty()
        {
            return Err(Error::not_found("endpointId", "endpoint"));
        }
        input.page().of(|bounds| db.audit(&filter, bounds), |entry| entry.id)
    })?;
    entries.try_map(|AuditEntry { id, at, operation, key_name, actor, project_id, endpoint, changes }| {
        Ok(View { id, at, operation, key_name, actor, project_id, endpoint_id: endpoint, changes })
    })
}
