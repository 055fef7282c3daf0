//! The config: only what belongs to the machine. It comes from a file, and the environment overrides that.
//!
//! The doc comment of each key is its entry in `docs/config.md`.

mod document;
mod email;
mod environment;
mod keys;
mod network;
mod outbox;
mod page;
mod passwords;
mod sources;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use directories::ProjectDirs;
pub use document::{Document, unquoted};
pub use email::Email;
pub use environment::unknown_variables;
pub use keys::{ConfigKey, Kind, keys};
pub use network::*;
pub use outbox::*;
pub use page::*;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use sources::Sources;
use url::Url;

use crate::model::text::trim_pasted;
use crate::model::{Period, Settings};
use crate::{Error, Result};

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7410);
const DEFAULT_RETENTION: Period = Period::days(90);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The file that this was read from.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    /// The files that a password was read from, `source` included.
    #[serde(skip)]
    pub files_with_passwords: Vec<PathBuf>,
    /// The one file to back up. The default is `~/.local/share/hooklite/hooklite.db`.
    pub database: PathBuf,
    /// The API and the page, in plain HTTP: keep it on loopback or a private network. Port 0 picks a free one.
    /// The default is `127.0.0.1:7410`.
    #[serde(deserialize_with = "socket_address")]
    pub listen: SocketAddr,
    /// Where a reverse proxy shows the page. It may have a path. Links, pull URLs and resource URLs begin with it.
    /// The default is `http://` and the address that the daemon listens on.
    // Kept without a trailing slash.
    #[serde(deserialize_with = "base_url")]
    pub public_url: Option<String>,
    /// How long finished deliveries and their events are kept, and how long a delivery may wait before it fails.
    /// The units are `s`, `min`, `h` and `d`. The default is `90d`.
    #[serde(deserialize_with = "retention")]
    pub retention: Period,
    /// Attempts in flight at once, over all endpoints: 1 to 4096. The default follows the memory of the machine or
    /// the cgroup.
    pub max_in_flight: Option<usize>,
    /// Set this if Litestream replicates the database. hooklite then takes turns with it at checkpoints, and a plain
    /// copy of the file is not safe. The default is false.
    pub litestream: bool,
    pub network: Network,
    pub outbox: Vec<Outbox>,
    pub email: Option<Email>,
    pub page: Page,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            source: None,
            files_with_passwords: Vec::new(),
            database: user_folders().map(|folders| folders.data_dir().join("hooklite.db")).unwrap_or_default(),
            listen: DEFAULT_LISTEN,
            public_url: None,
            retention: DEFAULT_RETENTION,
            max_in_flight: None,
            litestream: false,
            network: Network::default(),
            outbox: Vec::new(),
            email: None,
            page: Page::default(),
        }
    }
}

fn user_folders() -> Option<ProjectDirs> {
    ProjectDirs::from("", "", "hooklite")
}

impl Config {
    /// Reads `given`; else the user's file, else the system's, else takes the defaults. The environment comes on top.
    pub fn load(given: Option<&Path>) -> Result<Self> {
        Self::whole(&Sources::find(given)?)
    }

    /// Like [`Config::load`], but leaves out what needs a password file that cannot be read, and says why. Only
    /// the service itself may be able to read its credentials.
    pub fn load_readable(given: Option<&Path>) -> Result<(Self, Vec<Error>)> {
        Self::readable(&Sources::find(given)?)
    }

    /// For the commands that need no more. It skips the sections, which only the service may be able to complete.
    pub fn find_database(given: Option<&Path>) -> Result<PathBuf> {
        Self::database_in(&Sources::find(given)?)
    }

    fn database_in(sources: &Sources) -> Result<PathBuf> {
        let mut values = sources.merge()?;
        for section in ["network", "outbox", "email", "page"] {
            values.shift_remove(section);
        }
        Ok(Self::from_values(values, sources)?.database)
    }

