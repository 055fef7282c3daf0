//! The options in a database's URL. No error quotes a value, since it may be a password.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::config::Config;
use crate::http::decode_segment;
use crate::tls::ClientCertificate;
use crate::{Code, Error, Result};

/// For a lookup, and for each address until the login is complete.
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const LONGEST_CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// The options that have not been dealt with yet.
pub struct Options(BTreeMap<String, String>);

impl Options {
    /// `None` if an option has no `=`.
    pub fn parse(query: &str) -> Option<Self> {
        let mut options = BTreeMap::new();
        for option in query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=')?;
            options.insert(decode_segment(name), decode_segment(value));
        }
        Some(Self(options))
    }

    /// Files the option `alias` under `name`.
    pub fn rename(&mut self, alias: &str, name: &str) {
        if let Some(value) = self.take(alias) {
            self.0.insert(name.to_owned(), value);
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// An empty value counts as absent.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    pub fn take_one_of(&mut self, name: &str, allowed: &[&'static str]) -> Result<Option<&'static str>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        match allowed.iter().find(|known| value.eq_ignore_ascii_case(known)) {
            Some(known) => Ok(Some(known)),
            None => Err(bad_option(name, format_args!("must be one of: {}", allowed.join(", ")))),
        }
    }

    pub fn take_list<T: FromStr>(&mut self, name: &str) -> Result<Vec<T>> {
        let Some(list) = self.take(name) else { return Ok(Vec::new()) };
        list.split(',')
            .map(|item| item.parse().map_err(|_| bad_option(name, "has a value that is not valid")))
            .collect()
    }

    pub fn take_connect_deadline(&mut self) -> Result<Duration> {
        let seconds = self.take_list::<i32>("connect_timeout")?.pop().filter(|seconds| *seconds > 0);
        let given = seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs().into()));
        Ok(given.unwrap_or(CONNECT_DEADLINE).min(LONGEST_CONNECT_DEADLINE))
    }

    /// Reads the files that these two options name. The key may be in the certificate's file.
    pub fn take_client_certificate(
        &mut self,
        certificate_option: &str,
        key_option: &str,
        config: &Config,
    ) -> Result<Option<ClientCertificate>> {
        let (certificate, key) = match (self.take(certificate_option), self.take(key_option)) {
            (None, None) => return Ok(None),
            (None, Some(_)) => return Err(bad_option(key_option, format_args!("needs `{certificate_option}`"))),
            (Some(certificate), key) => (certificate.clone(), key.unwrap_or(certificate)),
        };
        let read = ClientCertificate::read(&config.resolve(certificate.as_ref()), &config.resolve(key.as_ref()));
        read.map(Some).map_err(|error| bad_option(certificate_option, format_args!("with `{key_option}`: {error}")))
    }

    /// Fails if an option is left that is not among `ignored`.
    pub fn refuse_all_but(self, ignored: &[&str]) -> Result<()> {
        match self.0.keys().find(|name| !ignored.contains(&name.as_str())) {
            Some(name) => Err(bad_option(name, "is not supported; remove it")),
            None => Ok(()),
        }
    }
}

pub fn bad_option(name: &str, problem: impl Display) -> Error {
    Code::Invalid.error(format_args!("the option `{name}` {problem}"))
}
