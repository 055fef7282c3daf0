//! The API reference is made from the OpenAPI document. `UPDATE_DOCS=1 cargo test docs` rewrites it.

use hooklite::operations::openapi;

use crate::support::*;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/api.md");
const MARK: &str = "<!-- The rest is generated from the OpenAPI document: UPDATE_DOCS=1 cargo test docs -->\n";

fn members(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

fn one_line(description: &Value) -> String {
    description.as_str().unwrap_or_default().replace('\n', " ")
}

fn type_of(schema: &Value) -> String {
    let schema = schema["anyOf"].get(0).unwrap_or(schema);
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        return format!("[{name}](#{})", name.to_lowercase());
    }
    let constants = schema["oneOf"].as_array().into_iter().flatten().map(|choice| &choice["const"]);
    let choices: Vec<_> =
        schema["enum"].as_array().into_iter().flatten().chain(constants).filter_map(Value::as_str).collect();
    match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
        _ if !choices.is_empty() => format!("`{}`", choices.join("`, `")),
        _ if schema["format"] == "date-time" => "time".into(),
        Some("array") => {
            format!("list of {}", type_of(&schema["items"]).replace("object", "objects").replace("string", "strings"))
        }
        other => other.unwrap_or("any JSON").into(),
    }
}

fn table(schema: &Value, marks_required: bool) -> String {
    let row = |(name, member): (&String, &Value)| {
        let is_required =
            marks_required && schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        format!(
            "| `{name}`{} | {} | {} |\n",
            if is_required { " \\*" } else { "" },
            type_of(member),
            one_line(&member["description"])
        )
    };
    format!(
        "| Member | Type | |\n|---|---|---|\n{}",
        members(schema)
            .filter(|(name, _)| !marks_required || !["limit", "after"].contains(&name.as_str()))
            .map(row)
            .collect::<String>()
    )
}

fn reference() -> String {
    let (document, mut text) =
        (openapi::document(), "\n## Operations\n\nA member marked \\* is required.\n".to_owned());
    for operation in document["paths"].as_object().unwrap().values().filter_map(|path| path.get("post")) {
        let [input, output] = [&operation["requestBody"], &operation["responses"]["200"]]
            .map(|body| &body["content"]["application/json"]["schema"]);
        let paged = if input["properties"].get("limit").is_some() { "a page of " } else { "a list of " };
        let result = output["properties"]
            .get("items")
            .map_or_else(|| type_of(output), |list| format!("{paged}{}", type_of(&list["items"])));
        text += &format!(
            "\n### {}\n\n{}. {} Returns {result}.\n",
            operation["operationId"].text(),
            operation["summary"].text(),
            operation["description"].text()
        );
        if members(input).any(|(name, _)| name != "limit" && name != "after") {
            text += &format!("\n{}", table(input, true));
        }
    }
    text += "\n## Results\n";
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        text += &format!(
            "\n### {name}\n\n{}",
            if schema["type"] == "object" { table(schema, false) } else { format!("One of {}.\n", type_of(schema)) }
        );
    }
    text
}

#[test]
fn the_api_reference_is_current() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let wanted = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, reference());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, &wanted).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == wanted, "run UPDATE_DOCS=1 cargo test docs");
}
