//! The command line: the commands of the process itself, and `NOUN VERB` for every operation.

mod apply;
mod backup;
mod bulk;
mod client;
mod demo;
mod doctor;
mod flags;
mod follow;
mod import;
mod json_lines;
mod listen;
mod notes;
mod operation;
mod question;
mod render;
mod times;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
pub use client::Client;
use tracing::level_filters::LevelFilter;

use crate::config::{self, Config};
use crate::error::{Context, ErrorBody};
use crate::outbox::{BACKENDS, TableName};
use crate::{Result, daemon, logging, operations};

const AFTER_HELP: &str = "\
Operations reach the daemon through the admin file beside its database. From elsewhere, set
HOOKLITE_URL and HOOKLITE_KEY.

Exit status: 0 on success, 1 if the command or its check failed, 2 for a mistake in the flags.";

/// Sends an application's webhooks: signed, retried, never to a private address, never lost
#[derive(Parser)]
#[command(name = "hooklite", version, after_help = AFTER_HELP)]
struct Arguments {
    /// The config file [default: ~/.config/hooklite/config.toml, then /etc/hooklite/config.toml]
    #[arg(long, global = true, value_name = "FILE", display_order = 900)]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve {
        /// Answer, but send nothing, expire nothing and leave the outbox alone: for a restore drill
        #[arg(long)]
        paused: bool,
        /// For development: also deliver to this machine's loopback addresses, over http too
        #[arg(long)]
        allow_local: bool,
    },
    /// Show a signed delivery, a retry, a dead letter and a replay, on a scratch database
    Demo,
    /// Run a local receiver that prints each request and whether its signature verifies
    Listen(listen::Arguments),
    /// Create or change profiles, event types, projects, endpoints and keys to match a file. Deletes nothing
    Apply(apply::Arguments),
    /// Write a compact snapshot of the database, whether or not the daemon is running
    Backup {
        /// Where to write it. An earlier snapshot there is replaced
        file: PathBuf,
    },
    /// Check a copy and put it in place of the database, which is kept. Stop the daemon first
    Restore {
        /// A snapshot, or a plain copy of the database
        file: PathBuf,
    },
    /// Copy projects from another daemon's snapshot, with their endpoints, secrets and keys. Stop the daemon first
    Import(import::Arguments),
    /// Check the config, file modes, integrity, free disk, pauses, endpoints, outboxes and email, and say how to mend each
    Doctor,
    /// The transactional outbox
    #[command(subcommand)]
    Outbox(OutboxCommand),
    /// Print the OpenAPI document
    Openapi,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write the pages of all commands to a folder
    Man { folder: Option<PathBuf> },
}

#[derive(Subcommand)]
enum OutboxCommand {
    /// Print the outbox table's DDL
    Schema {
        #[arg(value_parser = PossibleValuesParser::new(BACKENDS.map(|backend| backend.name)))]
        database: String,
        /// The table's name [default: webhook_outbox]
        #[arg(long)]
        table: Option<String>,
    },
}

fn command() -> clap::Command {
    Arguments::command().subcommands(operation::commands())
}

pub fn main() -> ExitCode {
    // The operations' flags are many, and the daemon would keep their code in memory.
    let is_serve = std::env::args_os().nth(1).is_some_and(|word| word == "serve");
    let matches = if is_serve { Arguments::command() } else { command() }.get_matches();
    run(&matches).unwrap_or_else(|error| {
        print_error(&matches, error);
        ExitCode::FAILURE
    })
}

fn print_error(matches: &ArgMatches, error: crate::Error) {
    let innermost = std::iter::successors(Some(matches), |outer| Some(outer.subcommand()?.1)).last();
    match innermost.is_some_and(|flags| matches!(flags.try_get_one("json"), Ok(Some(true)))) {
        true => eprintln!("{}", render::printable_json(&serde_json::json!(ErrorBody { error }).to_string())),
        false => eprintln!("error: {}", render::printable(&error.message)),
    }
}

fn run(matches: &ArgMatches) -> Result<ExitCode> {
    let path = matches.get_one::<PathBuf>("config").map(PathBuf::as_path);
    let Ok(Arguments { command: chosen, .. }) = Arguments::from_arg_matches(matches) else {
        return operation::run(matches, &Client::find(path)?);
    };
    logging::init(if matches!(chosen, Command::Serve { .. }) { LevelFilter::INFO } else { LevelFilter::ERROR });
    match chosen {
        Command::Serve { paused, allow_local } => {
            daemon::prepare_process();
            let mut config = Config::load(path)?;
            for name in config::unknown_variables() {
                tracing::warn!("{} is no key of the config, and is ignored", render::printable(&name));
            }
            if allow_local {
                config.network.allow_local();
            }
            daemon::serve(&config, paused)?;
        }
        Command::Demo => demo::run()?,
        Command::Listen(arguments) => listen::run(arguments, path)?,
        Command::Backup { file } => backup::backup(&Config::find_database(path)?, &file)?,
        Command::Restore { file } => backup::restore(&Config::database_to_write(path)?, &file)?,
        Command::Apply(arguments) => apply::run(arguments, path)?,
        Command::Import(arguments) => import::run(arguments, &Config::database_to_write(path)?)?,
        Command::Doctor => return doctor::run(path),
        Command::Outbox(OutboxCommand::Schema { database, table }) => {
            let table = TableName::new(table.as_deref())?;
            BACKENDS
                .iter()
                .filter(|backend| backend.name == database)
                .try_for_each(|backend| print(backend.ddl(&table)))?;
        }
        Command::Openapi => print(format_args!("{:#}\n", operations::openapi::document()))?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "hooklite", &mut script);
            print(String::from_utf8_lossy(&script))?;
        }
        Command::Man { folder: Some(folder) } => {
            clap_mangen::generate_to(command(), folder).context("cannot write the pages")?
        }
        Command::Man { folder: None } => {
            let mut page = Vec::new();
            clap_mangen::Man::new(command()).render(&mut page).context("cannot write the page")?;
            print(String::from_utf8_lossy(&page))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes a line of JSON. Only a terminal gets other bytes than the daemon sent.
fn print_json(json: &str) -> Result<()> {
    if std::io::stdout().is_terminal() {
        return print(format_args!("{}\n", render::printable_json(json)));
    }
    print(format_args!("{json}\n"))
}

/// Writes to standard output. A reader that has left, such as `head`, ends the command quietly.
fn print(text: impl std::fmt::Display) -> Result<()> {
    match write_out(text) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(128 + libc::SIGPIPE),
        written => written.context("cannot write the output"),
    }
}

fn write_out(text: impl std::fmt::Display) -> std::io::Result<()> {
    let mut out = std::io::stdout().lock();
    write!(out, "{text}").and_then(|()| out.flush())
}
