//! Running counts, so that no page or scrape has to count deliveries.

use schemars::JsonSchema;
use serde::Serialize;

use super::sql::Json;
use super::{Db, Tx};
use crate::Result;
use crate::model::{EndpointId, Period, Serial, Time};

pub const HISTORY_HOURS: u32 = 7 * 24;
const RECENT_HOURS: u32 = 24;
const HOUR: Period = Period::hours(1);

pub(super) fn hour_of(time: Time) -> i64 {
    time.0 / HOUR.0
}

/// What one commit changes of an endpoint's counts.
#[derive(Default)]
pub(super) struct Tally {
    pub unfinished: i64,
    pub succeeded: i64,
}

/// An unbroken run of failures.
pub(super) struct FailingRun {
    pub since: Time,
    pub failures: u32,
    pub warned: bool,
}

/// Attempts in one hour.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Counts {
    /// The start of the hour.
    pub at: Time,
    pub succeeded: i64,
    pub failed: i64,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// Deliveries that are pending or held.
    pub queued: i64,
    /// Attempts that succeeded in the last 24 hours.
    pub recent_successes: i64,
    /// Attempts that failed in the last 24 hours.
    pub recent_failures: i64,
    /// The first failure since the last success.
    pub failing_since: Option<Time>,
}

/// The whole queue.
pub struct Backlog {
    pub pending: i64,
    pub held: i64,
    pub oldest_due: Option<Time>,
}

impl Db<'_> {
    /// Of these endpoints together.
    pub fn health(self, endpoints: &[EndpointId], now: Time) -> Result<Health> {
        let sql = "SELECT coalesce(sum(unfinished), 0), min(failing_since) FROM json_each(?1) CROSS JOIN health ON endpoint = value";
        let (queued, failing_since) = self.one(sql, [serials(endpoints)], |row| row.try_into())?.unwrap_or_default();
        let hours = self.hourly(endpoints, RECENT_HOURS, now)?;
        let sum = |count: fn(&Counts) -> i64| hours.iter().map(count).sum();
        Ok(Health {
            queued,
            failing_since,
            recent_successes: sum(|hour| hour.succeeded),
            recent_failures: sum(|hour| hour.failed),
        })
    }

    /// The last `hours` hours of these endpoints together, oldest first.
    pub fn hourly(self, endpoints: &[EndpointId], hours: u32, now: Time) -> Result<Vec<Counts>> {
        let sql = "WITH RECURSIVE wanted (hour) AS (SELECT ?2 UNION ALL SELECT hour + 1 FROM wanted WHERE hour < ?3)
                   SELECT hour - ?2, succeeded, failed FROM hourly
                   WHERE hour IN wanted AND endpoint IN (SELECT value FROM json_each(?1))";
        let (first, last) = (hour_of(now) + 1 - i64::from(hours), hour_of(now));
        let mut counts: Vec<_> =
            (first..=last).map(|hour| Counts { at: Time(hour * HOUR.0), succeeded: 0, failed: 0 }).collect();
        for (index, succeeded, failed) in
            self.all::<(u32, i64, i64)>(sql, (serials(endpoints), first, last), |row| row.try_into())?
        {
            counts[index as usize].succeeded += succeeded;
            counts[index as usize].failed += failed;
        }
        Ok(counts)
    }

    pub fn count_disabled(self, endpoints: &[EndpointId]) -> Result<u32> {
        self.value(
            "SELECT count(*) FROM json_each(?1) CROSS JOIN endpoints ON serial = value WHERE state = 'disabled'",
            [serials(endpoints)],
        )
    }

    pub fn backlog(self, now: Time) -> Result<Backlog> {
        let sql = "SELECT e.state = 'active', unfinished, coalesce(paused_until, 0) <= ?1,
                          (SELECT min(serial) FROM deliveries d WHERE d.endpoint = h.endpoint AND d.state = 'new'),
                          (SELECT min(due_at) FROM deliveries d WHERE d.endpoint = h.endpoint AND due_at IS NOT NULL)
                   FROM health h CROSS JOIN endpoints e ON e.serial = h.endpoint WHERE unfinished > 0";
        let mut backlog = Backlog { pending: 0, held: 0, oldest_due: None };
        for row in self.all::<(bool, i64, bool, Option<Serial>, Option<Time>)>(sql, [now], |row| row.try_into())? {
            let (is_active, unfinished, is_unpaused, first_new, first_waiting) = row;
            *if is_active { &mut backlog.pending } else { &mut backlog.held } += unfinished;
            let due = first_new.map(Serial::time).into_iter().chain(first_waiting);
            backlog.oldest_due =
                due.filter(|due| is_active && is_unpaused && *due <= now).chain(backlog.oldest_due).min();
        }
        Ok(backlog)
    }
}

fn serials(endpoints: &[EndpointId]) -> Json<Vec<i64>> {
    Json(endpoints.iter().map(|id| id.0.0).collect())
}

impl Tx<'_> {
    pub(super) fn tally(&mut self, endpoint: EndpointId) -> &mut Tally {
        self.tallies.entry(endpoint).or_default()
    }

    pub(super) fn write_tallies(&mut self) -> Result<()> {
        std::mem::take(&mut self.tallies)
            .into_iter()
            .try_for_each(|(endpoint, tally)| self.write_tally(endpoint, &tally))
    }

    fn write_tally(&self, endpoint: EndpointId, tally: &Tally) -> Result<()> {
        if tally.unfinished != 0 {
            self.run(
                "UPDATE health SET unfinished = unfinished + ?2 WHERE endpoint = ?1",
                (endpoint, tally.unfinished),
            )?;
        }
        if tally.succeeded > 0 {
            self.restart_failure_clock(endpoint)?;
            self.count_attempts(endpoint, tally.succeeded, 0)?;
        }
        Ok(())
    }

    fn count_attempts(&self, endpoint: EndpointId, succeeded: i64, failed: i64) -> Result<()> {
        let sql = "INSERT INTO hourly VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET succeeded = succeeded + ?3, failed = failed + ?4";
        self.run(sql, (hour_of(self.now), endpoint, succeeded, failed)).map(drop)
    }

    pub fn restart_failure_clock(&self, endpoint: EndpointId) -> Result<()> {
        self.run(
            "UPDATE health SET failing_since = NULL, failures = 0, warned = 0 WHERE endpoint = ?1 AND failures > 0",
            [endpoint],
        )
        .map(drop)
    }

    pub(super) fn count_failure(&mut self, endpoint: EndpointId) -> Result<FailingRun> {
        // A success earlier in this commit ends the last run first.
        if let Some(tally) = self.tallies.remove(&endpoint) {
            self.write_tally(endpoint, &tally)?;
        }
        self.count_attempts(endpoint, 0, 1)?;
        let sql = "UPDATE health SET failing_since = coalesce(failing_since, ?2), failures = failures + 1 WHERE endpoint = ?1";
        self.run(sql, (endpoint, self.now))?;
        let sql = "SELECT failing_since, failures, warned FROM health WHERE endpoint = ?1";
        let (since, failures, warned) = self.one(sql, [endpoint], |row| row.try_into())?.unwrap_or_default();
        Ok(FailingRun { since, failures, warned })
    }

    pub(super) fn mark_warned(&self, endpoint: EndpointId) -> Result<()> {
        self.run("UPDATE health SET warned = 1 WHERE endpoint = ?1", [endpoint]).map(drop)
    }
}
