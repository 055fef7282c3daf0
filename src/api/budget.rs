//! The memory that requests may take, over all connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Code, Result};

/// A request may always take this much, so that large ones cannot shut out small ones.
const GUARANTEED_BYTES: usize = 16 << 10;
/// With 1,024 connections at their guarantee, the whole is 128 MiB.
const SHARED_BYTES: usize = 112 << 20;

#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

/// One connection's part. It grows with the bytes that arrive, not with those that are promised.
pub struct Share {
    budget: Budget,
    taken: usize,
}

impl Budget {
    pub fn share(&self) -> Share {
        Share { budget: self.clone(), taken: 0 }
    }
}

impl Share {
    /// Sets the share. It is counted even if it is refused, until it is set lower.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let wanted = bytes.saturating_sub(GUARANTEED_BYTES);
        let had = std::mem::replace(&mut self.taken, wanted);
        if wanted <= had {
            self.budget.0.fetch_sub(had - wanted, Ordering::Relaxed);
        } else if self.budget.0.fetch_add(wanted - had, Ordering::Relaxed) + wanted - had > SHARED_BYTES {
            return Err(Code::Unavailable.error("the limit is 128 MiB of requests in memory at once; try again"));
        }
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.taken, Ordering::Relaxed);
    }
}
