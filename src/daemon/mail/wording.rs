//! The subject and the body of an email. They name things as people know them, but never a URL's path or query.

use std::fmt::Write;

use url::Url;

use crate::Result;
use crate::model::{Endpoint, EndpointKind, Notification, NotificationKind, TenantId, name_of};
use crate::store::{Db, EmailAudience};

const MOST_LISTED: usize = 20;

pub fn compose(db: Db<'_>, audience: EmailAudience, notifications: &[Notification]) -> Result<(String, String)> {
    let mut subject = format!("[hooklite] {} notifications", notifications.len());
    let mut parts = Vec::new();
    for notification in notifications.iter().take(MOST_LISTED) {
        let about = About::read(db, notification)?;
        if notifications.len() == 1 {
            subject = format!("[hooklite] {}{}", name_of(notification.kind), about.in_brief());
        }
        parts.push(about.describe(notification, audience));
    }
    if notifications.len() > MOST_LISTED {
        parts.push(format!(
            "There are {} more, under Notifications on the webhooks page.\n",
            notifications.len() - MOST_LISTED
        ));
    }
    Ok((subject, parts.join("\n----\n\n")))
}

/// What a notification is about, as it is now.
struct About {
    project_name: Option<String>,
    /// Only if it is about the workspace's own endpoint.
    workspace_name: Option<String>,
    endpoint: Option<Endpoint>,
}

/// Users' text must not begin a line of its own.
fn one_line(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ")
}

fn name_and_id(name: Option<&str>, id: &TenantId) -> String {
    match name {
        Some(name) => one_line(&format!("{name} ({id})")),
        None => one_line(id.as_str()),
    }
}

/// A pull endpoint has none.
fn host_of(endpoint: &Endpoint) -> Option<String> {
    Url::parse(&endpoint.settings.url).ok()?.host_str().map(str::to_owned)
}

impl About {
    fn read(db: Db<'_>, notification: &Notification) -> Result<Self> {
        let project = notification.scope.project().map(|serial| db.project_at(serial)).transpose()?.flatten();
        let project_name = project.map(|project| name_and_id(project.name.as_deref(), &project.id));
        let recipient = notification.endpoint_id.map(|id| db.recipient(id)).transpose()?.flatten();
        let workspace_id = recipient.as_ref().and_then(|recipient| recipient.endpoint.owner.own_workspace_id());
        let workspace = workspace_id.map(|id| db.workspace(&id)).transpose()?.flatten();
        let workspace_name = workspace.map(|workspace| name_and_id(workspace.name.as_deref(), &workspace.id));
        Ok(Self { project_name, workspace_name, endpoint: recipient.map(|recipient| recipient.endpoint) })
    }

    fn in_brief(&self) -> String {
        let host = self.endpoint.as_ref().and_then(host_of).map(|host| format!(": {host}"));
        let owner = self.project_name.as_ref().or(self.workspace_name.as_ref()).map(|name| format!(" in {name}"));
        host.unwrap_or_default() + &owner.unwrap_or_default()
    }

    fn describe(&self, notification: &Notification, audience: EmailAudience) -> String {
        let mut text = format!("{}\n\n", notification.text);
        let mut line = |label: &str, value: &str| writeln!(text, "{label}: {value}").expect("a string takes any text");
        if let Some(name) = &self.project_name {
            line("Project", name);
        }
        if let Some(name) = &self.workspace_name {
            line("Workspace", name);
        }
        let Some(endpoint) = &self.endpoint else { return text };
        let name = match (endpoint.settings.description.as_deref().map(one_line), host_of(endpoint)) {
            (Some(description), Some(host)) => format!("{description}, at {host}"),
            (Some(description), None) => format!("{description}, by pull"),
            (None, host) => host.unwrap_or_else(|| "by pull".to_owned()),
        };
        line("Endpoint", &name);
        if notification.resolved_at.is_some() && notification.kind != NotificationKind::EndpointRecovered {
            line("What to do", "Nothing. This has passed since.");
        } else if let Some((advice, command)) = advice(notification.kind, endpoint) {
            line("What to do", advice);
            if audience == EmailAudience::Operators {
                line("Command", &command);
            }
        }
        text
    }
}

/// What to do, and a command for it.
fn advice(kind: NotificationKind, endpoint: &Endpoint) -> Option<(&'static str, String)> {
    let id = endpoint.id;
    let list = |status| format!("hooklite deliveries list --endpoint-id {id} --status {status}");
    let replay = format!("hooklite deliveries replay-matching --endpoint-id {id}");
    Some(match kind {
        NotificationKind::EndpointFailing if endpoint.kind == EndpointKind::Pull => {
            ("Check that the program which fetches its events is running, and passes `next` back.", list("pending"))
        }
        NotificationKind::EndpointFailing => (
            "Look at its last attempts in the delivery log, and mend the receiver or the URL. Waiting deliveries are retried.",
            list("pending"),
        ),
        NotificationKind::EndpointDisabled if endpoint.kind.is_listed() => (
            "Mend the receiver or the URL, then enable the endpoint. Its held deliveries are sent then.",
            format!("hooklite endpoints enable {id}"),
        ),
        NotificationKind::DeliveryFailed => {
            ("The delivery log says why they failed. Mend that, then replay them.", replay)
        }
        NotificationKind::EndpointRecovered => ("Replay its failed deliveries, if it has any from the outage.", replay),
        _ => return None,
    })
}
