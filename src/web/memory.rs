//! What the page remembers between requests. It is bounded and short-lived, and a restart may lose it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;

use super::answer::{Answer, Flash, Redirect};
use super::form::Fields;
use crate::model::TokenHash;
use crate::{Code, Result};

const MINUTE: Duration = Duration::from_secs(60);
/// How long a repeat waits for the first sending. Bulk work takes minutes.
const PATIENCE: Duration = Duration::from_secs(590);
/// A repeat gets the secret only while it can be a double click, or a retry after a lost answer.
const SECRET_TIME: Duration = Duration::from_secs(30);

/// What a form led to, and when. It is locked while the form is acted on.
type Outcome = Arc<Mutex<Option<(Redirect, Instant)>>>;

pub struct Memory {
    pub flashes: Recent<Flash>,
    /// What was typed into a form whose sign-in had ended.
    pub kept_forms: Recent<Fields>,
    outcomes: Recent<Outcome>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            flashes: Recent::new(1024, 2 * MINUTE),
            kept_forms: Recent::new(32, 30 * MINUTE),
            outcomes: Recent::new(1024, 60 * MINUTE),
        }
    }
}

impl Memory {
    /// Runs `act`, unless the same form was acted on already or is being acted on: then it gives that answer.
    /// An error, or a form that is shown again with its mistakes, is not remembered.
    pub fn once(&self, form: TokenHash, act: impl FnOnce() -> Result<Answer>) -> Result<Answer> {
        let outcome = self.outcomes.get_or_default(form);
        let mut outcome = outcome
            .try_lock_for(PATIENCE)
            .ok_or_else(|| Code::Unavailable.error("this was asked for already, and is still being done"))?;
        if let Some((redirect, at)) = &mut *outcome {
            if at.elapsed() > SECRET_TIME && redirect.flash.is_some() {
                redirect.flash = Some(Flash::warning("This form was sent already, so nothing more was done."));
            }
            return Ok(Answer::Redirect(redirect.clone()));
        }
        let answer = act()?;
        if let Answer::Redirect(redirect) = &answer {
            *outcome = Some((redirect.clone(), Instant::now()));
        }
        Ok(answer)
    }
}

/// Values that expire. When it is full, the oldest goes.
pub struct Recent<V> {
    values: Mutex<LruCache<TokenHash, (V, Instant)>>,
    lifetime: Duration,
}

impl<V> Recent<V> {
    fn new(capacity: usize, lifetime: Duration) -> Self {
        Self { values: Mutex::new(LruCache::new(capacity)), lifetime }
    }

    fn live(&self) -> parking_lot::MutexGuard<'_, LruCache<TokenHash, (V, Instant)>> {
        let mut values = self.values.lock();
        while values.iter().next().is_some_and(|(_, (_, since))| since.elapsed() > self.lifetime) {
            values.remove_lru();
        }
        values
    }

    pub fn put(&self, key: TokenHash, value: V) {
        self.live().insert(key, (value, Instant::now()));
    }

    pub fn take(&self, key: TokenHash) -> Option<V> {
        self.live().remove(&key).map(|(value, _)| value)
    }

    pub fn get(&self, key: TokenHash) -> Option<V>
    where
        V: Clone,
    {
        self.live().peek(&key).map(|(value, _)| value.clone())
    }

    fn get_or_default(&self, key: TokenHash) -> V
    where
        V: Default + Clone,
    {
        let mut values = self.live();
        if let Some((value, _)) = values.peek(&key) {
            return value.clone();
        }
        let value = V::default();
        values.insert(key, (value.clone(), Instant::now()));
        value
    }
}
