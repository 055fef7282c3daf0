//! Publishing: from the API, one event or a batch, and from an outbox.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Instant;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::paging::List;
use super::scope::{new_id, use_workspace, visible};
use super::{App, Call};
use crate::model::{Event, EventId, NewEvent, Project, Scope, TenantId};
use crate::store::{Audience, Done, Turn, Tx, Weight, wait_for};
use crate::{Code, Error, Result, fan_out};

pub const MAX_BATCH: usize = 1000;
/// A batch of up to this many shares a commit with single publishes.
const LIGHT_BATCH: usize = 10;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Published {
    pub id: EventId,
    /// How many endpoints get it.
    pub deliveries: u32,
    /// Whether the idempotency key was used before, so that nothing new is sent.
    pub duplicate: bool,
}

pub fn one(call: &Call<'_>, event: NewEvent, done: Done<Published>) {
    if let Err(error) = event.check() {
        return done(Err(error));
    }
    let weight = Weight::Light(turn_of(&event.project_id));
    let publisher = Publisher::new(call.app, call.caller.scope);
    commit(call.app, weight, 1, move |tx| publisher.publish(tx, event), |published| count_new([published]), done);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// Up to 1,000 events, each as events.publish takes it.
    events: Vec<NewEvent>,
}

pub fn batch(call: &Call<'_>, Batch { events }: Batch, done: Done<List<Published>>) {
    let at = |index: usize| move |error: Error| error.at(&format!("events[{index}]"));
    if events.len() > MAX_BATCH {
        return done(Err(Code::TooLarge.error("the limit is 1,000 events a batch; split it").at("events")));
    }
    if let Err(error) = events.iter().enumerate().try_for_each(|(index, event)| event.check().map_err(at(index))) {
        return done(Err(error));
    }
    let turn = events.first().map_or(Turn::Daemon, |event| turn_of(&event.project_id));
    let length = events.len();
    let weight = if length <= LIGHT_BATCH { Weight::Light(turn) } else { Weight::Heavy(turn) };
    let publisher = Publisher::new(call.app, call.caller.scope);
    let publish_all = move |tx: &mut Tx<'_>| {
        let items =
            events.into_iter().enumerate().map(|(index, event)| publisher.publish(tx, event).map_err(at(index)));
        items.collect::<Result<_>>().map(List::whole)
    };
    commit(call.app, weight, length, |tx| tx.atomically(publish_all), |list| count_new(&list.items), done);
}

/// For an outbox. Each event stands alone: one that is refused has its reason in place of its result.
pub fn each(app: &App, events: Vec<Result<NewEvent>>) -> Result<Vec<Result<Published>>> {
    let mut waiting: Vec<_> =
        events.into_iter().rev().map(|event| event.and_then(|event| event.check().map(|()| event))).collect();
    let mut results = Vec::new();
    while !waiting.is_empty() {
        let publisher = Publisher::new(app, Scope::Instance);
        let publish_some = move |tx: &mut Tx<'_>| {
            let mut results = Vec::new();
            while let Some(event) = waiting.pop_if(|_| !tx.is_full()) {
                match event.and_then(|event| publisher.publish(tx, event)) {
                    // The store failed, not the event, so the event must not be reported as refused.
                    Err(error) if error.code == Code::Unavailable => return Err(error),
                    result => results.push(result),
                }
            }
            Ok((results, waiting))
        };
        let count = |(results, _): &(Vec<Result<Published>>, _)| count_new(results.iter().flatten());
        let published;
        (published, waiting) = wait_for(|done| commit(app, Weight::Heavy(Turn::Outbox), 1, publish_some, count, done))?;
        results.extend(published);
    }
    Ok(results)
}

/// Whose turn at the writer a publish takes: the project's, not the key's, since one key may publish for all projects.
fn turn_of(project: &TenantId) -> Turn {
    Turn::Publisher(BuildHasherDefault::<DefaultHasher>::new().hash_one(project))
}

fn count_new<'a>(published: impl IntoIterator<Item = &'a Published>) -> u64 {
    published.into_iter().filter(|published| !published.duplicate).count() as u64
}

