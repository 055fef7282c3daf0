//! An event as a template sees it, and how values are written back.
//!
//! `data` is parsed only as far as the template looks into it. What it writes of `data` keeps its published spelling.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, Output, State, Value};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use crate::model::{Event, TenantId, Yield, json};

pub const VARIABLES: [&str; 8] =
    ["id", "type", "timestamp", "projectId", "workspaceId", "subject", "apiVersion", "data"];
/// No template can name this variable.
const DOCUMENT: &str = "the document";
/// A double holds any number of this many digits.
const EXACT_DIGITS: usize = 15;

pub fn of_event(event: &Event) -> Value {
    let document = Arc::new(DataText { text: event.data.as_str().into(), spellings: Mutex::default() });
    let values: [Value; VARIABLES.len()] = [
        event.id.to_string().into(),
        event.kind.as_str().into(),
        event.occurred_at.as_str().into(),
        event.project_id.as_ref().map(TenantId::as_str).into(),
        event.workspace_id.as_ref().map(TenantId::as_str).into(),
        event.subject.as_deref().into(),
        event.api_version.as_str().into(),
        document.value(document.text.trim()),
    ];
    Value::from_pairs(VARIABLES.into_iter().zip(values).chain([(DOCUMENT, Value::from_dyn_object(document))]))
}

/// The text of `data`.
#[derive(Debug)]
struct DataText {
    text: Box<str>,
    /// For each double that was read, where it is spelt: `19.90`, or more digits than a double holds.
    spellings: Mutex<HashMap<u64, Range<usize>>>,
}

impl Object for DataText {}

impl DataText {
    /// `json` is one value within `self.text`.
    fn value(self: &Arc<Self>, json: &str) -> Value {
        let start = json.as_ptr().addr() - self.text.as_ptr().addr();
        let range = start..start + json.len();
        let part = |repr| Value::from_object(Part { document: self.clone(), range, repr, children: OnceLock::new() });
        match json.as_bytes().first() {
            Some(b'{') => part(ObjectRepr::Map),
            Some(b'[') => part(ObjectRepr::Seq),
            Some(b'"') => json::text(json).into(),
            Some(b't') => true.into(),
            Some(b'f') => false.into(),
            Some(b'n') | None => ().into(),
            Some(_) => self.number(start..start + json.len()).unwrap_or_else(|| part(ObjectRepr::Plain)),
        }
    }

    /// `None` if, as a number, it could not be written back with its value.
    fn number(&self, range: Range<usize>) -> Option<Value> {
        let json = &self.text[range.clone()];
        if let Ok(integer) = json.parse::<i64>() {
            return Some(integer.into());
        }
        if let Ok(integer) = json.parse::<i128>() {
            return Some(integer.into());
        }
        if !json.contains(['.', 'e', 'E']) {
            return None;
        }
        let double = json.parse::<f64>().ok().filter(|double| double.is_finite())?;
        let first = self.spellings.lock().entry(double.to_bits()).or_insert(range).clone();
        let first = &self.text[first];
        let is_exact = |json: &str| json.len() <= EXACT_DIGITS && (double.is_normal() || !json.contains(['e', 'E']));
        (first == json || (is_exact(first) && is_exact(json))).then(|| double.into())
    }

    fn spelling(&self, double: f64) -> Option<&str> {
        self.spellings.lock().get(&double.to_bits()).map(|range| &self.text[range.clone()])
    }
}

/// An object or an array of `data`, or a number that can only be copied.
#[derive(Debug)]
struct Part {
    document: Arc<DataText>,
    range: Range<usize>,
    repr: ObjectRepr,
    children: OnceLock<Value>,
}

impl Part {
    fn json(&self) -> &str {
        &self.document.text[self.range.clone()]
    }

    fn children(&self) -> &Value {
        self.children.get_or_init(|| match self.repr {
            ObjectRepr::Map => {
                let members = json::members(self.json()).unwrap_or_default();
                Value::from_pairs(members.into_iter().map(|member| (member.name, self.document.value(member.value))))
            }
            ObjectRepr::Seq => {
                let items: Vec<&RawValue> = serde_json::from_str(self.json()).unwrap_or_default();
                items.into_iter().map(|item| self.document.value(item.get())).collect()
            }
            _ => Value::UNDEFINED,
        })
    }
}

