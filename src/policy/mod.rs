//! The rules of sending, as pure functions: signatures, bodies, matching, and all that follows from an attempt.

mod chat;
mod consequences;
mod derive;
mod envelope;
mod headers;
mod json_schema;
mod matching;
mod news;
mod profile_checks;
mod retry_after;
mod secret;
mod signature;
mod template;

pub use consequences::{Circumstances, consequences, signals_overload};
pub use derive::Derivation;
pub use headers::TEST_HEADER;
pub use json_schema::check_schema;
pub use matching::{needs_payload, wants};
pub use news::{DIGEST_INTERVAL, UNFETCHED_AFTER, dead_letter_digest, failing_warning};
pub use profile_checks::check_rate_limit;
pub use retry_after::parse_retry_after;
pub use secret::{Algorithm, public_key};
pub use signature::SignatureOrder;
pub use template::is_render_failure;
