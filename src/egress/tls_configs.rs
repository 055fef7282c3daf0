//! The TLS config for each pair of identity and trust that is in use. Each has sessions of its own, and a number
//! that keeps its connections apart in the pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::client::Resumption;

use super::sessions::Sessions;
use crate::Result;
use crate::model::{Reason, Tls};
use crate::tls::{ClientCertificate, UsualTrust, pem};

const MOST_KEPT: usize = 4096;
/// After this long, the config has no connection or session left that is worth keeping.
const MAX_IDLE_TIME: Duration = Duration::from_secs(300);

pub struct TlsConfig {
    /// No other config has had it, or will.
    pub number: u64,
    pub client: Arc<ClientConfig>,
    sessions: Arc<Sessions>,
}

pub struct TlsConfigs {
    trust: UsualTrust,
    /// For the endpoints without `tls`.
    usual: Arc<TlsConfig>,
    others: Mutex<LruCache<Arc<Tls>, Kept>>,
}

struct Kept {
    config: Arc<TlsConfig>,
    used_at: Instant,
}

impl TlsConfig {
    fn new(mut client: ClientConfig) -> Arc<Self> {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let sessions = Arc::new(Sessions::default());
        client.resumption = Resumption::store(sessions.clone());
        Arc::new(Self { number: NEXT_NUMBER.fetch_add(1, Relaxed), client: Arc::new(client), sessions })
    }
}

impl TlsConfigs {
    pub fn new(trust: UsualTrust) -> Self {
        Self { usual: TlsConfig::new(trust.client_config()), trust, others: Mutex::new(LruCache::new(MOST_KEPT)) }
    }

    pub fn get(&self, tls: Option<&Arc<Tls>>) -> Result<Arc<TlsConfig>, Reason> {
        let Some(tls) = tls else { return Ok(self.usual.clone()) };
        if let Some(Kept { config, used_at }) = self.others.lock().get_mut(tls) {
            *used_at = Instant::now();
            return Ok(config.clone());
        }
        // Outside the lock, since loading an RSA key takes milliseconds. The PEM was checked when it was saved.
        let config = self.build(tls).map_err(|error| {
            tracing::error!(%error, "cannot use an endpoint's certificates");
            Reason::Internal
        })?;
        self.others.lock().insert(tls.clone(), Kept { config: config.clone(), used_at: Instant::now() });
        Ok(config)
    }

    // Not inlined, so that its locals are not on the stack of each worker that waits.
    #[inline(never)]
    fn build(&self, tls: &Tls) -> Result<Arc<TlsConfig>> {
        let roots = tls.ca.as_deref().map(pem::certificates).transpose()?.unwrap_or_default();
        let certificate = match (&tls.certificate, &tls.key) {
            (Some(chain), Some(key)) => {
                Some(ClientCertificate { chain: pem::certificates(chain)?, key: pem::private_key(key)? })
            }
            _ => None,
        };
        Ok(TlsConfig::new(self.trust.client_config_with(&roots, certificate)?))
    }

    pub fn sweep(&self) {
        self.usual.sessions.sweep();
        let mut others = self.others.lock();
        while others.iter().next().is_some_and(|(_, kept)| kept.used_at.elapsed() > MAX_IDLE_TIME) {
            others.remove_lru();
        }
        others.iter().for_each(|(_, kept)| kept.config.sessions.sweep());
    }
}
