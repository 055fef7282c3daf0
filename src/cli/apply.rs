//! `hooklite apply`: turns a TOML file into a call of `setup.apply`, and that call's errors into lines of the file.

use std::path::Path;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use toml::de::DeValue;

use super::flags::{Body, read_text};
use super::render::printable;
use super::{Client, print, print_json};
use crate::config::{Document, unquoted};
use crate::error::Context;
use crate::model::text::trim_pasted;
use crate::operations::setup::{APPLY, Applied, Change};
use crate::{Code, Error, Result, operations};

const FILE_SUFFIX: &str = "File";
const SECRET_PREFIXES: [&str; 3] = ["whsec_", "whsk_", "hk_"];
/// Each section, and the operation whose members it has.
const SECTIONS: [(&str, &str); 5] = [
    ("profiles", "profiles.save"),
    ("eventTypes", "eventTypes.save"),
    ("projects", "projects.update"),
    ("endpoints", "endpoints.create"),
    ("keys", "keys.create"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A TOML file, or - for standard input
    file: String,
    /// Check the file and print what would change, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { file, dry_run, json }: Arguments, config: Option<&Path>) -> Result<()> {
    let text = read_text(&file)?;
    let in_file = |error: Error| Error { message: format!("{file}: {error}"), ..error };
    let document = Document::parse(&text).map_err(in_file)?;
    let folder = Path::new(&file).parent().unwrap_or(Path::new(""));
    let mut converter = Converter { folder, from_files: Vec::new() };
    let mut body = converter.setup(document.root()).map_err(|error| in_file(document.place(error)))?;
    body.set("dryRun", dry_run.to_string());
    let answer = Client::find(config)?.post(APPLY.name, &body.to_json()).map_err(|error| match &error.field {
        Some(field) => in_file(document.place(converter.as_written(&error, field))),
        None => error,
    })?;
    if json {
        return print_json(&answer);
    }
    report(&serde_json::from_str(&answer).context("cannot read the daemon's answer")?, dry_run)
}

fn report(Applied { changes, unchanged }: &Applied, is_dry_run: bool) -> Result<()> {
    for Change { subject, created, members, secret, warning, .. } in changes {
        let subject = printable(subject);
        match (created, is_dry_run) {
            (true, true) => print(format_args!("would create {subject}\n")),
            (true, false) => print(format_args!("created {subject}\n")),
            (false, true) => print(format_args!("would update {subject}: {}\n", members.join(", "))),
            (false, false) => print(format_args!("updated {subject}: {}\n", members.join(", "))),
        }?;
        if let Some(secret) = secret {
            print(format_args!("  its secret, shown this once: {secret}\n"))?;
        }
        if let Some(warning) = warning {
            eprintln!("warning: {subject}: {}", printable(warning));
        }
    }
    match (changes.len(), is_dry_run) {
        (0, _) => print("Nothing to change.\n"),
        (count, true) => print(format_args!("{count} to change, {unchanged} unchanged. This was a dry run.\n")),
        (count, false) => print(format_args!("{count} changed, {unchanged} unchanged.\n")),
    }
}

/// Turns TOML into JSON, and reads the files that it names.
struct Converter<'a> {
    folder: &'a Path,
    /// The fields whose values came from files, such as `keys[0].key`.
    from_files: Vec<String>,
}

