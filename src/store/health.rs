//! Running counts for each endpoint, so that no page or scrape has to count deliveries.

use super::sql::Json;
use super::{Db, Tx};
use crate::Result;
use crate::model::{Counts, DeadLetterReport, EndpointId, FailingRun, Health, Period, Serial, SteadyTime, Time};

pub const HISTORY_HOURS: u32 = 7 * 24;
/// Attempts are counted by the hours of the clock, so it takes 25 of those to cover the last 24.
const RECENT_HOURS: u32 = 25;
const HOUR: Period = Period::hours(1);

/// The endpoints that are failing or disabled. Here and elsewhere, `state != 'active'` lets SQLite use the partial index.
pub(super) const UNHEALTHY: &str = "SELECT endpoint FROM failing_runs WHERE since IS NOT NULL
    UNION SELECT serial FROM endpoints WHERE state = 'disabled' AND state != 'active'";

pub(super) fn hour_of(time: Time) -> i64 {
    time.0 / HOUR.0
}

/// What one commit changes of an endpoint's counts.
#[derive(Default)]
pub(super) struct Tally {
    pub unfinished: i64,
    pub succeeded: i64,
    pub failed: i64,
}

/// How many endpoints there are in each state.
pub struct EndpointCounts {
    pub healthy: i64,
    pub failing: i64,
    pub disabled: i64,
}

fn serials(endpoints: &[EndpointId]) -> Json<Vec<i64>> {
    Json(endpoints.iter().map(|id| id.0.0).collect())
}

impl Db<'_> {
    /// Of these endpoints together.
    pub fn health(self, endpoints: &[EndpointId], now: Time) -> Result<Health> {
        let sql =
            "SELECT (SELECT coalesce(sum(unfinished), 0) FROM json_each(?1) CROSS JOIN backlogs ON endpoint = value),
                          (SELECT min(since) FROM json_each(?1) CROSS JOIN failing_runs ON endpoint = value)";
        let (queued, failing_since) = self.row(sql, [serials(endpoints)], |row| row.try_into())?;
        let hours = self.hourly(endpoints, RECENT_HOURS, now)?;
        Ok(Health {
            queued,
            failing_since,
            recent_successes: hours.iter().map(|hour| hour.succeeded).sum(),
            recent_failures: hours.iter().map(|hour| hour.failed).sum(),
        })
    }

    /// How many of a shared endpoint's unfinished deliveries are one project's.
    pub fn shared_backlog(self, endpoint: EndpointId, project: Serial) -> Result<i64> {
        let sql = "SELECT count(*) FROM deliveries INDEXED BY deliveries_shared
                   WHERE shared_project = ?2 AND endpoint = ?1 AND state IN ('new', 'waiting')";
        self.value(sql, (endpoint, project))
    }

    /// The last `hours` hours of these endpoints together, oldest first.
    pub fn hourly(self, endpoints: &[EndpointId], hours: u32, now: Time) -> Result<Vec<Counts>> {
        let sql = "WITH RECURSIVE wanted (hour) AS (SELECT ?2 UNION ALL SELECT hour + 1 FROM wanted WHERE hour < ?3)
                   SELECT hour - ?2, succeeded, failed FROM hourly
                   WHERE hour IN wanted AND endpoint IN (SELECT value FROM json_each(?1))";
        let last = hour_of(now);
        let first = last + 1 - i64::from(hours);
        let mut counts: Vec<_> =
            (first..=last).map(|hour| Counts { at: Time(hour * HOUR.0), succeeded: 0, failed: 0 }).collect();
        let rows = self.all::<(u32, i64, i64)>(sql, (serials(endpoints), first, last), |row| row.try_into())?;
        for (index, succeeded, failed) in rows {
            counts[index as usize].succeeded += succeeded;
            counts[index as usize].failed += failed;
        }
        Ok(counts)
    }

    pub fn count_disabled(self, endpoints: &[EndpointId]) -> Result<u32> {
        let sql = "SELECT count(*) FROM json_each(?1) CROSS JOIN endpoints ON serial = value WHERE state = 'disabled'";
        self.value(sql, [serials(endpoints)])
    }

    pub fn endpoint_counts(self) -> Result<EndpointCounts> {
        let sql = "SELECT (SELECT count(*) FROM endpoints) - count(*), count(*) FILTER (WHERE state = 'disabled'),
                          (SELECT count(*) FROM failing_runs CROSS JOIN endpoints e ON e.serial = endpoint
                           WHERE since IS NOT NULL AND e.state = 'active')
                   FROM endpoints WHERE state != 'active'";
        let (active, disabled, failing): (i64, i64, i64) = self.row(sql, [], |row| row.try_into())?;
        Ok(EndpointCounts { healthy: active - failing, failing, disabled })
    }

    pub fn failing_run(self, endpoint: EndpointId) -> Result<FailingRun> {
        let sql = "SELECT since, failures, paused_ms, warned, owes_recovery FROM failing_runs WHERE endpoint = ?1";
        let run = self.one(sql, [endpoint], |row| {
            let (since, failures, paused, warned, owes_recovery) = row.try_into()?;
            Ok(FailingRun { since, failures, paused, warned, owes_recovery })
        })?;
        Ok(run.unwrap_or_default())
    }

    pub fn failing_endpoints(self) -> Result<Vec<EndpointId>> {
        self.column("SELECT endpoint FROM failing_runs WHERE since IS NOT NULL", [])
    }

    /// Those of which nobody has been warned yet.
    pub fn quietly_failing_endpoints(self) -> Result<Vec<EndpointId>> {
        let sql = "SELECT endpoint FROM failing_runs CROSS JOIN endpoints ON serial = endpoint
                   WHERE since IS NOT NULL AND NOT warned AND state = 'active'";
        self.column(sql, [])
    }

    pub fn dead_letter_report(self, endpoint: EndpointId) -> Result<DeadLetterReport> {
        let sql = "SELECT reported_at, unreported FROM dead_letter_reports WHERE endpoint = ?1";
        let read = |row: &rusqlite::Row<'_>| Ok(DeadLetterReport { reported_at: row.get(0)?, unreported: row.get(1)? });
        Ok(self.one(sql, [endpoint], read)?.unwrap_or_default())
    }

    pub fn dead_letters_reported_by(self, time: SteadyTime) -> Result<Vec<EndpointId>> {
        self.column("SELECT endpoint FROM dead_letter_reports WHERE reported_at <= ?1", [time])
    }
}