impl Object for Part {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        self.repr
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.children().as_object()?.get_value(key)
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        self.children().as_object()?.get_value_by_str(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.children().as_object().map_or(Enumerator::NonEnumerable, |children| children.enumerate())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.json())
    }
}

/// What `{{ value }}` writes: JSON in a body, and text in a summary.
pub fn write(out: &mut Output<'_>, state: &mut State<'_, '_>, value: &Value, yields: Yield) -> Result<(), Error> {
    if yields == Yield::Text || value.is_safe() {
        return Ok(out.write_str(&to_text(state, value)?)?);
    }
    write_json(out, state, value)
}

pub fn to_json(state: &State<'_, '_>, value: &Value) -> Result<String, Error> {
    let mut json = String::new();
    write_json(&mut json, state, value)?;
    Ok(json)
}

/// A string as it is, nothing for null, and else JSON.
pub fn to_text(state: &State<'_, '_>, value: &Value) -> Result<String, Error> {
    match value.as_str() {
        Some(text) => pay_for(state, text).map(|()| text.to_owned()),
        None if value.is_none() || value.is_undefined() => Ok(String::new()),
        None => to_json(state, value),
    }
}

pub fn join(state: &State<'_, '_>, list: &Value, separator: Option<&str>) -> Result<String, Error> {
    let separator = separator.unwrap_or_default();
    let texts = list.try_iter()?.map(|item| pay_for(state, separator).and_then(|()| to_text(state, &item)));
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join(separator))
}

/// A list can hold one long value many times over, so fuel is paid before each value is written.
fn pay_for(state: &State<'_, '_>, text: &str) -> Result<(), Error> {
    state.consume_fuel(1 + text.len() as u64 / 64)
}

fn write_json(out: &mut dyn Write, state: &State<'_, '_>, value: &Value) -> Result<(), Error> {
    let mut put = |json: &str| -> Result<(), Error> {
        pay_for(state, json)?;
        Ok(out.write_str(json)?)
    };
    if let Some(part) = value.downcast_object_ref::<Part>() {
        return put(part.json());
    }
    match value.kind() {
        ValueKind::Undefined | ValueKind::None => put("null"),
        ValueKind::Bool => put(if value.is_true() { "true" } else { "false" }),
        ValueKind::Number if value.is_integer() => put(&value.to_string()),
        ValueKind::Number => put(&spell(state, value.clone().try_into()?)?),
        ValueKind::String => put(&quoted(value)),
        ValueKind::Seq | ValueKind::Iterable => {
            put("[")?;
            for (index, item) in value.try_iter()?.enumerate() {
                out.write_str(if index > 0 { "," } else { "" })?;
                write_json(out, state, &item)?;
            }
            Ok(out.write_str("]")?)
        }
        ValueKind::Map => {
            put("{")?;
            for (index, key) in value.try_iter()?.enumerate() {
                out.write_str(if index > 0 { "," } else { "" })?;
                write_json(out, state, &key.to_string().into())?;
                out.write_str(":")?;
                write_json(out, state, &value.get_item(&key)?)?;
            }
            Ok(out.write_str("}")?)
        }
        _ => Err(not_json()),
    }
}

fn quoted(text: &Value) -> String {
    serde_json::to_string(&text.as_str()).expect("text can be written to memory")
}

fn spell(state: &State<'_, '_>, double: f64) -> Result<String, Error> {
    let document = state.lookup(DOCUMENT);
    match document.as_ref().and_then(|document| document.downcast_object_ref::<DataText>()?.spelling(double)) {
        Some(spelling) => Ok(spelling.to_owned()),
        None => serde_json::Number::from_f64(double).map(|number| number.to_string()).ok_or_else(not_json),
    }
}

fn not_json() -> Error {
    Error::new(ErrorKind::BadSerialization, "JSON has no such value")
}