impl Converter<'_> {
    fn setup(&mut self, root: &DeValue<'_>) -> Result<Body> {
        let mut body = Body::default();
        for (name, value) in members(root) {
            let Some((_, operation)) = SECTIONS.iter().find(|(section, _)| *section == name) else {
                let known = SECTIONS.map(|(section, _)| format!("[[{section}]]")).join(", ");
                return Err(Error::invalid(name, format_args!("no such section; there are {known}")));
            };
            let Some(entries) = value.as_array().filter(|all| all.iter().all(|one| one.get_ref().is_table())) else {
                return Err(Error::invalid(name, format_args!("begin each entry with [[{name}]]")));
            };
            let schema = operations::find(operation)?.input();
            let entries = entries.iter().enumerate();
            let entries = entries.map(|(index, one)| self.entry(one.get_ref(), &format!("{name}[{index}]"), &schema));
            body.set(name, list(entries)?);
        }
        Ok(body)
    }

    /// Any member `x` of an entry, or of its `auth` or `tls`, may be given as `xFile`.
    fn entry(&mut self, entry: &DeValue<'_>, place: &str, schema: &Value) -> Result<String> {
        let mut body = Body::default();
        for (name, value) in members(entry) {
            let field = format!("{place}.{name}");
            match name.strip_suffix(FILE_SUFFIX) {
                Some(member) if entry.get(member).is_some() => {
                    return Err(Error::invalid(&field, format_args!("give `{member}` or `{name}`, not both")));
                }
                Some(member) => {
                    let is_text = schema["properties"].get(member).is_none_or(takes_text);
                    body.set(member, self.read(value, is_text).map_err(|error| error.at(&field))?);
                    self.from_files.push(format!("{place}.{member}"));
                }
                None if ["auth", "tls"].contains(&name) && value.is_table() => {
                    body.set(name, self.entry(value, &field, &Value::Null)?);
                }
                None if name == "headers"
                    && members(value).iter().any(|(header, _)| looks_like_file_member(header)) =>
                {
                    let problem = "one header cannot come from a file; put them all in a JSON file, as `headersFile`";
                    return Err(Error::invalid(&field, problem));
                }
                None => body.set(name, to_json(value).map_err(|error| error.at(&field))?),
            }
        }
        Ok(body.to_json())
    }

    fn read(&self, path: &DeValue<'_>, is_text: bool) -> Result<String> {
        // An error shows the path, so that must not be the secret itself.
        let is_secret = |text: &str| text.len() > 32 && SECRET_PREFIXES.iter().any(|prefix| text.starts_with(prefix));
        let path = path.as_str().map(trim_pasted).filter(|path| !is_secret(path));
        let path = path.ok_or_else(|| Code::Invalid.error("give the path of a file that holds the value"))?;
        let path = self.folder.join(path);
        let text = std::fs::read_to_string(&path).context(format_args!("cannot read {}", path.display()))?;
        // A checkout on Windows must not count as a change.
        let text = trim_pasted(&text).replace("\r\n", "\n");
        if text.is_empty() {
            return Err(Code::Invalid.error(format_args!("{} is empty", path.display())));
        }
        if is_text {
            return Ok(json!(text).to_string());
        }
        let checked = serde_json::from_str::<&RawValue>(&text).map(|json| json.get().to_owned());
        checked.map_err(|error| Code::Invalid.error(format_args!("{} is not JSON: {error}", path.display())))
    }

    /// Blames `secretFile` for a `secret` that came from there, and keeps values out of a deploy's log.
    fn as_written(&self, error: &Error, field: &str) -> Error {
        let suffix = if self.from_files.iter().any(|other| other == field) { FILE_SUFFIX } else { "" };
        error.code.error(unquoted(error.problem())).at(&format!("{field}{suffix}"))
    }
}

/// True for `AuthorizationFile`, and false for `X-Source-File`.
fn looks_like_file_member(header: &str) -> bool {
    header.strip_suffix(FILE_SUFFIX).is_some_and(|rest| rest.ends_with(char::is_alphanumeric))
}

fn takes_text(schema: &Value) -> bool {
    schema["type"] == "string" || schema["type"].as_array().is_some_and(|types| types.contains(&json!("string")))
}

/// In the order in which they are written.
fn members<'a, 'text>(table: &'a DeValue<'text>) -> Vec<(&'a str, &'a DeValue<'text>)> {
    let mut members: Vec<_> = table.as_table().into_iter().flatten().collect();
    members.sort_by_key(|(name, _)| name.span().start);
    members.into_iter().map(|(name, value)| (name.get_ref().as_ref(), value.get_ref())).collect()
}

fn list(items: impl Iterator<Item = Result<String>>) -> Result<String> {
    Ok(format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(",")))
}

fn to_json(value: &DeValue<'_>) -> Result<String> {
    let no_number = || Code::Invalid.error("JSON has no such number");
    Ok(match value {
        DeValue::String(text) => json!(text).to_string(),
        DeValue::Boolean(is_true) => is_true.to_string(),
        DeValue::Datetime(time) => json!(time.to_string()).to_string(),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).map_err(|_| no_number())?.to_string()
        }
        // Kept as written, so that `1.10` in an example stays that.
        DeValue::Float(number) => {
            let digits = number.as_str().trim_start_matches('+');
            serde_json::from_str::<&RawValue>(digits).map_err(|_| no_number())?.get().to_owned()
        }
        DeValue::Array(items) => list(items.iter().map(|item| to_json(item.get_ref())))?,
        DeValue::Table(_) => {
            let pairs = members(value).into_iter().map(|(name, value)| Ok((name.to_owned(), to_json(value)?)));
            Body(pairs.collect::<Result<_>>()?).to_json()
        }
    })
}
