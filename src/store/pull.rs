//! The queue of a pull endpoint, whose receiver fetches it in order.

use std::collections::HashSet;

use super::{Db, Tx};
use crate::Result;
use crate::model::{DeliveryId, DeliveryState, EndpointId, Now, Period, Recipient, Serial};

/// An unfinished delivery in its endpoint's queue.
pub struct QueueEntry {
    pub position: Serial,
    pub delivery: DeliveryId,
    /// Set if its event's project is paused, though the endpoint's owner may not be.
    pub is_paused: bool,
}

impl Db<'_> {
    /// The first `count` entries up to `last`. Positions rise in commit order, so nothing joins before an entry that was read.
    pub fn first_entries(self, endpoint: EndpointId, last: Serial, count: u32) -> Result<Vec<QueueEntry>> {
        let sql = "SELECT position, serial, EXISTS (SELECT 1 FROM pauses WHERE owner = shared_project) FROM (
                       SELECT serial AS position, serial, shared_project FROM deliveries
                       WHERE endpoint = ?1 AND state = 'new' AND finished_at IS NULL AND serial <= ?2
                       UNION ALL
                       SELECT position, serial, shared_project FROM deliveries WHERE endpoint = ?1 AND position <= ?2
                       ORDER BY 1 LIMIT ?3)";
        self.all(sql, (endpoint, last, count), |row| {
            Ok(QueueEntry { position: row.get(0)?, delivery: row.get(1)?, is_paused: row.get(2)? })
        })
    }

    /// The active pull endpoints that have a backlog.
    pub fn waiting_pull_endpoints(self) -> Result<Vec<EndpointId>> {
        let sql = "SELECT endpoint FROM backlogs CROSS JOIN endpoints ON serial = endpoint
                   WHERE kind = 'pull' AND state = 'active'";
        self.column(sql, [])
    }

    /// Whether a delivery has waited for `wait`, though nothing is paused, and none was acknowledged in the last day.
    pub fn is_unfetched(self, endpoint: EndpointId, wait: Period, now: Now) -> Result<bool> {
        let oldest = self.first_entries(endpoint, Serial::at(now.steady - wait), 1)?.pop();
        let Some(oldest) = oldest else { return Ok(false) };
        let Some(Recipient { endpoint, .. }) = self.recipient(endpoint)? else { return Ok(false) };
        let is_held = self.is_paused(endpoint.owner.scope)? || (oldest.is_paused && endpoint.obeys_project_pauses());
        Ok(!is_held && self.health(&[endpoint.id], now.time)?.recent_successes == 0)
    }
}

impl Tx<'_> {
    /// Marks as delivered what is unfinished up to `last`, which is at most the `most` of one page.
    /// So are those of `fetched` that were cancelled too late.
    pub fn acknowledge(
        &mut self,
        endpoint: EndpointId,
        last: Serial,
        most: u32,
        fetched: Vec<DeliveryId>,
    ) -> Result<()> {
        let mut finished_meanwhile: HashSet<_> = fetched.into_iter().collect();
        let sql =
            "UPDATE deliveries SET state = ?2, finished_at = ?3, due_at = NULL, position = NULL WHERE serial = ?1";
        for entry in self.first_entries(endpoint, last, most)? {
            self.run(sql, (entry.delivery, DeliveryState::Delivered, self.now.time))?;
            finished_meanwhile.remove(&entry.delivery);
            let tally = self.tally(endpoint);
            tally.unfinished -= 1;
            tally.succeeded += 1;
        }
        let sql = "UPDATE deliveries SET state = 'delivered', finished_at = ?2, cancelled_by = NULL
                   WHERE serial = ?1 AND state = 'cancelled'";
        for delivery in finished_meanwhile {
            let changed = self.run(sql, (delivery, self.now.time))?;
            self.tally(endpoint).succeeded += changed as i64;
        }
        Ok(())
    }
}
