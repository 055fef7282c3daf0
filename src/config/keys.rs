//! The list of the config's keys, made from its types. The environment and the manual both go by it.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::Config;
use super::environment::PREFIX;
use super::passwords::{FILE_SUFFIX, holds_password};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Integer,
    Switch,
    List,
}

#[derive(Clone)]
pub struct ConfigKey {
    /// Empty at the top level.
    pub section: String,
    /// Whether the section can come several times, as `[[outbox]]` can.
    pub is_repeated: bool,
    pub name: String,
    pub kind: Kind,
    pub is_required: bool,
    /// Whether it is the `_file` twin of a key that holds a password.
    pub is_password_file: bool,
    pub description: String,
}

impl ConfigKey {
    /// Its name in the environment. In a repeated section, that of the first.
    pub fn variable(&self) -> String {
        let name = match (self.section.as_str(), self.is_repeated) {
            ("", _) => self.name.clone(),
            (section, false) => format!("{section}__{}", self.name),
            (section, true) => format!("{section}__0__{}", self.name),
        };
        format!("{PREFIX}_{}", name.to_uppercase())
    }

    fn with_twin(self) -> impl Iterator<Item = Self> {
        let twin = holds_password(&self.section, &self.name).then(|| Self {
            name: format!("{}{FILE_SUFFIX}", self.name),
            is_required: false,
            is_password_file: true,
            description: format!("In place of `{}`: a file that holds it.", self.name),
            ..self.clone()
        });
        [self].into_iter().chain(twin)
    }
}

pub fn keys() -> Vec<ConfigKey> {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    keys_of("", false, settings.into_generator().root_schema_for::<Config>().as_value())
}

fn keys_of(section: &str, is_repeated: bool, schema: &Value) -> Vec<ConfigKey> {
    let mut keys = Vec::new();
    for (name, member) in schema["properties"].as_object().into_iter().flatten() {
        if member["properties"].is_object() {
            keys.extend(keys_of(name, false, member));
        } else if member["items"]["properties"].is_object() {
            keys.extend(keys_of(name, true, &member["items"]));
        } else {
            let key = ConfigKey {
                section: section.to_owned(),
                is_repeated,
                name: name.clone(),
                kind: kind_of(member),
                is_required: schema["required"].as_array().is_some_and(|names| names.contains(&json!(name))),
                is_password_file: false,
                description: member["description"].as_str().unwrap_or_default().replace('\n', " "),
            };
            keys.extend(key.with_twin());
        }
    }
    keys
}

fn kind_of(schema: &Value) -> Kind {
    // An optional key has its own type first, and then null.
    match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
        Some("integer") => Kind::Integer,
        Some("boolean") => Kind::Switch,
        Some("array") => Kind::List,
        _ => Kind::Text,
    }
}
