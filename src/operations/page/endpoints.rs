//! Endpoints of every kind, the single destination too, and what people call them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Named;
use crate::model::{EndpointId, EndpointKind, EndpointState, Need, Profile, Recipient};
use crate::operations::endpoints::chat_url::host_only;
use crate::operations::endpoints::{View, view};
use crate::operations::selection::sources_of;
use crate::operations::{Call, Handler, scope};
use crate::{Error, Result};

const LONGEST_NAME: usize = 100;

pub const GET: Handler<EndpointId, Described> =
    Handler::new("page.endpoint", Need::ViewEndpoints, get, "Show an endpoint");
pub const SERVING: Handler<Named, Vec<EndpointId>> =
    Handler::new("page.serving", Need::ViewEndpoints, serving, "List the endpoints that get an owner's events");
/// Endpoints that are deleted, or not the caller's to see, are left out.
pub const NAMES: Handler<Vec<EndpointId>, BTreeMap<EndpointId, String>> =
    Handler::new("page.endpointNames", Need::ViewEndpoints, names, "Name endpoints");

pub struct Described {
    pub view: View,
    pub name: String,
    pub owner: Named,
    pub profile: Arc<Profile>,
    /// A single destination that was removed.
    pub is_retired: bool,
}

/// Its description, or else what is most telling.
fn name_of(Recipient { endpoint, profile }: &Recipient) -> String {
    let settings = &endpoint.settings;
    let name = settings.description.clone().unwrap_or_else(|| match endpoint.kind {
        EndpointKind::Destination => "Single destination".to_owned(),
        EndpointKind::Pull => "Pull endpoint".to_owned(),
        EndpointKind::Regular if profile.secret_url => host_only(&settings.url).replacen("https://", "", 1),
        EndpointKind::Regular => {
            let without_query = settings.url.split('?').next().unwrap_or_default();
            without_query.trim_start_matches("https://").to_owned()
        }
    });
    match name.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}

fn get(call: &Call<'_>, id: EndpointId) -> Result<Described> {
    call.read(|db| {
        let recipient = scope::reachable(db, call.caller, id)?.ok_or_else(|| Error::not_found("id", "endpoint"))?;
        let owner = &recipient.endpoint.owner;
        Ok(Described {
            name: name_of(&recipient),
            owner: Named::from_input(owner.project_id.clone(), owner.own_workspace_id())?.unwrap_or(Named::Instance),
            profile: recipient.profile.clone(),
            is_retired: recipient.endpoint.state == EndpointState::Retired,
            view: view(db, call.caller, recipient, &call.app.public_url, call.now())?,
        })
    })
}

/// The owner's own, oldest first, and then its workspace's.
fn serving(call: &Call<'_>, named: Named) -> Result<Vec<EndpointId>> {
    call.read(|db| {
        let sources = sources_of(db, call.caller, named.existing(db, call.caller.scope)?.scope)?;
        Ok(sources.into_iter().map(|source| source.endpoint).collect())
    })
}

fn names(call: &Call<'_>, mut ids: Vec<EndpointId>) -> Result<BTreeMap<EndpointId, String>> {
    ids.sort();
    ids.dedup();
    call.read(|db| {
        let mut names = BTreeMap::new();
        for id in ids {
            names.extend(scope::reachable(db, call.caller, id)?.map(|recipient| (id, name_of(&recipient))));
        }
        Ok(names)
    })
}
