//! The rule that a stored secret does not follow a URL to a new host. Whoever edits the URL must not be able to
//! send elsewhere what they cannot read.

use crate::egress::have_same_host;
use crate::model::{Auth, Headers, Settings, Tls};
use crate::{Error, Result};

/// The stored secrets that a change neither replaces nor removes.
pub struct Kept {
    pub headers: Headers,
    pub has_auth: bool,
    pub tls: Tls,
}

impl Kept {
    /// A problem for each secret that would go to a new host. The URLs are those that the change gives.
    pub fn problems(&self, old: &Settings, url: Option<&str>, token_url: Option<&str>) -> Vec<Error> {
        let is_moving = url.is_some_and(|url| !have_same_host(url, &old.url));
        // The token server is shown the client certificate too.
        let known_urls = [Some(old.url.as_str()), old.auth.as_deref().and_then(Auth::token_url)];
        let is_known = |url: &str| known_urls.iter().flatten().any(|known| have_same_host(known, url));
        let has_new_token_host = token_url.is_some_and(|url| !is_known(url));

        let mut problems = Vec::new();
        let mut refuse = |field, host: &str, what: &str| {
            problems.push(Error::invalid(field, format_args!("{host} needs {what} given again, or removed")));
        };
        if is_moving && !self.headers.is_empty() {
            refuse("headers", "a new host", &Vec::from_iter(self.headers.keys().cloned()).join(", "));
        }
        if is_moving && self.has_auth {
            refuse("auth", "a new host", "the credentials");
        }
        if is_moving && self.tls != Tls::default() {
            refuse("tls", "a new host", "the certificates");
        } else if has_new_token_host && self.tls.certificate.is_some() {
            refuse("tls", "a token server on a new host", "the certificates");
        }
        problems
    }

    pub fn check(&self, old: &Settings, url: Option<&str>, token_url: Option<&str>) -> Result<()> {
        self.problems(old, url, token_url).into_iter().next().map_or(Ok(()), Err)
    }
}
