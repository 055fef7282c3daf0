//! A session with an SMTP server, in lettre's commands and replies. lettre's own connection limits
//! only single reads, so a slow server could hold it for days, and it cannot use our trust in certificates.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use lettre::Address;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::commands::{Auth, Data, Ehlo, Mail, Quit, Rcpt, Starttls};
use lettre::transport::smtp::extension::{ClientId, Extension, MailBodyParameter, MailParameter, ServerInfo};
use lettre::transport::smtp::response::Response;
use rustls::ClientConnection;
use rustls::pki_types::{CertificateDer, ServerName};

use crate::{Code, Error, Result, deadline, tls};

/// For the lookup, for each address, and for each command with its whole reply.
const STEP_TIME: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 16 << 10;
/// LOGIN asks for the name and then the password.
const MOST_CHALLENGES: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Security {
    Plain,
    StartTls,
    Tls,
}

pub struct Server {
    pub host: String,
    pub port: u16,
    pub security: Security,
    pub credentials: Option<Credentials>,
    /// Trusted beside the public ones.
    pub roots: Vec<CertificateDer<'static>>,
}

/// Why the server would not take a recipient.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub code: u16,
    /// It is about our right to send, as in "relaying denied", and may say nothing of the recipient.
    pub is_policy: bool,
}

impl Refusal {
    pub fn is_permanent(self) -> bool {
        self.code >= 500
    }
}

/// Its errors name the step and the reply's code. The server's own words may quote an address or a password.
pub struct Session {
    socket: TimedSocket,
    tls: Option<ClientConnection>,
    extensions: ServerInfo,
}

impl Session {
    /// Connects and signs in.
    pub fn open(server: &Server) -> Result<Self> {
        let socket = TimedSocket { socket: connect(server)?, deadline: Instant::now() };
        let mut session = Self { socket, tls: None, extensions: ServerInfo::default() };
        if server.security == Security::Tls {
            session.start_tls(server)?;
        }
        let greeting = session.exchange("the greeting", b"")?;
        require("the greeting", &greeting, 200)?;
        session.introduce()?;
        if server.security == Security::StartTls {
            if !session.extensions.supports_feature(Extension::StartTls) {
                return Err(failed("STARTTLS", "the server does not offer it"));
            }
            require("STARTTLS", &session.command("STARTTLS", Starttls)?, 200)?;
            session.start_tls(server)?;
            session.introduce()?;
        }
        if let Some(credentials) = &server.credentials {
            session.sign_in(credentials)?;
        }
        Ok(session)
    }

    fn start_tls(&mut self, server: &Server) -> Result<()> {
        let name = ServerName::try_from(server.host.clone()).map_err(|error| failed("TLS", error))?;
        let config = tls::client_config(&server.roots);
        let mut tls = ClientConnection::new(config, name).map_err(|error| failed("TLS", error))?;
        self.socket.deadline = Instant::now() + STEP_TIME;
        while tls.is_handshaking() {
            tls.complete_io(&mut self.socket).map_err(|error| failed("TLS", error))?;
        }
        self.tls = Some(tls);
        Ok(())
    }

    fn introduce(&mut self) -> Result<()> {
        let reply = self.command("EHLO", Ehlo::new(ClientId::default()))?;
        require("EHLO", &reply, 200)?;
        self.extensions = ServerInfo::from_response(&reply).map_err(|_| failed("EHLO", "the reply is empty"))?;
        Ok(())
    }

    fn sign_in(&mut self, credentials: &Credentials) -> Result<()> {
        let offered = self.extensions.get_auth_mechanism(DEFAULT_MECHANISMS);
        let mechanism = offered.ok_or_else(|| failed("AUTH", "the server offers neither PLAIN nor LOGIN"))?;
        let cannot_answer = |_| failed("AUTH", "the server's challenge is not understood");
        let first = Auth::new(mechanism, credentials.clone(), None).map_err(cannot_answer)?;
        let mut reply = self.command("AUTH", first)?;
        for _ in 0..MOST_CHALLENGES {
            if reply.has_code(334) {
                let next = Auth::new_from_response(mechanism, credentials.clone(), &reply).map_err(cannot_answer)?;
                reply = self.command("AUTH", next)?;
            }
        }
        require("AUTH", &reply, 200)
    }

    /// Begins a message. `is_ascii` says whether all of it is, the addresses included.
    pub fn mail_from(&mut self, sender: &Address, is_ascii: bool) -> Result<()> {
        let mut parameters = Vec::new();
        if !is_ascii && self.extensions.supports_feature(Extension::SmtpUtfEight) {
            parameters.push(MailParameter::SmtpUtfEight);
        }
        if !is_ascii && self.extensions.supports_feature(Extension::EightBitMime) {
            parameters.push(MailParameter::Body(MailBodyParameter::EightBitMime));
        }
        require("MAIL", &self.command("MAIL", Mail::new(Some(sender.clone()), parameters))?, 200)
    }