    /// Like [`Config::find_database`], but a variable may not lead away from a file that was given, as for a drill.
    pub fn database_to_write(given: Option<&Path>) -> Result<PathBuf> {
        let sources = Sources::find(given)?;
        let database = Self::database_in(&sources)?;
        let file_alone = sources.without_variables();
        if given.is_some()
            && file_alone.merge()?.contains_key("database")
            && Self::database_in(&file_alone)? != database
        {
            return Err(
                crate::Code::Invalid.error("--config and HOOKLITE_DATABASE name different files; give only one")
            );
        }
        Ok(database)
    }

    /// From this text alone. Relative paths are relative to the folder of `source`.
    pub fn parse(text: &str, source: &Path) -> Result<Self> {
        Self::whole(&Sources::new(Some((source.to_owned(), text.to_owned())), [])?)
    }

    fn whole(sources: &Sources) -> Result<Self> {
        let (config, unread) = Self::readable(sources)?;
        unread.into_iter().next().map_or(Ok(config), Err)
    }

    fn readable(sources: &Sources) -> Result<(Self, Vec<Error>)> {
        let mut values = sources.merge()?;
        let passwords::Found { files, unread } = passwords::read_files(&mut values, sources)?;
        Ok((Self { files_with_passwords: files, ..Self::from_values(values, sources)? }, unread))
    }

    fn from_values(values: sources::Values, sources: &Sources) -> Result<Self> {
        let mut config = sources.deserialize::<Self>(values)?;
        config.check().map_err(|error| sources.blame(error))?;
        config.source = sources.file().map(Path::to_owned);
        config.database = sources.resolve("database", &config.database);
        config.network.ca_file = config.network.ca_file.map(|path| sources.resolve("network.ca_file", &path));
        config.page.logo = config.page.logo.map(|path| sources.resolve("page.logo", &path));
        Ok(config)
    }

    /// A path from the file, made absolute.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        sources::beside(self.source.as_deref(), path)
    }

    fn check(&self) -> Result<()> {
        if self.database.as_os_str().is_empty() {
            return Err(Error::invalid("database", "give the path of the database file in the config"));
        }
        if self.max_in_flight.is_some_and(|most| !(1..=Settings::MOST_IN_FLIGHT as usize).contains(&most)) {
            return Err(Error::invalid("max_in_flight", format_args!("give 1 to {}", Settings::MOST_IN_FLIGHT)));
        }
        if self.retention < Period::seconds(1) {
            return Err(Error::invalid("retention", "give at least \"1s\"; the default is \"90d\""));
        }
        if self.email.as_ref().is_some_and(|email| email.to.is_empty()) {
            return Err(Error::invalid("email.to", "give at least one address"));
        }
        Ok(())
    }
}

fn pasted_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(trim_pasted(&String::deserialize(deserializer)?).to_owned())
}

fn socket_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let found = pasted_text(deserializer)?.to_socket_addrs().ok();
    let preferred = found.and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    preferred.ok_or_else(|| de::Error::custom("give an address and a port, such as \"127.0.0.1:7410\""))
}

/// Here `6m` may well mean months, and reading it as minutes would delete the history.
fn retention<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Period, D::Error> {
    let text = pasted_text(deserializer)?;
    let units: String = text.chars().filter(|c| c.is_alphabetic()).collect();
    if units.eq_ignore_ascii_case("m") {
        return Err(de::Error::custom(
            "`m` is ambiguous here; write minutes as \"6min\", and months as days, such as \"180d\"",
        ));
    }
    text.parse().map_err(de::Error::custom)
}

fn base_url<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let is_plain = |url: &Url| {
        let parts = [url.query(), url.fragment(), url.password(), Some(url.username()).filter(|name| !name.is_empty())];
        matches!(url.scheme(), "https" | "http") && parts.iter().all(Option::is_none) && !url.path().contains(';')
    };
    match Url::parse(&pasted_text(deserializer)?) {
        Ok(url) if is_plain(&url) => Ok(Some(url.as_str().trim_end_matches('/').to_owned())),
        _ => Err(de::Error::custom("give a URL such as \"https://hooks.example.com\", with a path at most")),
    }
}
