//! Reads a MySQL URL, with the options that common drivers and ORMs put in one.

use std::time::Duration;

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use url::Url;

use crate::config::Config;
use crate::http::decode_segment;
use crate::outbox::remote::ServerAddress;
use crate::outbox::url_options::{Options, bad_option};
use crate::tls::{self, ClientCertificate, pem};
use crate::{Code, Error, Result};

const DEFAULT_PORT: u16 = 3306;
/// Holds the largest row that we read, whatever the server takes from its clients.
const MAX_PACKET_BYTES: usize = 16 << 20;

/// Other drivers' names for the options of the `mysql` command.
const ALIASES: [(&str, &str); 9] = [
    ("unix_socket", "socket"),
    ("socketPath", "socket"),
    ("ssl_mode", "ssl-mode"),
    ("sslmode", "ssl-mode"),
    ("sslMode", "ssl-mode"),
    ("ssl_ca", "ssl-ca"),
    ("sslca", "ssl-ca"),
    ("ssl_cert", "ssl-cert"),
    ("ssl_key", "ssl-key"),
];
/// Options that tune an application's driver: its pool, and how it converts text and times.
const DRIVER_OPTIONS: [&str; 14] = [
    "charset",
    "collation",
    "encoding",
    "timezone",
    "parseTime",
    "loc",
    "serverVersion",
    "reconnect",
    "pool",
    "pool_timeout",
    "connection_limit",
    "connectionLimit",
    "socket_timeout",
    "statement_cache_size",
];

/// All that it takes to connect.
pub struct Server {
    pub place: ServerAddress,
    pub settings: OptsBuilder,
    pub deadline: Duration,
}

fn not_a_url() -> Error {
    Code::Invalid
        .error("it is not a MySQL URL; give mysql://USER:PASSWORD@HOST:PORT/NAME, and percent-encode the password")
}

pub fn parse(text: &str, config: &Config) -> Result<Server> {
    // A URL for a Unix socket often has no host, which the library refuses.
    let url = Url::parse(&text.replacen("@/", "@localhost/", 1)).map_err(|_| not_a_url())?;
    let database = url.path().trim_matches('/');
    let query = url.query().unwrap_or_default();
    // A `/`, `?` or `#` in the password makes the rest of it look like a name, which must not be shown.
    let may_split_password = database.contains('@') || query.contains('@');
    if !url.has_authority() || url.fragment().is_some() || may_split_password {
        return Err(not_a_url());
    }
    if url.username().is_empty() {
        return Err(Code::Invalid.error("give the user, as in mysql://USER:PASSWORD@HOST/NAME"));
    }
    let mut options = Options::parse(query).ok_or_else(not_a_url)?;
    for (alias, name) in ALIASES {
        options.rename(alias, name);
    }

    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let socket = options.take("socket").map(|path| config.resolve(path.as_ref()));
    let settings = OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(url.port().unwrap_or(DEFAULT_PORT))
        .socket(socket.as_ref().map(|path| path.to_string_lossy()))
        .prefer_socket(false)
        .user(Some(decode_segment(url.username())))
        .pass(url.password().map(decode_segment))
        .db_name(Some(decode_segment(database)).filter(|name| !name.is_empty()))
        .max_allowed_packet(Some(MAX_PACKET_BYTES))
        .connect_attribute("program_name", "hooklite");
    let place =
        socket.map_or_else(|| ServerAddress::Host { name: host.to_owned(), address: None }, ServerAddress::Socket);
    let settings = settings.ssl_opts(tls_settings(&place, &mut options, config)?);
    let deadline = options.take_connect_deadline()?;
    options.refuse_all_but(&DRIVER_OPTIONS)?;
    Ok(Server { place, settings, deadline })
}

/// Chooses whether to use TLS, and whom to trust.
fn tls_settings(place: &ServerAddress, options: &mut Options, config: &Config) -> Result<Option<SslOpts>> {
    let mode =
        options.take_one_of("ssl-mode", &["DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY"])?;
    let asks_for_tls = options.take_one_of("ssl", &["true"])?.is_some();
    let acceptance = options.take_one_of("sslaccept", &["strict", "accept_invalid_certs"])?;
    let root_file = options.take("ssl-ca");
    let identity = options.take_client_certificate("ssl-cert", "ssl-key", config)?.map(client_identity);

    let has_tls_options = asks_for_tls || acceptance.is_some() || root_file.is_some() || identity.is_some();
    let uses_tls = match mode {
        Some("DISABLED") => false,
        // Falling back to plain TCP would let anyone on the path strip TLS and read the payloads.
        Some("PREFERRED") | None => has_tls_options || !place.is_local(),
        Some(_) => true,
    };
    if !uses_tls || matches!(place, ServerAddress::Socket(_)) {
        return Ok(None);
    }
    let roots = match &root_file {
        Some(path) => tls::read_roots(Some(&config.resolve(path.as_ref())))
            .map_err(|error| bad_option("ssl-ca", format_args!("cannot be used: {error}")))?,
        None => [tls::read_roots(config.network.ca_file.as_deref())?, tls::system_roots()].concat(),
    };
    let settings = SslOpts::default()
        .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
        .with_disable_built_in_roots(root_file.is_some())
        .with_danger_accept_invalid_certs(acceptance == Some("accept_invalid_certs"))
        .with_client_identity(identity);
    Ok(Some(settings))
}

fn client_identity(ClientCertificate { chain, key }: ClientCertificate) -> ClientIdentity {
    let [chain, key] = [pem::write_certificates(&chain), pem::write_private_key(&key)].map(String::into_bytes);
    ClientIdentity::new(chain.into(), key.into())
}

#[cfg(test)]
mod tests {
    use mysql_async::Opts;
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use rand::prelude::*;

    use super::*;

    fn settings(url: &str) -> Result<Opts> {
        parse(url, &Config::default()).map(|server| server.settings.into())
    }

    #[test]
    fn any_host_but_this_machine_gets_tls_and_has_its_certificate_checked() {
        for (place, is_checked) in [
            ("localhost/app", None),
            ("[::1]:3307/app", None),
            ("/app?socket=/run/mysqld/mysqld.sock&ssl-mode=REQUIRED", None),
            ("db.example.com/app?ssl-mode=disabled", None),
            ("db.example.com/app", Some(true)),
            ("10.0.0.7/app?sslmode=preferred", Some(true)),
            ("localhost/app?ssl-mode=REQUIRED", Some(true)),
            ("localhost/app?ssl=true", Some(true)),
            ("db.example.com/app?sslaccept=accept_invalid_certs", Some(false)),
        ] {
            let settings = settings(&format!("mysql://user@{place}")).unwrap();
            assert_eq!(settings.ssl_opts().map(|tls| !tls.accept_invalid_certs()), is_checked, "{place}");
        }
    }

    #[test]
    fn a_password_arrives_whole_if_encoded_and_is_never_shown_if_not() {
        let mut rng = StdRng::seed_from_u64(3);
        for _ in 0..2000 {
            let pieces = ["@", "/", "?", "#", ":", "=", "&", "12", "é", " ", "WORD"];
            let password: String = (0..5).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
            assert_eq!(settings(&format!("mysql://user:{encoded}@localhost/app")).unwrap().pass(), Some(&*password));
            match settings(&format!("mysql://user:{password}@localhost/app")) {
                Ok(read) => assert_eq!((read.pass(), read.db_name()), (Some(&*password), Some("app"))),
                Err(error) => assert!(!error.message.replace("PASSWORD", "").contains("WORD"), "{password}"),
            }
        }
    }
}