    /// `None` if the server takes the recipient.
    pub fn add_recipient(&mut self, recipient: &Address) -> Result<Option<Refusal>> {
        let reply = self.command("RCPT", Rcpt::new(recipient.clone(), Vec::new()))?;
        if reply.is_positive() {
            return Ok(None);
        }
        let is_policy = match reply.first_word().filter(|word| word.starts_with("5.")) {
            // It asks for a sign-in.
            _ if reply.has_code(530) => true,
            // RFC 3463 gives 5.7.x to security and policy.
            Some(status) => status.starts_with("5.7."),
            None => reply.message().any(|line| line.to_ascii_lowercase().contains("relay")),
        };
        Ok(Some(Refusal { code: reply.code().into(), is_policy }))
    }

    /// `message` has CRLF line ends.
    pub fn send_data(&mut self, message: &[u8]) -> Result<()> {
        require("DATA", &self.command("DATA", Data)?, 300)?;
        let mut data = Vec::with_capacity(message.len() + 8);
        for line in message.split_inclusive(|byte| *byte == b'\n') {
            // A dot alone would end the message, so the server drops the first dot of each line.
            if line.starts_with(b".") {
                data.push(b'.');
            }
            data.extend_from_slice(line);
        }
        data.extend_from_slice(if data.ends_with(b"\r\n") { b".\r\n" } else { b"\r\n.\r\n" });
        require("the message", &self.exchange("the message", &data)?, 200)
    }

    /// What the server has taken stays taken, however the goodbye goes.
    pub fn quit(mut self) {
        if let Err(error) = self.command("QUIT", Quit) {
            tracing::debug!(%error, "the SMTP server did not say goodbye");
        }
    }

    fn command(&mut self, step: &str, command: impl Display) -> Result<Response> {
        let line = command.to_string();
        if line.trim_end().contains(['\r', '\n']) {
            return Err(failed(step, "the command holds a line break"));
        }
        self.exchange(step, line.as_bytes())
    }

    fn exchange(&mut self, step: &str, bytes: &[u8]) -> Result<Response> {
        self.socket.deadline = Instant::now() + STEP_TIME;
        let reply = match &mut self.tls {
            Some(tls) => send_and_read_reply(rustls::Stream::new(tls, &mut self.socket), bytes),
            None => send_and_read_reply(&mut self.socket, bytes),
        };
        let reply = reply.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => failed(step, "the server closed the connection"),
            _ => failed(step, error),
        })?;
        String::from_utf8_lossy(&reply).parse().map_err(|_| failed(step, "the reply is not SMTP"))
    }
}

fn failed(step: &str, cause: impl Display) -> Error {
    Code::Unavailable.error(format_args!("SMTP failed at {step}: {cause}"))
}

/// The reply's code must be in the hundred that starts at `class`.
fn require(step: &str, reply: &Response, class: u16) -> Result<()> {
    let code = u16::from(reply.code());
    if (class..class + 100).contains(&code) {
        return Ok(());
    }
    Err(failed(step, format_args!("the server answered {code}")))
}

fn connect(server: &Server) -> Result<TcpStream> {
    let mut failure = io::Error::from(ErrorKind::NotFound);
    for address in look_up(server)? {
        match TcpStream::connect_timeout(&address, STEP_TIME) {
            Ok(socket) => return Ok(socket),
            Err(error) => failure = error,
        }
    }
    Err(failed("connecting", failure))
}

/// `getaddrinfo` has no timeout, so it gets a thread that can be left behind.
fn look_up(server: &Server) -> Result<impl Iterator<Item = SocketAddr>> {
    let name = (server.host.clone(), server.port);
    let look_up = move || name.to_socket_addrs().map_err(|error| failed("the lookup", error));
    deadline::within(STEP_TIME, look_up, |_| failed("the lookup", ErrorKind::TimedOut))
}

/// Reads a byte at a time, so that nothing that was sent before STARTTLS can pass for a reply after it.
fn send_and_read_reply(mut stream: impl Read + Write, bytes: &[u8]) -> io::Result<Vec<u8>> {
    stream.write_all(bytes)?;
    stream.flush()?;
    let mut reply = Vec::new();
    let mut line_start = 0;
    while reply.len() < MAX_REPLY_BYTES {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        reply.extend(byte);
        if byte == *b"\n" {
            // Each line but the last has a hyphen after its code.
            if reply.get(line_start + 3) != Some(&b'-') {
                return Ok(reply);
            }
            line_start = reply.len();
        }
    }
    Err(io::Error::other("the reply is too long"))
}

/// A socket whose reads and writes share one deadline.
struct TimedSocket {
    socket: TcpStream,
    deadline: Instant,
}

impl TimedSocket {
    fn before_deadline(&self, mut call: impl FnMut(&TcpStream, Duration) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            let left = self.deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
            match call(&self.socket, left) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
        }
    }
}

impl Read for TimedSocket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.before_deadline(|mut socket, left| {
            socket.set_read_timeout(Some(left))?;
            socket.read(into)
        })
    }
}

impl Write for TimedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.before_deadline(|mut socket, left| {
            socket.set_write_timeout(Some(left))?;
            socket.write(bytes)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
