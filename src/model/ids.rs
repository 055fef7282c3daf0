//! Typed, prefixed ids.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use sha2::{Digest, Sha256};

use super::text::{hides_characters, trim_pasted};
use super::{SteadyTime, Time, inline_schema, text_form};

/// The key of every row: the steady time of its making in microseconds, raised if need be to stay
/// above the one before. So rows sort in the order of their making, and a restore reuses no id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(pub i64);

impl Serial {
    pub const MIN: Self = Self(0);
    pub const MAX: Self = Self(i64::MAX);

    /// The lowest serial that can be made at `time`.
    pub fn at(time: SteadyTime) -> Self {
        Self(time.0.saturating_mul(1000))
    }

    pub fn made_at(self) -> SteadyTime {
        SteadyTime(self.0 / 1000)
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:014x}", self.0)
    }
}

impl FromStr for Serial {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = i64::from_str_radix(text, 16).ok().filter(|number| *number >= 0);
        number.map(Self).ok_or("give the `next` of the page before")
    }
}

text_form!(Serial, {"type": "string"});

macro_rules! prefixed_id {
    ($name:ident, $prefix:literal) => {
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Serial);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        }

        impl FromStr for $name {
            type Err = std::convert::Infallible;

            /// Ids are opaque to callers, so text of another form is an id that names nothing.
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Ok(Self(text.strip_prefix($prefix).and_then(|serial| serial.parse().ok()).unwrap_or(Serial::MIN)))
            }
        }

        text_form!($name, {"type": "string"});
    };
}

prefixed_id!(EndpointId, "ep_");
prefixed_id!(DeliveryId, "dlv_");
prefixed_id!(KeyId, "key_");

/// What receivers deduplicate by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EventId(pub [u8; 16]);

impl EventId {
    /// Begins with the event's serial, so that it needs no index.
    pub fn fresh(serial: Serial) -> Self {
        Self(((serial.0 as u128) << 64 | u128::from(rand::random::<u64>())).to_be_bytes())
    }

    /// The same for the same parts in any database, so that it survives a restore.
    pub fn derived(parts: &[Option<&str>]) -> Self {
        Self(digest(parts))
    }

    /// The same for an outbox row. Ids that come in order share pages of their index, so it begins with the
    /// row's time, and then with its block of 256 rows, since the rows of one statement all have the same time.
    pub fn of_row(time: Time, row: i64, parts: &[Option<&str>]) -> Self {
        let order = (time.0 as u128) << 16 | u128::from((row >> 8) as u16);
        Self((order << 64 | u128::from_be_bytes(digest(parts)) >> 64).to_be_bytes())
    }

    /// Where the event is, if its id is a fresh one.
    pub fn serial(self) -> Serial {
        Serial((u128::from_be_bytes(self.0) >> 64) as i64)
    }
}

pub fn digest(parts: &[Option<&str>]) -> [u8; 16] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.map_or(u64::MAX, |text| text.len() as u64).to_be_bytes());
        hash.update(part.unwrap_or_default());
    }
    *hash.finalize().first_chunk().expect("SHA-256 has 32 bytes")
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "evt_{:032x}", u128::from_be_bytes(self.0))
    }
}

impl FromStr for EventId {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.strip_prefix("evt_").and_then(|digits| u128::from_str_radix(digits, 16).ok());
        Ok(Self(number.unwrap_or_default().to_be_bytes()))
    }
}

text_form!(EventId, {"type": "string"});

/// The application's own id for a project, a workspace or one of its users.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize)]
pub struct TenantId(String);

impl TenantId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The id that was meant, if this one has spaces or invisible characters around it.
    pub fn trimmed(&self) -> Option<Self> {
        let trimmed = trim_pasted(&self.0);
        (trimmed.len() != self.0.len() && !trimmed.is_empty()).then(|| Self(trimmed.to_owned()))
    }

    pub fn into_trimmed(self) -> Self {
        self.trimmed().unwrap_or(self)
    }

    /// The form in which a new project or workspace gets this id.
    pub fn for_creation(&self) -> Result<Self, &'static str> {
        match trim_pasted(&self.0) {
            "" => Err("it holds only spaces or invisible characters; give an id"),
            trimmed if hides_characters(trimmed) => Err("it holds a line break or an invisible character; remove that"),
            trimmed => Ok(Self(trimmed.to_owned())),
        }
    }
}

impl TryFrom<String> for TenantId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if (1..=128).contains(&text.chars().count()) { Ok(Self(text)) } else { Err("give 1 to 128 characters") }
    }
}

impl fmt::Display for TenantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for TenantId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        text_or_integer(deserializer)?.try_into().map_err(de::Error::custom)
    }
}

inline_schema!(TenantId, {"type": ["string", "integer"], "minLength": 1, "maxLength": 128});

/// Applications' ids are often row numbers; those are read as text.
pub(super) fn text_or_integer<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    struct TextOrInteger;

    impl Visitor<'_> for TextOrInteger {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("text or an integer")
        }

        fn visit_str<E>(self, text: &str) -> Result<String, E> {
            Ok(text.to_owned())
        }

        fn visit_i64<E>(self, number: i64) -> Result<String, E> {
            Ok(number.to_string())
        }

        fn visit_u64<E>(self, number: u64) -> Result<String, E> {
            Ok(number.to_string())
        }
    }

    deserializer.deserialize_any(TextOrInteger)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_one_statement_get_ids_in_the_order_of_their_blocks() {
        let id = |time, row: i64| EventId::of_row(Time(time), row, &[Some(&row.to_string())]).0;
        for row in 0..5000 {
            assert_ne!(id(7, row), id(7, row + 1));
            assert!(id(7, row) < id(7, row + 256));
            assert!(id(7, i64::MAX - row) < id(8, row));
        }
    }
}
