//! The page that each pull endpoint's receiver has fetched and not yet acknowledged.
//!
//! Its deliveries are in flight: a cancel cannot take them back, and they count as delivered once acknowledged.
//! Like an attempt in flight, a page is not written, so a restart forgets it.

use hashlink::LruCache;
use parking_lot::Mutex;

use crate::model::{DeliveryId, EndpointId, Serial};

/// A page takes at most 8 KB.
const MOST_PAGES: usize = 2048;

pub struct OpenPages(Mutex<LruCache<EndpointId, OpenPage>>);

struct OpenPage {
    /// The position of its last delivery.
    last: Serial,
    deliveries: Vec<DeliveryId>,
}

impl Default for OpenPages {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MOST_PAGES)))
    }
}

impl OpenPages {
    pub fn open(&self, endpoint: EndpointId, last: Serial, deliveries: Vec<DeliveryId>) {
        self.0.lock().insert(endpoint, OpenPage { last, deliveries });
    }

    pub fn close(&self, endpoint: EndpointId) {
        self.0.lock().remove(&endpoint);
    }

    /// The page's deliveries, if a cursor at `position` acknowledges it.
    pub fn acknowledged_at(&self, endpoint: EndpointId, position: Serial) -> Vec<DeliveryId> {
        let pages = self.0.lock();
        let page = pages.peek(&endpoint).filter(|page| page.last <= position);
        page.map(|page| page.deliveries.clone()).unwrap_or_default()
    }

    pub fn holds(&self, endpoint: EndpointId, delivery: DeliveryId) -> bool {
        self.0.lock().peek(&endpoint).is_some_and(|page| page.deliveries.contains(&delivery))
    }
}
