//! Looks into published JSON without rewriting a byte of it.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

pub struct Member<'a> {
    /// The name, decoded. Empty if it holds a lone surrogate, which no name that we look for does.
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
                    name: serde_json::from_str(name.get()).unwrap_or_default(),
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

/// The value at an RFC 6901 pointer.
pub fn point<'a>(json: &'a str, pointer: &str) -> Option<&'a str> {
    pointer.split('/').skip(1).try_fold(json, |value, step| {
        if value.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(value).ok()?;
            items.get(step.parse::<usize>().ok()?).map(|item| item.get())
        } else {
            find(&members(value)?, &step.replace("~1", "/").replace("~0", "~"))
        }
    })
}

/// Whether valid JSON nests arrays and objects more than `limit` deep.
pub fn deeper_than(json: &str, limit: usize) -> bool {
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
        assert_eq!(point(json, "/a~1b/m~0n/0"), Some("10"));
        assert_eq!(point(json, "/a~1b/m~0n/1/"), Some("true"));
        assert_eq!(point(json, ""), Some(json));
        assert_eq!(point(json, "/a~1b/m~0n/2"), None);
    }

    #[test]
    fn depth_ignores_brackets_in_strings() {
        assert!(!deeper_than(r#"[["[[[\"[[\\"],[]]"#, 2));
        assert!(deeper_than(r#"[["\\",[]]]"#, 2));
    }
}
