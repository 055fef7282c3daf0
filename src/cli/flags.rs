//! An operation's flags, made from its input's schema, and the JSON that they stand for.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;

use clap::{Arg, ArgAction, ArgMatches};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::times::Bound;
use crate::clock::Clock;
use crate::error::Context;
use crate::model::json;
use crate::{Code, Error, Result};

/// The members of a request, each as JSON text.
#[derive(Clone, Default)]
pub struct Body(pub Vec<(String, String)>);

impl Body {
    pub fn parse(text: &str) -> Result<Self> {
        serde_json::from_str::<&RawValue>(text)
            .map_err(|error| Code::Invalid.error(format_args!("the input is not JSON: {error}")))?;
        let members = json::members(text).ok_or_else(|| Code::Invalid.error("the input must be a JSON object"))?;
        Ok(Self(members.into_iter().map(|member| (member.name, member.value.to_owned())).collect()))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, json)| json.as_str())
    }

    pub fn set(&mut self, name: &str, json: String) {
        self.0.retain(|(other, _)| other != name);
        self.0.push((name.to_owned(), json));
    }

    pub fn to_json(&self) -> String {
        format!(
            "{{{}}}",
            self.0.iter().map(|(name, value)| format!("{}:{value}", json!(name))).collect::<Vec<_>>().join(",")
        )
    }
}

