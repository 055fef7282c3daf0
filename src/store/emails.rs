//! Notifications that are still to be sent by email.

use super::{Db, Topic, Tx};
use crate::Result;
use crate::model::{Serial, SteadyTime};

/// Whom an email goes to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum EmailAudience {
    /// The addresses in the config.
    Operators,
    /// A project's `alertEmails`.
    Project(Serial),
}

impl EmailAudience {
    fn column(self) -> Serial {
        match self {
            Self::Operators => Serial::MIN,
            Self::Project(project) => project,
        }
    }
}

pub struct QueuedEmail {
    pub notification: Serial,
    pub tries: u32,
    pub due_at: SteadyTime,
}

impl Db<'_> {
    /// Whose email is due first, and when.
    pub fn next_email(self) -> Result<Option<(EmailAudience, SteadyTime)>> {
        self.one("SELECT audience, due_at FROM emails ORDER BY due_at LIMIT 1", [], |row| {
            let audience = match row.get(0)? {
                Serial::MIN => EmailAudience::Operators,
                project => EmailAudience::Project(project),
            };
            Ok((audience, row.get(1)?))
        })
    }

    /// Oldest first.
    pub fn due_emails(self, audience: EmailAudience, now: SteadyTime, limit: u32) -> Result<Vec<QueuedEmail>> {
        let sql = "SELECT notification, tries, due_at FROM emails WHERE audience = ?1 AND +due_at <= ?2 ORDER BY notification LIMIT ?3";
        self.all(sql, (audience.column(), now, limit), |row| {
            Ok(QueuedEmail { notification: row.get(0)?, tries: row.get(1)?, due_at: row.get(2)? })
        })
    }
}

impl Tx<'_> {
    pub fn queue_email(&mut self, audience: EmailAudience, notification: Serial) -> Result<()> {
        let sql = "INSERT INTO emails (audience, notification, due_at) VALUES (?1, ?2, ?3)";
        self.run(sql, (audience.column(), notification, self.now.steady))?;
        self.leave_work_for(Topic::Email);
        Ok(())
    }

    pub fn postpone_email(&mut self, audience: EmailAudience, email: &QueuedEmail, until: SteadyTime) -> Result<()> {
        let sql = "UPDATE emails SET due_at = ?3, tries = ?4 WHERE audience = ?1 AND notification = ?2";
        self.run(sql, (audience.column(), email.notification, until, email.tries)).map(drop)
    }

    pub fn delete_email(&mut self, audience: EmailAudience, notification: Serial) -> Result<()> {
        self.run("DELETE FROM emails WHERE audience = ?1 AND notification = ?2", (audience.column(), notification))
            .map(drop)
    }
}
