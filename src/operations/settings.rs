//! The inputs that create and change an endpoint, and the one place that checks them.

use schemars::JsonSchema;
use serde::Deserialize;

use super::clear::Clearable;
use super::input::{clearable, label};
use crate::model::{Auth, EndpointId, Filter, Headers, Profile, Settings, TenantId, Time, Tls, TypePattern};
use crate::policy::{Algorithm, check_rate_limit};
use crate::{Error, Result};

const MAX_EVENT_TYPES: usize = 500;

/// Defines an input with these members and then the settings. serde cannot flatten into a struct
/// that refuses unknown members.
macro_rules! with_settings {
    (pub struct $name:ident { $($members:tt)* }) => {
        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            $($members)*
            /// A note for people.
            #[serde(default, deserialize_with = "clearable")]
            pub description: Option<Option<String>>,
            /// Names and patterns such as `order.*`. None means all.
            #[serde(default, deserialize_with = "clearable")]
            pub event_types: Option<Option<Vec<TypePattern>>>,
            /// JSON Pointers into `data`, each with a value or a list of values to equal. Objects cannot be values.
            #[serde(default, deserialize_with = "clearable")]
            pub filter: Option<Option<Filter>>,
            /// Custom headers. Their values are never shown again.
            #[serde(default, deserialize_with = "clearable")]
            pub headers: Option<Option<Headers>>,
            /// Attempts a second, with a burst of at most one second's worth.
            #[serde(default, deserialize_with = "clearable")]
            pub rate_limit: Option<Option<f64>>,
            /// Attempts at once. The default is 32.
            #[serde(default, deserialize_with = "clearable")]
            pub max_in_flight: Option<Option<u32>>,
            /// One at a time in publish order: the next waits until the one before is delivered or failed.
            pub ordered: Option<bool>,
            /// Your own name for it, by which `hooklite apply` knows it. No two endpoints of one owner share one.
            #[serde(default, deserialize_with = "clearable")]
            pub uid: Option<Option<String>>,
            /// Basic or OAuth2 credentials for the receiver. The password or client secret is never shown again.
            #[serde(default, deserialize_with = "clearable")]
            pub auth: Option<Option<Auth>>,
            /// A client certificate with its key, and an authority to trust. They are never shown again.
            #[serde(default, deserialize_with = "clearable")]
            pub tls: Option<Option<Tls>>,
        }

        impl $name {
            pub fn changes(self) -> Changes {
                let Self { description, event_types, filter, headers, rate_limit, max_in_flight, ordered, uid, .. } = self;
                Changes { description, event_types, filter, headers, rate_limit, max_in_flight, ordered, uid }
            }

            pub fn with(self, changes: Changes) -> Self {
                let Changes { description, event_types, filter, headers, rate_limit, max_in_flight, ordered, uid } = changes;
                Self { description, event_types, filter, headers, rate_limit, max_in_flight, ordered, uid, ..self }
            }
        }
    };
}

/// For each setting, `None` leaves it alone, and `Some(None)` gives the default.
#[derive(Default)]
pub struct Changes {
    pub description: Option<Option<String>>,
    pub event_types: Option<Option<Vec<TypePattern>>>,
    pub filter: Option<Option<Filter>>,
    pub headers: Option<Option<Headers>>,
    pub rate_limit: Option<Option<f64>>,
    pub max_in_flight: Option<Option<u32>>,
    pub ordered: Option<bool>,
    pub uid: Option<Option<String>>,
}

impl Changes {
    pub fn apply(self, old: Settings, profile: &Profile) -> Result<Settings> {
        let headers = match self.headers {
            Some(given) => profile.custom_headers(given.unwrap_or_default()).map_err(|error| error.at("headers"))?,
            None => old.headers,
        };
        check(Settings {
            description: label("description", self.description.unwrap_or(old.description), 1000)?,
            event_types: self.event_types.map_or(old.event_types, Option::unwrap_or_default),
            filter: self.filter.map_or(old.filter, Option::unwrap_or_default),
            headers,
            rate_limit: self.rate_limit.unwrap_or(old.rate_limit),
            max_in_flight: self
                .max_in_flight
                .map_or(old.max_in_flight, |given| given.unwrap_or(Settings::DEFAULT_MAX_IN_FLIGHT)),
            ordered: self.ordered.unwrap_or(old.ordered),
            uid: label("uid", self.uid.unwrap_or(old.uid), 255)?,
            ..old
        })
    }
}

with_settings! {
    pub struct Create {
        /// The project whose events it gets.
        pub project_id: Option<TenantId>,
        /// Or the workspace whose projects' events it gets.
        pub workspace_id: Option<TenantId>,
        /// Or, for admins, true: it gets only `hooklite.` notifications: those that `eventTypes` lists, or else all.
        pub instance: Option<bool>,
        /// Where requests go: https, to a public address.
        pub url: Option<String>,
        /// In place of `url`, true: nothing is sent, and the receiver fetches its events from `pullUrl`.
        pub pull: Option<bool>,
        /// The wire format and retry policy. The default is `standard`, unless profiles.save has named another.
        pub profile: Option<String>,
        /// A secret that the receiver has already. The default is a new one.
        pub secret: Option<String>,
        /// How requests are signed. `ed25519` needs the `standard` profile.
        pub algorithm: Option<Algorithm>,
    }
}

with_settings! {
    pub struct Update {
        /// The endpoint's id.
        pub id: EndpointId,
        /// The members to remove, or to give their default. It is the same as `null` for each.
        pub clear: Option<Vec<Clearable>>,
        /// Where requests go. A new host needs `headers`, `auth` and `tls` given again.
        pub url: Option<String>,
        /// Another profile, which the secret must fit. Existing deliveries keep their bodies.
        pub profile: Option<String>,
        /// Refuse the change if the endpoint's `updatedAt` is no longer this.
        pub if_updated_at: Option<Time>,
    }
}

fn check(settings: Settings) -> Result<Settings> {
    if settings.event_types.len() > MAX_EVENT_TYPES {
        return Err(Error::invalid(
            "eventTypes",
            format_args!("the limit is {MAX_EVENT_TYPES}; use patterns such as \"order.*\""),
        ));
    }
    check_rate_limit(settings.rate_limit)?;
    if !(1..=Settings::MOST_IN_FLIGHT).contains(&settings.max_in_flight) {
        return Err(Error::invalid("maxInFlight", format_args!("give 1 to {}", Settings::MOST_IN_FLIGHT)));
    }
    if settings.auth.is_some() && settings.headers.contains_key("authorization") {
        return Err(Error::invalid(
            "auth",
            "it sets the `authorization` header; remove the custom header of that name",
        ));
    }
    settings.filter.check().map(|()| settings)
}
