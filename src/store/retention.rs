//! Removing what is old, in slices.

use super::deletion::SLICE_BYTES;
use super::health::hour_of;
use super::{Db, HISTORY_HOURS, SLICE, Store, Tx};
use crate::Result;
use crate::model::{DeliveryId, EndpointId, Period, Serial, Time};

/// Rows that one read looks through.
const SCAN_ROWS: u32 = 20_000;
/// What a delivery's retention counts from: its end, or else when it was last queued.
const SINCE: &str = "coalesce(finished_at, position / 1000, serial / 1000)";

impl Db<'_> {
    /// Of the next old deliveries after `after`: the last, and the first that retention applies to.
    fn scan_deliveries(self, after: Serial, cutoff: Time) -> Result<(Option<Serial>, Option<Serial>)> {
        let sql = &format!(
            "SELECT max(serial), min(serial) FILTER (WHERE since <= ?3) FROM (
             SELECT serial, {SINCE} AS since FROM deliveries WHERE serial > ?1 AND serial < ?2 ORDER BY serial LIMIT ?4)");
        Ok(self.one(sql, (after, Serial::at(cutoff), cutoff, SCAN_ROWS), |row| row.try_into())?.unwrap_or_default())
    }
}

impl Tx<'_> {
    /// Applies retention to a slice of the deliveries made after `after`. Returns the last that it looked at.
    fn expire_deliveries(&mut self, after: Serial, cutoff: Time) -> Result<Option<Serial>> {
        let sql = &format!(
            "SELECT serial, event, endpoint, finished_at IS NOT NULL, {SINCE} <= ?4 FROM deliveries
             WHERE serial > ?1 AND serial < ?2 ORDER BY serial LIMIT ?3"
        );
        let (mut freed, mut last) = (0, None);
        for row in self.all(sql, (after, Serial::at(cutoff), SLICE, cutoff), |row| row.try_into())? {
            let (id, event, endpoint, is_finished, is_old): (DeliveryId, Serial, EndpointId, bool, bool) = row;
            if is_old && is_finished {
                self.delete_delivery(id)?;
                freed += self.delete_event_if_unused(event)?;
            } else if is_old && self.give_up(endpoint, id)? {
                self.options.metrics.dead_letters.inc();
            }
            last = Some(id.0);
            if freed >= SLICE_BYTES {
                break;
            }
        }
        self.limit_free_pages()?;
        Ok(last)
    }

    /// Looks at a slice of the old events. One that has a delivery left goes with the last of those.
    fn expire_events(&mut self, cutoff: Time) -> Result<usize> {
        let sql = "SELECT serial FROM events WHERE serial > ?1 AND serial < ?2 ORDER BY serial LIMIT ?3";
        let events = self.column(sql, (self.memory.events_swept, Serial::at(cutoff), SLICE))?;
        let count = events.len();
        self.memory.events_swept = self.delete_unused_events(events)?.unwrap_or(self.memory.events_swept);
        Ok(count)
    }
}

impl Store {
    pub fn expire(&self, retention: Period) -> Result<()> {
        let now = self.shared.options.clock.now();
        let (cutoff, mut after) = (now - retention, Serial::MIN);
        // Old rows that finished late are passed over again and again, so a reader does that.
        while let (Some(last), first) = self.read(|db| db.scan_deliveries(after, cutoff))? {
            after = first.map_or(last, |first| Serial(first.0 - 1));
            while after < last {
                after = self.write(move |tx| tx.expire_deliveries(after, cutoff))?.unwrap_or(last);
            }
        }
        self.in_slices(move |tx| tx.expire_events(cutoff))?;
        let expired = [
            ("notifications", "serial", "serial < ?1", Serial::at(cutoff).0),
            ("passes", "hash", "expires_at <= ?1", now.0),
            ("hourly", "hour, endpoint", "hour <= ?1", hour_of(now) - i64::from(HISTORY_HOURS)),
        ];
        for (table, key, condition, limit) in expired {
            let sql = format!(
                "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {condition} LIMIT {SLICE})"
            );
            self.in_slices(move |tx| tx.run(&sql, [limit]))?;
        }
        let sql = "UPDATE endpoints SET old_secret = NULL, overlap_until = NULL WHERE overlap_until <= ?1";
        self.write(move |tx| tx.run(sql, [now])).map(drop)
    }
}
