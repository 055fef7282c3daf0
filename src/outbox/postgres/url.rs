//! Reads a PostgreSQL URL, with the options that libpq and common ORMs put in one.

use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rand::seq::SliceRandom;
use rustls::ClientConfig;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::Config;
use crate::outbox::remote::ServerAddress;
use crate::outbox::url_options::{Options, bad_option};
use crate::tls::Trust;
use crate::{Code, Error, Result, tls};

pub const APPLICATION_NAME: &str = "hooklite";
const DEFAULT_PORT: u16 = 5432;
const DEFAULT_SOCKET_FOLDER: &str = "/var/run/postgresql";

/// Options that the client library reads as libpq does.
const LIBRARY_OPTIONS: [&str; 13] = [
    "user",
    "password",
    "dbname",
    "options",
    "channel_binding",
    "sslnegotiation",
    "load_balance_hosts",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "application_name",
];
/// Options that tune the pool or the caches of an application's driver. We have neither.
const DRIVER_OPTIONS: [&str; 12] = [
    "pgbouncer",
    "connection_limit",
    "pool_timeout",
    "socket_timeout",
    "statement_cache_size",
    "prepared_statements",
    "pool",
    "pool_max_conns",
    "pool_min_conns",
    "uselibpqcompat",
    "fallback_application_name",
    "client_encoding",
];

/// All that it takes to connect.
pub struct Servers {
    list: Vec<Server>,
    /// Without a host.
    settings: tokio_postgres::Config,
    pub tls: MakeRustlsConnect,
    pub deadline: Duration,
    /// Where a table is that is named without a schema.
    pub schema: Option<String>,
}

pub struct Server {
    pub place: ServerAddress,
    pub port: u16,
}

impl Servers {
    pub fn in_order(&self) -> Vec<&Server> {
        let mut servers: Vec<_> = self.list.iter().collect();
        if self.settings.get_load_balance_hosts() == LoadBalanceHosts::Random {
            servers.shuffle(&mut rand::rng());
        }
        servers
    }

    pub fn settings_for(&self, server: &Server, address: Option<IpAddr>) -> tokio_postgres::Config {
        let mut settings = self.settings.clone();
        match &server.place {
            ServerAddress::Socket(folder) => settings.host_path(folder).ssl_mode(SslMode::Disable),
            ServerAddress::Host { name, .. } => settings.host(name),
        };
        if let Some(address) = address {
            settings.hostaddr(address);
        }
        settings.port(server.port);
        settings
    }
}

fn not_a_url() -> Error {
    Code::Invalid.error(
        "it is not a PostgreSQL URL; give postgres://USER:PASSWORD@HOST:PORT/NAME, and percent-encode the password",
    )
}

pub fn parse(url: &str, config: &Config) -> Result<Servers> {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    if !base.contains("://") {
        return Err(not_a_url());
    }
    // A `?` in the password makes the rest of it look like an option, whose name must not be shown.
    let may_split_password = query.contains('@');
    let base: tokio_postgres::Config = base.parse().map_err(|_| not_a_url())?;
    let mut options = Options::parse(query).ok_or_else(not_a_url)?;

    let list = servers(&base, &mut options)?;
    let mut settings = library_settings(&base, &mut options)?;
    apply_session_options(&mut settings, &mut options)?;
    let tls = MakeRustlsConnect::new(secure(&mut settings, &list, &mut options, config)?);
    let deadline = options.take_connect_deadline()?;
    let schema = options.take("schema");
    options.refuse_all_but(&DRIVER_OPTIONS).map_err(|error| if may_split_password { not_a_url() } else { error })?;
    Ok(Servers { list, settings, tls, deadline, schema })
}

