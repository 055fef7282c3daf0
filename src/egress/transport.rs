//! The connection as ureq sees it. Unlike ureq's own transport, this one holds a single deadline
//! over every read and write, sends a small request as one packet, and has small buffers.
//!
//! ureq refuses heads that curl accepts, so it is given a clean copy of each: the status and the framing.

use std::fmt;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rustix::event::PollFlags;
use ureq::unversioned::transport::{self, Buffers, NextTimeout};

use super::connection::Connection;
use super::head::{Framing, Head, HeadParser};

/// ureq writes a whole header line at once, so this must hold the longest.
const OUTPUT_ROOM: usize = 6 << 10;
/// Three full TLS records.
const SEND_AT: usize = 48 << 10;
const USUAL_HEAD_BYTES: usize = 2 << 10;
const INPUT_ROOM: usize = 1 << 10;

/// How far an exchange has got. It is shared with ureq's transport, which ureq never gives back.
pub struct Exchange {
    pub connection: Connection,
    pub parser: HeadParser,
    pub deadline: Instant,
    /// What came with the end of the head.
    body_start: Vec<u8>,
    /// The receiver stopped listening. It may have answered first, with a 413 say.
    is_request_cut: bool,
    /// Bytes came after the end of the answer.
    has_leftovers: bool,
}

impl Exchange {
    pub fn new(connection: Connection, parser: HeadParser, deadline: Instant) -> Self {
        Self { connection, parser, deadline, body_start: Vec::new(), is_request_cut: false, has_leftovers: false }
    }

    /// Whether all of the request went, and nothing came but the answer.
    pub fn ended_cleanly(&self) -> bool {
        !self.is_request_cut && !self.has_leftovers && !self.connection.has_decrypted_input()
    }

    fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !self.is_request_cut {
            match self.connection.try_write(&mut bytes) {
                Ok(()) => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.wait_to_send()?,
                // Reading will find an answer, or the cause.
                Err(_) => self.is_request_cut = true,
            }
        }
        Ok(())
    }

    /// Listens meanwhile, since a receiver may refuse a request and read no more of it.
    fn wait_to_send(&mut self) -> io::Result<()> {
        if self.parser.is_complete() {
            return self.connection.wait(PollFlags::OUT, self.deadline);
        }
        if !self.connection.has_decrypted_input() {
            self.connection.wait(PollFlags::OUT | PollFlags::IN, self.deadline)?;
        }
        match self.read_some_head() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => result?,
        }
        self.is_request_cut = self.parser.is_complete() && self.parser.head().is_some_and(|head| head.status >= 300);
        Ok(())
    }

    fn read_head(&mut self) -> io::Result<Head> {
        while !self.parser.is_complete() {
            if !self.connection.has_decrypted_input() {
                self.connection.wait(PollFlags::IN, self.deadline)?;
            }
            match self.read_some_head() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => result?,
            }
        }
        Ok(self.parser.head().expect("a complete head has a status"))
    }

    fn read_some_head(&mut self) -> io::Result<()> {
        // Not on the stack: this is the deepest that a worker goes, and it keeps every page that it touches.
        let mut piece = vec![0; USUAL_HEAD_BYTES];
        let length = self.connection.try_read(&mut piece)?;
        if length == 0 {
            // A failed write has taken the reset that this read would have found.
            let kind = if self.is_request_cut { ErrorKind::ConnectionReset } else { ErrorKind::UnexpectedEof };
            return Err(kind.into());
        }
        let rest = self.parser.feed(&piece[..length]).map_err(|_| ErrorKind::InvalidData)?;
        self.body_start.extend_from_slice(rest);
        Ok(())
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Exchange")
    }
}

fn clean_copy(Head { status, framing, .. }: &Head) -> String {
    match framing {
        Framing::Length(length) => format!("HTTP/1.1 {status} \r\ncontent-length: {length}\r\n\r\n"),
        Framing::Chunked => format!("HTTP/1.1 {status} \r\ntransfer-encoding: chunked\r\n\r\n"),
        Framing::UntilClose => format!("HTTP/1.1 {status} \r\n\r\n"),
    }
}

pub struct Transport {
    exchange: Arc<Mutex<Exchange>>,
    buffers: SmallBuffers,
    has_given_head: bool,
}

impl Transport {
    /// `extra_room` is for a header that may be longer than any custom one, as a token can be.
    pub fn new(exchange: Arc<Mutex<Exchange>>, extra_room: usize) -> Self {
        Self { exchange, buffers: SmallBuffers { extra_room, ..SmallBuffers::default() }, has_given_head: false }
    }

    fn flush(&mut self) -> io::Result<()> {
        match std::mem::take(&mut self.buffers.unsent) {
            0 => Ok(()),
            length => self.exchange.lock().send(&self.buffers.output[..length]),
        }
    }
}

impl transport::Transport for Transport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        self.buffers.unsent += amount;
        if self.buffers.unsent >= SEND_AT {
            self.flush()?;
        }
        Ok(())
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        if self.has_given_head {
            let mut exchange = self.exchange.lock();
            let deadline = exchange.deadline;
            let amount = exchange.connection.read(self.buffers.input_append_buf(), deadline)?;
            self.buffers.input_appended(amount);
            return Ok(amount > 0);
        }
        self.flush()?;
        // Thousands of attempts wait at once, and none of them needs room for a request meanwhile.
        self.buffers.output = Vec::new();
        let mut exchange = self.exchange.lock();
        self.buffers.input = clean_copy(&exchange.read_head()?).into_bytes();
        self.buffers.input.append(&mut exchange.body_start);
        self.buffers.unread = 0..self.buffers.input.len();
        self.has_given_head = true;
        Ok(true)
    }

    /// Keeps the connection out of ureq's pool.
    fn is_open(&mut self) -> bool {
        false
    }

    fn is_tls(&self) -> bool {
        self.exchange.lock().connection.tls.is_some()
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.exchange.lock().has_leftovers = !self.buffers.unread.is_empty();
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Transport")
    }
}

#[derive(Default)]
struct SmallBuffers {
    output: Vec<u8>,
    extra_room: usize,
    unsent: usize,
    input: Vec<u8>,
    unread: Range<usize>,
    progressed: bool,
}

impl Buffers for SmallBuffers {
    fn output(&mut self) -> &mut [u8] {
        let room = OUTPUT_ROOM + self.extra_room;
        if self.output.len() < self.unsent + room {
            let is_large = self.unsent > USUAL_HEAD_BYTES;
            self.output.resize(room + if is_large { SEND_AT } else { USUAL_HEAD_BYTES }, 0);
        }
        &mut self.output[self.unsent..]
    }

    fn input(&self) -> &[u8] {
        &self.input[self.unread.clone()]
    }

    fn input_append_buf(&mut self) -> &mut [u8] {
        self.input.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        self.input.resize(2 * self.unread.end + INPUT_ROOM, 0);
        &mut self.input[self.unread.end..]
    }

    fn input_appended(&mut self, amount: usize) {
        self.unread.end += amount;
    }

    fn input_consume(&mut self, amount: usize) {
        self.progressed = amount > 0;
        self.unread.start += amount;
    }

    /// Only chunked requests use the first, and ours never are.
    fn tmp_and_output(&mut self) -> (&mut [u8], &mut [u8]) {
        (&mut [], self.output())
    }

    fn can_use_input(&self) -> bool {
        self.progressed && !self.unread.is_empty()
    }
}
