//! Finds where a request ends, as RFC 9112 says. Pure functions of the bytes that have arrived.

use std::mem::MaybeUninit;

use httparse::Status;

use crate::operations::sizes::{self, Size};
use crate::{Code, Error, Result};

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;
/// For a chunk's size line, and for a trailer.
const MAX_LINE_BYTES: usize = 4 << 10;

/// A request's line and headers.
#[derive(Debug, PartialEq)]
pub struct Head {
    /// The lines that tiny_http gets. They leave out the body's length, and whatever would make it
    /// wait, upgrade, chunk or close.
    pub text: String,
    pub length: Length,
    pub expects_continue: bool,
    /// Whether the connection closes after the answer.
    pub is_last: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Length {
    Known(usize),
    Chunked,
}

impl Head {
    pub fn method(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }

    pub fn path(&self) -> &str {
        let target = self.text.split(' ').nth(1).unwrap_or_default();
        target.split('?').next().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.text.lines().skip(1).filter_map(|line| line.split_once(": "));
        headers.find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Drops the other headers.
    pub fn keep_only(&mut self, name: &str) {
        let request_line = self.text.split_inclusive('\n').next().unwrap_or_default();
        let mut text = String::with_capacity(self.text.capacity());
        text.push_str(request_line);
        if let Some(value) = self.header(name) {
            push_header(&mut text, name, value.as_bytes());
        }
        self.text = text;
    }
}

pub(super) fn malformed(what: &str) -> Error {
    Code::Invalid.error(format_args!("the request is not valid HTTP/1.1: {what}"))
}

fn head_too_large() -> Error {
    Code::TooLarge.error(format_args!("the limit for a request's headers is 64 KiB, in {MAX_HEADERS} lines"))
}

/// The first request in `bytes`, with its body, as a connection would read it. `None` if it is not whole.
pub fn parse_request(bytes: &[u8]) -> Result<Option<(Head, Vec<u8>)>> {
    let mut buffer = bytes.to_vec();
    let Some(head) = HeadParser::default().advance(&mut buffer)? else { return Ok(None) };
    match BodyParser::new(head.length, sizes::PUBLISH)?.advance(&mut buffer)? {
        Progress::Whole(length) => {
            buffer.truncate(length);
            Ok(Some((head, buffer)))
        }
        Progress::Lacks(_) => Ok(None),
    }
}

/// Removes the empty lines that a client may send between requests.
pub(super) fn skip_empty_lines(buffer: &mut Vec<u8>) {
    let empty = buffer.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    buffer.drain(..empty);
}

#[derive(Default)]
pub(super) struct HeadParser {
    /// This much of the buffer is known not to hold the blank line.
    scanned: usize,
}

impl HeadParser {
    /// Takes the head off the front of `buffer`, once it is whole.
    pub fn advance(&mut self, buffer: &mut Vec<u8>) -> Result<Option<Head>> {
        skip_empty_lines(buffer);
        // Parsing starts over each time, so after the first time it waits for what may be the blank line.
        let is_blank_line = |pair: &[u8]| pair == b"\n\n" || pair == b"\n\r";
        let may_be_whole = self.scanned == 0 || buffer[self.scanned..].windows(2).any(is_blank_line);
        if may_be_whole && let Some((head, bytes)) = parse_head(buffer)? {
            buffer.drain(..bytes);
            return Ok(Some(head));
        }
        if buffer.len() > MAX_HEAD_BYTES {
            return Err(head_too_large());
        }
        self.scanned = buffer.len().saturating_sub(2);
        Ok(None)
    }
}

/// The head and how many bytes it took, once it is whole.
fn parse_head(bytes: &[u8]) -> Result<Option<(Head, usize)>> {
    let mut headers = [MaybeUninit::uninit(); MAX_HEADERS];
    let mut request = httparse::Request::new(&mut []);
    let end = match request.parse_with_uninit_headers(bytes, &mut headers) {
        Ok(Status::Partial) => return Ok(None),
        Ok(Status::Complete(end @ ..=MAX_HEAD_BYTES)) => end,
        Ok(Status::Complete(_)) | Err(httparse::Error::TooManyHeaders) => return Err(head_too_large()),
        Err(error) => return Err(malformed(&error.to_string())),
    };
    let is_http_1_0 = request.version == Some(0);
    let (authority, target) = split_target(request.path.unwrap_or_default());

    let mut text = String::with_capacity(end + 32);
    text.extend([request.method.unwrap_or_default(), " "]);
    if authority.is_some() && !target.starts_with('/') {
        text.push('/');
    }
    text.extend(percent_encoding::utf8_percent_encode(target, percent_encoding::CONTROLS));
    text.push_str(" HTTP/1.1\r\n");
    if let Some(authority) = authority {
        push_header(&mut text, "Host", authority.as_bytes());
    }

    let mut length = None;
    let mut expects_continue = false;
    let mut is_last = is_http_1_0;
    for header in request.headers.iter() {
        let is = |name: &str| header.name.eq_ignore_ascii_case(name);
        if is("content-length") || is("transfer-encoding") {
            let given = parse_length(is("transfer-encoding"), header.value)?;
            if length.replace(given).is_some() {
                return Err(malformed("its length is given twice"));
            }
        } else if is("connection") {
            let mut options = header.value.split(|byte| *byte == b',');
            is_last |= options.any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"));
        } else if is("expect") {
            expects_continue = !is_http_1_0;
        } else if !(is("upgrade") || is("te") || is("host") && authority.is_some()) {
            push_header(&mut text, header.name, header.value);
        }
    }
    Ok(Some((Head { text, length: length.unwrap_or(Length::Known(0)), expects_continue, is_last }, end)))
}

/// Splits a target in absolute form, `http://host/path`, into the host and the rest.
fn split_target(target: &str) -> (Option<&str>, &str) {
    let is_http = |scheme: &str| scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https");
    match target.split_once("://") {
        Some((scheme, rest)) if is_http(scheme) => {
            let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
            (Some(authority), rest)
        }
        _ => (None, target),
    }
}

fn push_header(text: &mut String, name: &str, value: &[u8]) {
    text.extend([name, ": "]);
    match str::from_utf8(value) {
        Ok(value) if value.is_ascii() => text.push_str(value),
        // Another site's cookie may hold bytes at which tiny_http would hang up.
        _ => text.extend(value.iter().map(|&byte| if byte.is_ascii() { char::from(byte) } else { '?' })),
    }
    text.push_str("\r\n");
}

fn parse_length(is_transfer_encoding: bool, value: &[u8]) -> Result<Length> {
    let value = str::from_utf8(value.trim_ascii()).unwrap_or_default();
    let is_number = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit());
    if is_transfer_encoding && value.eq_ignore_ascii_case("chunked") {
        Ok(Length::Chunked)
    } else if !is_transfer_encoding && is_number {
        Ok(Length::Known(value.parse().unwrap_or(usize::MAX)))
    } else {
        Err(malformed("its length is not understood"))
    }
}

pub(super) enum Progress {
    /// The body is this many bytes at the front of the buffer. What follows is the next request.
    Whole(usize),
    /// At least this many more bytes must come.
    Lacks(usize),
}

pub(super) struct BodyParser {
    length: Length,
    size: Size,
    /// How many bytes of the chunks' contents have been moved together at the front of the buffer.
    joined: usize,
    in_trailers: bool,
}

impl BodyParser {
    pub fn new(length: Length, size: Size) -> Result<Self> {
        if let Length::Known(bytes) = length {
            size.check_length(bytes)?;
        }
        Ok(Self { length, size, joined: 0, in_trailers: false })
    }

