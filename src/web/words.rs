//! The words that the page shows for values.

use crate::model::{Attempt, DeliveryStatus, DisabledReason, Fault, NotificationKind, Reason, Time};
use crate::operations::deliveries::View;

/// An error's message as the page shows it, without what it adds for whoever runs the machine.
pub fn sentence(message: &str) -> String {
    let mut rest = message.split(" (operators:").next().unwrap_or_default().chars();
    let capital: String = rest.next().into_iter().flat_map(char::to_uppercase).collect();
    format!("{capital}{}.", rest.as_str().trim_end_matches('.').replace('`', ""))
}

/// The script shows it in the reader's own time zone.
pub fn utc(time: &Time) -> String {
    time.timestamp().strftime("%b %-d, %H:%M:%S UTC").to_string()
}

/// With commas between thousands.
pub fn number(value: impl ToString) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn count(value: impl ToString, one: &str, many: &str) -> String {
    let number = number(value);
    format!("{number} {}", if number == "1" { one } else { many })
}

/// A sentence and a space, or nothing.
pub fn never_sent(waiting: i64) -> String {
    match waiting {
        0 => String::new(),
        _ => format!("{} will never be sent. ", count(waiting, "waiting delivery", "waiting deliveries")),
    }
}

pub fn answer(status: &Option<u16>, reason: &Option<Reason>, fault: &Option<Fault>) -> String {
    let words = match (status, reason, fault) {
        (Some(status), ..) => return format!("HTTP {status}"),
        (_, Some(Reason::RenderFailed), _) => "Not sent",
        (_, Some(Reason::Refused), _) => "Connection refused",
        (_, Some(Reason::CertificateExpired), _) => "Certificate expired",
        (_, Some(Reason::CertificateWrongName), _) => "Certificate for another name",
        (_, Some(Reason::CertificateSelfSigned | Reason::CertificateUntrusted), _) => "Certificate not trusted",
        (.., Some(Fault::Dns)) => "Host not found",
        (.., Some(Fault::Blocked)) => "Address not allowed",
        (.., Some(Fault::Connect)) => "Could not connect",
        (.., Some(Fault::Tls)) => "TLS failed",
        (.., Some(Fault::Auth)) => "Could not get a token",
        (.., Some(Fault::Timeout)) => "Timed out",
        (.., Some(Fault::Protocol)) => "No valid answer",
        (None, _, None) => "Waiting",
    };
    words.to_owned()
}

/// Empty for one that ended without an attempt, as a fetched or a cancelled one does.
pub fn last_answer(delivery: &View) -> String {
    let is_waiting = matches!(delivery.status, DeliveryStatus::Pending | DeliveryStatus::Held);
    if delivery.attempts == 0 && !is_waiting {
        return String::new();
    }
    answer(&delivery.last_status, &delivery.last_reason, &delivery.last_error)
}

/// What to mend after a failed attempt, where that is known.
pub fn advice(attempt: &Attempt) -> Option<String> {
    match (attempt.reason, &attempt.location) {
        (Some(reason), _) => Some(sentence(&with_labels(reason.advice()))),
        (_, Some(location)) => {
            Some(format!("Redirects are not followed: change the URL to where this one leads, {location}"))
        }
        _ => Attempt::advice_for(attempt.status?).map(str::to_owned),
    }
}

/// Advice names an endpoint's settings as the API does. This names them as the form does.
fn with_labels(advice: &str) -> String {
    let labels = [
        ("`tls.ca`", "“Certificate authority”"),
        ("`tls.certificate`", "“Client certificate”"),
        ("`tls.key`", "“Its private key”"),
        ("`auth.tokenUrl`", "“Token URL”"),
        ("`auth.scope`", "“Scope”"),
        ("`auth.audience`", "“Audience”"),
    ];
    labels.iter().fold(advice.to_owned(), |text, (member, label)| text.replace(member, label))
}

pub fn why_disabled(reason: &DisabledReason) -> &'static str {
    match reason {
        DisabledReason::Manual => "is disabled.",
        DisabledReason::Gone => "was disabled because its receiver answered that the URL is gone.",
        DisabledReason::Failing => "was disabled because it kept failing.",
    }
}

pub fn headline(kind: &NotificationKind) -> &'static str {
    match kind {
        NotificationKind::EndpointDisabled => "An endpoint was disabled",
        NotificationKind::EndpointFailing => "An endpoint keeps failing",
        NotificationKind::EndpointRecovered => "An endpoint has recovered",
        NotificationKind::DeliveryFailed => "Deliveries failed for good",
        NotificationKind::OutboxBadRow => "An outbox has bad rows",
        NotificationKind::OutboxUnreachable => "An outbox is out of reach",
        NotificationKind::DiskLow => "The disk is nearly full",
        NotificationKind::BackupUnsafe => "Plain copies of the database are not safe",
        NotificationKind::ClockJumped => "The clock jumped",
    }
}
