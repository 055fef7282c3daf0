//! Works through the emails that are due. Those for one audience go together, and a project gets only a few an hour.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use lettre::message::Mailbox;

use super::{Letter, Mailer, Sent, wording};
use crate::Result;
use crate::clock::SWEEP_INTERVAL;
use crate::model::{Notification, Period, Serial, SteadyTime};
use crate::operations::App;
use crate::store::{EmailAudience, QueuedEmail, SLICE, Topic};
use crate::wakeup::Wakeup;

const FIRST_RETRY: Period = Period::seconds(2);
const LONGEST_RETRY: Period = Period::hours(1);
/// About one project, for one audience. What comes beyond these waits, and goes in one email.
const EMAILS_AN_HOUR: usize = 4;
const HOUR: Period = Period::hours(1);

pub fn run(mailer: &Mailer, app: &App, wakeup: &Wakeup) {
    app.store.wake_on(Topic::Email, wakeup);
    let on_step = wakeup.clone();
    app.clock.on_step(move || on_step.wake());
    let mut queue = Queue { mailer, app, sent_at: HashMap::new() };
    loop {
        let wait = queue.send_next().unwrap_or_else(|error| {
            app.metrics.report("the email queue", error);
            SWEEP_INTERVAL
        });
        if !wakeup.wait(wait.min(SWEEP_INTERVAL)) {
            return;
        }
    }
}

struct Queue<'a> {
    mailer: &'a Mailer,
    app: &'a App,
    /// The last hour's emails, oldest first, by audience and by the project or workspace that they were about.
    sent_at: HashMap<(EmailAudience, Serial), VecDeque<SteadyTime>>,
}

/// What becomes of a queued email.
enum Verdict {
    Remove(QueuedEmail),
    Postpone(QueuedEmail, SteadyTime),
}

/// The emails that are due for one audience.
#[derive(Default)]
struct Batch {
    /// These two go now, as one letter.
    emails: Vec<QueuedEmail>,
    notifications: Vec<Notification>,
    /// For those that do not.
    verdicts: Vec<Verdict>,
}

impl Queue<'_> {
    /// Returns how long to wait before looking again.
    fn send_next(&mut self) -> Result<Duration> {
        let store = &self.app.store;
        let now = self.app.clock.read().steady;
        let Some((audience, due_at)) = store.read(|db| db.next_email())? else { return Ok(SWEEP_INTERVAL) };
        if due_at > now {
            return Ok((due_at - now).duration());
        }
        let Batch { emails, notifications, mut verdicts } = self.pick(audience, now)?;
        let sent = self.send(audience, &notifications)?;
        let sent_at = self.app.clock.read().steady;
        for email in emails {
            let delay = Period(FIRST_RETRY.0 << email.tries.min(20)).min(LONGEST_RETRY);
            let retry_at = sent_at + delay;
            verdicts.push(match sent {
                Sent::Done => Verdict::Remove(email),
                Sent::TryAgain => Verdict::Postpone(QueuedEmail { tries: email.tries + 1, ..email }, retry_at),
            });
        }
        store.write(move |tx| {
            verdicts.iter().try_for_each(|verdict| match verdict {
                Verdict::Postpone(email, until) => tx.postpone_email(audience, email, *until),
                Verdict::Remove(email) => tx.delete_email(audience, email.notification),
            })
        })?;
        Ok(Duration::ZERO)
    }

    fn pick(&mut self, audience: EmailAudience, now: SteadyTime) -> Result<Batch> {
        let due = self.app.store.read(|db| {
            let mut due = db.due_emails(audience, now, SLICE)?;
            // A letter that is tried again must stay the same, since some recipients may have it.
            let letter_of = |email: &QueuedEmail| (email.tries > 0).then_some((email.tries, email.due_at));
            let letter = due.first().and_then(letter_of);
            due.retain(|email| letter_of(email) == letter);
            due.into_iter().map(|email| Ok((db.notification(email.notification)?, email))).collect::<Result<Vec<_>>>()
        })?;
        self.sent_at.retain(|_, times| {
            times.retain(|time| now - *time < HOUR);
            !times.is_empty()
        });
        let mut batch = Batch::default();
        let mut counted = HashSet::new();
        for (notification, email) in due {
            let Some(notification) = notification else {
                batch.verdicts.push(Verdict::Remove(email));
                continue;
            };
            let about = (audience, notification.scope.serial());
            if email.tries == 0 && !counted.contains(&about) {
                let times = self.sent_at.entry(about).or_default();
                if times.len() >= EMAILS_AN_HOUR {
                    batch.verdicts.push(Verdict::Postpone(email, times[0] + HOUR));
                    continue;
                }
                times.push_back(now);
                counted.insert(about);
            }
            batch.emails.push(email);
            batch.notifications.push(notification);
        }
        Ok(batch)
    }

    fn send(&self, audience: EmailAudience, notifications: &[Notification]) -> Result<Sent> {
        let to = self.addresses(audience)?;
        let Some(first) = notifications.first().filter(|_| !to.is_empty()) else { return Ok(Sent::Done) };
        let (subject, body) = self.app.store.read(|db| wording::compose(db, audience, notifications))?;
        let id = match audience {
            EmailAudience::Operators => first.id.to_string(),
            EmailAudience::Project(_) => format!("{}.project", first.id),
        };
        Ok(self.mailer.send(&Letter { to: &to, subject: &subject, body: &body, id: &id }, &self.app.metrics))
    }

    fn addresses(&self, audience: EmailAudience) -> Result<Vec<Mailbox>> {
        let EmailAudience::Project(serial) = audience else { return Ok(self.mailer.email.to.clone()) };
        let project = self.app.store.read(|db| db.project_at(serial))?;
        // They were checked when they were saved.
        Ok(project
            .iter()
            .flat_map(|project| &project.alert_emails)
            .filter_map(|address| address.parse().ok())
            .collect())
    }
}
