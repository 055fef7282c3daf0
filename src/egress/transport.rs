//! TCP and TLS under ureq. Unlike its own transport, this one holds a single deadline over every
//! read and write, sends a small request as one packet, and starts with small buffers.

use std::fmt;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::net::RecvFlags;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use ureq::unversioned::transport::{Buffers, NextTimeout, Transport};
use url::Host;

use super::Target;
use crate::model::Fault;

/// Socket timeouts stay at this until the deadline is nearer, which saves setting them for each call.
const TIMEOUT_SLICE: Duration = Duration::from_millis(400);
/// ureq writes a whole header line at once, so this must hold the longest.
const OUTPUT_ROOM: usize = 6 << 10;
/// Three full TLS records, which is within what rustls buffers.
const SEND_AT: usize = 48 << 10;
const USUAL_HEAD_BYTES: usize = 2 << 10;
const INPUT_ROOM: usize = 1 << 10;

/// The socket, with what the current exchange knows of it.
pub struct Wire {
    socket: TcpStream,
    exchange: Mutex<Exchange>,
}

struct Exchange {
    deadline: Instant,
    socket_timeout: Duration,
    heard: bool,
    status: Option<u16>,
}

impl Wire {
    pub fn begin(&self, deadline: Instant) {
        let mut exchange = self.exchange.lock();
        *exchange = Exchange { deadline, heard: false, status: None, ..*exchange };
    }

    /// Whether any of an answer has come, and its final status if that has.
    pub fn progress(&self) -> (bool, Option<u16>) {
        let exchange = self.exchange.lock();
        (exchange.heard, exchange.status)
    }

    /// Anything to read between requests is a close, or a 408 that answers none of ours.
    pub fn is_quiet(&self) -> bool {
        let peeked = rustix::net::recv(&self.socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        peeked.is_err_and(|errno| errno == rustix::io::Errno::AGAIN)
    }

    fn before_deadline(&self, mut call: impl FnMut(&TcpStream) -> io::Result<usize>) -> io::Result<usize> {
        let mut exchange = self.exchange.lock();
        loop {
            let timeout = exchange.deadline.saturating_duration_since(Instant::now()).min(TIMEOUT_SLICE);
            if timeout.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
            if timeout != exchange.socket_timeout {
                self.socket.set_read_timeout(Some(timeout))?;
                self.socket.set_write_timeout(Some(timeout))?;
                exchange.socket_timeout = timeout;
            }
            match call(&self.socket) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
        }
    }
}

impl Read for &Wire {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.before_deadline(|mut socket| socket.read(into))
    }
}

impl Write for &Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.before_deadline(|mut socket| socket.write(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.before_deadline(|mut socket| socket.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn fault_of(error: &io::Error, otherwise: Fault) -> Fault {
    match error.kind() {
        ErrorKind::TimedOut => Fault::Timeout,
        _ if error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => Fault::Tls,
        _ => otherwise,
    }
}

pub struct Connection {
    wire: Arc<Wire>,
    tls: Option<Box<ClientConnection>>,
    buffers: SmallBuffers,
    /// The receiver stopped listening. It may have answered first, with a 413 say.
    unwritable: bool,
}

impl Connection {
    pub fn open(
        address: SocketAddr,
        target: &Target,
        tls: &Arc<ClientConfig>,
        deadline: Instant,
    ) -> Result<Self, Fault> {
        let time = deadline.checked_duration_since(Instant::now()).ok_or(Fault::Timeout)?;
        let socket = TcpStream::connect_timeout(&address, time).map_err(|error| fault_of(&error, Fault::Connect))?;
        socket.set_nodelay(true).map_err(|_| Fault::Connect)?;
        let exchange = Exchange { deadline, socket_timeout: Duration::ZERO, heard: false, status: None };
        let wire = Arc::new(Wire { socket, exchange: Mutex::new(exchange) });
        let tls = target.is_https().then(|| handshake(&wire, target, tls)).transpose()?;
        Ok(Self { wire, tls, buffers: SmallBuffers::default(), unwritable: false })
    }

    pub fn wire(&self) -> Arc<Wire> {
        self.wire.clone()
    }

    fn send(&mut self) -> io::Result<()> {
        let bytes = &self.buffers.output[..std::mem::take(&mut self.buffers.unsent)];
        let mut wire = &*self.wire;
        let sent = match &mut self.tls {
            _ if self.unwritable || bytes.is_empty() => Ok(()),
            None => wire.write_all(bytes),
            Some(tls) => tls.writer().write_all(bytes).and_then(|()| {
                while tls.wants_write() {
                    tls.write_tls(&mut wire)?;
                }
                Ok(())
            }),
        };
        match sent {
            Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error),
            Err(_) => self.unwritable = true,
            Ok(()) => {}
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<usize> {
        let (mut wire, into) = (&*self.wire, self.buffers.input_append_buf());
        let Some(tls) = &mut self.tls else { return wire.read(into) };
        loop {
            match tls.reader().read(into) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    tls.read_tls(&mut wire)?;
                    tls.process_new_packets().map_err(io::Error::other)?;
                }
                result => return result,
            }
        }
    }
}

fn handshake(mut wire: &Wire, target: &Target, config: &Arc<ClientConfig>) -> Result<Box<ClientConnection>, Fault> {
    let name = match target.host() {
        Host::Domain(name) => ServerName::try_from(name.to_owned()).map_err(|_| Fault::Tls)?,
        Host::Ipv4(address) => address.into(),
        Host::Ipv6(address) => address.into(),
    };
    let mut tls = Box::new(ClientConnection::new(config.clone(), name).map_err(|_| Fault::Tls)?);
    while tls.is_handshaking() {
        tls.complete_io(&mut wire).map_err(|error| fault_of(&error, Fault::Tls))?;
    }
    Ok(tls)
}

/// The status of an answer that begins with a whole status line, unless it is an interim one.
fn final_status(answer: &[u8]) -> Option<u16> {
    let mut response = httparse::Response::new(&mut []);
    let _ = response.parse(answer);
    response.code.filter(|status| *status >= 200)
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        self.buffers.unsent += amount;
        if self.buffers.unsent >= SEND_AT {
            self.send()?;
        }
        Ok(())
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        self.send()?;
        // Hundreds of connections wait at once; none of them needs room for a request meanwhile.
        self.buffers.output = Vec::new();
        let amount = self.receive()?;
        self.buffers.input_appended(amount);
        let mut exchange = self.wire.exchange.lock();
        exchange.heard |= amount > 0;
        exchange.status = exchange.status.or_else(|| final_status(self.buffers.input()));
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        let has_unread = self.tls.as_ref().is_some_and(|tls| !tls.wants_read());
        !self.unwritable && !has_unread
    }

    fn is_tls(&self) -> bool {
        self.tls.is_some()
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connection")
    }
}

#[derive(Default)]
struct SmallBuffers {
    output: Vec<u8>,
    unsent: usize,
    input: Vec<u8>,
    unread: std::ops::Range<usize>,
    progressed: bool,
}

impl Buffers for SmallBuffers {
    fn output(&mut self) -> &mut [u8] {
        if self.output.len() < self.unsent + OUTPUT_ROOM {
            let is_large = self.unsent > USUAL_HEAD_BYTES;
            self.output.resize(OUTPUT_ROOM + if is_large { SEND_AT } else { USUAL_HEAD_BYTES }, 0);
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
