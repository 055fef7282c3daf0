//! Passes a whole request to tiny_http, and brings its answer back.

use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::framing::Framed;
use super::server::{Instance, Server};

/// Each connection to tiny_http is a thread, so only this many are kept between requests.
const MAX_IDLE_UPSTREAMS: usize = 128;

pub struct Relay {
    server: Arc<Server>,
    idle: Mutex<Vec<Upstream>>,
}

struct Upstream {
    stream: UnixStream,
    /// After a restart of tiny_http, nothing would answer on it.
    instance: Weak<Instance>,
}

impl Relay {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server, idle: Mutex::default() }
    }

    pub async fn pass(&self, mut request: Framed) -> io::Result<Vec<u8>> {
        let instance = self.server.current().ok_or_else(|| io::Error::other("file descriptors ran out; try again"))?;
        let idle =
            std::iter::from_fn(|| self.idle.lock().pop()).find(|idle| idle.instance.as_ptr() == Arc::as_ptr(&instance));
        let mut stream = match idle {
            Some(upstream) => upstream.stream,
            None => instance.connect().await?,
        };
        let _deposit = self.server.deposit(&mut request.head, std::mem::take(&mut request.body));
        stream.write_all(request.head.as_bytes()).await?;
        let answer = read_answer(&mut stream, request.method_and_target().0 == "HEAD").await?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_UPSTREAMS {
            idle.push(Upstream { stream, instance: Arc::downgrade(&instance) });
        }
        Ok(answer)
    }

    /// Lets tiny_http's idle threads end.
    pub fn sweep(&self) {
        self.idle.lock().clear();
    }

    pub fn stop(&self) {
        self.sweep();
        self.server.stop();
    }
}

async fn read_answer(stream: &mut UnixStream, has_no_body: bool) -> io::Result<Vec<u8>> {
    let (mut answer, mut whole) = (Vec::with_capacity(1024), None);
    while whole.is_none_or(|whole| answer.len() < whole) {
        if stream.read_buf(&mut answer).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if whole.is_none() {
            whole = answer_length(&answer, has_no_body)?;
            answer.reserve_exact(whole.unwrap_or(0).saturating_sub(answer.len()));
        }
    }
    Ok(answer)
}

/// `None` until the head is whole.
fn answer_length(answer: &[u8], has_no_body: bool) -> io::Result<Option<usize>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head) = response.parse(answer).map_err(io::Error::other)? else { return Ok(None) };
    let length = response.headers.iter().find(|header| header.name == "Content-Length").filter(|_| !has_no_body);
    Ok(Some(head + length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok()).unwrap_or(0)))
}
