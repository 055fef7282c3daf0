//! For each kind of entry: what it is known by, what is stored for it, and the operations that save it.

use secrecy::ExposeSecret;
use serde_json::json;

use super::Entry;
use crate::model::{Endpoint, EndpointId, EndpointKind, Recipient, Scope, TenantId};
use crate::operations::scope::Named;
use crate::operations::{Call, endpoints, event_types, keys, profiles, projects, settings};
use crate::store::{Db, PageBounds};
use crate::{Code, Error, Result};

pub struct Section {
    pub name: &'static str,
    /// In words that no other entry has. This also checks the form of its members.
    pub describe: fn(&Entry) -> Result<String>,
    /// What is stored for it, secrets included, under the names that its members have.
    pub stored: fn(Db<'_>, &Entry) -> Result<Option<Entry>>,
    /// Gets the entry, and what is stored for it.
    pub save: fn(&Call<'_>, &Entry, Option<&Entry>) -> Result<Shown>,
}

/// What the caller must be told of a saved entry.
#[derive(Default)]
pub struct Shown {
    pub secret: Option<String>,
    pub warning: Option<String>,
}

fn name_of(entry: &Entry) -> String {
    entry.text("name").unwrap_or_default()
}

pub static PROFILES: Section = Section {
    name: "profiles",
    describe: |entry| profiles::SAVE.check(entry).map(|()| format!("profile {}", name_of(entry))),
    stored: |db, entry| {
        let name = name_of(entry);
        db.profiles()?.into_iter().find(|saved| saved.name == name).map(Entry::of).transpose()
    },
    save: |call, entry, _| call.then(&profiles::SAVE, entry.parse()?).map(|_| Shown::default()),
};

pub static EVENT_TYPES: Section = Section {
    name: "eventTypes",
    describe: |entry| event_types::SAVE.check(entry).map(|()| format!("event type {}", name_of(entry))),
    stored: |db, entry| db.event_type(&name_of(entry))?.map(Entry::of).transpose(),
    save: |call, entry, _| call.then(&event_types::SAVE, entry.parse()?).map(|_| Shown::default()),
};

pub static PROJECTS: Section = Section {
    name: "projects",
    describe: |entry| {
        projects::UPDATE.check(&project_changes(entry))?;
        projects::CREATE.check(&new_project(entry))?;
        Ok(format!("project {}", id_in(entry, "id").map(|id| id.to_string()).unwrap_or_default()))
    },
    stored: |db, entry| {
        let project = entry.get("id").map(|id| db.project(&id)).transpose()?.flatten();
        project.map(projects::view).map(Entry::of).transpose()
    },
    save: save_project,
};

pub static ENDPOINTS: Section =
    Section { name: "endpoints", describe: describe_endpoint, stored: stored_endpoint, save: save_endpoint };

pub static KEYS: Section = Section {
    name: "keys",
    describe: |entry| {
        keys::CREATE.check(entry)?;
        match entry.text("key") {
            Some(_) => Ok(format!("key {}", name_of(entry))),
            None => Err(Error::invalid("key", "give the key's value; in a file, by `keyFile`")),
        }
    },
    stored: |db, entry| {
        let Some(key) = keys::find(db, &entry.parse()?)? else { return Ok(None) };
        let (owner, role) = (key.owner, key.role);
        // A new value makes a new key, with a new id.
        let scope = (&owner.project_id, owner.own_workspace_id());
        Entry::of(json!({"key": key.id, "role": role, "scope": scope, "expiresAt": key.expires_at})).map(Some)
    },
    save: |call, entry, _| {
        let revoked = keys::put(call, entry.parse()?)?;
        let warning = revoked.map(|id| format!("a new value revokes {id}, which has this name"));
        Ok(Shown { secret: None, warning })
    },
};

impl<I: serde::de::DeserializeOwned, O> crate::operations::Handler<I, O> {
    fn check(&self, entry: &Entry) -> Result<()> {
        entry.parse::<I>().map(drop)
    }
}

fn id_in(entry: &Entry, member: &str) -> Option<TenantId> {
    entry.get::<TenantId>(member).map(TenantId::into_trimmed)
}

fn new_project(entry: &Entry) -> Entry {
    entry.filter(|name| ["id", "name", "workspaceId"].contains(&name))
}

fn project_changes(entry: &Entry) -> Entry {
    entry.filter(|name| name != "workspaceId")
}

fn save_project(call: &Call<'_>, entry: &Entry, stored: Option<&Entry>) -> Result<Shown> {
    let stored = match stored {
        Some(stored) => stored.clone(),
        None => Entry::of(call.then(&projects::CREATE, new_project(entry).parse()?)?)?,
    };
    if id_in(entry, "workspaceId").is_some_and(|id| Some(id) != id_in(&stored, "workspaceId")) {
        return Err(Code::Conflict
            .error("the project exists outside this workspace, and cannot move")
            .at("workspaceId"));
    }
    let changes = project_changes(entry);
    if changes.filter(|name| name != "id").is_part_of(&stored) {
        return Ok(Shown::default());
    }
    Ok(Shown { secret: None, warning: call.then(&projects::UPDATE, changes.parse()?)?.warning })
}

/// The members of `endpoints.create` that say whose it is.
const OWNER: [&str; 3] = ["projectId", "workspaceId", "instance"];
/// Those that `endpoints.update` cannot change.
const FIXED: [&str; 2] = ["pull", "algorithm"];

fn owner_of(entry: &Entry) -> Result<Named> {
    match Named::from_input(entry.get("projectId"), entry.get("workspaceId"))? {
        Some(named) => Ok(named),
        None if entry.get("instance") == Some(true) => Ok(Named::Instance),
        None => Err(Error::invalid("projectId", "give projectId or workspaceId")),
    }
}

fn describe_endpoint(entry: &Entry) -> Result<String> {
    endpoints::CREATE.check(entry)?;
    let uid = entry.text("uid").filter(|uid| !uid.is_empty());
    let uid = uid.ok_or_else(|| Error::invalid("uid", "give a name by which the next run knows this endpoint"))?;
    Ok(match owner_of(entry)? {
        Named::Project(id) => format!("endpoint {uid} of project {}", id.into_trimmed()),
        Named::Workspace(id) => format!("endpoint {uid} of workspace {}", id.into_trimmed()),
        Named::Instance => format!("endpoint {uid} of the instance"),
    })
}

fn stored_endpoint(db: Db<'_>, entry: &Entry) -> Result<Option<Entry>> {
    let Some(owner) = owner_of(entry)?.find(db, Scope::Instance)? else { return Ok(None) };
    let Some(id) = db.endpoint_with_uid(owner.scope, entry.get::<String>("uid").unwrap_or_default().trim())? else {
        return Ok(None);
    };
    let Some(Recipient { endpoint, profile }) = db.recipient(id)? else { return Ok(None) };
    Entry::of(&endpoint.settings)?
        .filter(|name| !["savedByLink", "formerSecrets", "hadSecretUrl"].contains(&name))
        .with("id", id)?
        .with("profile", &endpoint.profile)?
        .with("pull", endpoint.kind == EndpointKind::Pull)?
        .with("algorithm", profile.algorithm_of(&endpoint.secrets.current))?
        .with("secret", endpoint.secrets.current.expose_secret())
        .map(Some)
}

fn save_endpoint(call: &Call<'_>, entry: &Entry, stored: Option<&Entry>) -> Result<Shown> {
    let secret = entry.get::<String>("secret");
    let Some(stored) = stored else {
        let created = call.then(&endpoints::CREATE, entry.parse()?)?;
        let warning = call.read(|db| warn_of_twin(db, entry, &created))?.or(created.warning);
        return Ok(Shown { secret: created.secret.filter(|_| secret.is_none()), warning });
    };
    check_fixed(&entry.parse()?, stored)?;
    let id: Option<EndpointId> = stored.get("id");
    let changes = entry.filter(|name| match name {
        "secret" => false,
        "profile" => entry.json(name) != stored.json(name),
        _ => !OWNER.contains(&name) && !FIXED.contains(&name),
    });
    let mut shown = Shown::default();
    if !changes.is_part_of(stored) {
        shown.warning = call.then(&endpoints::UPDATE, changes.with("id", id)?.parse()?)?.warning;
    }
    if secret.as_deref().is_some_and(|secret| Some(secret.trim()) != stored.get::<String>("secret").as_deref()) {
        call.read(|db| check_not_former(db, id, secret.as_deref().unwrap_or_default()))?;
        let rotation = Entry::of(json!({"id": id, "secret": secret}))?;
        call.then(&endpoints::ROTATE, rotation.parse()?).map_err(|error| match error.member() {
            Some("overlap") => Code::Conflict
                .error("the last rotation's old secret still signs; run `hooklite endpoints end-overlap` first")
                .at("secret"),
            _ => error,
        })?;
    }
    Ok(shown)
}

/// An endpoint that was made by hand has no `uid`, so its receiver would get each event twice.
fn warn_of_twin(db: Db<'_>, entry: &Entry, created: &endpoints::View) -> Result<Option<String>> {
    let Some(owner) = owner_of(entry)?.find(db, Scope::Instance)? else { return Ok(None) };
    let is_twin = |other: &Endpoint| other.settings.uid.is_none() && Some(&other.settings.url) == created.url.as_ref();
    let others = db.recipients(owner.scope, EndpointKind::LISTED, PageBounds::ALL)?;
    Ok(others.into_iter().find(|other| is_twin(&other.endpoint)).map(|twin| {
        let id = twin.endpoint.id;
        format!("{id} has the same URL and no uid; to have only one, give that one the uid, or delete it")
    }))
}

/// A secret that has leaked and was rotated must not come back with the next deploy.
fn check_not_former(db: Db<'_>, id: Option<EndpointId>, secret: &str) -> Result<()> {
    let stored = id.map(|id| db.recipient(id)).transpose()?.flatten();
    if stored.is_some_and(|stored| stored.endpoint.settings.former_secrets.contains(secret.trim())) {
        let problem = "a rotation has replaced this secret; give the current one, or a new one";
        return Err(Code::Conflict.error(problem).at("secret"));
    }
    Ok(())
}

fn check_fixed(given: &settings::Create, stored: &Entry) -> Result<()> {
    let differs = [
        given.pull.is_some_and(|pull| Some(pull) != stored.get("pull")),
        given.algorithm.is_some_and(|algorithm| Some(algorithm) != stored.get("algorithm")),
    ];
    match FIXED.into_iter().zip(differs).find(|(_, differs)| *differs) {
        Some((member, _)) => {
            Err(Code::Conflict.error("it cannot change; delete the endpoint, or give a new `uid`").at(member))
        }
        None => Ok(()),
    }
}
