//! Rendering body templates and summaries with MiniJinja, in bounded time and memory.
//!
//! The bound is fuel, not a clock, so an event that has rendered once renders again, to the same bytes.

mod check;
#[cfg(test)]
mod tests;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use minijinja::value::Rest;
use minijinja::{AutoEscape, Environment, ErrorKind, HtmlEscape, State, Value, filters};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use values::{to_json, to_text};

use super::chat;
use crate::error::Context;
use crate::model::{Event, Template, Yield};
use crate::{Code, Error, Result};

const NAME: &str = "template";
/// A unit of fuel is one instruction, or 64 bytes of memory. Every worker may use this much at once.
const LIGHT_FUEL: u64 = 5_000;
const LIGHT_DATA_BYTES: usize = 16 << 10;
/// What needs more takes turns, so that it cannot use more than one core and about 32 MiB.
const HEAVY_FUEL: u64 = 500_000;
static HEAVY_TURN: Mutex<()> = Mutex::new(());
const TURN_PATIENCE: Duration = Duration::from_secs(10);
/// MiniJinja recurses as deep as an expression is long, and as a value is nested.
const LARGE_STACK_BYTES: usize = 64 << 20;
const LIGHT_NESTING: usize = 200;
/// A body may be this long, and so many times as long as `data` besides.
const BODY_BYTES: usize = 256 << 10;
const BODY_BYTES_PER_DATA_BYTE: usize = 3;

type Escape = fn(&str) -> String;
/// MiniJinja's own `escape` marks its result as ready to write, which a body takes for JSON.
const ESCAPES: [(&str, Escape); 4] = [
    ("slack", chat::escape_for_slack),
    ("discord", chat::escape_for_discord),
    ("escape", escape_for_html),
    ("e", escape_for_html),
];

fn escape_for_html(text: &str) -> String {
    HtmlEscape(text).to_string()
}

impl Template {
    /// The error is `Invalid` if the template fails on this event, as it always will.
    pub(super) fn render(&self, yields: Yield, event: &Event) -> Result<String> {
        let environment = self.environment(yields)?;
        let output = run(environment, event)?.map_err(|error| describe(&error))?;
        if yields == Yield::Json {
            check_body(&output, event)?;
        }
        Ok(output)
    }

    fn environment(&self, yields: Yield) -> Result<&Environment<'static>> {
        if let Some(environment) = self.compiled(yields).get() {
            return Ok(environment);
        }
        let environment = on_large_stack(|| compile(self.source(), yields))?.map_err(|error| describe(&error))?;
        Ok(self.compiled(yields).get_or_init(|| Box::new(environment)))
    }
}

fn compile(source: &str, yields: Yield) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_debug(false);
    environment.set_fuel(Some(if is_shallow(source) { LIGHT_FUEL } else { HEAVY_FUEL }));
    // Our formatter writes the JSON. MiniJinja's escaping would also quote the operands of `~`.
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_formatter(move |out, state, value| values::write(out, state, value, yields));
    // MiniJinja's own would round numbers, and pay for a list's text only once all of it is in memory.
    environment.add_filter("tojson", |state: &State<'_, '_>, value: &Value| {
        to_json(state, value).map(Value::from_safe_string)
    });
    environment.add_filter("string", to_text);
    environment.add_filter("join", values::join);
    // MiniJinja's own takes null for a value.
    for name in ["default", "d"] {
        environment.add_filter(name, |value: Value, other: Option<Value>, if_empty: Option<bool>| {
            let is_missing = value.is_undefined() || value.is_none() || (if_empty == Some(true) && !value.is_true());
            if is_missing { other.unwrap_or_else(|| "".into()) } else { value }
        });
    }
    // MiniJinja's own would spell null as `None`.
    for (name, filter) in [
        ("upper", Value::from_function(filters::upper)),
        ("lower", Value::from_function(filters::lower)),
        ("title", Value::from_function(filters::title)),
        ("capitalize", Value::from_function(filters::capitalize)),
        ("trim", Value::from_function(filters::trim)),
    ] {
        environment.add_filter(name, move |state: &mut State<'_, '_>, value: Value, others: Rest<Value>| {
            let text = to_text(state, &value)?;
            // What `tojson` has made is marked as ready to write. Only a plain `trim` leaves it the same JSON.
            let stays_json = value.is_safe() && name == "trim" && others.is_empty();
            let text = if stays_json { value } else { text.into() };
            filter.call(state, &[&[text], &others[..]].concat())
        });
    }
    environment.remove_filter("pprint");
    // It would let data write JSON of its own.
    environment.remove_filter("safe");
    for (name, escape) in ESCAPES {
        environment.add_filter(name, move |state: &State<'_, '_>, value: &Value| {
            to_text(state, value).map(|text| escape(&text))
        });
    }
    // A namespace can be made to hold itself, and would then never be freed.
    environment.remove_global("namespace");
    environment.remove_global("debug");
    environment.add_template_owned(NAME, source.to_owned())?;
    Ok(environment)
}

