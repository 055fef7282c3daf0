//! Finding where a request ends, within the limits.

use std::ops::Range;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use super::budget::Share;
use crate::{Code, Error};

pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_HEADERS: usize = 256;
const READ_BYTES: usize = 4 << 10;
/// The most room that is made for bytes which are only promised.
const EAGER_BYTES: usize = 128 << 10;
/// How long a request may take to arrive, from its first byte.
const HEAD_TIME: Duration = Duration::from_secs(10);
const REQUEST_TIME: Duration = Duration::from_secs(30);

/// Why no request came.
pub enum Stop {
    Closed,
    Refused(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

fn malformed(what: &str) -> Stop {
    Code::Invalid.error(format_args!("the request is not valid HTTP/1.1: {what}")).into()
}

fn head_too_large() -> Stop {
    Code::TooLarge.error(format_args!("the limit for a request's headers is 64 KiB, in {MAX_HEADERS} lines")).into()
}

fn check_body_size(bytes: usize) -> Result<usize, Stop> {
    match bytes {
        ..=MAX_BODY_BYTES => Ok(bytes),
        _ => Err(Code::TooLarge.error("the limit for a request is 8 MiB; send less at once").into()),
    }
}

/// A whole request. Its head is written anew, without its blank line and without what would make
/// tiny_http read a body, wait, upgrade or chunk.
pub struct Framed {
    pub head: String,
    pub body: Vec<u8>,
    pub is_last: bool,
    /// Where the first such header's value is in `head`.
    authorization: Option<Range<usize>>,
}

impl Framed {
    pub fn method_and_target(&self) -> (&str, &str) {
        let mut words = self.head.split(' ');
        (words.next().unwrap_or_default(), words.next().unwrap_or_default())
    }

    pub fn authorization(&self) -> Option<&str> {
        self.head.get(self.authorization.clone()?)
    }
}

struct Head {
    /// Still without its body.
    framed: Framed,
    length: Length,
    expects_continue: bool,
}

enum Length {
    Known(usize),
    Chunked,
}

pub struct Client {
    pub stream: TcpStream,
    pub buffer: Vec<u8>,
    pub share: Share,
}

impl Client {
    /// Waits for the first byte of a request.
    pub async fn await_request(&mut self, idle_time: Duration) -> bool {
        !self.buffer.is_empty() || self.fill(Instant::now() + idle_time, READ_BYTES).await.is_ok()
    }

    pub async fn read_request(&mut self) -> Result<Framed, Stop> {
        let began = Instant::now();
        let mut scanned = 0;
        let (Head { framed, length, expects_continue }, head_bytes) = loop {
            // Parsing starts over each time, so it waits for what may be the blank line.
            let fresh = &self.buffer[scanned..];
            let may_be_whole = scanned == 0 || fresh.windows(2).any(|pair| pair == b"\n\n" || pair == b"\n\r");
            if may_be_whole && let Some(parsed) = parse_head(&self.buffer)? {
                break parsed;
            }
            if self.buffer.len() > MAX_HEAD_BYTES {
                return Err(head_too_large());
            }
            scanned = self.buffer.len().saturating_sub(2);
            self.fill(began + HEAD_TIME, READ_BYTES).await?;
        };
        self.buffer.drain(..head_bytes);
        let deadline = began + REQUEST_TIME;
        if expects_continue && self.buffer.is_empty() {
            let sent = timeout_at(deadline, self.stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")).await;
            sent.ok().and_then(Result::ok).ok_or(Stop::Closed)?;
        }
        let length = match length {
            Length::Known(length) => self.fill_to(length, deadline).await.map(|()| length)?,
            Length::Chunked => self.join_chunks(deadline).await?,
        };
        // The share stays taken until the answer, since the handler has the body until then.
        let pipelined = self.buffer.split_off(length);
        Ok(Framed { body: std::mem::replace(&mut self.buffer, pipelined), ..framed })
    }

    async fn fill(&mut self, deadline: Instant, wanted: usize) -> Result<(), Stop> {
        if self.buffer.capacity() - self.buffer.len() < wanted.min(READ_BYTES / 2) {
            let held = self.buffer.len();
            self.buffer
                .reserve_exact(wanted.min((3 * held).max(EAGER_BYTES)).max(held.min(EAGER_BYTES)).max(READ_BYTES));
        }
        match timeout_at(deadline, self.stream.read_buf(&mut self.buffer)).await {
            Ok(Ok(1..)) => Ok(self.share.resize(self.buffer.len())?),
            Ok(Ok(0)) if !self.buffer.is_empty() => Err(malformed("it ended early")),
            Ok(_) => Err(Stop::Closed),
            Err(_) => {
                Err(Code::Invalid.error("the limit is 10 seconds for a request's headers and 30 for all of it").into())
            }
        }
    }

    async fn fill_to(&mut self, length: usize, deadline: Instant) -> Result<(), Stop> {
        while self.buffer.len() < length {
            self.fill(deadline, length - self.buffer.len()).await?;
        }
        Ok(())
    }

    /// Moves the chunks' contents together at the start of the buffer, and returns their length.
    async fn join_chunks(&mut self, deadline: Instant) -> Result<usize, Stop> {
        let (mut joined, mut next) = (0, 0);
        let mut in_trailers = false;
        loop {
            let rest = &self.buffer[next..];
            let Some(line) = rest.iter().take(READ_BYTES).position(|byte| *byte == b'\n').map(|end| &rest[..=end])
            else {
                if rest.len() >= READ_BYTES {
                    return Err(malformed("a chunk's size line is too long"));
                }
                self.buffer.drain(joined..next);
                next = joined;
                self.fill(deadline, READ_BYTES).await?;
                continue;
            };
            next += line.len();
            if in_trailers && line == b"\r\n" {
                self.buffer.drain(joined..next);
                return Ok(joined);
            }
            let size = match httparse::parse_chunk_size(line) {
                _ if in_trailers => 0,
                Ok(httparse::Status::Complete((_, size))) => check_body_size(size.try_into().unwrap_or(usize::MAX))?,
                _ => return Err(malformed("a chunk has no size")),
            };
            in_trailers = size == 0;
            if size > 0 {
                check_body_size(joined + size)?;
                if self.buffer.len() < next + size + 2 {
                    self.buffer.drain(joined..next);
                    next = joined;
                    self.fill_to(next + size + 2, deadline).await?;
                }
                if !self.buffer[next + size..].starts_with(b"\r\n") {
                    return Err(malformed("a chunk is longer than its size"));
                }
                self.buffer.copy_within(next..next + size, joined);
                (joined, next) = (joined + size, next + size + 2);
            }
        }
    }
}

/// The head and its size, once it is whole.
fn parse_head(bytes: &[u8]) -> Result<Option<(Head, usize)>, Stop> {
    let mut headers = [std::mem::MaybeUninit::uninit(); MAX_HEADERS];
    let mut request = httparse::Request::new(&mut []);
    let end = match request.parse_with_uninit_headers(bytes, &mut headers) {
        Ok(httparse::Status::Partial) => return Ok(None),
        Ok(httparse::Status::Complete(end @ ..=MAX_HEAD_BYTES)) => end,
        Ok(httparse::Status::Complete(_)) | Err(httparse::Error::TooManyHeaders) => return Err(head_too_large()),
        Err(error) => return Err(malformed(&error.to_string())),
    };
    let (method, path) = (request.method.unwrap_or_default(), request.path.unwrap_or_default());
    let (mut head, mut authorization) = (String::with_capacity(end + 32), None);
    let path = percent_encoding::utf8_percent_encode(path, percent_encoding::CONTROLS);
    head.extend([method, " "].into_iter().chain(path).chain([" HTTP/1.1\r\n"]));
    let (mut length, mut expects_continue, mut is_last) = (None, false, request.version == Some(0));
    for header in request.headers.iter() {
        let is = |name: &str| header.name.eq_ignore_ascii_case(name);
        let text = || str::from_utf8(header.value).unwrap_or_default().trim();
        if is("content-length") || is("transfer-encoding") {
            let found = match text() {
                chunked if is("transfer-encoding") && chunked.eq_ignore_ascii_case("chunked") => Length::Chunked,
                digits
                    if is("content-length")
                        && !digits.is_empty()
                        && digits.bytes().all(|byte| byte.is_ascii_digit()) =>
                {
                    Length::Known(check_body_size(digits.parse().unwrap_or(usize::MAX))?)
                }
                _ => return Err(malformed("its length is not understood")),
            };
            if length.replace(found).is_some() {
                return Err(malformed("its length is given twice"));
            }
        } else if is("connection") {
            is_last |= text().split(',').any(|option| option.trim().eq_ignore_ascii_case("close"));
        } else if is("expect") {
            expects_continue = true;
        } else if !is("upgrade") && !is("te") {
            head.extend([header.name, ": "]);
            if is("authorization") {
                authorization.get_or_insert(head.len()..head.len() + header.value.len());
            }
            // Another site's cookie may hold bytes at which tiny_http would hang up.
            head.extend(header.value.iter().map(|&byte| if byte.is_ascii() { char::from(byte) } else { '?' }));
            head.push_str("\r\n");
        }
    }
    let framed = Framed { head, body: Vec::new(), is_last, authorization };
    Ok(Some((Head { framed, length: length.unwrap_or(Length::Known(0)), expects_continue }, end)))
}
