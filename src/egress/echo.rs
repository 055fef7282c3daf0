//! Error pages often repeat the request's headers, and people who may not know the credentials can read them.

use std::collections::HashSet;

use super::Answer;

/// So many bytes in a row from anywhere in a credential are taken for it. That also finds one that the body
/// cuts off, wraps or escapes in part.
const RECOGNISED_BYTES: usize = 8;
const SCHEMES: [&[u8]; 2] = [b"basic ", b"bearer "];

/// Puts asterisks where the body or the location repeats a header's value. A success loses its body instead.
pub fn hide<'a>(header_values: impl IntoIterator<Item = &'a [u8]>, answer: &mut Answer) {
    if (200..300).contains(&answer.status) {
        // Nobody reads the body of a success, so it is not worth searching.
        return answer.body.clear();
    }
    let credentials = header_values.into_iter().map(without_scheme);
    let spellings: Vec<_> =
        credentials.flat_map(|text| [text.to_vec(), with_escaped_slashes(text), as_in_query(text)]).collect();
    let pieces: HashSet<_> = spellings.iter().flat_map(|text| text.windows(RECOGNISED_BYTES)).collect();
    answer.body = masked(&answer.body, &pieces);
    if let Some(location) = &mut answer.location {
        let rest = location.split_off(scheme_length(location));
        location.push_str(&String::from_utf8_lossy(&masked(rest.as_bytes(), &pieces)));
    }
}

/// A header that holds a URL must not hide every location's `https://`.
fn scheme_length(location: &str) -> usize {
    ["https://", "http://"].into_iter().find(|scheme| location.starts_with(scheme)).map_or(0, str::len)
}

fn masked(text: &[u8], pieces: &HashSet<&[u8]>) -> Vec<u8> {
    let mut masked = text.to_vec();
    for (start, piece) in text.windows(RECOGNISED_BYTES).enumerate() {
        if pieces.contains(piece) {
            masked[start..start + RECOGNISED_BYTES].fill(b'*');
        }
    }
    masked
}

/// The scheme is no secret, and helps whoever reads the answer. It stays if the rest is too short to recognise.
fn without_scheme(value: &[u8]) -> &[u8] {
    let after = |scheme: &[u8]| {
        let (start, rest) = value.split_at_checked(scheme.len())?;
        (start.eq_ignore_ascii_case(scheme) && rest.len() >= RECOGNISED_BYTES).then_some(rest)
    };
    SCHEMES.into_iter().find_map(after).unwrap_or(value)
}

/// As PHP writes JSON.
fn with_escaped_slashes(text: &[u8]) -> Vec<u8> {
    text.split(|byte| *byte == b'/').collect::<Vec<_>>().join(&b"\\/"[..])
}

fn as_in_query(text: &[u8]) -> Vec<u8> {
    url::form_urlencoded::byte_serialize(text).collect::<String>().into_bytes()
}