    pub fn advance(&mut self, buffer: &mut Vec<u8>) -> Result<Progress> {
        match self.length {
            Length::Known(bytes) if buffer.len() >= bytes => Ok(Progress::Whole(bytes)),
            Length::Known(bytes) => Ok(Progress::Lacks(bytes - buffer.len())),
            Length::Chunked => self.join_chunks(buffer),
        }
    }

    fn join_chunks(&mut self, buffer: &mut Vec<u8>) -> Result<Progress> {
        let mut next = self.joined;
        let progress = loop {
            let Some(line) = first_line(&buffer[next..])? else { break Progress::Lacks(1) };
            if self.in_trailers {
                next += line.len();
                if line == b"\r\n" {
                    break Progress::Whole(self.joined);
                }
                continue;
            }
            let bytes = chunk_size(line)?;
            self.size.check_length(self.joined.saturating_add(bytes))?;
            let start = next + line.len();
            let end = start + bytes;
            if bytes == 0 {
                self.in_trailers = true;
                next = start;
                continue;
            }
            match buffer.get(end..end + 2) {
                None => break Progress::Lacks(end + 2 - buffer.len()),
                Some(b"\r\n") => buffer.copy_within(start..end, self.joined),
                Some(_) => return Err(malformed("a chunk is longer than its size")),
            }
            self.joined += bytes;
            next = end + 2;
        };
        buffer.drain(self.joined..next);
        Ok(progress)
    }
}

/// With its line ending.
fn first_line(bytes: &[u8]) -> Result<Option<&[u8]>> {
    match memchr::memchr(b'\n', &bytes[..bytes.len().min(MAX_LINE_BYTES)]) {
        Some(end) => Ok(Some(&bytes[..=end])),
        None if bytes.len() >= MAX_LINE_BYTES => Err(malformed("a chunk's size line or a trailer is too long")),
        None => Ok(None),
    }
}

fn chunk_size(line: &[u8]) -> Result<usize> {
    match httparse::parse_chunk_size(line) {
        Ok(Status::Complete((_, bytes))) if line[0].is_ascii_hexdigit() => Ok(bytes.try_into().unwrap_or(usize::MAX)),
        _ => Err(malformed("a chunk has no size")),
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const CHUNKED: &[u8] = b"\r\nPOST http://a:1?q HTTP/1.1\r\nHost: b\r\nTransfer-Encoding: chunked\r\n\r\n\
                             2;x=y\r\nab\r\nA\r\n0123456789\r\n0\r\nTrailer: 1\r\n\r\n";

    fn parse_in_pieces(bytes: &[u8], piece: usize) -> Result<Option<(Head, Vec<u8>)>> {
        let mut pieces = bytes.chunks(piece);
        let mut buffer = Vec::new();
        let mut parser = HeadParser::default();
        let head = loop {
            let Some(piece) = pieces.next() else { return Ok(None) };
            buffer.extend(piece);
            if let Some(head) = parser.advance(&mut buffer)? {
                break head;
            }
        };
        let mut parser = BodyParser::new(head.length, sizes::PUBLISH)?;
        loop {
            if let Progress::Whole(length) = parser.advance(&mut buffer)? {
                return Ok(Some((head, buffer[..length].to_vec())));
            }
            let Some(piece) = pieces.next() else { return Ok(None) };
            buffer.extend(piece);
        }
    }

    #[test]
    fn an_absolute_target_replaces_the_host_and_chunks_are_joined() {
        let (head, body) = parse_request(CHUNKED).unwrap().unwrap();
        assert_eq!(head.text, "POST /?q HTTP/1.1\r\nHost: a:1\r\n");
        assert_eq!(body, b"ab0123456789");
    }

    #[test]
    fn a_request_means_the_same_however_it_is_cut() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let mut bytes = CHUNKED.to_vec();
            for _ in 0..rng.random_range(0..3) {
                *bytes.choose_mut(&mut rng).unwrap() = *b"\r\n \t:;/0fF\0\xff".choose(&mut rng).unwrap();
            }
            let whole = parse_request(&bytes).ok().flatten();
            assert!(whole.as_ref().is_none_or(|(head, _)| head.text.is_ascii()));
            assert_eq!(whole, parse_in_pieces(&bytes, rng.random_range(1..20)).ok().flatten(), "{bytes:?}");
        }
    }
}
