//! Looks into published JSON without rewriting a byte of it.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

pub struct Member<'a> {
    pub name: String,
    pub value: &'a str,
    /// The member as written, from after the comma or brace before it to the end of its value.
    pub text: &'a str,
}

/// The members of `json` in order, or `None` if it is no object.
pub fn members(json: &str) -> Option<Vec<Member<'_>>> {
    struct Members<'a>(&'a str);

    impl<'a> Visitor<'a> for Members<'a> {
        type Value = Vec<Member<'a>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let offset = |part: &RawValue| part.get().as_ptr().addr() - self.0.as_ptr().addr();
            let mut found = Vec::new();
            while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                let start = self.0[..offset(name)].trim_end().len();
                found.push(Member {
                    name: text(name.get()).unwrap_or_default(),
                    value: value.get(),
                    text: &self.0[start..offset(value) + value.get().len()],
                });
            }
            Ok(found)
        }
    }

    serde_json::Deserializer::from_str(json).deserialize_map(Members(json)).ok()
}

/// The value of the member called `name`. As in most parsers, the last of several wins.
pub fn find<'a>(members: &[Member<'a>], name: &str) -> Option<&'a str> {
    members.iter().rfind(|member| member.name == name).map(|member| member.value)
}

/// Follows RFC 6901 pointers into one payload. Each part of it is read once, however many ask.
pub struct Lookups<'a> {
    root: &'a str,
    /// By where they begin.
    parts: BTreeMap<*const u8, Part<'a>>,
}

enum Part<'a> {
    Object(BTreeMap<String, &'a str>),
    Array(Vec<&'a RawValue>),
    Scalar(Option<Value>),
}

impl<'a> Lookups<'a> {
    pub fn new(root: &'a str) -> Self {
        Self { root, parts: BTreeMap::new() }
    }

    /// `None` too for an object or an array.
    pub fn scalar(&mut self, pointer: &str) -> Option<&Value> {
        let found = pointer.split('/').skip(1).try_fold(self.root, |value, step| match self.read(value) {
            Part::Object(members) if !step.contains('~') => members.get(step).copied(),
            Part::Object(members) => members.get(&step.replace("~1", "/").replace("~0", "~")).copied(),
            Part::Array(items) => items.get(step.parse::<usize>().ok()?).map(|item| item.get()),
            Part::Scalar(_) => None,
        })?;
        match self.read(found) {
            Part::Scalar(value) => value.as_ref(),
            _ => None,
        }
    }

    fn read(&mut self, json: &'a str) -> &Part<'a> {
        self.parts.entry(json.as_ptr()).or_insert_with(|| match json.as_bytes().first() {
            Some(b'{') => {
                Part::Object(members(json).into_iter().flatten().map(|member| (member.name, member.value)).collect())
            }
            Some(b'[') => Part::Array(serde_json::from_str(json).unwrap_or_default()),
            _ => Part::Scalar(serde_json::from_str(json).ok()),
        })
    }
}

/// The text of a JSON string, with any lone surrogate replaced. `None` for another value.
pub fn text(json: &str) -> Option<String> {
    struct Lossy;

    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }

    serde_json::Deserializer::from_str(json).deserialize_bytes(Lossy).ok()
}

/// Whether valid JSON nests arrays and objects more than `limit` deep.
pub fn deeper_than(json: &str, limit: usize) -> bool {
    if memchr::memchr2_iter(b'[', b'{', json.as_bytes()).nth(limit).is_none() {
        return false;
    }
    let mut bytes = json.bytes();
    let mut depth = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while let Some(inside) = bytes.find(|byte| matches!(byte, b'"' | b'\\')) {
                    if inside == b'"' {
                        break;
                    }
                    bytes.next();
                }
            }
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_keep_their_spelling() {
        let found = members(r#"{ "\u0061" : 1.10,  "\ud83d":[ 1 ] }"#).unwrap();
        assert_eq!((found[0].name.as_str(), found[0].value, found[0].text), ("a", "1.10", r#" "\u0061" : 1.10"#));
        assert_eq!(found[1].text, r#"  "\ud83d":[ 1 ]"#);
        assert!(members("[1]").is_none());
    }

    #[test]
    fn pointers_follow_rfc_6901() {
        let json = r#"{"a/b":{"m~n":[10,{"":true}]},"bad":"\ud83d"}"#;
        let mut payload = Lookups::new(json);
        assert_eq!(payload.scalar("/a~1b/m~0n/0"), Some(&10.into()));
        assert_eq!(payload.scalar("/a~1b/m~0n/1/"), Some(&true.into()));
        for pointer in ["", "/a~1b/m~0n/2", "/bad", "/a~1b/m~0n/0/0"] {
            assert_eq!(payload.scalar(pointer), None, "{pointer}");
        }
        assert!(text(r#""a\ud83d""#).unwrap().starts_with("a\u{fffd}"));
    }

    #[test]
    fn depth_ignores_brackets_in_strings() {
        assert!(!deeper_than(r#"[["[[[\"[[\\"],[]]"#, 2));
        assert!(deeper_than(r#"[["\\",[]]]"#, 2));
    }
}
