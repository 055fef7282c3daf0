//! Who is calling, and what they may reach.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Endpoint, Serial, TenantId, name_of};
use crate::{Code, Result};

#[derive(Debug, Clone)]
pub struct Workspace {
    pub serial: Serial,
    pub id: TenantId,
    pub name: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Project {
    pub serial: Serial,
    pub id: TenantId,
    pub name: Option<String>,
    pub workspace: Option<(Serial, TenantId)>,
}

impl Project {
    pub fn scope(&self) -> Scope {
        Scope::Project { project: self.serial, workspace: self.workspace.as_ref().map(|(serial, _)| *serial) }
    }

    pub fn workspace_id(&self) -> Option<&TenantId> {
        self.workspace.as_ref().map(|(_, id)| id)
    }
}

/// What a key reaches, or where an endpoint or a notification belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Instance,
    Workspace(Serial),
    Project { project: Serial, workspace: Option<Serial> },
}

impl Scope {
    pub fn contains(self, inner: Self) -> bool {
        match self {
            Self::Instance => true,
            Self::Workspace(serial) => inner.workspace() == Some(serial),
            Self::Project { project, .. } => inner.project() == Some(project),
        }
    }

    pub fn project(self) -> Option<Serial> {
        match self {
            Self::Project { project, .. } => Some(project),
            _ => None,
        }
    }

    /// The workspace that this is, or lies in.
    pub fn workspace(self) -> Option<Serial> {
        match self {
            Self::Instance => None,
            Self::Workspace(serial) => Some(serial),
            Self::Project { workspace, .. } => workspace,
        }
    }
}

/// A scope with the ids that the application knows it by.
#[derive(Debug, Clone)]
pub struct Owner {
    pub scope: Scope,
    pub project_id: Option<TenantId>,
    /// The workspace that this is, or lies in.
    pub workspace_id: Option<TenantId>,
}

impl Owner {
    pub const INSTANCE: Self = Self { scope: Scope::Instance, project_id: None, workspace_id: None };

    /// The workspace's id, if the owner is the workspace itself.
    pub fn own_workspace_id(&self) -> Option<TenantId> {
        self.workspace_id.clone().filter(|_| self.project_id.is_none())
    }
}

impl From<&Project> for Owner {
    fn from(project: &Project) -> Self {
        Self {
            scope: project.scope(),
            project_id: Some(project.id.clone()),
            workspace_id: project.workspace_id().cloned(),
        }
    }
}

impl From<&Workspace> for Owner {
    fn from(workspace: &Workspace) -> Self {
        Self { scope: Scope::Workspace(workspace.serial), project_id: None, workspace_id: Some(workspace.id.clone()) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Maintainer,
    Publisher,
    Reader,
}

/// What an operation asks of its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Administer,
    /// A maintainer's work that is closed to someone who came by a link.
    Operate,
    /// Endpoints and deliveries.
    Manage,
    Publish,
    Read,
}

impl Need {
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Administer => &[Role::Admin],
            Self::Operate | Self::Manage => &[Role::Admin, Role::Maintainer],
            Self::Publish => &[Role::Admin, Role::Maintainer, Role::Publisher],
            Self::Read => &[Role::Admin, Role::Maintainer, Role::Reader],
        }
    }

    pub fn role_names(self) -> Vec<String> {
        self.roles().iter().map(name_of).collect()
    }
}

/// One of the application's users, signed in by a link.
#[derive(Debug, Clone)]
pub struct Guest {
    pub project: TenantId,
    pub actor: Option<TenantId>,
    /// The profile that their endpoints get.
    pub profile: String,
}

#[derive(Debug, Clone)]
pub struct Caller {
    /// The key behind this call. Links and sign-ins last only as long as it does.
    pub key: TokenHash,
    pub role: Role,
    pub scope: Scope,
    pub guest: Option<Guest>,
}

impl Caller {
    /// Whether the endpoint and its deliveries are the caller's to see. The single destination is the
    /// application's own, so a link does not show it.
    pub fn reaches(&self, endpoint: &Endpoint) -> bool {
        match endpoint.owner.scope {
            Scope::Instance => self.role == Role::Admin,
            scope => self.scope.contains(scope) && !(endpoint.is_destination && self.guest.is_some()),
        }
    }

    pub fn require(&self, need: Need) -> Result<()> {
        if self.guest.is_some() && need != Need::Manage {
            Err(Code::Forbidden.error("a link lets you manage endpoints and deliveries, and nothing else"))
        } else if need.roles().contains(&self.role) {
            Ok(())
        } else {
            let (has, wanted) = (name_of(self.role), need.role_names().join(" or "));
            Err(Code::Forbidden.error(format_args!("this key's role is {has}; use a key whose role is {wanted}")))
        }
    }
}

/// All that is stored of a key, a link or a sign-in. They are random, so a plain hash is enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TokenHash(pub [u8; 32]);

impl TokenHash {
    pub fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }
}

pub fn new_token(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 32]>()))
}
