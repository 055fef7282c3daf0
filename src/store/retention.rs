//! Removing what is old, in slices.

use super::health::hour_of;
use super::{HISTORY_HOURS, Order, SLICE, Span, Store, Tx};
use crate::Result;
use crate::model::{DeliveryId, EndpointId, Now, Period, Serial, Time};

/// Rows that one read looks through. Old rows that are still needed are passed over each minute, so a reader does that.
const SCAN_ROWS: u32 = 10_000;
/// Whether a delivery is past the cutoff `?1`. It counts from its end, or else from when it was last queued.
const IS_OLD: &str = "coalesce(finished_at, replayed_at, created_at) <= ?1";

impl Tx<'_> {
    /// Deletes an old delivery if it is finished, and else makes a dead letter of it. Returns whether it did that.
    fn expire_delivery(&mut self, id: DeliveryId, cutoff: Time) -> Result<bool> {
        let sql = format!(
            "SELECT endpoint, finished_at IS NOT NULL, cancelled_by FROM deliveries WHERE {IS_OLD} AND serial = ?2"
        );
        match self.one::<(EndpointId, bool, _)>(&sql, (cutoff, id), |row| row.try_into())? {
            Some((_, true, cancelled_by)) => self.delete_delivery(id, cancelled_by).map(|()| false),
            Some((endpoint, false, _)) => self.give_up(endpoint, id),
            None => Ok(false),
        }
    }
}

impl Store {
    pub fn expire(&self, retention: Period, now: Now) -> Result<()> {
        let cutoff = now.time - retention;
        // A row that was made while the clock was behind looks old, but its serial shows that it is not.
        let old_by_serial = Serial::MIN..Serial::at(now.steady - retention + Period(1));
        let old = self.read(|db| db.made_between(None, Some(cutoff)))?.within(old_by_serial);
        self.expire_deliveries(&old, cutoff)?;
        let is_unused = "created_at <= ?1
            AND NOT EXISTS (SELECT 1 FROM deliveries WHERE serial > t.serial AND serial <= t.serial + t.deliveries)
            AND NOT EXISTS (SELECT 1 FROM deliveries WHERE event = t.serial AND backfilled)";
        self.for_old_rows("events", is_unused, &old, cutoff, |events| self.delete_unused_events(events))?;
        for table in ["notifications", "audit"] {
            self.for_old_rows(table, "created_at <= ?1", &old, cutoff, |rows| self.delete_rows(table, &rows))?;
        }
        let expired = [
            ("grants", "hash", "expires_at <= ?1", now.steady.0),
            ("hourly", "hour, endpoint", "hour <= ?1", hour_of(now.time) - i64::from(HISTORY_HOURS)),
        ];
        for (table, key, condition, limit) in expired {
            let sql = format!(
                "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {condition} LIMIT {SLICE})"
            );
            self.in_slices(move |tx| tx.run(&sql, [limit]))?;
        }
        let sql = "UPDATE endpoints SET old_secret = NULL, overlap_until = NULL WHERE overlap_until <= ?1";
        self.write(move |tx| tx.run(sql, [now.time])).map(drop)
    }

    fn expire_deliveries(&self, old: &Span, cutoff: Time) -> Result<()> {
        self.for_old_rows("deliveries", IS_OLD, old, cutoff, |deliveries| {
            for slice in deliveries.chunks(SLICE as usize).map(<[Serial]>::to_vec) {
                let dead_letters = self.write_slice(move |tx| {
                    let mut dead_letters = 0;
                    for serial in slice {
                        dead_letters += u64::from(tx.expire_delivery(DeliveryId(serial), cutoff)?);
                    }
                    tx.limit_free_pages()?;
                    Ok(dead_letters)
                })?;
                self.shared.metrics.dead_letters.inc_by(dead_letters);
            }
            Ok(())
        })
    }

    /// Hands `expire` the rows in `old` that meet `condition`, in which `?1` is the cutoff and `t` the table.
    fn for_old_rows(
        &self,
        table: &str,
        condition: &str,
        old: &Span,
        cutoff: Time,
        expire: impl Fn(Vec<Serial>) -> Result<()>,
    ) -> Result<()> {
        let sql =
            format!("SELECT serial FROM {table} t WHERE {condition} AND serial BETWEEN ?2 AND ?3 ORDER BY serial");
        let mut remaining = old.clone();
        while !remaining.is_empty() {
            let expired = self.read(|db| {
                let scanned = remaining.step(Order::OldestFirst, SCAN_ROWS, |nearest| db.scan_table(table, nearest))?;
                db.column(&sql, (cutoff, scanned.first(), scanned.last()))
            })?;
            expire(expired)?;
        }
        Ok(())
    }

    fn delete_rows(&self, table: &str, serials: &[Serial]) -> Result<()> {
        for slice in serials.chunks(SLICE as usize).map(<[Serial]>::to_vec) {
            let sql = format!("DELETE FROM {table} WHERE serial = ?1");
            self.write_slice(move |tx| slice.into_iter().try_for_each(|serial| tx.run(&sql, [serial]).map(drop)))?;
        }
        Ok(())
    }
}
