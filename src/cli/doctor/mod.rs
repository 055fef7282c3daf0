//! `hooklite doctor`

mod backups;
mod files;
mod sending;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use super::print;
use super::render::printable;
use crate::config::Config;
use crate::daemon::Mailer;
use crate::outbox::Outbox;
use crate::store::file::Lock;
use crate::{Code, Error, Result, deadline, egress, tls};

/// For a check of something on this machine.
const LOCAL_PATIENCE: Duration = Duration::from_secs(10);
/// For the check of the mail server. It is longer than the deadline of each step, whose error says more.
const MAIL_PATIENCE: Duration = Duration::from_secs(25);

#[derive(Default)]
struct Report {
    failed: bool,
}

impl Report {
    /// Prints one finding, and how to mend it if it is a fault.
    fn add(&mut self, subject: &str, found: Result<String>, mend: &str) -> Result<()> {
        self.failed |= found.is_err();
        match found {
            Ok(state) => print(format_args!("ok    {subject}: {}\n", printable(&state))),
            Err(problem) => print(format_args!("FAIL  {subject}: {}\n      {mend}\n", printable(&problem.message))),
        }
    }

    /// Prints something that is no fault, but that whoever asks should know.
    fn warn(&self, subject: &str, state: &str, mend: &str) -> Result<()> {
        print(format_args!("WARN  {subject}: {}\n      {mend}\n", printable(state)))
    }
}

fn fault(problem: impl std::fmt::Display) -> Error {
    Code::Unavailable.error(problem)
}

fn within<T: Send + 'static>(patience: Duration, check: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    deadline::within(patience, check, |error| match error {
        RecvTimeoutError::Timeout => Code::Unavailable.error(format_args!("no answer in {} s", patience.as_secs())),
        RecvTimeoutError::Disconnected => Code::Unavailable.error("an internal error stopped this check"),
    })
}

struct Setup {
    config: Config,
    /// Why some password files cannot be read. The parts of the config that need them are left out.
    unread: Vec<Error>,
    outboxes: Vec<Outbox>,
    mailer: Option<Mailer>,
}

impl Setup {
    fn load(path: Option<PathBuf>) -> Result<Self> {
        let (config, unread) = Config::load_readable(path.as_deref())?;
        tls::read_roots(config.network.ca_file.as_deref()).map_err(|error| error.at("network.ca_file"))?;
        egress::check_source_address(&config.network)?;
        config.page.read_logo()?;
        Ok(Self { outboxes: Outbox::all(&config)?, mailer: Mailer::from_config(&config)?, config, unread })
    }
}

pub fn run(path: Option<&Path>) -> Result<ExitCode> {
    let mut report = Report::default();
    let path = path.map(Path::to_owned);
    match within(LOCAL_PATIENCE, || Setup::load(path)) {
        Ok(setup) => check_all(&mut report, setup)?,
        Err(error) => {
            let mend = "Nothing else can be checked without it. docs/config.md describes every key.";
            report.add("config", Err(error), mend)?;
        }
    }
    Ok(if report.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn check_all(report: &mut Report, Setup { config, unread, outboxes, mailer }: Setup) -> Result<()> {
    let source = match &config.source {
        Some(path) => path.display().to_string(),
        None => "no file, so the defaults".to_owned(),
    };
    report.add("config", Ok(source), "")?;
    for error in unread {
        // Only the service may be able to read a credential of systemd's.
        if Lock::is_held(&config.database) {
            let mend = "A daemon is running, but this command cannot check that part of its config. Use sudo, and give \
                        a credential's whole path.";
            report.warn("config", &error.message, mend)?;
        } else {
            report.add("config", Err(error), "Mend the path, or use sudo.")?;
        }
    }
    files::check(report, &config)?;
    for outbox in outboxes {
        let found = outbox.check().map(|()| "can be relayed".to_owned());
        let mend = "If it cannot be reached or read, check its url and permissions. `hooklite outbox schema` prints the table.";
        report.add(&outbox.to_string(), found, mend)?;
        let (database, number) = (config.database.clone(), outbox.number);
        // A daemon that cannot be asked has failed its own check above.
        if let Ok(Some((state, mend))) = within(LOCAL_PATIENCE, move || sending::outbox_trouble(&database, number)) {
            report.warn(&outbox.to_string(), state, mend)?;
        }
    }
    if let Some(mailer) = mailer {
        let found = within(MAIL_PATIENCE, move || mailer.check().map(|()| "the server accepts us".to_owned()));
        report.add("email", found, "Check email.smtp_url, and the addresses in email.from and email.to.")?;
    }
    Ok(())
}