/// As in libpq, the options `host` and `port` replace what comes before the path.
fn servers(base: &tokio_postgres::Config, options: &mut Options) -> Result<Vec<Server>> {
    let addresses: Vec<IpAddr> = options.take_list("hostaddr")?;
    let as_host = |name: String| if name.starts_with('/') { Host::Unix(name.into()) } else { Host::Tcp(name) };
    let mut hosts: Vec<Host> = options.take_list("host")?.into_iter().map(as_host).collect();
    if hosts.is_empty() {
        hosts = base.get_hosts().iter().filter(|host| **host != Host::Tcp(String::new())).cloned().collect();
    }
    if hosts.is_empty() {
        hosts = addresses.iter().map(|address| Host::Tcp(address.to_string())).collect();
    }
    if hosts.is_empty() {
        hosts.push(Host::Unix(DEFAULT_SOCKET_FOLDER.into()));
    }
    let mut ports: Vec<u16> = options.take_list("port")?;
    if ports.is_empty() {
        ports = base.get_ports().to_vec();
    }
    if ports.len() > 1 && ports.len() != hosts.len() {
        return Err(bad_option("port", "must give one port, or one for each host"));
    }
    if !addresses.is_empty() && addresses.len() != hosts.len() {
        return Err(bad_option("hostaddr", "must give one address for each host"));
    }

    let mut servers = Vec::new();
    for (index, host) in hosts.into_iter().enumerate() {
        let address = addresses.get(index).copied();
        let place = match (host, address) {
            (Host::Tcp(name), _) => ServerAddress::Host { name, address },
            (Host::Unix(_), Some(given)) => ServerAddress::Host { name: given.to_string(), address },
            (Host::Unix(folder), None) => ServerAddress::Socket(folder),
        };
        servers.push(Server { place, port: ports.get(index).or(ports.first()).copied().unwrap_or(DEFAULT_PORT) });
    }
    Ok(servers)
}

fn library_settings(base: &tokio_postgres::Config, options: &mut Options) -> Result<tokio_postgres::Config> {
    options.rename("keepalives_count", "keepalives_retries");
    let mut query = String::new();
    let mut settings = tokio_postgres::Config::new();
    for name in LIBRARY_OPTIONS {
        let Some(value) = options.take(name) else { continue };
        // Adding them one at a time shows which is at fault.
        query += &format!("{name}={}&", utf8_percent_encode(&value, NON_ALPHANUMERIC));
        settings =
            format!("postgres://?{query}").parse().map_err(|_| bad_option(name, "has a value that is not valid"))?;
    }
    if let (None, Some(user)) = (settings.get_user(), base.get_user()) {
        settings.user(user);
    }
    if let (None, Some(password)) = (settings.get_password(), base.get_password()) {
        settings.password(password);
    }
    if let (None, Some(name)) = (settings.get_dbname(), base.get_dbname()) {
        settings.dbname(name);
    }
    settings.application_name(APPLICATION_NAME);
    Ok(settings)
}

fn apply_session_options(settings: &mut tokio_postgres::Config, options: &mut Options) -> Result<()> {
    // Rows cannot be deleted on a standby, so the values that ask for one are refused.
    let target = options.take_one_of("target_session_attrs", &["any", "read-write", "primary"])?;
    if target.is_some_and(|target| target != "any") {
        settings.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    options.take_one_of("gssencmode", &["disable", "prefer"])?;
    options.take_one_of("sslsni", &["1"])?;
    options.take_one_of("sslcompression", &["0"])?;
    options.take_one_of("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"])?;
    Ok(())
}

/// Chooses whether to use TLS, and whom to trust.
fn secure(
    settings: &mut tokio_postgres::Config,
    servers: &[Server],
    options: &mut Options,
    config: &Config,
) -> Result<ClientConfig> {
    let modes = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
    let asks_for_tls = options.take_one_of("ssl", &["true"])?.map(|_| "require");
    let mode = options.take_one_of("sslmode", &modes)?.or(asks_for_tls).unwrap_or("prefer");
    let root_file = options.take("sslrootcert").filter(|path| path != "system");
    let has_certificates = root_file.is_some() || options.has("sslcert");
    settings.ssl_mode(match mode {
        "disable" => SslMode::Disable,
        // Anywhere else, falling back would let anyone on the path strip TLS and read the payloads.
        "allow" | "prefer" if servers.iter().all(|server| server.place.is_local()) => {
            if has_certificates {
                SslMode::Prefer
            } else {
                SslMode::Disable
            }
        }
        _ => SslMode::Require,
    });
    let certificate = options.take_client_certificate("sslcert", "sslkey", config)?;
    let Some(root_file) = root_file else {
        // Anyone can get a certificate from a public authority, so only its name proves anything.
        let roots = tls::read_roots(config.network.ca_file.as_deref())?;
        return Trust { roots: &roots, public_roots: true, check_name: true }.client_config(certificate);
    };
    let roots = tls::read_roots(Some(&config.resolve(root_file.as_ref())))
        .map_err(|error| bad_option("sslrootcert", format_args!("cannot be used: {error}")))?;
    Trust { roots: &roots, public_roots: false, check_name: mode == "verify-full" }.client_config(certificate)
}