/// Whether it has too few brackets and filters to nest a value deeper than a worker's stack allows.
fn is_shallow(source: &str) -> bool {
    let tags = 2 * source.matches("{{").count() + source.matches("{%").count();
    let nesting = source.matches(['[', '(', '{', '|']).count().saturating_sub(tags);
    nesting <= LIGHT_NESTING && !source.contains("recursive")
}

/// The outer error is ours, and the inner one the template's.
fn run(environment: &Environment<'_>, event: &Event) -> Result<Result<String, minijinja::Error>> {
    let render = |environment: &Environment<'_>| environment.get_template(NAME)?.render(values::of_event(event));
    if environment.fuel() == Some(LIGHT_FUEL) && event.data.as_str().len() <= LIGHT_DATA_BYTES {
        match catch_unwind(AssertUnwindSafe(|| render(environment))).map_err(|_| panicked())? {
            Err(error) if error.kind() == ErrorKind::OutOfFuel => {}
            result => return Ok(result),
        }
    }
    let mut heavy = environment.clone();
    heavy.set_fuel(Some(HEAVY_FUEL));
    let turn = HEAVY_TURN.try_lock_for(TURN_PATIENCE);
    let _turn = turn.ok_or_else(|| Code::Unavailable.error("too many large templates are being rendered"))?;
    on_large_stack(|| render(&heavy))
}

pub(super) fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().name("template".into()).stack_size(LARGE_STACK_BYTES);
        builder.spawn_scoped(scope, work).context("cannot start a thread")?.join().map_err(|_| panicked())
    })
}

fn panicked() -> Error {
    Code::Invalid.error("the library that reads it failed; write it another way")
}

fn check_body(body: &str, event: &Event) -> Result<()> {
    let limit = BODY_BYTES + BODY_BYTES_PER_DATA_BYTE * event.data.as_str().len();
    if body.len() > limit {
        let length = body.len();
        return Err(Code::Invalid.error(format_args!(
            "it yields {length} bytes, and the limit is 256 KiB more than three times the size of `data`"
        )));
    }
    serde_json::from_str::<IgnoredAny>(body).map(drop).map_err(|error| {
        Code::Invalid.error(format_args!(
            "what it yields is not JSON ({error}); each {{{{ value }}}} is written as JSON, so it needs no quotes"
        ))
    })
}

fn describe(error: &minijinja::Error) -> Error {
    let problem = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it takes more than 500,000 steps, or 32 MiB of memory".to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail:.200}"),
        (kind, None) => kind.to_string(),
    };
    match error.line() {
        Some(line) => Code::Invalid.error(format_args!("line {line}: {problem}")),
        None => Code::Invalid.error(problem),
    }
}

/// Whether the error of a rendering is the template's doing, so that trying again will not help.
pub fn is_render_failure(error: &Error) -> bool {
    error.code == Code::Invalid
}
