//! `hooklite doctor`

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

use super::render::printable;
use super::{Client, print};
use crate::config::Config;
use crate::daemon::{Admin, Mailer};
use crate::error::Context;
use crate::outbox::Outbox;
use crate::store::file::{self, Disk, folder_of, sibling};
use crate::{Code, Result, kernel, tls};

#[derive(Default)]
struct Report {
    text: String,
    failed: bool,
}

impl Report {
    fn add(&mut self, subject: &str, found: Result<impl Display>, mend: &str) {
        self.failed |= found.is_err();
        self.text += &match found {
            Ok(state) => format!("ok    {subject}: {state}\n"),
            Err(problem) => format!("FAIL  {subject}: {}\n      {mend}\n", printable(&problem.message)),
        };
    }
}

pub fn run(path: Option<&Path>) -> Result<ExitCode> {
    let mut report = Report::default();
    let loaded = Config::load(path).and_then(|config| {
        tls::read_roots(config.network.ca_file.as_deref()).map_err(|error| error.at("network.ca_file"))?;
        Ok((Outbox::all(&config)?, Mailer::from_config(&config)?, config))
    });
    let source = loaded.as_ref().map(|(.., config)| {
        config.source.as_ref().map_or("no file, so the defaults".into(), |path| path.to_string_lossy())
    });
    report.add(
        "config",
        source.map_err(Clone::clone),
        "Nothing else can be checked without it. config.example.toml describes every key.",
    );
    if let Ok((outboxes, mailer, config)) = &loaded {
        check_files(&mut report, config);
        for outbox in outboxes {
            let mend = "Check its url and permissions, and create the table from `hooklite outbox schema`.";
            report.add(&outbox.to_string(), outbox.check().map(|()| "can be relayed"), mend);
        }
        if let Some(mailer) = mailer {
            report.add("email", mailer.check().map(|()| "the server accepts us"), "Check email.smtp_url.");
        }
    }
    print(report.text)?;
    Ok(if report.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn check_files(report: &mut Report, config: &Config) {
    let database = &config.database;
    if !database.try_exists().unwrap_or(true) {
        return report.add("database", Ok(format_args!("{} will be made by `hooklite serve`", database.display())), "");
    }
    report.add(
        "file modes",
        check_modes(config),
        "Run `chmod 600` on the database's files, and `chmod o-rwx` on a config with passwords.",
    );
    let sound = file::check(database).map(|()| format!("{} is sound", database.display()));
    report.add(
        "integrity",
        sound,
        "If it is damaged, stop the daemon and run `hooklite restore FILE` with the latest backup.",
    );
    let disk =
        Disk::of(database).and_then(|disk| match (disk.is_nearly_full(), format!("{} MiB free", disk.free >> 20)) {
            (true, free) => Err(Code::Unavailable.error(format_args!("only {free}"))),
            (false, free) => Ok(free),
        });
    report.add("disk", disk, "Free some space, or shorten `retention`.");
    let leases =
        kernel::leases_work_in(folder_of(database)).context("cannot write in the database's folder").and_then(|work| {
            work.then_some("a plain `cp` is safe")
                .ok_or_else(|| Code::Unavailable.error("this file system has no leases, so a plain `cp` is not safe"))
        });
    report.add("live copies", leases, "Back up with `hooklite backup`, or move the database to a local file system.");
    let health = match Admin::read(database) {
        Ok(admin) if file::Lock::acquire(database).is_err() => {
            Client::new(admin).get("/healthz").map(|_| "running and healthy")
        }
        _ => Ok("not running"),
    };
    report.add("daemon", health, "Read its log: `journalctl -u hooklite`.");
}

fn check_modes(config: &Config) -> Result<&'static str> {
    let ours = ["", "-wal", "-shm", ".admin"].map(|suffix| (sibling(&config.database, suffix), 0o077));
    let urls = config.outbox.iter().map(|outbox| &outbox.url).chain(config.email.iter().map(|email| &email.smtp_url));
    let has_password =
        |url: &str| url.contains("password=") || url::Url::parse(url).is_ok_and(|url| url.password().is_some());
    let secret_config =
        config.source.clone().filter(|_| urls.map(secrecy::ExposeSecret::expose_secret).any(has_password));
    for (path, forbidden) in ours.into_iter().chain(secret_config.map(|path| (path, 0o007))) {
        if let Some(mode) =
            path.metadata().ok().map(|metadata| metadata.mode() & 0o777).filter(|mode| mode & forbidden != 0)
        {
            return Err(
                Code::Invalid.error(format_args!("{} has mode {mode:04o}, so others can use it", path.display()))
            );
        }
    }
    Ok("private")
}
