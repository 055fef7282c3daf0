//! `hooklite NOUN VERB`, for every operation in the table.

use std::process::ExitCode;

use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::{Value, json};

use super::bulk::Bulk;
use super::flags::{Body, Flag, kebab, read_text};
use super::{Client, follow, json_lines, print, print_error, print_json, question, render};
use crate::model::json;
use crate::operations::{Operation, table};
use crate::{Code, Result};

/// As clap's own.
const MISTAKE_IN_FLAGS: u8 = 2;

/// What a deletion takes with it, for those that ask first.
fn deleted_by(operation: &str) -> Option<&'static str> {
    match operation {
        "endpoints.delete" => Some("the endpoint and its deliveries"),
        "projects.delete" => Some("the project, with its endpoints, keys, events and deliveries"),
        "workspaces.delete" => Some("the workspace, with its own endpoints and keys"),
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
    named(split(operation).1).about(operation.summary).args(flags.iter().map(|flag| flag.arg(&suppliers))).args(extras)
}

pub fn run(matches: &ArgMatches, client: &Client) -> Result<ExitCode> {
    let chosen = matches.subcommand().and_then(|(noun, rest)| {
        let (verb, matches) = rest.subcommand()?;
        Some((table().iter().find(|operation| kebab(operation.name) == format!("{noun}.{verb}"))?, matches))
    });
    let (operation, matches) = chosen.expect("clap accepts only the table's commands");
    let text = |name| matches.try_get_one::<String>(name).ok().flatten();
    let is_set = |name| matches!(matches.try_get_one(name), Ok(Some(true)));

    let mut body = text("input").map_or_else(|| Ok(Body::default()), |path| Body::parse(&read_text(path)?))?;
    if let Err(error) = Flag::all(&operation.input()).iter().try_for_each(|flag| flag.add_to(&mut body, matches)) {
        print_error(matches, error);
        return Ok(MISTAKE_IN_FLAGS.into());
    }
    if let Some(id) = text("ID") {
        body.set("id", json!(id).to_string());
    }
    if is_set("follow") {
        return follow::run(client, &body, is_set("json"));
    }
    if let Some(what) = deleted_by(operation.name).filter(|_| !is_set("yes") && question::can_ask()) {
        question::confirm(&format!("delete {what}"))?;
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
        let is_still_paused = json::Lookups::new(&answer).scalar("/pausedAt").is_some_and(Value::is_string);
        if operation.name == "sending.resume" && is_still_paused {
            eprintln!("note: that pause is of the workspace or the instance, and only its own resume ends it");
        }
    } else {
        print(render::answer(&answer))?;
        if lists_unknown_project(client, &body, &answer) {
            eprintln!("note: no project has that id");
        }
    }
    let number = |pointer| json::Lookups::new(&answer).scalar(pointer).and_then(Value::as_u64);
    if operation.name == "events.publish" && !is_set("json") && number("/deliveries") == Some(0) {
        eprintln!("note: it is stored, but no endpoint of that project takes it");
    }
    let failed_test = operation.name == "endpoints.test" && !matches!(number("/status"), Some(200..=299));
    Ok(if failed_test { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The API lists nothing for a project that is not used yet, and so also for a mistyped one.
fn lists_unknown_project(client: &Client, body: &Body, answer: &str) -> bool {
    let is_empty = json::members(answer).is_some_and(|members| json::find(&members, "items") == Some("[]"));
    let Some(id) = body.get("projectId").filter(|_| is_empty) else { return false };
    // Any viewer may make this call, and it fails for such a project.
    client.post("sending.status", &format!("{{\"projectId\":{id}}}")).is_err_and(|error| error.code == Code::NotFound)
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
