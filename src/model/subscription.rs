//! Which events an endpoint wants: type patterns and payload filters.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::Lookups;
use super::{EventType, NOTIFICATION_PREFIX, text_form};
use crate::{Error, Result};

const MAX_POINTERS: usize = 20;
const MAX_FILTER_BYTES: usize = 16 << 10;

/// An event type in which `*` stands for any run of characters.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypePattern(String);

impl TypePattern {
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
pub struct Filter(BTreeMap<String, Value>);

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn check(&self) -> Result<()> {
        let refuse = |problem: String| Err(Error::invalid("filter", problem));
        if self.0.len() > MAX_POINTERS || serde_json::json!(self).to_string().len() > MAX_FILTER_BYTES {
            return refuse(format!("the limit is {MAX_POINTERS} pointers and 16 KiB"));
        }
        for (pointer, wanted) in &self.0 {
            if !pointer.is_empty() && !pointer.starts_with('/') {
                return refuse(format!("{pointer:?} is not a JSON Pointer; write it like \"/customer/country\""));
            }
            if choices(wanted).iter().any(|choice| choice.is_object() || choice.is_array()) {
                return refuse(format!(
                    "{pointer:?} can equal only text, a number, true, false or null; point further in"
                ));
            }
            if choices(wanted).is_empty() {
                return refuse(format!("the list for {pointer:?} is empty, so nothing could match; give a value"));
            }
        }
        Ok(())
    }

    pub fn matches(&self, payload: &mut Lookups<'_>) -> bool {
        self.0.iter().all(|(pointer, wanted)| {
            payload.scalar(pointer).is_some_and(|found| choices(wanted).iter().any(|choice| equal(choice, found)))
        })
    }
}

fn choices(wanted: &Value) -> &[Value] {
    wanted.as_array().map_or(std::slice::from_ref(wanted), Vec::as_slice)
}

/// JSON has one kind of number, so 1.0 equals 1. Two integers are compared exactly.
fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            left.as_f64() == right.as_f64()
        }
        _ => left == right,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn patterns() {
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
    fn filters() {
        let data = r#"{"n":1.0,"big":9007199254740993,"tag":"\u0061","none":null,"odd":"\ud83d"}"#;
        for (filter, wanted) in [
            (json!({"/n": 1, "/tag": ["b", "a"], "/none": null}), true),
            (json!({"/big": 9007199254740993u64}), true),
            (json!({"/big": 9007199254740992u64}), false),
            (json!({"/n": "1"}), false),
            (json!({"/missing": null}), false),
            (json!({"/n": 1, "/odd": "x"}), false),
        ] {
            let parsed: Filter = serde_json::from_value(filter.clone()).unwrap();
            assert_eq!(parsed.matches(&mut Lookups::new(data)), wanted, "{filter}");
        }
    }
}
