//! A project's settings and secrets, on their way from one file to another.

use std::sync::Arc;

use super::{Db, Tx};
use crate::model::{
    AuditNote, Author, CatalogueEntry, Endpoint, Key, Owner, Profile, Project, Scope, TenantId, TokenHash, Workspace,
};
use crate::{Code, Result};

pub struct Transfer {
    pub project: Project,
    own: Belongings,
    workspace: Option<(Workspace, Belongings)>,
    /// The event types whose summaries its chat endpoints send.
    summarized_types: Vec<CatalogueEntry>,
}

/// What a project or a workspace has of its own.
struct Belongings {
    endpoints: Vec<(Endpoint, Arc<Profile>)>,
    keys: Vec<(Key, TokenHash)>,
    is_paused: bool,
}

/// How much was copied.
#[derive(Default)]
pub struct Imported {
    pub endpoints: usize,
    pub keys: usize,
    /// The endpoints and keys of a workspace that is here already.
    pub left_out: usize,
    /// Keys that are left out because they were revoked here.
    pub revoked: usize,
}

impl Db<'_> {
    pub fn transfer(self, id: &TenantId) -> Result<Option<Transfer>> {
        let Some(project) = self.project(id)? else { return Ok(None) };
        let workspace = project.workspace_id().map(|id| self.workspace(id)).transpose()?.flatten();
        let with_belongings = |workspace: Workspace| {
            self.belongings(Scope::Workspace(workspace.serial)).map(|belongings| (workspace, belongings))
        };
        let workspace = workspace.map(with_belongings).transpose()?;
        let own = self.belongings(project.scope())?;
        let shared = workspace.iter().flat_map(|(_, belongings)| &belongings.endpoints);
        let chats: Vec<_> = own.endpoints.iter().chain(shared).filter(|(_, profile)| profile.is_chat()).collect();
        let is_sent_to_chat = |kind: &str| chats.iter().any(|(endpoint, _)| endpoint.settings.subscribes_to(kind));
        let mut summarized_types = self.event_types(None)?;
        summarized_types.retain(|entry| entry.summary.is_some() && is_sent_to_chat(&entry.name));
        Ok(Some(Transfer { project, own, workspace, summarized_types }))
    }

    fn belongings(self, scope: Scope) -> Result<Belongings> {
        let recipients = self.endpoint_ids(scope)?.into_iter().filter_map(|id| self.recipient(id).transpose());
        let endpoints = recipients.map(|found| found.map(|recipient| (recipient.endpoint, recipient.profile)));
        Ok(Belongings {
            endpoints: endpoints.collect::<Result<_>>()?,
            keys: self.unrevoked_keys_of(scope)?,
            is_paused: self.value("SELECT EXISTS (SELECT 1 FROM pauses WHERE owner = ?1)", [scope.serial()])?,
        })
    }
}

impl Tx<'_> {
    /// Endpoints and keys keep their ids. A workspace or an event type that is here already stays as it is.
    pub fn import(
        &mut self,
        Transfer { project: old, mut own, workspace, summarized_types }: Transfer,
    ) -> Result<Imported> {
        if self.project(&old.id)?.is_some() {
            return Err(Code::Conflict.error(format_args!("the project {} exists here already", old.id)));
        }
        let mut imported = Imported::default();
        let workspace = match workspace {
            None => None,
            Some((old, belongings)) => Some(match self.workspace(&old.id)? {
                Some(present) => {
                    imported.left_out = self.count_missing(&belongings)?;
                    // The workspace stays as it is, so the project takes over its pause.
                    own.is_paused |= belongings.is_paused && !self.is_paused(Scope::Workspace(present.serial))?;
                    present
                }
                None => {
                    let workspace = self.insert_workspace(old.id, old.name)?;
                    self.take_in(belongings, &Owner::from(&workspace), &mut imported)?;
                    workspace
                }
            }),
        };
        let project = Project { alert_emails: old.alert_emails, ..self.insert_project(old.id, old.name, workspace)? };
        self.update_project(&project)?;
        let owner = Owner::from(&project);
        self.take_in(own, &owner, &mut imported)?;
        for entry in summarized_types {
            if self.event_type(&entry.name)?.is_none() {
                self.save_event_type(&entry)?;
            }
        }
        let note = AuditNote::about(&owner).with("endpoints", imported.endpoints).with("keys", imported.keys);
        self.audit_change(&Author { operation: "import", key_name: None, actor: None }, &note)?;
        Ok(imported)
    }

    /// Another project of the workspace may have brought them.
    fn count_missing(&self, belongings: &Belongings) -> Result<usize> {
        let mut missing = 0;
        for (endpoint, _) in &belongings.endpoints {
            missing += usize::from(self.recipient(endpoint.id)?.is_none());
        }
        for (key, _) in &belongings.keys {
            missing += usize::from(self.key(key.id)?.is_none());
        }
        Ok(missing)
    }

    fn take_in(&mut self, belongings: Belongings, owner: &Owner, imported: &mut Imported) -> Result<()> {
        for (endpoint, profile) in belongings.endpoints {
            // A deleted one counts too, since its deliveries are still being cleared away.
            if self.value("SELECT EXISTS (SELECT 1 FROM endpoints WHERE serial = ?1)", [endpoint.id])? {
                let problem = format!("the endpoint {} exists here already, or is still being deleted", endpoint.id);
                return Err(Code::Conflict.error(problem));
            }
            self.take_in_profile(&profile)?;
            // A pause by Retry-After is in the other file's steady time.
            self.insert_endpoint(&Endpoint { owner: owner.clone(), paused_until: None, ..endpoint })?;
            imported.endpoints += 1;
        }
        for (key, hash) in belongings.keys {
            // A project that comes back finds the traces of its deleted keys.
            let sql = "SELECT EXISTS (SELECT 1 FROM keys WHERE hash = ?1 AND revoked_at IS NOT NULL)";
            if self.value(sql, [hash])? {
                imported.revoked += 1;
                continue;
            }
            self.run("DELETE FROM keys WHERE hash = ?1 AND name = ''", [hash])?;
            if self.has_had_key(hash)? || self.key(key.id)?.is_some() {
                return Err(Code::Conflict.error(format_args!("the key {} exists here already", key.name)));
            }
            self.insert_key(&Key { owner: owner.clone(), ..key }, hash)?;
            imported.keys += 1;
        }
        self.set_paused(owner.scope, belongings.is_paused).map(drop)
    }

    fn take_in_profile(&mut self, profile: &Profile) -> Result<()> {
        match self.profile(&profile.name)? {
            None => self.save_profile(profile),
            Some(present) if serde_json::json!(present) == serde_json::json!(profile) => Ok(()),
            Some(_) => Err(Code::Conflict.error(format_args!(
                "the profile {} is defined differently here; make the two alike first",
                profile.name
            ))),
        }
    }
}
