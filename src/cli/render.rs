//! The daemon's answers as tables for people.
//! They are read as text, since a payload need not fit a parser's limits.

use comfy_table::Table;
use serde_json::value::RawValue;

use crate::model::json::{self, Member};
use crate::model::{Attempt, Reason};

/// Too long or too rarely wanted for a row of a list. `get` and `--json` show them.
const DETAILS: &[&str] = &[
    "algorithm",
    "apiVersion",
    "auth",
    "data",
    "deliveredAt",
    "encoding",
    "example",
    "filter",
    "headers",
    "idHeader",
    "instance",
    "keepsResponses",
    "maxInFlight",
    "occurredAt",
    "onClientError",
    "onGone",
    "onNotFound",
    "ordered",
    "plainUrl",
    "publicKey",
    "rateLimit",
    "recentSuccesses",
    "renderError",
    "resourceUrl",
    "retryAfter",
    "schema",
    "scheme",
    "signaturePrefix",
    "signedContent",
    "template",
    "timestampHeader",
    "tls",
    "typeHeader",
    "updatedAt",
    "userAgent",
];
const CELL_CHARACTERS: usize = 120;

/// Users' text must not move the cursor, change colours or reorder the line.
fn steers_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    text.chars().map(|c| if steers_terminal(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// The same JSON value, with nothing in it that steers a terminal.
pub fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            // JSON has these three only between its tokens.
            '\t' | '\n' | '\r' => safe.push(' '),
            _ if steers_terminal(c) => safe += &format!("\\u{:04x}", u32::from(c)),
            _ => safe.push(c),
        }
    }
    safe
}

fn items(json: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().map(RawValue::get).collect())
}

/// Empty for null and for an empty list or object.
pub fn cell(json: &str) -> String {
    match json {
        "null" | "[]" | "{}" => String::new(),
        _ => match serde_json::from_str::<Vec<String>>(json) {
            Ok(texts) => printable(&texts.join(", ")),
            Err(_) => printable(&json::text(json).unwrap_or_else(|| json.to_owned())),
        },
    }
}

