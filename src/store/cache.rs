//! What publishing needs of projects and endpoints, kept by the writer. Nothing else
//! writes, so the writer knows when an entry goes stale.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Store, Tx};
use crate::model::{EndpointId, Project, Recipient, Serial, Template, TenantId};
use crate::{Result, memory};

/// Bounds the memory that an application which puts ids into its types can take.
const MOST_REMEMBERED_TYPES: usize = 256;
/// The cache may take the memory limit divided by this.
const SHARE_OF_MEMORY: u64 = 32;
/// About what an entry takes besides its texts.
const ENTRY_BYTES: usize = 400;

/// A project, and the endpoints that its events may go to: its own and its workspace's.
pub struct Audience {
    pub project: Project,
    pub endpoints: Vec<EndpointId>,
}

struct CachedProject {
    audience: Arc<Audience>,
    seen_types: Vec<Box<str>>,
}

#[derive(Default)]
pub(super) struct Cache {
    projects: HashMap<TenantId, CachedProject>,
    recipients: HashMap<EndpointId, Arc<Recipient>>,
    /// The owners in `pauses`.
    pub paused: Option<HashSet<Serial>>,
    /// By event type. They are read when a chat endpoint first gets an event.
    pub summaries: Option<HashMap<String, Template>>,
    bytes: usize,
}

impl Cache {
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn forget_project(&mut self, id: &TenantId) {
        self.projects.remove(id);
    }

    pub fn forget_endpoint(&mut self, id: EndpointId) {
        self.recipients.remove(&id);
    }

    fn make_room(&mut self, bytes: usize) {
        if (self.bytes + bytes) as u64 > memory::limit() / SHARE_OF_MEMORY {
            self.clear();
        }
        self.bytes += bytes;
    }
}

impl Tx<'_> {
    pub fn audience(&mut self, id: &TenantId) -> Result<Option<Arc<Audience>>> {
        if let Some(cached) = self.state.cache.projects.get(id) {
            return Ok(Some(cached.audience.clone()));
        }
        let Some(project) = self.project(id)? else { return Ok(None) };
        let endpoints = self.endpoints_serving(project.scope())?;
        let audience = Arc::new(Audience { project, endpoints });
        let cache = &mut self.state.cache;
        cache.make_room(ENTRY_BYTES + size_of_val(&*audience.endpoints));
        let cached = CachedProject { audience: audience.clone(), seen_types: Vec::new() };
        cache.projects.entry(audience.project.id.clone()).or_insert(cached);
        Ok(Some(audience))
    }

    pub fn cached_recipient(&mut self, id: EndpointId) -> Result<Option<Arc<Recipient>>> {
        if let Some(recipient) = self.state.cache.recipients.get(&id) {
            return Ok(Some(recipient.clone()));
        }
        let Some((recipient, bytes)) = self.sized_recipient(id)? else { return Ok(None) };
        let recipient = Arc::new(recipient);
        self.state.cache.make_room(ENTRY_BYTES + bytes);
        self.state.cache.recipients.insert(id, recipient.clone());
        Ok(Some(recipient))
    }

    pub fn cached_summary(&mut self, kind: &str) -> Result<Option<Template>> {
        if self.state.cache.summaries.is_none() {
            self.state.cache.summaries = Some(self.summaries()?.into_iter().collect());
        }
        Ok(self.state.cache.summaries.as_ref().and_then(|summaries| summaries.get(kind)).cloned())
    }

    /// Notes that the project has published this type.
    pub fn note_type(&mut self, project: &Project, kind: &str) -> Result<()> {
        let cache = &mut self.state.cache;
        if let Some(CachedProject { seen_types, .. }) = cache.projects.get_mut(&project.id) {
            if seen_types.iter().any(|seen| **seen == *kind) {
                return Ok(());
            }
            if seen_types.len() < MOST_REMEMBERED_TYPES {
                seen_types.push(kind.into());
                cache.bytes += size_of::<Box<str>>() + kind.len();
            }
        }
        self.run("INSERT OR IGNORE INTO seen_types (project, type) VALUES (?1, ?2)", (project.serial, kind))?;
        Ok(())
    }
}

impl Store {
    /// Keeps the writer's memory to the projects that are in use.
    pub fn clear_cache(&self) -> Result<()> {
        self.write(|tx| {
            tx.state.cache.clear();
            Ok(())
        })
    }
}
