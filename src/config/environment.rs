//! Config keys in the environment: `HOOKLITE_LISTEN`, `HOOKLITE_NETWORK__ALLOW_HTTP`, `HOOKLITE_OUTBOX__0__URL`.
//!
//! Not every such variable is ours: Kubernetes sets `HOOKLITE_PORT` for a service of that name.

use std::ffi::OsString;

use ::config::{Value, ValueKind};
use serde::Deserialize;

use super::keys::{ConfigKey, Kind, keys};
use crate::model::text::trim_pasted;
use crate::{Code, Result};

pub const PREFIX: &str = "HOOKLITE";
const SEPARATOR: &str = "__";
/// What the program reads besides the config.
const OTHER_VARIABLES: [&str; 3] = ["HOOKLITE_URL", "HOOKLITE_KEY", "HOOKLITE_ALLOCATOR_SET"];

/// The value of one key.
pub struct Variable {
    pub name: String,
    /// The key, as errors name it: `outbox[0].url`.
    pub field: String,
    pub value: Value,
}

/// Those of `all` that set a key.
pub fn read(all: &[(OsString, OsString)]) -> Result<Vec<Variable>> {
    let ours: Vec<_> = all.iter().filter_map(|(name, value)| Some((candidate(name, value)?, value))).collect();
    // Most daemons have none, and so never build the list of keys.
    let keys = if ours.is_empty() { Vec::new() } else { keys() };
    let mut variables = Vec::new();
    for (name, value) in ours {
        let refuse = |problem: &str| Code::Invalid.error(format_args!("{name}: {problem}"));
        let Some((key, field)) = find(&keys, name).map_err(|problem| refuse(&problem))? else { continue };
        let text = value.to_str().ok_or_else(|| refuse("it is not UTF-8"))?;
        let value = typed(key.kind, trim_pasted(text)).map_err(refuse)?;
        variables.push(Variable { name: name.to_owned(), field, value });
    }
    Ok(variables)
}

/// The variables that look like ours and do nothing. One may be a mistyped key.
pub fn unknown_variables() -> Vec<String> {
    let names = std::env::vars_os().filter_map(|(name, value)| candidate(&name, &value).map(str::to_owned));
    names.filter(|name| matches!(find(&keys(), name), Ok(None))).collect()
}

/// An empty variable counts as unset, since Compose and CI systems pass on a missing one that way.
fn candidate<'a>(name: &'a OsString, value: &OsString) -> Option<&'a str> {
    let has_prefix = |name: &&str| name.strip_prefix(PREFIX).is_some_and(|rest| rest.starts_with('_'));
    name.to_str().filter(has_prefix).filter(|name| !value.is_empty() && !OTHER_VARIABLES.contains(name))
}

/// The key that a variable sets, with its field. It is an error if it is plainly meant for the config and sets none.
fn find<'k>(keys: &'k [ConfigKey], variable: &str) -> Result<Option<(&'k ConfigKey, String)>, String> {
    let path = variable[PREFIX.len() + 1..].to_lowercase();
    let parts: Vec<_> = path.split(SEPARATOR).collect();
    let found = keys.iter().find_map(|key| Some((key, field_of(key, &parts)?)));
    if found.is_some() {
        return Ok(found);
    }
    let squeezed = |name: &str| name.replace("__0__", "_").replace("_0_", "_").replace(SEPARATOR, "_");
    if let Some(meant) = keys.iter().map(ConfigKey::variable).find(|other| squeezed(other) == squeezed(variable)) {
        return Err(format!("the config has no such key; write {meant}"));
    }
    if parts.len() > 1 || keys.iter().any(|key| !key.section.is_empty() && key.section == path) {
        return Err("the config has no such key; docs/config.md lists them".to_owned());
    }
    Ok(None)
}

fn field_of(key: &ConfigKey, parts: &[&str]) -> Option<String> {
    let (section, index, name) = match *parts {
        [name] => ("", 0, name),
        [section, name] if !section.is_empty() => (section, 0, name),
        [section, index, name] if key.is_repeated => (section, index.parse::<u8>().ok()?, name),
        _ => return None,
    };
    (key.section == section && key.name == name).then(|| match (section, key.is_repeated) {
        ("", _) => name.to_owned(),
        (_, false) => format!("{section}.{name}"),
        (_, true) => format!("{section}[{index}].{name}"),
    })
}

fn typed(kind: Kind, text: &str) -> Result<Value, &'static str> {
    let value = Value::from(text);
    let kind: ValueKind = match kind {
        Kind::Text => return Ok(value),
        Kind::Integer => text.parse::<i64>().map_err(|_| "give a whole number")?.into(),
        Kind::Switch => value.into_bool().map_err(|_| "give true or false")?.into(),
        Kind::List => list(text).into(),
    };
    Ok(Value::new(None, kind))
}

/// Items with commas between them, or a list as the file would have it.
fn list(text: &str) -> Vec<String> {
    let as_in_the_file = toml::de::ValueDeserializer::parse(text).and_then(Vec::deserialize);
    let split = |_| text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect();
    as_in_the_file.unwrap_or_else(split)
}
