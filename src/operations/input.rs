//! Turning a request's body into an operation's input.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::{Code, Error, Result};

/// serde quotes the value that it refuses, which may be long.
const MAX_PROBLEM_BYTES: usize = 600;

pub fn parse<I: DeserializeOwned>(body: &[u8]) -> Result<I> {
    let text = str::from_utf8(body).map_err(|_| Code::Invalid.error("the body is not UTF-8; save it as UTF-8"))?;
    let text = text.trim_start_matches('\u{feff}');
    let text = if text.trim().is_empty() { "{}" } else { text };
    if !text.trim_start().starts_with('{') {
        return Err(Code::Invalid.error("the body must be a JSON object, with nothing before its `{`"));
    }
    // Tracking the path costs an allocation for each member, so it waits until there is an error to place.
    serde_json::from_str(text).map_err(|error| explain::<I>(text, &error))
}

fn explain<I: DeserializeOwned>(text: &str, error: &serde_json::Error) -> Error {
    if !error.is_data() {
        return Code::Invalid.error(format_args!("the body is not valid JSON: {error}"));
    }
    let tracked = serde_path_to_error::deserialize::<_, I>(&mut serde_json::Deserializer::from_str(text));
    let path = tracked.err().map(|error| error.path().to_string()).filter(|path| path != ".");
    let message = error.to_string();
    let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
    let cut = |text| crate::model::text::cut(text, MAX_PROBLEM_BYTES);
    // serde blames the object that lacks a member, and names the member only in its text.
    let missing = problem.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`'));
    let path = match (path, missing) {
        (Some(object), Some(member)) => Some(format!("{object}.{member}")),
        (path, missing) => path.or(missing.map(str::to_owned)),
    };
    match &path {
        Some(path) => Error::invalid(&cut(path), cut(problem)),
        None => Code::Invalid.error(cut(problem)),
    }
}

/// For a member that `null` clears and absence leaves alone.
pub fn clearable<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

/// A name or a description: trimmed, and absent if nothing is left.
pub fn label(field: &str, text: Option<String>, most: usize) -> Result<Option<String>> {
    let text = text.as_deref().map(str::trim).filter(|text| !text.is_empty());
    text.map(|text| crate::model::check_length(field, text, most).map(|()| text.to_owned())).transpose()
}
