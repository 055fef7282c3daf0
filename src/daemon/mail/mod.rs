//! Sends notifications by email, and retries until the server takes them.

pub(super) mod queue;
mod smtp;
mod wording;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{Address, Message};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use smtp::{Refusal, Security, Server, Session};
use url::Url;

use crate::config::{Config, Email};
use crate::error::Context;
use crate::http::decode_segment;
use crate::metrics::Metrics;
use crate::{Code, Error, Result, tls};

/// A message that has had no try for this long has left the queue.
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct Mailer {
    server: Server,
    email: Email,
    /// By the letter's id, for those that some recipients have yet to get.
    progress: Mutex<HashMap<String, Progress>>,
}

struct Progress {
    /// Those who have the letter, or are refused for good.
    settled: Vec<Address>,
    tried_at: Instant,
}

pub struct Letter<'a> {
    pub to: &'a [Mailbox],
    pub subject: &'a str,
    pub body: &'a str,
    /// The same on each try, and on no other letter. It becomes part of the Message-ID.
    pub id: &'a str,
}

#[derive(PartialEq)]
pub enum Sent {
    /// Each recipient has the letter, or is refused for good.
    Done,
    TryAgain,
}

impl Mailer {
    /// `None` if no email is set up. Does not connect.
    pub fn from_config(config: &Config) -> Result<Option<Self>> {
        let Some(email) = config.email.clone() else { return Ok(None) };
        let refuse = || {
            Error::invalid(
                "email.smtp_url",
                "give smtps://USER:PASSWORD@HOST or smtp://…, and percent-encode the password",
            )
        };
        let url = Url::parse(email.smtp_url.expose_secret()).map_err(|_| refuse())?;
        let host = url.host_str().ok_or_else(refuse)?.trim_matches(['[', ']']);
        let (security, usual_port) = match (url.scheme(), url.query()) {
            ("smtps", None) => (Security::Tls, 465),
            ("smtp", None) if tls::is_this_machine(host) => (Security::Plain, 25),
            ("smtp", Some("tls=none")) => (Security::Plain, 25),
            ("smtp", None | Some("tls=required")) => (Security::StartTls, 587),
            _ => return Err(refuse()),
        };
        let sign_in_with = |password| Credentials::new(decode_segment(url.username()), decode_segment(password));
        let server = Server {
            host: host.to_owned(),
            port: url.port().unwrap_or(usual_port),
            security,
            credentials: url.password().map(sign_in_with),
            roots: tls::read_roots(config.network.ca_file.as_deref())?,
        };
        Ok(Some(Self { server, email, progress: Mutex::default() }))
    }

    /// Connects, signs in and names the sender and the recipients, but sends nothing.
    pub fn check(&self) -> Result<()> {
        let recipients: Vec<_> = self.email.to.iter().map(|to| &to.email).collect();
        let mut session = Session::open(&self.server)?;
        let refusals = self.send_envelope(&mut session, &recipients, true)?;
        session.quit();
        match refusals.iter().find(|(_, refusal)| refusal.is_permanent()) {
            Some((recipient, Refusal { code, .. })) => {
                Err(Code::Invalid.error(format_args!("the server refuses {recipient} with {code}")).at("email.to"))
            }
            None => Ok(()),
        }
    }

    /// Sends to the recipients that earlier tries left over, and reports what fails.
    ///
    /// Only memory says who those are. After a restart all get the letter again, under the same Message-ID.
    pub fn send(&self, letter: &Letter<'_>, metrics: &Metrics) -> Sent {
        let earlier = self.progress.lock().remove(letter.id);
        let mut settled = earlier.map_or_else(Vec::new, |progress| progress.settled);
        if let Err(error) = self.try_to_send(letter, &mut settled, metrics) {
            metrics.report("email", error);
        }
        if letter.to.iter().all(|to| settled.contains(&to.email)) {
            return Sent::Done;
        }
        if !settled.is_empty() {
            let mut progress = self.progress.lock();
            progress.retain(|_, other| other.tried_at.elapsed() < FORGET_AFTER);
            progress.insert(letter.id.to_owned(), Progress { settled, tried_at: Instant::now() });
        }
        Sent::TryAgain
    }

    fn try_to_send(&self, letter: &Letter<'_>, settled: &mut Vec<Address>, metrics: &Metrics) -> Result<()> {
        let message = self.message(letter)?.formatted();
        let mut recipients: Vec<_> = letter.to.iter().map(|to| &to.email).filter(|to| !settled.contains(to)).collect();
        recipients.sort();
        recipients.dedup();
        let mut session = Session::open(&self.server)?;
        let refusals = self.send_envelope(&mut session, &recipients, message.is_ascii())?;

        // If the server will relay to no one, the fault is in our setup, and the letter waits until that is mended.
        let refused_by_policy = refusals.iter().filter(|(_, refusal)| refusal.is_policy).count();
        let may_relay = !settled.is_empty() || refused_by_policy < recipients.len();
        for &(recipient, refusal) in &refusals {
            let is_final = refusal.is_permanent() && may_relay;
            let outlook = if is_final { "for good" } else { "for now" };
            let domain = recipient.domain();
            let code = refusal.code;
            metrics.report("email", format_args!("the server refused a recipient at {domain} {outlook}, with {code}"));
            if is_final {
                // Reports are logged once a minute at most, and this is the last word on the letter.
                tracing::warn!(domain, "a recipient will not get an email");
                settled.push(recipient.clone());
            }
        }
        recipients.retain(|recipient| refusals.iter().all(|(refused, _)| refused != recipient));
        if !recipients.is_empty() {
            session.send_data(&message)?;
            settled.extend(recipients.into_iter().cloned());
        }
        session.quit();
        Ok(())
    }

    /// Names the sender and the recipients, and returns those that the server refuses.
    fn send_envelope<'a>(
        &self,
        session: &mut Session,
        recipients: &[&'a Address],
        is_message_ascii: bool,
    ) -> Result<Vec<(&'a Address, Refusal)>> {
        let sender = &self.email.from.email;
        let is_ascii = |address: &Address| address.user().is_ascii() && address.domain().is_ascii();
        session.mail_from(sender, is_message_ascii && is_ascii(sender) && recipients.iter().copied().all(is_ascii))?;
        let mut refusals = Vec::new();
        for &recipient in recipients {
            if let Some(refusal) = session.add_recipient(recipient)? {
                refusals.push((recipient, refusal));
            }
        }
        Ok(refusals)
    }

    fn message(&self, letter: &Letter<'_>) -> Result<Message> {
        let message = letter.to.iter().fold(Message::builder(), |message, to| message.to(to.clone()));
        message
            .from(self.email.from.clone())
            .subject(letter.subject)
            // The same on each try, so that mail clients can drop a repeat.
            .message_id(Some(format!("<{}.hooklite@{}>", letter.id, self.email.from.email.domain())))
            .header(ContentType::TEXT_PLAIN)
            .body(format!("{}\n", letter.body))
            .context("cannot write an email")
    }
}
