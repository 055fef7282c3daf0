//! Requests and answers as the API and the page see them.

use tiny_http::Header;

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
            reply.headers.into_iter().filter_map(|(name, value)| Header::from_bytes(name, value).ok()).collect();
        let response =
            tiny_http::Response::new(reply.status.into(), headers, reply.body.as_slice(), Some(reply.body.len()), None);
        // The gate finds the end of an answer by its length. An error means that the client has gone.
        let _ = self.inner.respond(response.with_chunked_threshold(usize::MAX));
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    /// Nothing may be cached: answers hold secrets, and the page's assets change with the binary.
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let headers = vec![
            ("Server", "hooklite".to_owned()),
            ("Content-Type", content_type.to_owned()),
            ("Cache-Control", "no-store".to_owned()),
            ("X-Content-Type-Options", "nosniff".to_owned()),
        ];
        Self { status, headers, body: body.into() }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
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
        Self::new(303, "text/plain", "").with("Location", to)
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