/// The text of a file, or of standard input for `-`.
pub fn read_text(path: &str) -> Result<String> {
    let mut text = String::new();
    open(path)?.read_to_string(&mut text).context(format_args!("cannot read {path}"))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

pub fn open(path: &str) -> Result<File> {
    let file = match path {
        "-" => std::io::stdin().as_fd().try_clone_to_owned().map(File::from),
        _ => File::open(path),
    };
    file.context(format_args!("cannot read {path}"))
}

pub fn kebab(name: &str) -> String {
    name.chars()
        .flat_map(|c| c.is_ascii_uppercase().then_some('-').into_iter().chain([c.to_ascii_lowercase()]))
        .collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    /// Text that is often kept in a file.
    Template,
    Time(Bound),
    Number,
    Switch,
    /// Of text.
    List,
    /// `NAME=VALUE` pairs.
    Pairs(Values),
    Json,
}

#[derive(Clone, Copy, PartialEq)]
enum Values {
    Text,
    /// For an object with members of its own, such as `tls`. These are often secrets, which belong in no command line.
    TextOrFile,
    JsonOrText,
}

pub struct Flag {
    member: String,
    kind: Kind,
    required: bool,
    help: String,
    choices: Vec<String>,
}

impl Flag {
    pub fn all(schema: &Value) -> Vec<Self> {
        let flag = |(member, property): (&String, &Value)| {
            let kind = match property["type"].as_str() {
                Some("string") if member == "since" => Kind::Time(Bound::Since),
                Some("string") if member == "until" => Kind::Time(Bound::Until),
                Some("string") if member == "template" || member == "summary" => Kind::Template,
                Some("string") => Kind::Text,
                Some("integer" | "number") => Kind::Number,
                Some("boolean") => Kind::Switch,
                Some("array") if property["items"]["type"] == "string" => Kind::List,
                Some("object") if property["properties"].is_object() => Kind::Pairs(Values::TextOrFile),
                Some("object") if property["additionalProperties"]["type"] == "string" => Kind::Pairs(Values::Text),
                Some("object") => Kind::Pairs(Values::JsonOrText),
                _ => Kind::Json,
            };
            Self {
                member: member.clone(),
                kind,
                required: schema["required"].as_array().is_some_and(|names| names.contains(&json!(member))),
                help: property["description"].as_str().unwrap_or_default().trim_end_matches('.').replace('`', ""),
                choices: property["enum"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|choice| Some(choice.as_str()?.to_owned()))
                    .collect(),
            }
        };
        schema["properties"].as_object().into_iter().flatten().map(flag).collect()
    }

    /// `unless` names the other arguments that can supply a required member.
    pub fn arg(&self, unless: &[&'static str]) -> Arg {
        let long = kebab(&self.member);
        let (value_name, form) = match self.kind {
            Kind::Text => (long.rsplit('-').next().unwrap_or_default().to_uppercase(), ""),
            Kind::Template => ("TEXT".into(), " [or @FILE]"),
            Kind::Time(_) => ("WHEN".into(), " [how long ago, such as 2h; a date, in UTC; or an RFC 3339 time]"),
            Kind::Number => ("N".into(), ""),
            Kind::Switch => ("BOOL".into(), ""),
            Kind::List => ("A,B".into(), " [repeat the flag, or separate with commas]"),
            Kind::Pairs(Values::TextOrFile) => {
                ("NAME=VALUE".into(), " [repeat the flag, with NAME=@FILE for a file's text, or give a JSON object]")
            }
            Kind::Pairs(_) => ("NAME=VALUE".into(), " [repeat the flag, or give a JSON object]"),
            Kind::Json => ("JSON".into(), " [JSON, @FILE, or - for standard input]"),
        };
        let needed = if self.required { " [required]" } else { "" };
        let mut arg =
            Arg::new(&self.member).long(&long).value_name(value_name).help(format!("{}{form}{needed}", self.help));
        if self.required {
            arg = arg.required_unless_present_any(unless);
        }
        if !self.choices.is_empty() {
            arg = arg.value_parser(clap::builder::PossibleValuesParser::new(&self.choices));
        }
        match self.kind {
            Kind::Switch => arg
                .num_args(0..=1)
                .default_missing_value("true")
                .value_parser(["true", "false"])
                .hide_possible_values(true),
            Kind::List | Kind::Pairs(_) => {
                arg.action(ArgAction::Append).aliases(long.strip_suffix('s').map(str::to_owned))
            }
            Kind::Number | Kind::Json => arg.allow_negative_numbers(true),
            Kind::Text | Kind::Template | Kind::Time(_) => arg,
        }
    }

    pub fn member(&self) -> &str {
        &self.member
    }

    pub fn add_to(&self, body: &mut Body, matches: &ArgMatches) -> Result<()> {
        if let Some(given) = matches.get_many::<String>(&self.member) {
            let json = self.json(&given.map(String::as_str).collect::<Vec<_>>());
            body.set(&self.member, json.map_err(|error| error.at(&format!("--{}", kebab(&self.member))))?);
        }
        Ok(())
    }

    fn json(&self, given: &[&str]) -> Result<String> {
        let first = given[0].trim();
        let is_json = match self.kind {
            Kind::Time(bound) => return Ok(json!(bound.parse(first, Clock::default().now())?).to_string()),
            Kind::Template if first.starts_with('@') => return Ok(json!(read_text(&first[1..])?).to_string()),
            Kind::Text | Kind::Template => false,
            Kind::Number | Kind::Switch | Kind::Json => true,
            Kind::List | Kind::Pairs(_) => given.len() == 1 && (first.starts_with(['[', '{', '@']) || first == "null"),
        };
        if is_json {
            let text = first
                .strip_prefix('@')
                .or(Some(first).filter(|text| *text == "-"))
                .map_or_else(|| Ok(first.to_owned()), read_text)?;
            let problem = |error| match self.kind {
                Kind::Number => Code::Invalid.error("give a number, or null"),
                _ => Code::Invalid.error(format_args!("it is not JSON ({error}); for a file, write @FILE")),
            };
            return serde_json::from_str::<&RawValue>(&text).map(|raw| raw.get().to_owned()).map_err(problem);
        }
        let items = given.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        Ok(match self.kind {
            Kind::List => {
                json!(items.flat_map(|text| text.split([',', ' '])).filter(|item| !item.is_empty()).collect::<Vec<_>>())
            }
            Kind::Pairs(values) => Value::Object(pairs(items, values)?),
            _ => json!(given[0]),
        }
        .to_string())
    }
}

/// A filter takes a list of values, so a name that is repeated there adds to it.
fn pairs<'a>(given: impl Iterator<Item = &'a str>, values: Values) -> Result<Map<String, Value>> {
    let as_list = |value| if let Value::Array(items) = value { items } else { vec![value] };
    let mut members = Map::new();
    for text in given {
        let (name, value) = pair(text, values)?;
        match members.get_mut(&name) {
            None => drop(members.insert(name, value)),
            Some(earlier) if values == Values::JsonOrText => {
                *earlier = [as_list(earlier.take()), as_list(value)].concat().into();
            }
            Some(_) => return Err(Code::Invalid.error(format_args!("{name} is given twice"))),
        }
    }
    Ok(members)
}

fn pair(text: &str, values: Values) -> Result<(String, Value), Error> {
    // Headers are also typed as `Name: value`.
    let split = if values == Values::Text { text.split_once(['=', ':']) } else { text.split_once('=') };
    let (name, value) = split.ok_or_else(|| Code::Invalid.error("give NAME=VALUE"))?;
    let value = value.trim();
    let value = match (values, value.strip_prefix('@')) {
        (Values::TextOrFile, Some(path)) => json!(read_text(path)?.trim()),
        (Values::JsonOrText, _) => serde_json::from_str(value).unwrap_or_else(|_| json!(value)),
        _ => json!(value),
    };
    Ok((name.trim().to_owned(), value))
}
