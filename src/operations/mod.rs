//! What can be asked of the daemon. Each operation is a typed function with a [`Handler`] beside it.
//! The page calls those directly; [`table`] adapts them to JSON, OpenAPI and the command line.

pub mod audit;
mod auth;
mod bulk;
mod call;
mod clear;
pub mod deliveries;
pub mod endpoints;
mod erase;
pub mod event_types;
pub mod events;
mod export;
mod input;
mod keys;
mod links;
pub mod matching;
pub mod notifications;
mod open_pages;
pub mod openapi;
pub mod page;
pub mod paging;
pub mod profiles;
pub mod projects;
pub mod publish;
pub mod pull;
mod quota;
mod scope;
pub mod selection;
pub mod sending;
pub mod settings;
pub mod setup;
pub mod sizes;
mod status;
mod table;
pub mod webhooks;
mod workspaces;

use std::sync::Arc;

pub use auth::SESSION_TIME;
pub use call::{Call, Handler};
pub use open_pages::OpenPages;
pub use quota::Quotas;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use table::{Operation, find, table, to_json};

use crate::clock::Clock;
use crate::dispatch::{Dispatcher, Sender};
use crate::metrics::Metrics;
use crate::model::{Period, Time, TokenHash};
use crate::notifier::Notifier;
use crate::store::Store;

/// What operations work on.
pub struct App {
    /// `None` under `serve --paused`. It comes first, since it must stop before the store closes.
    pub dispatcher: Option<Dispatcher>,
    pub store: Arc<Store>,
    pub sender: Arc<Sender>,
    pub notifier: Notifier,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    /// Without a trailing slash.
    pub public_url: Arc<str>,
    /// The key in the admin file.
    pub admin_key: TokenHash,
    pub retention: Period,
    pub quotas: Quotas,
    pub open_pages: OpenPages,
    pub page: crate::config::Page,
}

impl App {
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// The path of `public_url`, without a trailing slash.
    pub fn public_path(&self) -> &str {
        self.public_url.match_indices('/').nth(2).map_or("", |(start, _)| &self.public_url[start..])
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ById<T> {
    /// The id.
    pub id: T,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ByName {
    /// The name.
    name: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    deleted: bool,
}

const DELETED: Deleted = Deleted { deleted: true };
