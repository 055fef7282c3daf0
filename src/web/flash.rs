//! What the page after a redirect shows once. It is kept in memory, so that a new secret is never
//! in a URL, a cookie or a page that a reload could bring back.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::TokenHash;

const LIFETIME: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Flash {
    pub good: Option<String>,
    pub bad: Option<String>,
    pub secret: Option<String>,
}

impl Flash {
    pub fn good(text: impl Into<String>) -> Self {
        Self { good: Some(text.into()), ..Self::default() }
    }

    pub fn bad(text: impl Into<String>) -> Self {
        Self { bad: Some(text.into()), ..Self::default() }
    }
}

/// By sign-in and page, so that another tab does not take it.
#[derive(Default)]
pub struct Flashes(Mutex<HashMap<(TokenHash, String), (Flash, Instant)>>);

impl Flashes {
    pub fn put(&self, session: &str, page: &str, flash: Flash) {
        let mut all = self.0.lock();
        all.retain(|_, (_, since)| since.elapsed() < LIFETIME);
        all.insert((TokenHash::of(session), page.to_owned()), (flash, Instant::now()));
    }

    pub fn take(&self, session: &str, page: &str) -> Flash {
        let found = self.0.lock().remove(&(TokenHash::of(session), page.to_owned()));
        found.filter(|(_, since)| since.elapsed() < LIFETIME).map(|(flash, _)| flash).unwrap_or_default()
    }
}
