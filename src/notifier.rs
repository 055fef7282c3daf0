//! Making notifications: each is a row in the list, an event, and perhaps emails.

use std::sync::Arc;

use crate::model::{
    Endpoint, EndpointId, EndpointNews, Event, EventId, FailingRun, NotificationKind, Owner, Scope, name_of,
};
use crate::store::{EmailAudience, Tx};
use crate::{Result, fan_out, policy};

#[derive(Clone)]
pub struct Notifier {
    pub public_url: Arc<str>,
    pub sends_email: bool,
}

impl Notifier {
    /// `text` must hold nothing private.
    pub fn about_instance(&self, tx: &mut Tx<'_>, kind: NotificationKind, text: &str) -> Result<()> {
        self.notify(tx, kind, &Owner::INSTANCE, None, text)
    }

    pub fn about_endpoint(&self, tx: &mut Tx<'_>, endpoint: &Endpoint, news: EndpointNews) -> Result<()> {
        self.notify(tx, news.kind(), &endpoint.owner, Some(endpoint.id), &news.text(endpoint))?;
        if news == EndpointNews::Recovered {
            // Good news needs nobody's attention, and ends the warning before it.
            tx.resolve_notifications(NotificationKind::EndpointRecovered, Some(endpoint.id))?;
            tx.resolve_notifications(NotificationKind::EndpointFailing, Some(endpoint.id))?;
        }
        Ok(())
    }

    /// Warns that the endpoint is failing, if that is due.
    pub fn warn_if_failing(&self, tx: &mut Tx<'_>, id: EndpointId) -> Result<()> {
        let Some(recipient) = tx.cached_recipient(id)? else { return Ok(()) };
        let Some((news, run)) = policy::failing_warning(&recipient.profile, tx.failing_run(id)?, tx.now.time) else {
            return Ok(());
        };
        tx.save_failing_run(id, run)?;
        self.about_endpoint(tx, &recipient.endpoint, news)
    }

    /// Warns once that a pull endpoint's receiver has stopped. No attempt is made for it, so none can fail.
    pub fn warn_if_unfetched(&self, tx: &mut Tx<'_>, id: EndpointId) -> Result<()> {
        let Some(recipient) = tx.cached_recipient(id)? else { return Ok(()) };
        if tx.failing_run(id)?.warned || !tx.is_unfetched(id, policy::UNFETCHED_AFTER, tx.now)? {
            return Ok(());
        }
        tx.save_failing_run(id, FailingRun { warned: true, owes_recovery: true, ..FailingRun::default() })?;
        self.about_endpoint(tx, &recipient.endpoint, EndpointNews::Unfetched)
    }

    /// For a pull endpoint whose receiver has just acknowledged a page.
    pub fn end_unfetched_warning(&self, tx: &mut Tx<'_>, endpoint: &Endpoint) -> Result<()> {
        if !tx.failing_run(endpoint.id)?.owes_recovery {
            return Ok(());
        }
        tx.save_failing_run(endpoint.id, FailingRun::default())?;
        self.about_endpoint(tx, endpoint, EndpointNews::Recovered)
    }

    /// Reports the endpoint's dead letters, if that is due.
    pub fn report_dead_letters(&self, tx: &mut Tx<'_>, id: EndpointId) -> Result<()> {
        let report = tx.dead_letter_report(id)?;
        let Some(recipient) = tx.cached_recipient(id)? else { return tx.save_dead_letter_report(id, None) };
        match policy::dead_letter_digest(report, tx.now.steady) {
            Some((news, report)) => {
                tx.save_dead_letter_report(id, Some(report))?;
                self.about_endpoint(tx, &recipient.endpoint, news)
            }
            None if tx.now.steady - report.reported_at >= policy::DIGEST_INTERVAL => {
                tx.save_dead_letter_report(id, None)
            }
            // No new report is due, but the last must not say that all is well.
            None if report.unreported > 0 => tx.reopen_dead_letter_notification(id, report.reported_at),
            None => Ok(()),
        }
    }

    fn notify(
        &self,
        tx: &mut Tx<'_>,
        kind: NotificationKind,
        owner: &Owner,
        about: Option<EndpointId>,
        text: &str,
    ) -> Result<()> {
        let notification = tx.insert_notification(kind, owner.scope, about, text)?;
        if self.sends_email {
            tx.queue_email(EmailAudience::Operators, notification)?;
            let project = owner.scope.project().map(|serial| tx.project_at(serial)).transpose()?.flatten();
            if let Some(project) = project.filter(|project| !project.alert_emails.is_empty()) {
                tx.queue_email(EmailAudience::Project(project.serial), notification)?;
            }
        }
        self.publish(tx, kind, owner, about, text)
    }

    /// Sends the notification as an event to the endpoints that listen for it.
    fn publish(
        &self,
        tx: &mut Tx<'_>,
        kind: NotificationKind,
        owner: &Owner,
        about: Option<EndpointId>,
        text: &str,
    ) -> Result<()> {
        let mut listeners = tx.endpoint_ids(Scope::Instance)?;
        if owner.scope != Scope::Instance {
            listeners.extend(tx.endpoints_serving(owner.scope)?);
        }
        let data = serde_json::json!({"text": text, "endpointId": about, "projectId": owner.project_id, "workspaceId": owner.workspace_id});
        let serial = tx.new_serial();
        let event = Event::own(EventId::fresh(serial), &name_of(kind), owner, &data, tx.created_at(serial));
        let deliveries = fan_out::deliveries(tx, &event, &listeners, &self.public_url)?;
        if deliveries.is_empty() {
            return Ok(());
        }
        tx.insert_event(serial, owner.scope, None, event, deliveries)
    }
}
