//! `hooklite listen`

use std::fmt::Display;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustix::process::{Signal, getpid, kill_process};
use serde_json::json;

use super::render::printable;
use super::{Client, print, write_out};
use crate::clock::Clock;
use crate::daemon::StopSignals;
use crate::error::Context;
use crate::model::{Profile, builtin, builtins};
use crate::receiver::{Received, Receiver, answer};
use crate::{Code, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// Add an endpoint to this project that leads here, and delete it on leaving
    #[arg(long, value_name = "ID", conflicts_with = "secret")]
    project_id: Option<String>,
    /// The secret of an endpoint that leads here, or its whpk_ public key
    #[arg(long)]
    secret: Option<String>,
    /// The endpoint's profile [default: whichever built-in one verifies]
    #[arg(long)]
    profile: Option<String>,
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, default_value_t = 7411)]
    port: u16,
    /// The status to answer with. A signature that does not verify gets 401
    #[arg(long, default_value_t = 204, value_parser = clap::value_parser!(u16).range(200..600))]
    status: u16,
}

pub fn run(Arguments { project_id, secret, profile, port, status }: Arguments, config: Option<&Path>) -> Result<()> {
    let profiles = match profile.as_deref() {
        None => builtins().to_vec(),
        Some(name) => vec![builtin(name).cloned().map_or_else(|| listed(&Client::find(config)?, name), Ok)?],
    };
    let mut signals = StopSignals::catch(true)?;
    // The key, and the profiles to try it with.
    let key = Arc::new(secret.map(|secret| OnceLock::from((secret.trim().to_owned(), profiles))).unwrap_or_default());
    let (known, awaits_key) = (key.clone(), project_id.is_some());
    let receiver = Receiver::start(SocketAddr::from((Ipv4Addr::LOCALHOST, port)), None, move |request, out| {
        let known = if awaits_key { Some(known.wait()) } else { known.get() };
        let verdict = known.map(|(key, profiles)| verify(profiles, key, &request));
        show(describe(&request, verdict)).map_err(std::io::Error::other)?;
        answer(out, if verdict.is_some_and(|verdict| verdict.is_err()) { 401 } else { status }, &[], b"")
    });
    let receiver = receiver.context(format_args!("cannot listen on port {port}; choose another with --port"))?;
    let url = format!("http://{}/", receiver.address);
    let Some(project_id) = project_id else {
        print(format_args!("Listening on {url} (the daemon needs --allow-local to send here). Ctrl-C stops.\n"))?;
        signals.wait();
        return Ok(());
    };
    let client = Client::find(config)?;
    let input = json!({"projectId": project_id, "url": url, "profile": profile, "description": "hooklite listen"});
    let endpoint = client.call("endpoints.create", input).map_err(|error| match error.member() == Some("url") {
        true => error.code.error(
            "the daemon does not send to this machine; restart it with --allow-local, or with \
                 `allow = [\"127.0.0.1\"]` and `allow_http = true` under [network] in its config",
        ),
        false => error,
    })?;
    let text = |member: &str| endpoint[member].as_str().unwrap_or_default();
    let profile = listed(&client, text("profile"))?;
    let (secret, _) = key.get_or_init(|| (text("secret").to_owned(), vec![profile]));
    let project = printable(&project_id);
    show(format_args!(
        "Listening on {url} for the events of project {project}, with the secret {secret}. Ctrl-C stops.\n"
    ))?;
    signals.wait();
    client.call("endpoints.delete", json!({"id": endpoint["id"]})).map(drop)
}

/// A reader that has left, such as `head`, stops us as Ctrl-C does, so that the endpoint is deleted.
fn show(text: impl Display) -> Result<()> {
    match write_out(text) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            kill_process(getpid(), Signal::TERM).context("cannot stop")
        }
        written => written.context("cannot write the output"),
    }
}

fn listed(client: &Client, name: &str) -> Result<Arc<Profile>> {
    let list = client.call("profiles.list", json!({"limit": 500}))?;
    let found = list["items"].as_array().into_iter().flatten().find(|profile| profile["name"] == name);
    let found = found
        .ok_or_else(|| Code::Invalid.error("--profile: no profile has that name; see `hooklite profiles list`"))?;
    serde_json::from_value(found.clone()).context("cannot read the profile")
}

fn verify(profiles: &[Arc<Profile>], key: &str, request: &Received) -> Result<(), &'static str> {
    let candidates = profiles.iter().filter(|profile| request.header(&profile.signature_header).is_some());
    let verdicts = candidates
        .map(|profile| profile.verify(key, |name| request.header(name), &request.body, Clock::default().now()));
    verdicts.reduce(Result::or).unwrap_or(Err("there is no signature header"))
}

fn describe(request: &Received, verdict: Option<Result<(), &str>>) -> String {
    let verdict = match verdict {
        Some(Ok(())) => "signature verified".to_owned(),
        Some(Err(why)) => format!("signature INVALID: {why}"),
        None => "signature not checked: give --secret".to_owned(),
    };
    let headers: String =
        request.headers.iter().map(|(name, value)| format!("  {name}: {}\n", printable(value))).collect();
    let body = printable(&String::from_utf8_lossy(&request.body));
    format!(
        "\n{} {} {}  {verdict}\n{headers}  {body}\n",
        Clock::default().now(),
        request.method,
        printable(&request.target)
    )
}
