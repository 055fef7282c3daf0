//! Finding a template's mistakes when it is saved, rather than when an event meets them.

use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value};

use super::values::{self, VARIABLES};
use super::{NAME, check_body, compile, describe, on_large_stack, run};
use crate::model::{Event, EventId, Payload, Template, TenantId, Time, Yield};
use crate::{Code, Result};

const MAX_BODY_TEMPLATE_BYTES: usize = 32 << 10;
const MAX_SUMMARY_BYTES: usize = 4 << 10;
/// A loop over `data` may yield JSON only if it has a member, or only if it has none.
const SAMPLE_DATA: [&str; 2] = ["{}", r#"{"name": "value"}"#];
const DEPENDS_ON_DATA: [ErrorKind; 3] =
    [ErrorKind::UndefinedError, ErrorKind::InvalidOperation, ErrorKind::CannotUnpack];

impl Template {
    /// A template as someone has typed it or saved it in a file, checked.
    pub fn parse(given: &str, yields: Yield) -> Result<Self> {
        let source = given.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
        let limit = if yields == Yield::Json { MAX_BODY_TEMPLATE_BYTES } else { MAX_SUMMARY_BYTES };
        if source.len() > limit {
            return Err(Code::TooLarge.error(format_args!("the limit is {} KiB; shorten it", limit >> 10)));
        }
        if source.is_empty() {
            return Err(Code::Invalid.error("it is empty; write a template, or leave it out"));
        }
        on_large_stack(|| check(&source, yields))??;
        Ok(Self::new(&source))
    }

    /// Whether this summary renders for an event with this `data`.
    pub fn try_summary(&self, data: &Payload) -> Result<()> {
        self.render(Yield::Text, &sample(data.as_str())).map(drop)
    }
}

fn check(source: &str, yields: Yield) -> Result<()> {
    let mut environment = compile(source, yields).map_err(|error| describe(&error))?;
    check_filters(&environment, source, yields)?;
    if yields == Yield::Json {
        check_blocks(source)?;
    }
    let variables = environment.get_template(NAME).map_err(|error| describe(&error))?.undeclared_variables(false);
    // MiniJinja also lists a variable that is set inside an `if`.
    let is_known = |name: &str| {
        VARIABLES.contains(&name) || environment.globals().any(|(global, _)| global == name) || is_set_in(source, name)
    };
    if let Some(unknown) = variables.iter().filter(|name| !is_known(name)).min() {
        let known = VARIABLES.join(", ");
        return Err(Code::Invalid.error(format_args!("`{unknown:.64}` is unknown; a template can use {known}")));
    }

    // The samples lack the members that real data has. A string in their place is valid as a name and as a value,
    // and shows up quotes around a `{{ value }}`.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.set_formatter(move |out, state, value| match value.is_undefined() {
        true => values::write(out, state, &Value::from(""), yields),
        false => values::write(out, state, value, yields),
    });
    let [first, second] = SAMPLE_DATA.map(sample);
    let trial = |event| try_sample(&environment, yields, event, source.contains("data"));
    trial(&first).or_else(|error| trial(&second).map_err(|_| error))
}

/// MiniJinja looks for a filter only when it comes to it, which a sample may never do. So each unknown word after
/// a `|` is spoilt: in plain text that does no harm, and in a tag it is a syntax error.
fn check_filters(environment: &Environment<'_>, source: &str, yields: Yield) -> Result<()> {
    let is_filter = |word: &str| environment.empty_state().perform_test("filter", &[word.into()]).unwrap_or(false);
    let mut spoilt = source.to_owned();
    for (bar, _) in source.match_indices('|') {
        let word = word_at(source[bar + 1..].trim_start());
        if !word.is_empty() && !is_filter(word) {
            let start = word.as_ptr().addr() - source.as_ptr().addr();
            spoilt.replace_range(start..=start, "?");
        }
    }
    let Err(error) = compile(&spoilt, yields) else { return Ok(()) };
    let word = error.range().and_then(|range| source.get(range.start..)).map(word_at).unwrap_or_default();
    Err(Code::Invalid.error(format_args!("line {}: the filter `{word:.64}` is unknown", error.line().unwrap_or(1))))
}

/// What such a block captures would be written as JSON twice: each value in it, and then the whole.
fn check_blocks(source: &str) -> Result<()> {
    match tags(source)
        .map(word_at)
        .find(|name| matches!(*name, "endset" | "endfilter"))
        .and_then(|name| name.strip_prefix("end"))
    {
        Some(block) => Err(Code::Invalid.error(format_args!(
            "a body cannot have a `{block}` block; write `{{% set name = value %}}`, and join text with `~`"
        ))),
        None => Ok(()),
    }
}

fn is_set_in(source: &str, name: &str) -> bool {
    let assignments = tags(source).filter(|tag| word_at(tag) == "set");
    let targets = assignments.filter_map(|tag| tag.split(['=', '%', '|']).next());
    targets.flat_map(|target| target.split(is_outside_word)).any(|word| word == name)
}

/// The text after each `{%`, from the tag's name on.
fn tags(source: &str) -> impl Iterator<Item = &str> {
    source.split("{%").skip(1).map(|tag| tag.trim_start_matches(['-', '+']).trim_start())
}

fn is_outside_word(c: char) -> bool {
    !c.is_ascii_alphanumeric() && c != '_'
}

fn word_at(text: &str) -> &str {
    &text[..text.find(is_outside_word).unwrap_or(text.len())]
}

/// Fails only for what would go wrong with real events too.
fn try_sample(environment: &Environment<'_>, yields: Yield, event: &Event, uses_data: bool) -> Result<()> {
    match run(environment, event)? {
        // A template with a branch for each type has none for the sample's.
        Ok(output) if yields == Yield::Text || output.trim().is_empty() => Ok(()),
        Ok(output) => check_body(&output, event),
        Err(error) if uses_data && DEPENDS_ON_DATA.contains(&error.kind()) => Ok(()),
        Err(error) => Err(describe(&error)),
    }
}

pub(super) fn sample(data: &str) -> Event {
    let tenant = TenantId::try_from("1".to_owned()).ok();
    Event {
        id: EventId([0; 16]),
        kind: "sample.event".to_owned(),
        project_id: tenant.clone(),
        workspace_id: tenant,
        subject: Some("1".to_owned()),
        api_version: Event::DEFAULT_API_VERSION.to_owned(),
        occurred_at: Time::default().to_string(),
        created_at: Time::default(),
        erased_at: None,
        data: Payload::trusted(data.to_owned()),
    }
}
