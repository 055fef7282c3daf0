//! A selection of deliveries, as lists and bulk operations take it.

use serde::Serialize;

use super::scope::{self, Named};
use crate::model::{
    AuditNote, Caller, DeliveryStatus, EndpointId, EndpointKind, Event, EventId, Owner, Scope, TenantId, Time,
    TypePattern, check_length,
};
use crate::store::{Db, DeliveryFilter, Source, Span};
use crate::{Error, Result};

/// Defines an input with a selection's members and then these. serde cannot flatten into a struct
/// that refuses unknown members.
macro_rules! selecting_input {
    ($(#[$attribute:meta])* pub struct $name:ident { $($members:tt)* }) => {
        #[derive(Default, Clone, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$attribute])*
        pub struct $name {
            /// Deliveries of this project's events. With no project, workspace or endpoint: all in the key's scope.
            pub project_id: Option<$crate::model::TenantId>,
            /// Or those to this workspace's own endpoints.
            pub workspace_id: Option<$crate::model::TenantId>,
            /// Deliveries to this endpoint.
            pub endpoint_id: Option<$crate::model::EndpointId>,
            /// Only those with this status.
            pub status: Option<$crate::model::DeliveryStatus>,
            /// Only those of this event type, or of a pattern such as `order.*`.
            #[serde(rename = "type")]
            pub kind: Option<$crate::model::TypePattern>,
            /// Only those of events about this subject.
            #[serde(default, deserialize_with = "crate::model::optional_text")]
            pub subject: Option<String>,
            /// Only those of this event.
            pub event_id: Option<$crate::model::EventId>,
            /// Only those made at or after this time.
            pub since: Option<$crate::model::Time>,
            /// Only those made at or before this time.
            pub until: Option<$crate::model::Time>,
            $($members)*
        }

        impl From<$name> for $crate::operations::selection::Selection {
            fn from(input: $name) -> Self {
                let $name { project_id, workspace_id, endpoint_id, status, kind, subject, event_id, since, until, .. } = input;
                Self { project_id, workspace_id, endpoint_id, status, kind, subject, event_id, since, until }
            }
        }
    };
}

pub(super) use selecting_input;

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    pub project_id: Option<TenantId>,
    pub workspace_id: Option<TenantId>,
    pub endpoint_id: Option<EndpointId>,
    pub status: Option<DeliveryStatus>,
    #[serde(rename = "type")]
    pub kind: Option<TypePattern>,
    /// The audit log must not keep a subject that is erased later, so it only says that there was one.
    #[serde(serialize_with = "presence")]
    pub subject: Option<String>,
    pub event_id: Option<EventId>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

fn presence<S: serde::Serializer>(subject: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    subject.as_ref().map(|_| true).serialize(serializer)
}

/// A selection within the caller's scope.
pub struct Selected {
    pub filter: DeliveryFilter,
    /// For the audit log.
    pub note: AuditNote,
}

impl Selection {
    /// `statuses` are those that it covers.
    pub fn resolve(self, db: Db<'_>, caller: &Caller, statuses: &[DeliveryStatus]) -> Result<Selected> {
        if let Some(subject) = &self.subject {
            check_length("subject", subject, Event::MAX_SUBJECT_LENGTH)?;
        }
        let made = made_between(db, self.since, self.until)?;
        let (owner, sources) = self.sources(db, caller)?;
        if let Some(pattern) = &self.kind {
            check_syntax(db, caller.scope, pattern)?;
        }
        let note = AuditNote { endpoint: self.endpoint_id, ..AuditNote::about(&owner) }.with_all(&self);
        let hidden = if sources.is_none() && !caller.reaches_kind(Scope::Instance, EndpointKind::Regular) {
            db.endpoint_ids(Scope::Instance)?
        } else {
            Vec::new()
        };
        let project = owner.scope.project().map(|_| owner.scope);
        let Self { kind, subject, event_id, .. } = self;
        let filter =
            DeliveryFilter { sources, hidden, project, statuses: statuses.to_vec(), kind, subject, event_id, made };
        Ok(Selected { filter, note })
    }

    /// Whose deliveries these are, and their endpoints. `None` is all of the instance's.
    pub(super) fn sources(&self, db: Db<'_>, caller: &Caller) -> Result<(Owner, Option<Vec<Source>>)> {
        let endpoint = match self.endpoint_id {
            Some(id) => {
                let found = scope::reachable(db, caller, id)?;
                Some(found.ok_or_else(|| Error::not_found("endpointId", "endpoint"))?.endpoint)
            }
            None => None,
        };
        let named = Named::from_input(self.project_id.clone(), self.workspace_id.clone())?;
        match (named, endpoint) {
            (None, Some(endpoint)) => Ok((endpoint.owner, Some(vec![Source::whole(endpoint.id)]))),
            (None, None) => {
                let sources = match caller.scope {
                    Scope::Instance => None,
                    Scope::Workspace(workspace) => {
                        Some(db.endpoints_in_workspace(workspace)?.into_iter().map(Source::whole).collect())
                    }
                    project => Some(sources_of(db, caller, project)?),
                };
                Ok((scope::own(db, caller)?, sources))
            }
            (Some(named), only) => {
                let Some(owner) = named.find(db, caller.scope)? else { return Ok((Owner::INSTANCE, Some(Vec::new()))) };
                let mut sources = sources_of(db, caller, owner.scope)?;
                if let Some(alerts) = only.as_ref().filter(|only| only.belongs_to_instance())
                    && let Some(project) = owner.scope.project()
                {
                    sources.push(Source { endpoint: alerts.id, shared_project: Some(project) });
                }
                sources.retain(|source| only.as_ref().is_none_or(|only| only.id == source.endpoint));
                Ok((owner, Some(sources)))
            }
        }
    }
}

/// A regular expression, or another program's wildcard, would select nothing and say nothing.
/// A type's name may hold those characters too, so a pattern that matches a known type passes.
fn check_syntax(db: Db<'_>, scope: Scope, pattern: &TypePattern) -> Result<()> {
    let looks_foreign = pattern.to_string().contains(|c| "?[]{}()|^$\\+#%>".contains(c));
    if looks_foreign && !db.event_types(Some(scope))?.iter().any(|known| pattern.matches(&known.name)) {
        return Err(Error::invalid("type", "no type is named like that; the only wildcard is `*`, as in \"order.*\""));
    }
    Ok(())
}

/// The endpoints that serve `scope` and that the caller reaches.
pub(super) fn sources_of(db: Db<'_>, caller: &Caller, scope: Scope) -> Result<Vec<Source>> {
    let own = db.endpoints_owned_by(scope)?.into_iter().filter(|owned| caller.reaches_kind(scope, owned.kind));
    let mut sources: Vec<_> = own.map(|owned| Source::whole(owned.id)).collect();
    // A delivery has its endpoint's scope, so the workspace's part is only for those who reach the workspace.
    if let Scope::Project { project, workspace: Some(workspace) } = scope
        && caller.scope.contains(Scope::Workspace(workspace))
    {
        let shared = db.endpoint_ids(Scope::Workspace(workspace))?;
        sources.extend(shared.into_iter().map(|endpoint| Source { endpoint, shared_project: Some(project) }));
    }
    Ok(sources)
}

/// What was made in that time, and is there now. Bulk work would never end if it took in what comes meanwhile.
pub(super) fn made_between(db: Db<'_>, since: Option<Time>, until: Option<Time>) -> Result<Span> {
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(Error::invalid("since", "it is after `until`; swap them"));
    }
    Ok(db.made_between(since, until)?.within(db.serials_so_far()?))
}