/// `batch_length` is how many events must share one commit.
fn commit<T: Send + 'static>(
    app: &App,
    weight: Weight,
    batch_length: usize,
    work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    count_new: fn(&T) -> u64,
    done: Done<T>,
) {
    if let Err(error) = app.store.file().admit_publish() {
        return done(Err(error));
    }
    let (metrics, began) = (app.metrics.clone(), Instant::now());
    app.store.submit_publish(weight, batch_length, work, move |result| {
        metrics.events.inc_by(result.as_ref().map_or(0, count_new));
        metrics.publish_seconds.observe(began.elapsed().as_secs_f64());
        done(result);
    });
}

/// The part of a publish that runs in its transaction.
struct Publisher {
    scope: Scope,
    public_url: Arc<str>,
}

impl Publisher {
    fn new(app: &App, scope: Scope) -> Self {
        Self { scope, public_url: app.public_url.clone() }
    }

    /// Refuses before it writes, so it needs no savepoint. `new` must have passed its own check.
    fn publish(&self, tx: &mut Tx<'_>, new: NewEvent) -> Result<Published> {
        let audience = self.audience(tx, &new)?;
        let project = &audience.project;
        let identity = new.identity(&project.id);
        if let Some((id, fingerprint)) = identity
            && let Some(earlier) = tx.earlier_event(project, id)?
        {
            if earlier.fingerprint.is_some_and(|earlier| earlier != fingerprint) {
                let problem = "this key was used for an event that differs; use a new key";
                return Err(Code::Conflict.error(problem).at("idempotencyKey"));
            }
            return Ok(Published { id, deliveries: earlier.deliveries, duplicate: true });
        }
        tx.note_type(project, new.kind.as_str())?;

        let serial = tx.new_serial();
        let created_at = tx.created_at(serial);
        let occurred_at = match (new.occurred_at, new.origin.and_then(|origin| origin.written_at)) {
            (Some(given), _) => given.to_string(),
            (None, written_at) => written_at.unwrap_or(tx.now.time).to_string(),
        };
        let event = Event {
            id: identity.map_or_else(|| EventId::fresh(serial), |(id, _)| id),
            kind: new.kind.to_string(),
            project_id: Some(project.id.clone()),
            workspace_id: project.workspace_id().cloned(),
            subject: new.subject,
            api_version: new.api_version.unwrap_or_else(|| Event::DEFAULT_API_VERSION.to_owned()),
            occurred_at,
            created_at,
            erased_at: None,
            data: new.data,
        };
        let deliveries = fan_out::deliveries(tx, &event, &audience.endpoints, &self.public_url)?;
        let published = Published { id: event.id, deliveries: deliveries.len() as u32, duplicate: false };
        tx.insert_event(serial, project.scope(), identity.map(|(_, fingerprint)| fingerprint), event, deliveries)?;
        Ok(published)
    }

    /// The event's project, which is made or put into its workspace first if need be.
    fn audience(&self, tx: &mut Tx<'_>, new: &NewEvent) -> Result<Arc<Audience>> {
        let known = visible(self.scope, tx.audience(&new.project_id)?, |known| known.project.scope(), "project")?;
        match (known, &new.workspace_id) {
            (Some(known), None) => return Ok(known),
            (Some(known), Some(workspace)) if is_in(&known.project, workspace) => return Ok(known),
            (Some(known), Some(workspace)) => self.join_workspace(tx, &known.project, workspace)?,
            (None, workspace) => {
                let id = new_id("projectId", &new.project_id)?;
                let workspace = workspace.as_ref().map(|id| use_workspace(tx, self.scope, id)).transpose()?;
                tx.insert_project(id, None, workspace)?;
            }
        }
        Ok(tx.audience(&new.project_id)?.expect("the project exists by now"))
    }

    /// A project that was made for its first endpoint learns its workspace from its first event.
    /// Once it has events it may not join, since that would show its history to the workspace's keys.
    fn join_workspace(&self, tx: &mut Tx<'_>, project: &Project, workspace: &TenantId) -> Result<()> {
        if self.scope != Scope::Instance || project.workspace.is_some() || tx.has_events(project)? {
            return Err(Code::Conflict
                .error("the project is not in that workspace; name its own, or none")
                .at("workspaceId"));
        }
        let workspace = use_workspace(tx, self.scope, workspace)?;
        tx.update_project(&Project { workspace: Some((workspace.serial, workspace.id)), ..project.clone() })
    }
}

fn is_in(project: &Project, workspace: &TenantId) -> bool {
    project.workspace_id().is_some_and(|own| own == workspace || Some(own) == workspace.trimmed().as_ref())
}
