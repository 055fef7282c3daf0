//! Which events an endpoint wants: type patterns and payload filters.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Number, Value};

use super::json::Lookups;
use super::{EventType, NOTIFICATION_PREFIX, NotificationKind, name_of, text_form};
use crate::{Error, Result};

const MAX_POINTERS: usize = 20;
const MAX_FILTER_BYTES: usize = 16 << 10;

/// An event type in which `*` stands for any run of characters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypePattern(String);

impl TypePattern {
    pub fn matches_a_notification(&self) -> bool {
        NotificationKind::ALL.iter().any(|kind| self.matches(&format!("{NOTIFICATION_PREFIX}{}", name_of(kind))))
    }

    pub fn matches(&self, kind: &str) -> bool {
        // A customer's `*` must not subscribe them to hooklite's own notifications.
        if kind.starts_with(NOTIFICATION_PREFIX) && !self.0.starts_with(NOTIFICATION_PREFIX) {
            return false;
        }
        let Some((head, last)) = self.0.rsplit_once('*') else { return self.0 == kind };
        let mut pieces = head.split('*');
        let rest = kind.strip_suffix(last).and_then(|rest| rest.strip_prefix(pieces.next()?));
        rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
    }
}

impl FromStr for TypePattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.replace('*', "x").parse::<EventType>() {
            Ok(_) => Ok(Self(text.to_owned())),
            Err(_) => Err("give a type or a pattern without spaces or commas, such as \"order.paid\" or \"order.*\""),
        }
    }
}

impl fmt::Display for TypePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

text_form!(TypePattern, {"type": "string", "pattern": "^[^\\s,]{1,128}$", "examples": ["order.*"]});

/// JSON Pointers into `data`, each with a value or a list of values to equal.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Filter(#[schemars(with = "BTreeMap<String, Value>")] BTreeMap<String, Wanted>);

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn check(&self) -> Result<()> {
        let refuse = |problem: String| Err(Error::invalid("filter", problem));
        let bytes = serde_json::to_vec(self).map_or(usize::MAX, |json| json.len());
        if self.0.len() > MAX_POINTERS || bytes > MAX_FILTER_BYTES {
            return refuse(format!("the limit is {MAX_POINTERS} pointers and 16 KiB"));
        }
        for (pointer, wanted) in &self.0 {
            if !pointer.is_empty() && !pointer.starts_with('/') {
                return refuse(format!("{pointer:?} is not a JSON Pointer; write it like \"/customer/country\""));
            }
            if wanted.choices.lines().any(|choice| choice.starts_with(['{', '['])) {
                return refuse(format!(
                    "{pointer:?} can equal only text, a number, true, false or null; point further in"
                ));
            }
            if wanted.choices.lines().any(is_rounded) {
                return refuse(format!("{pointer:?} has a number beyond 64 bits, which cannot be compared exactly"));
            }
            if wanted.choices.is_empty() {
                return refuse(format!("the list for {pointer:?} is empty, so nothing could match; give a value"));
            }
        }
        Ok(())
    }

    pub fn matches(&self, payload: &mut Lookups<'_>) -> bool {
        self.0.iter().all(|(pointer, wanted)| payload.scalar(pointer).is_some_and(|found| wanted.includes(found)))
    }
}

/// The value, or the list of values, that one pointer must equal.
#[derive(Debug, Clone)]
struct Wanted {
    /// One a line, as serde_json writes them. Parsed, a list of digits would take 36 times the memory.
    choices: Box<str>,
    is_list: bool,
}

impl Wanted {
    fn includes(&self, found: &Value) -> bool {
        if let Value::Number(found) = found {
            let numbers = self.choices.lines().filter(|choice| !choice.starts_with('"'));
            return numbers.filter_map(|choice| choice.parse().ok()).any(|choice| equal(&choice, found));
        }
        // The payload's text may be long, and is not worth writing out if no choice is as long.
        if found.as_str().is_some_and(|text| text.len() > self.choices.len()) {
            return false;
        }
        let found = found.to_string();
        self.choices.lines().any(|choice| choice == found)
    }
}

impl<'de> Deserialize<'de> for Wanted {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Value::deserialize(deserializer)? {
            Value::Array(choices) => {
                let lines: Vec<_> = choices.iter().map(Value::to_string).collect();
                Self { choices: lines.join("\n").into(), is_list: true }
            }
            choice => Self { choices: choice.to_string().into(), is_list: false },
        })
    }
}

impl Serialize for Wanted {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let choices = self.choices.replace('\n', ",");
        let json = if self.is_list { format!("[{choices}]") } else { choices };
        RawValue::from_string(json).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

/// An integer that fits no 64 bits has been read as a double.
fn is_rounded(choice: &str) -> bool {
    let double = choice.parse::<Number>().ok().filter(Number::is_f64).and_then(|number| number.as_f64());
    double.is_some_and(|double| double.abs() >= i64::MAX as f64)
}

/// JSON has one kind of number, so 1.0 equals 1. Two integers are compared exactly.
fn equal(left: &Number, right: &Number) -> bool {
    if left.is_f64() || right.is_f64() { left.as_f64() == right.as_f64() } else { left == right }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_that_would_be_rounded_is_refused() {
        let check =
            |number: &str| serde_json::from_str::<Filter>(&format!(r#"{{"/id": [1, {number}]}}"#)).unwrap().check();
        assert!(check("18446744073709551615").is_ok() && check("-9223372036854775808").is_ok() && check("1.5").is_ok());
        assert!(check("123456789012345678901").is_err() && check("-9223372036854775809").is_err());
    }

    #[test]
    fn a_star_stands_for_any_run_of_characters() {
        for (pattern, kind, wanted) in [
            ("threads.*", "threads.reply.guest", true),
            ("threads.*", "threads", false),
            ("threads.*", "thread.created", false),
            ("*.paid", "order.paid", true),
            ("a*a", "a", false),
            ("a.*.c*", "a.b.cd", true),
            ("order.paid", "order.paid.late", false),
            ("*", "order.paid", true),
            ("*", "hooklite.endpoint.disabled", false),
            ("hooklite.*", "hooklite.endpoint.disabled", true),
        ] {
            assert_eq!(pattern.parse::<TypePattern>().unwrap().matches(kind), wanted, "{pattern} {kind}");
        }
    }

    #[test]
    fn a_filter_compares_values_and_not_their_spelling() {
        let data = r#"{"n":1.0,"big":9007199254740993,"tag":"\u0061","none":null,"odd":"\ud83d"}"#;
        for (filter, wanted) in [
            (json!({"/n": 1, "/tag": ["b", "a"], "/none": null}), true),
            (json!({"/big": 9007199254740993u64}), true),
            (json!({"/big": 9007199254740992u64}), false),
            (json!({"/n": "1"}), false),
            (json!({"/tag": ["b\na", "\"a\""]}), false),
            (json!({"/missing": null}), false),
            (json!({"/n": 1, "/odd": "x"}), false),
        ] {
            let parsed: Filter = serde_json::from_value(filter.clone()).unwrap();
            assert_eq!(parsed.matches(&mut Lookups::new(data)), wanted, "{filter}");
            assert_eq!(json!(parsed), filter);
        }
    }
}
