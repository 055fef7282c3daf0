//! From a key, a link or a sign-in to a [`Caller`], and from a caller's input to an [`Owner`].

use super::App;
use crate::model::{Caller, Need, Owner, Period, Role, Scope, TenantId, TokenHash, new_token};
use crate::store::{Db, Key, Pass, PassKind, Tx};
use crate::{Code, Error, Result};

pub const SESSION_TIME: Period = Period::hours(8);

fn refused(what: &str) -> Error {
    Code::Unauthenticated.error(what)
}

fn spent_link() -> Error {
    refused("this link has expired or was used already; ask for a new one")
}

impl App {
    pub fn authenticate(&self, key: TokenHash) -> Result<Caller> {
        self.authenticate_at_once(key).unwrap_or_else(|| self.admit(key, self.store.key(key)?.as_deref()))
    }

    /// `None` if the answer would need the database.
    pub fn authenticate_at_once(&self, key: TokenHash) -> Option<Result<Caller>> {
        // Hashes are compared, so the time taken tells nothing of the key.
        if key == self.admin_key {
            return Some(Ok(Caller { key, role: Role::Admin, scope: Scope::Instance, guest: None }));
        }
        self.store.cached_key(key).map(|found| self.admit(key, Some(&found)))
    }

    fn admit(&self, key: TokenHash, found: Option<&Key>) -> Result<Caller> {
        match found {
            None => {
                Err(refused("that key is not known; send `Authorization: Bearer <key>` with a key from keys.create"))
            }
            Some(Key { revoked_at: Some(_), .. }) => Err(refused("that key was revoked; make a new one")),
            Some(Key { expires_at: Some(time), .. }) if *time <= self.now() => {
                Err(refused("that key has expired; make a new one"))
            }
            Some(found) => Ok(Caller { key, role: found.role, scope: found.owner.scope, guest: None }),
        }
    }

    fn holder(&self, kind: PassKind, token: &str) -> Result<Option<Caller>> {
        let Some(pass) = self.store.read(|db| db.pass(kind, TokenHash::of(token), self.now()))? else {
            return Ok(None);
        };
        let maker = match self.authenticate(pass.key) {
            Err(error) if error.code == Code::Unauthenticated => return Ok(None),
            maker => maker?,
        };
        Ok(Some(match pass.guest {
            Some((scope, guest)) => Caller { role: Role::Maintainer, scope, guest: Some(guest), ..maker },
            None => maker,
        }))
    }

    /// Who is signed in with this token.
    pub fn session(&self, token: &str) -> Result<Caller> {
        self.holder(PassKind::Session, token)?.ok_or_else(|| refused("your sign-in has ended; sign in again"))
    }

    /// Whom a link would sign in. Looking does not use it up.
    pub fn link(&self, token: &str) -> Result<Caller> {
        self.holder(PassKind::Link, token)?.ok_or_else(spent_link)
    }

    /// Returns the sign-in's token.
    pub fn sign_in_with_key(&self, key: &str) -> Result<String> {
        let caller = self.authenticate(TokenHash::of(key.trim()))?;
        caller.require(Need::Manage)?;
        self.store.write(move |tx| open_session(tx, &Pass { key: caller.key, guest: None }))
    }

    /// Uses the link up, and returns the sign-in's token.
    pub fn sign_in_with_link(&self, token: &str) -> Result<String> {
        let hash = self.link(token).map(|_| TokenHash::of(token))?;
        self.store.write(move |tx| {
            let pass = tx.pass(PassKind::Link, hash, tx.now)?.ok_or_else(spent_link)?;
            tx.delete_pass(hash)?;
            open_session(tx, &pass)
        })
    }

    pub fn sign_out(&self, token: &str) -> Result<()> {
        let hash = TokenHash::of(token);
        self.store.write(move |tx| tx.delete_pass(hash))
    }
}

fn open_session(tx: &mut Tx<'_>, pass: &Pass) -> Result<String> {
    let token = new_token("");
    tx.insert_pass(PassKind::Session, TokenHash::of(&token), pass, tx.now + SESSION_TIME).map(|()| token)
}

/// The owner that an input names.
pub enum Named {
    Instance,
    Workspace(TenantId),
    Project(TenantId),
}

impl Named {
    /// `None` if the input names nobody.
    pub fn from_input(project: Option<TenantId>, workspace: Option<TenantId>) -> Result<Option<Self>> {
        match (project, workspace) {
            (Some(_), Some(_)) => Err(Error::invalid("workspaceId", "give projectId or workspaceId, not both")),
            (project, workspace) => Ok(project.map(Self::Project).or(workspace.map(Self::Workspace))),
        }
    }

    /// For endpoints, which an admin may also give to the instance.
    pub fn for_endpoints(caller: &Caller, named: Option<Self>, instance: Option<bool>) -> Result<Self> {
        match (named, instance.unwrap_or(false)) {
            (Some(named), false) => Ok(named),
            (None, true) => caller.require(Need::Administer).map(|()| Self::Instance),
            (Some(_), true) => {
                Err(Error::invalid("instance", "give it instead of projectId or workspaceId, not beside"))
            }
            (None, false) => Err(Error::invalid("projectId", "give projectId or workspaceId")),
        }
    }

    /// `None` tells an instance-wide caller that the name is not used yet.
    pub fn find(&self, db: Db<'_>, scope: Scope) -> Result<Option<Owner>> {
        Ok(match self {
            Self::Instance => Some(Owner::INSTANCE),
            Self::Workspace(id) => db.workspace(scope, id)?.as_ref().map(Owner::from),
            Self::Project(id) => db.project(scope, id)?.as_ref().map(Owner::from),
        })
    }

    /// Creates the owner if an instance-wide caller is the first to use it.
    pub fn use_in(&self, tx: &mut Tx<'_>, scope: Scope) -> Result<Owner> {
        Ok(match self {
            Self::Instance => Owner::INSTANCE,
            Self::Workspace(id) => Owner::from(&tx.use_workspace(scope, id)?),
            Self::Project(id) => Owner::from(&tx.use_project(scope, id)?),
        })
    }
}
