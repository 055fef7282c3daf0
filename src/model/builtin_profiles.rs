//! The built-in profiles, as data.

use std::sync::{Arc, LazyLock};

use super::{Encoding, Envelope, Period, Profile, Reaction, RetryAfter, Scheme};

/// The default until an admin chooses another.
pub const DEFAULT_PROFILE: &str = "standard";
/// The profile of a project's single destination.
pub const DESTINATION_PROFILE: &str = "feedbacks";

pub fn builtin(name: &str) -> Option<&'static Arc<Profile>> {
    builtins().iter().find(|profile| profile.name == name)
}

pub fn builtins() -> &'static [Arc<Profile>] {
    static BUILTINS: LazyLock<[Arc<Profile>; 10]> = LazyLock::new(|| {
        [standard, feedbacks, feedback4, localmind, svix, github, stripe, slack, discord, teams]
            .map(|make| Arc::new(make()))
    });
    &*BUILTINS
}

fn schedule(delays: &str) -> Vec<Period> {
    delays.split(' ').map(|delay| delay.parse().expect("built-in delays are valid")).collect()
}

fn standard() -> Profile {
    Profile {
        name: DEFAULT_PROFILE.into(),
        extends: None,
        is_default: false,
        scheme: Scheme::Standard,
        signed_content: "{id}.{timestamp}.{body}".into(),
        encoding: Encoding::Base64,
        signature_prefix: "v1,".into(),
        id_header: "webhook-id".into(),
        signature_header: "webhook-signature".into(),
        timestamp_header: Some("webhook-timestamp".into()),
        type_header: None,
        user_agent: None,
        envelope: Envelope::Standard,
        template: None,
        resource_url: None,
        timeout: Period::seconds(15),
        retry: schedule("5s 5m 30m 2h 5h 10h 14h 20h 24h"),
        rate_limit: None,
        on_gone: Reaction::Disable,
        on_not_found: Reaction::Retry,
        on_client_error: Reaction::Retry,
        retry_after: RetryAfter::AnyFailure,
        overlap: Some(Period::hours(24)),
        disable_after: Some(Period::hours(72)),
        plain_url: false,
        keeps_responses: true,
        secret_url: false,
    }
}

fn svix() -> Profile {
    Profile {
        name: "svix".into(),
        id_header: "svix-id".into(),
        signature_header: "svix-signature".into(),
        timestamp_header: Some("svix-timestamp".into()),
        envelope: Envelope::Raw,
        ..standard()
    }
}

fn github() -> Profile {
    Profile {
        name: "github".into(),
        scheme: Scheme::BodyHex,
        signed_content: "{body}".into(),
        encoding: Encoding::Hex,
        signature_prefix: "sha256=".into(),
        id_header: "x-github-delivery".into(),
        signature_header: "x-hub-signature-256".into(),
        timestamp_header: None,
        type_header: Some("x-github-event".into()),
        envelope: Envelope::Raw,
        overlap: None,
        ..standard()
    }
}

fn stripe() -> Profile {
    Profile {
        name: "stripe".into(),
        scheme: Scheme::TimestampedHex,
        signed_content: "{timestamp}.{body}".into(),
        encoding: Encoding::Hex,
        signature_prefix: "v1=".into(),
        signature_header: "stripe-signature".into(),
        timestamp_header: None,
        envelope: Envelope::Raw,
        ..standard()
    }
}

/// A 404 means that the webhook or its channel was deleted.
fn slack() -> Profile {
    Profile {
        name: "slack".into(),
        envelope: Envelope::Slack,
        rate_limit: Some(1.0),
        on_not_found: Reaction::Disable,
        secret_url: true,
        ..standard()
    }
}

/// Discord restricts a sender that goes on calling a webhook after a 404.
fn discord() -> Profile {
    Profile {
        name: "discord".into(),
        envelope: Envelope::Discord,
        rate_limit: Some(0.5),
        on_not_found: Reaction::Disable,
        secret_url: true,
        ..standard()
    }
}

/// Teams takes four requests in any second, and 60 in half a minute.
fn teams() -> Profile {
    Profile { name: "teams".into(), envelope: Envelope::Teams, rate_limit: Some(1.9), secret_url: true, ..standard() }
}

fn feedbacks() -> Profile {
    Profile {
        name: DESTINATION_PROFILE.into(),
        id_header: "x-feedbacks-event-id".into(),
        signature_header: "x-feedbacks-signature".into(),
        type_header: None,
        envelope: Envelope::Thin,
        timeout: Period::seconds(10),
        retry: schedule("30s 67s 148s 329s 730s 1621s 1h"),
        on_gone: Reaction::Retry,
        retry_after: RetryAfter::Ignored,
        disable_after: None,
        plain_url: true,
        keeps_responses: false,
        ..github()
    }
}

fn feedback4() -> Profile {
    Profile {
        name: "feedback4".into(),
        scheme: Scheme::StandardText,
        envelope: Envelope::Ticket,
        timeout: Period::seconds(10),
        retry: schedule("30s 1m 2m 4m 8m 16m 32m 64m 128m 256m 6h 6h 6h 6h 6h"),
        retry_after: RetryAfter::On429,
        overlap: None,
        disable_after: None,
        ..standard()
    }
}

fn localmind() -> Profile {
    Profile {
        name: "localmind".into(),
        id_header: "x-webhook-id".into(),
        signature_header: "x-webhook-signature".into(),
        envelope: Envelope::Versioned,
        timeout: Period::seconds(10),
        retry: schedule("1m 5m 30m 2h 5h 10h"),
        on_gone: Reaction::Fail,
        on_not_found: Reaction::Fail,
        on_client_error: Reaction::Fail,
        retry_after: RetryAfter::On429,
        disable_after: Some(Period::hours(24)),
        ..stripe()
    }
}
