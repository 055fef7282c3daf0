//! The inputs that create and change an endpoint, and the one place that checks them.

use schemars::JsonSchema;
use serde::Deserialize;

use super::input::{clearable, label};
use crate::model::{EndpointId, Filter, Headers, Settings, TenantId, TypePattern};
use crate::profile::{Algorithm, Profile};
use crate::{Error, Result};

const MAX_EVENT_TYPES: usize = 500;

/// Defines an input with these members and then the settings. serde cannot flatten into a struct
/// that refuses unknown members.
macro_rules! with_settings {
    (pub struct $name:ident { $($members:tt)* }) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            $($members)*
            /// A note for people.
            #[serde(default, deserialize_with = "clearable")]
            description: Option<Option<String>>,
            /// Names and patterns such as `order.*`. None means all.
            #[serde(default, deserialize_with = "clearable")]
            event_types: Option<Option<Vec<TypePattern>>>,
            /// JSON Pointers into `data`, each with a value or a list of values to equal. Objects cannot be values.
            #[serde(default, deserialize_with = "clearable")]
            filter: Option<Option<Filter>>,
            /// Custom headers. Their values are never shown again.
            #[serde(default, deserialize_with = "clearable")]
            pub headers: Option<Option<Headers>>,
            /// Attempts a second, with a burst of at most one second's worth.
            #[serde(default, deserialize_with = "clearable")]
            rate_limit: Option<Option<f64>>,
            /// Attempts at once. The default is 32.
            #[serde(default, deserialize_with = "clearable")]
            max_in_flight: Option<Option<u32>>,
            /// One at a time in publish order: the next waits until the one before is delivered or failed.
            ordered: Option<bool>,
        }

        impl $name {
            /// `old` with what was given; `null` gives the default.
            pub fn apply(self, old: Settings, profile: &Profile) -> Result<Settings> {
                let headers = self.headers.map(|headers| profile.custom_headers(headers.unwrap_or_default()));
                check(Settings {
                    description: label("description", self.description.unwrap_or(old.description), 1000)?,
                    event_types: self.event_types.map_or(old.event_types, Option::unwrap_or_default),
                    filter: self.filter.map_or(old.filter, Option::unwrap_or_default),
                    headers: headers.unwrap_or(Ok(old.headers)).map_err(|error| error.at("headers"))?,
                    rate_limit: self.rate_limit.unwrap_or(old.rate_limit),
                    max_in_flight: self.max_in_flight.unwrap_or(Some(old.max_in_flight)).unwrap_or(Settings::DEFAULT_MAX_IN_FLIGHT),
                    ordered: self.ordered.unwrap_or(old.ordered),
                    url: old.url,
                })
            }
        }
    };
}

with_settings! {
    pub struct Create {
        /// The project whose events it gets.
        pub project_id: Option<TenantId>,
        /// Or the workspace whose projects' events it gets.
        pub workspace_id: Option<TenantId>,
        /// Or, for admins, true: it gets every `hooklite.` notification and nothing else.
        pub instance: Option<bool>,
        /// Where requests go: https, to a public address.
        pub url: String,
        /// The wire format and retry policy, fixed from now on. The default is `standard`.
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
        /// Where requests go. A new host needs `headers` given again.
        pub url: Option<String>,
    }
}

fn check(settings: Settings) -> Result<Settings> {
    if settings.event_types.len() > MAX_EVENT_TYPES {
        return Err(Error::invalid(
            "eventTypes",
            format_args!("the limit is {MAX_EVENT_TYPES}; use patterns such as \"order.*\""),
        ));
    }
    if settings.rate_limit.is_some_and(|rate| !(0.001..=1e6).contains(&rate)) {
        return Err(Error::invalid("rateLimit", "give 0.001 to 1,000,000 attempts a second, or none for no limit"));
    }
    if !(1..=Settings::MOST_IN_FLIGHT).contains(&settings.max_in_flight) {
        return Err(Error::invalid("maxInFlight", format_args!("give 1 to {}", Settings::MOST_IN_FLIGHT)));
    }
    settings.filter.check().map(|()| settings)
}