impl Tx<'_> {
    pub(super) fn tally(&mut self, endpoint: EndpointId) -> &mut Tally {
        self.tallies.entry(endpoint).or_default()
    }

    pub(super) fn write_tallies(&mut self) -> Result<()> {
        for (endpoint, tally) in std::mem::take(&mut self.tallies) {
            if tally.unfinished != 0 {
                self.add_to_backlog(endpoint, tally.unfinished)?;
            }
            if tally.succeeded + tally.failed > 0 {
                let sql = "INSERT INTO hourly (hour, endpoint, succeeded, failed) VALUES (?1, ?2, ?3, ?4)
                           ON CONFLICT DO UPDATE SET succeeded = succeeded + ?3, failed = failed + ?4";
                self.run(sql, (hour_of(self.now.time), endpoint, tally.succeeded, tally.failed))?;
            }
        }
        Ok(())
    }

    fn add_to_backlog(&self, endpoint: EndpointId, more: i64) -> Result<()> {
        let emptying = "DELETE FROM backlogs WHERE endpoint = ?1 AND unfinished + ?2 = 0";
        if more > 0 || self.run(emptying, (endpoint, more))? == 0 {
            let sql = "INSERT INTO backlogs (endpoint, unfinished) VALUES (?1, ?2)
                       ON CONFLICT DO UPDATE SET unfinished = unfinished + ?2";
            self.run(sql, (endpoint, more))?;
        }
        Ok(())
    }

    pub fn save_failing_run(&mut self, endpoint: EndpointId, run: FailingRun) -> Result<()> {
        if run == FailingRun::default() {
            return self.run("DELETE FROM failing_runs WHERE endpoint = ?1", [endpoint]).map(drop);
        }
        let sql = "REPLACE INTO failing_runs (endpoint, since, failures, paused_ms, warned, owes_recovery)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        self.run(sql, (endpoint, run.since, run.failures, run.paused, run.warned, run.owes_recovery)).map(drop)
    }

    pub(super) fn count_dead_letter(&mut self, endpoint: EndpointId) -> Result<()> {
        let sql = "INSERT INTO dead_letter_reports (endpoint, reported_at, unreported) VALUES (?1, 0, 1)
                   ON CONFLICT DO UPDATE SET unreported = unreported + 1";
        self.run(sql, [endpoint]).map(drop)
    }

    /// `None` once there is nothing to report or to hold back.
    pub fn save_dead_letter_report(&mut self, endpoint: EndpointId, report: Option<DeadLetterReport>) -> Result<()> {
        let Some(report) = report else {
            return self.run("DELETE FROM dead_letter_reports WHERE endpoint = ?1", [endpoint]).map(drop);
        };
        let sql = "REPLACE INTO dead_letter_reports (endpoint, reported_at, unreported) VALUES (?1, ?2, ?3)";
        self.run(sql, (endpoint, report.reported_at, report.unreported)).map(drop)
    }
}