fn plain(table: &mut Table) -> String {
    table.load_style(comfy_table::presets::NOTHING).column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

fn heading(name: &str) -> String {
    super::flags::kebab(name).replace('-', " ")
}

/// An audit entry's changes, such as `url: https://a.example -> https://b.example; count: 3`.
fn changes(json: &str) -> String {
    let shown = |value| Some(cell(value)).filter(|text| !text.is_empty()).unwrap_or_else(|| "none".to_owned());
    let mut parts = Vec::new();
    for Member { name, value, .. } in json::members(json).unwrap_or_default() {
        let change = json::members(value).unwrap_or_default();
        parts.push(match (json::find(&change, "from"), json::find(&change, "to")) {
            (Some("null"), Some(to)) => format!("{}: {}", printable(&name), shown(to)),
            (Some(from), Some(to)) => format!("{}: {} -> {}", printable(&name), shown(from), shown(to)),
            _ => format!("{}: {}", printable(&name), shown(value)),
        });
    }
    parts.join("; ")
}

/// Empty if it says nothing that is worth a column.
fn list_cell(name: &str, json: &str) -> String {
    let text = cell(json);
    match (name, text.as_str()) {
        ("kind", "regular") | ("paused" | "default" | "test", "false") => String::new(),
        ("changes", _) => changes(json),
        ("text", _) => text,
        _ if text.chars().count() > CELL_CHARACTERS => text.chars().take(CELL_CHARACTERS).chain(['…']).collect(),
        _ => text,
    }
}

fn list(rows: &[&str]) -> String {
    let rows: Vec<Vec<Member<'_>>> = rows.iter().filter_map(|row| json::members(row)).collect();
    let mut names: Vec<&str> = Vec::new();
    for member in rows.iter().flatten().filter(|member| !DETAILS.contains(&member.name.as_str())) {
        if !names.contains(&member.name.as_str()) && !list_cell(&member.name, member.value).is_empty() {
            names.push(&member.name);
        }
    }
    // A column that the first row leaves empty still goes in its place.
    let first_row = rows.first().map_or(&[][..], Vec::as_slice);
    names.sort_by_key(|name| first_row.iter().position(|member| member.name == *name).unwrap_or(usize::MAX));

    let mut table = Table::new();
    table.set_header(names.iter().map(|name| heading(name).to_uppercase()));
    for row in &rows {
        let cells = names.iter().map(|name| list_cell(name, json::find(row, name).unwrap_or("null")));
        table.add_row(cells.map(|text| if text.is_empty() { "-".to_owned() } else { text }));
    }
    plain(&mut table)
}

/// What to mend after this attempt, if that is known.
fn advice(attempt: &[Member<'_>]) -> Option<String> {
    if let Some(reason) = json::find(attempt, "reason").and_then(|name| serde_json::from_str::<Reason>(name).ok()) {
        return Some(reason.advice().to_owned());
    }
    let Some(location) = json::find(attempt, "location").and_then(json::text) else {
        return Attempt::advice_for(json::find(attempt, "status")?.parse().ok()?).map(str::to_owned);
    };
    let location = printable(&location);
    Some(format!("The receiver redirects to {location} but redirects are not followed: save the final URL instead."))
}

/// A table of attempts, with each piece of advice once below it.
fn history(attempts: &[&str]) -> String {
    let mut text = format!("\n{}", list(attempts));
    let mut given = Vec::new();
    for sentence in attempts.iter().filter_map(|attempt| advice(&json::members(attempt)?)) {
        if !given.contains(&sentence) {
            text += &format!("\n{sentence}\n");
            given.push(sentence);
        }
    }
    text
}

fn page(rows: &[&str], next: Option<&str>) -> String {
    match next {
        None if rows.is_empty() => "Nothing to show.\n".to_owned(),
        Some(next) if rows.is_empty() => {
            format!("Nothing so far. To search on, add --all, or --after {}\n", cell(next))
        }
        Some(next) => format!("{}There are more: add --all, or --after {}\n", list(rows), cell(next)),
        None => list(rows),
    }
}

/// The answer of `sending.*`.
pub fn sending(json: &str) -> String {
    let members = json::members(json).unwrap_or_default();
    let member = |name| cell(json::find(&members, name).unwrap_or("null"));
    let mut text = match (member("paused").as_str(), member("pausedAt").as_str()) {
        ("true", "") => {
            "Sending is paused, since the daemon was started with --paused. Only a restart ends that.\n".to_owned()
        }
        ("true", since) => format!("Sending has been paused since {since}. Publishing goes on, and deliveries wait.\n"),
        _ => "Sending is on.\n".to_owned(),
    };
    for (what, paused) in [("Workspaces", member("pausedWorkspaces")), ("Projects", member("pausedProjects"))] {
        if !paused.is_empty() {
            text += &format!("{what} with a pause of their own: {paused}\n");
        }
    }
    text
}

pub fn answer(json: &str) -> String {
    let members = json::members(json).unwrap_or_default();
    if let Some(rows) = json::find(&members, "items").and_then(items) {
        return page(&rows, json::find(&members, "next"));
    }
    let width = members.iter().map(|member| heading(&member.name).len()).max().unwrap_or(0);
    let mut fields = String::new();
    let mut below = advice(&members).map_or_else(String::new, |sentence| format!("\n{sentence}\n"));
    if json::find(&members, "inFlight") == Some("true") {
        below +=
            "\nAn attempt is in flight, and cannot be taken back. If it succeeds, the delivery becomes delivered.\n";
    }
    for Member { name, value, .. } in &members {
        match items(value).filter(|rows| name == "history" && !rows.is_empty()) {
            Some(attempts) => below += &history(&attempts),
            None if name == "data" || name == "example" => fields += &format!("{name:width$}  {}\n", printable(value)),
            None if cell(value).is_empty() => {}
            None => fields += &format!("{:width$}  {}\n", heading(name), cell(value)),
        }
    }
    fields + &below
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_for_a_terminal_is_the_same_value_without_its_controls() {
        let json = "{\"a\":\r\n\t\"\u{9b}2J\u{202e}\u{7f}\\u001b\"}";
        let safe = printable_json(json);
        assert!(!safe.contains(steers_terminal), "{safe}");
        let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(value(&safe), value(json));
    }

    #[test]
    fn an_empty_page_with_a_next_does_not_claim_that_there_is_nothing() {
        assert!(answer(r#"{"items": [], "next": "0a"}"#).contains("--after 0a"));
    }

    #[test]
    fn a_history_gives_each_piece_of_advice_once() {
        let text = answer(
            r#"{"history": [{"reason": "refused"}, {"reason": "refused"}, {"reason": "of_a_newer_daemon"},
                {"reason": null, "location": "https://example.com/\u001b[2J"}]}"#,
        );
        assert_eq!(text.matches(Reason::Refused.advice()).count(), 1, "{text}");
        assert!(text.contains("redirects to https://example.com/") && !text.contains('\x1b'), "{text}");
    }
}
