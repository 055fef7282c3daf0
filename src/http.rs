//! Requests and answers as the API and the page see them.

use std::borrow::Cow;
use std::io::Write;
use std::time::SystemTime;

use tiny_http::{Header, StatusCode};

use crate::error::ErrorBody;
use crate::{Code, Error, Result};

pub struct Request {
    inner: tiny_http::Request,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(inner: tiny_http::Request, body: Vec<u8>) -> Self {
        Self { inner, body }
    }

    /// HEAD counts as GET; tiny_http leaves out the answer's body.
    pub fn method(&self) -> &str {
        match self.inner.method().as_str() {
            "HEAD" => "GET",
            method => method,
        }
    }

    pub fn path(&self) -> &str {
        self.inner.url().split('?').next().unwrap_or_default()
    }

    pub fn query(&self) -> &str {
        self.inner.url().split_once('?').map_or("", |(_, query)| query)
    }

    pub fn header(&self, name: &'static str) -> Option<&str> {
        self.inner.headers().iter().find(|header| header.field.equiv(name)).map(|header| header.value.as_str())
    }

    pub fn respond(self, reply: Reply) {
        let headers =
            reply.headers.iter().filter_map(|(name, value)| Header::from_bytes(*name, &**value).ok()).collect();
        let response =
            tiny_http::Response::new(reply.status.into(), headers, reply.body.as_slice(), Some(reply.body.len()), None);
        // The gate finds the end of an answer by its length. An error means that the client has gone.
        let _ = self.inner.respond(response.with_chunked_threshold(usize::MAX));
    }
}

pub struct Reply {
    pub status: u16,
    headers: Vec<(&'static str, Cow<'static, str>)>,
    pub body: Vec<u8>,
}

impl Reply {
    /// Nothing may be cached: answers hold secrets, and the page's assets change with the binary.
    pub fn new(status: u16, content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        let headers = vec![
            ("Server", "hooklite".into()),
            ("Content-Type", content_type.into()),
            ("Cache-Control", "no-store".into()),
            ("X-Content-Type-Options", "nosniff".into()),
        ];
        Self { status, headers, body: body.into() }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<Cow<'static, str>>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn json(body: Result<serde_json::Result<Vec<u8>>>) -> Self {
        match body.and_then(|body| {
            body.map_err(|_| Code::Unavailable.error("a stored payload is damaged; run `hooklite doctor`"))
        }) {
            Ok(body) => Self::new(200, "application/json", body),
            Err(error) => error.into(),
        }
    }

    pub fn redirect(to: &str) -> Self {
        Self::new(303, "text/plain", "").with("Location", to.to_owned())
    }

    /// For the gate's own answers, whose headers hold nobody else's text.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (mut bytes, length) = (Vec::with_capacity(256 + self.body.len()), self.body.len());
        let (reason, date) =
            (StatusCode(self.status).default_reason_phrase(), httpdate::HttpDate::from(SystemTime::now()));
        let _ = write!(bytes, "HTTP/1.1 {} {reason}\r\nDate: {date}\r\nContent-Length: {length}\r\n", self.status);
        for part in self.headers.iter().flat_map(|(name, value)| [name, ": ", value, "\r\n"]).chain(["\r\n"]) {
            bytes.extend_from_slice(part.as_bytes());
        }
        bytes.extend_from_slice(&self.body);
        bytes
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let code = error.code;
        let reply =
            Self::new(code.http_status(), "application/json", serde_json::json!(ErrorBody { error }).to_string());
        match code {
            Code::Unauthenticated => reply.with("WWW-Authenticate", "Bearer"),
            Code::Unavailable => reply.with("Retry-After", "1"),
            _ => reply,
        }
    }
}

/// One segment of a path, decoded.
pub fn decode_segment(segment: &str) -> String {
    percent_encoding::percent_decode_str(segment).decode_utf8_lossy().into_owned()
}
