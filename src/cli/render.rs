//! Answers as tables for people. They are read as text, since a payload need not fit a parser's limits.

use comfy_table::Table;
use serde_json::value::RawValue;

use crate::model::json::{self, Member};

/// Too long or too rarely wanted for a row of a list. `get` and `--json` show them.
const DETAILS: [&str; 23] = [
    "algorithm",
    "apiVersion",
    "data",
    "deliveredAt",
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
    "ordered",
    "plainUrl",
    "publicKey",
    "rateLimit",
    "recentSuccesses",
    "resourceUrl",
    "retryAfter",
    "scheme",
    "updatedAt",
];
const CELL_CHARACTERS: usize = 120;

/// Users' text must not move the cursor, change colours or reorder the line.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| {
        c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
    };
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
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

fn list(rows: &[&str]) -> String {
    let rows: Vec<Vec<Member<'_>>> = rows.iter().filter_map(|row| json::members(row)).collect();
    let mut names: Vec<&str> = Vec::new();
    for member in rows.iter().flatten().filter(|member| !DETAILS.contains(&member.name.as_str())) {
        if !names.contains(&member.name.as_str()) && !cell(member.value).is_empty() {
            names.push(&member.name);
        }
    }
    let mut table = Table::new();
    table.set_header(names.iter().map(|name| heading(name).to_uppercase()));
    for row in &rows {
        table.add_row(names.iter().map(|name| match cell(json::find(row, name).unwrap_or("null")) {
            text if text.is_empty() => "-".to_owned(),
            text if text.chars().count() > CELL_CHARACTERS && *name != "text" => {
                text.chars().take(CELL_CHARACTERS).chain(['…']).collect()
            }
            text => text,
        }));
    }
    plain(&mut table)
}

pub fn answer(json: &str) -> String {
    let members = json::members(json).unwrap_or_default();
    if let Some(rows) = json::find(&members, "items").and_then(items) {
        let more =
            json::find(&members, "next").map(|next| format!("There are more: add --all, or --after {}\n", cell(next)));
        return if rows.is_empty() { "Nothing to show.\n".to_owned() } else { list(&rows) + &more.unwrap_or_default() };
    }
    let width = members.iter().map(|member| heading(&member.name).len()).max().unwrap_or(0);
    let (mut fields, mut lists) = (String::new(), String::new());
    for Member { name, value, .. } in &members {
        match items(value).filter(|rows| name == "history" && !rows.is_empty()) {
            Some(rows) => lists += &format!("\n{}", list(&rows)),
            None if name == "data" || name == "example" => fields += &format!("{name:width$}  {}\n", printable(value)),
            None if cell(value).is_empty() => {}
            None => fields += &format!("{:width$}  {}\n", heading(name), cell(value)),
        }
    }
    fields + &lists
}
