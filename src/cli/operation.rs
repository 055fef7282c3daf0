//! `hooklite NOUN VERB`, for every operation in the table.

use std::process::ExitCode;

use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::{Value, json};

use super::bulk::Bulk;
use super::flags::{Body, Flag, kebab, read_text};
use super::{Client, follow, json_lines, notes, print, print_error, print_json, question, render};
use crate::Result;
use crate::model::json;
use crate::operations::{Operation, table};

/// As clap's own.
const MISTAKE_IN_FLAGS: u8 = 2;

/// What a deletion takes with it, for those that ask first.
fn deleted_by(operation: &str) -> Option<&'static str> {
    match operation {
        "endpoints.delete" => Some("its deliveries"),
        "projects.delete" => Some("its endpoints, keys, events and deliveries"),
        "workspaces.delete" => Some("its own endpoints and keys"),
        _ => None,
    }
}

fn split(operation: &Operation) -> (&'static str, &'static str) {
    operation.name.split_once('.').expect("operations are named noun.verb")
}

/// A command that also answers to its name in the API.
fn named(name: &'static str) -> Command {
    Command::new(kebab(name)).aliases(Some(name).filter(|name| kebab(name) != *name))
}

pub fn commands() -> impl Iterator<Item = Command> {
    table().chunk_by(|a, b| split(a).0 == split(b).0).map(|operations| {
        let verbs: Vec<_> = operations.iter().map(|operation| kebab(split(operation).1)).collect();
        let noun = named(split(&operations[0]).0).about(verbs.join(", ")).display_order(100);
        noun.subcommand_required(true).arg_required_else_help(true).subcommands(operations.iter().map(command))
    })
}

fn command(operation: &Operation) -> Command {
    let flags = Flag::all(&operation.input());
    let has = |member| flags.iter().any(|flag| flag.member() == member);
    let switch =
        |name: &'static str, help: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    let mut extras = vec![
        Arg::new("input")
            .long("input")
            .value_name("FILE")
            .help("Read the whole input as JSON, from - for standard input; flags override it"),
        switch("json", "Print the answer as JSON"),
    ];
    let mut suppliers = vec!["input"];
    if has("id") {
        extras.push(Arg::new("ID").help("The same as --id").conflicts_with("id"));
        suppliers.push("ID");
    }
    if has("limit") {
        extras.push(switch("all", "Fetch every page"));
    }
    if Bulk::of(operation.name).is_some() || deleted_by(operation.name).is_some() {
        extras.push(switch("yes", "At a terminal, do not ask first").short('y'));
    }
    match operation.name {
        "deliveries.list" => {
            extras.push(switch("follow", "Go on printing deliveries as they appear and change").short('f'))
        }
        "events.publishBatch" => {
            let help = "Publish a JSON Lines file of any length, one event a line, from - for standard input";
            extras.push(
                Arg::new("file").long("file").value_name("FILE").help(help).conflicts_with_all(["events", "input"]),
            );
            suppliers.push("file");
        }
        _ => {}
    }
    let arg = |flag: &Flag| {
        // Most commands call a project's id so.
        let is_project_id = split(operation).0 == "projects" && flag.member() == "id";
        flag.arg(&suppliers).aliases(is_project_id.then_some("project-id"))
    };
    named(split(operation).1).about(operation.summary).args(flags.iter().map(arg)).args(extras)
}

pub fn run(matches: &ArgMatches, client: &Client) -> Result<ExitCode> {
    let chosen = matches.subcommand().and_then(|(noun, rest)| {
        let (verb, matches) = rest.subcommand()?;
        Some((table().iter().find(|operation| kebab(operation.name) == format!("{noun}.{verb}"))?, matches))
    });
    let (operation, matches) = chosen.expect("clap accepts only the table's commands");
    let text = |name| matches.try_get_one::<String>(name).ok().flatten();
    let is_set = |name| matches!(matches.try_get_one(name), Ok(Some(true)));

    let read_body = || {
        let mut body = text("input").map_or_else(|| Ok(Body::default()), |path| Body::parse(&read_text(path)?))?;
        Flag::all(&operation.input()).iter().try_for_each(|flag| flag.add_to(&mut body, matches)).map(|()| body)
    };
    let mut body = match read_body() {
        Ok(body) => body,
        Err(error) => {
            print_error(matches, error);
            return Ok(MISTAKE_IN_FLAGS.into());
        }
    };
    if let Some(id) = text("ID") {
        body.set("id", json!(id).to_string());
    }
    if !is_set("json") {
        notes::on_input(operation.name, &body).iter().for_each(|note| eprintln!("note: {note}"));
    }
    if is_set("follow") {
        return follow::run(client, &body, is_set("json"));
    }
    if let Some(what) = deleted_by(operation.name).filter(|_| !is_set("yes") && question::can_ask()) {
        question::confirm(&format!("delete {}, with {what}", body.get("id").unwrap_or_default()))?;
    }
    let is_export = operation.name == "projects.export";
    let bulk = Bulk::of(operation.name);
    let answer = if let Some(path) = text("file") {
        json_lines::publish(client, path)?
    } else if let Some(bulk) = &bulk {
        bulk.run(client, &body, is_set("yes"))?
    } else if is_set("all") || is_export {
        // An export that stopped at its first page would look whole.
        every_page(client, operation.name, body.clone())?
    } else {
        client.post(operation.name, &body.to_json())?
    };
    if is_set("json") || is_export {
        print_json(&answer)?;
    } else if let Some(bulk) = &bulk {
        print(bulk.describe(&body, &answer)?)?;
    } else if split(operation).0 == "sending" {
        print(render::sending(&answer))?;
    } else {
        print(render::answer(&answer))?;
    }
    if !is_set("json")
        && let Some(note) = notes::on_answer(client, operation.name, &body, &answer)
    {
        eprintln!("note: {note}");
    }
    let status = || json::Lookups::new(&answer).scalar("/status").and_then(Value::as_u64);
    let failed_test = operation.name == "endpoints.test" && !matches!(status(), Some(200..=299));
    Ok(if failed_test { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// One answer whose lists hold the items of all pages.
fn every_page(client: &Client, operation: &str, mut body: Body) -> Result<String> {
    let mut whole: Vec<(String, String)> = Vec::new();
    loop {
        let page = client.post(operation, &body.to_json())?;
        let members = json::members(&page).unwrap_or_default();
        for member in members.iter().filter(|member| member.name != "next") {
            match whole.iter_mut().find(|(name, _)| *name == member.name) {
                None => whole.push((member.name.clone(), member.value.to_owned())),
                Some((_, list)) if list.starts_with('[') && member.value != "[]" => {
                    list.pop();
                    list.extend([if list.len() > 1 { "," } else { "" }, &member.value[1..]]);
                }
                Some(_) => {}
            }
        }
        match json::find(&members, "next") {
            Some(next) => body.set("after", next.to_owned()),
            None => return Ok(Body(whole).to_json()),
        }
    }
}
