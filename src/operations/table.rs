//! Every operation: its name, who may call it, its handler and what it does.

use std::sync::LazyLock;

use super::{Operation, deliveries, endpoints, event_types, events, export, keys, links, notifications};
use super::{profiles, projects, webhooks};
use crate::model::Need::{Administer, Manage, Operate, Publish, Read};
use crate::{Code, Result};

pub fn find(name: &str) -> Result<&'static Operation> {
    let found = table().iter().find(|operation| operation.name == name);
    found.ok_or_else(|| Code::NotFound.error("no such operation; /openapi.json lists them"))
}

#[rustfmt::skip]
pub fn table() -> &'static [Operation] {
    use Operation as Op;

    static TABLE: LazyLock<Vec<Operation>> = LazyLock::new(|| vec![
        Op::queued("events.publish", Publish, events::publish, "Publish an event; it is on disk before the answer"),
        Op::queued("events.publishBatch", Publish, events::publish_batch, "Publish up to 1,000 events, all or nothing"),
        Op::new("events.get", Read, events::get, "Show an event"),
        Op::new("events.list", Read, events::list, "List a project's events"),

        Op::new("endpoints.create", Manage, endpoints::create, "Add an endpoint; its secret is shown this once"),
        Op::new("endpoints.get", Manage, endpoints::get, "Show an endpoint"),
        Op::new("endpoints.list", Manage, endpoints::list, "List the endpoints of a project, a workspace or the instance"),
        Op::new("endpoints.update", Manage, endpoints::update, "Change an endpoint; pending deliveries follow a new URL at once"),
        Op::new("endpoints.delete", Manage, endpoints::delete, "Delete an endpoint and its deliveries"),
        Op::new("endpoints.rotate", Manage, endpoints::rotate, "Replace an endpoint's secret; the new one is shown this once"),
        Op::new("endpoints.endOverlap", Manage, endpoints::end_overlap, "Retire the old secret now"),
        Op::new("endpoints.disable", Manage, endpoints::disable, "Stop sending to an endpoint, and hold its deliveries"),
        Op::new("endpoints.enable", Manage, endpoints::enable, "Send an endpoint's held deliveries, and restart its failure clock"),
        Op::new("endpoints.retryNow", Manage, endpoints::retry_now, "Make all of an endpoint's pending deliveries due now"),
        Op::new("endpoints.test", Manage, endpoints::test, "Send one signed hooklite.test event now, and show the attempt"),

        Op::new("deliveries.list", Manage, deliveries::list, "List deliveries"),
        Op::new("deliveries.get", Manage, deliveries::get, "Show a delivery with its body and every attempt"),
        Op::new("deliveries.replay", Manage, deliveries::replay, "Send a finished delivery again, with a fresh schedule"),
        Op::new("deliveries.cancel", Manage, deliveries::cancel, "Make a pending or held delivery failed"),
        Op::new("deliveries.replayFailed", Manage, deliveries::replay_failed, "Replay an endpoint's failed deliveries"),
        Op::new("deliveries.stats", Manage, deliveries::stats, "Count attempts by hour"),

        Op::new("webhooks.save", Operate, webhooks::save, "Set a project's single destination; a new one's secret is shown this once"),
        Op::new("webhooks.get", Operate, webhooks::get, "Show a project's single destination"),
        Op::new("webhooks.rotate", Operate, webhooks::rotate, "Replace the destination's secret; the new one is shown this once"),
        Op::new("webhooks.disable", Operate, webhooks::disable, "Remove the destination and its pending deliveries"),
        Op::new("webhooks.deliveries", Operate, webhooks::deliveries, "List the destination's latest 50 deliveries"),

        Op::new("eventTypes.list", Manage, event_types::list, "List the catalogue, and the types seen in the caller's scope"),
        Op::new("eventTypes.save", Administer, event_types::save, "Describe an event type in the catalogue"),
        Op::new("eventTypes.delete", Administer, event_types::delete, "Take an event type out of the catalogue"),

        Op::new("notifications.list", Manage, notifications::list, "List notifications"),

        Op::new("keys.create", Administer, keys::create, "Make an API key; it is shown this once"),
        Op::new("keys.list", Administer, keys::list, "List API keys"),
        Op::new("keys.revoke", Administer, keys::revoke, "Revoke an API key, with its links and sign-ins"),

        Op::new("links.create", Operate, links::create, "Make a single-use link that signs a user in to a project's page"),
        Op::new("links.revoke", Operate, links::revoke, "End a project's links and sign-ins, or one user's"),

        Op::new("projects.create", Administer, projects::create, "Create a project"),
        Op::new("projects.list", Administer, projects::list, "List projects"),
        Op::new("projects.health", Manage, projects::health, "List the projects in the caller's scope with their health"),
        Op::new("projects.export", Administer, export::project, "Export a project's endpoints, events and deliveries, without secrets"),
        Op::new("projects.delete", Administer, projects::delete, "Delete a project and everything in it"),

        Op::new("workspaces.create", Administer, projects::create_workspace, "Create a workspace"),
        Op::new("workspaces.list", Administer, projects::list_workspaces, "List workspaces"),
        Op::new("workspaces.delete", Administer, projects::delete_workspace, "Delete a workspace that has no projects"),

        Op::new("profiles.save", Administer, profiles::save, "Derive a profile from another"),
        Op::new("profiles.list", Manage, profiles::list, "List profiles"),
        Op::new("profiles.delete", Administer, profiles::delete, "Delete a profile that nothing uses"),
    ]);
    &TABLE
}
