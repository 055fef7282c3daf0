//! A large batch's deliveries, which get their rows in slices.
//!
//! A batch is all or nothing, so it is one commit. With many endpoints its deliveries would make that a long one,
//! which every other publish waits for. So its commit stores each event's deliveries as one list.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::deliveries::DeliveryRow;
use super::sql::Json;
use super::{Done, Shared, Store, Turn, Tx, Weight, wait_for};
use crate::Result;
use crate::metrics::Metrics;
use crate::model::{Endpoint, EndpointId, EndpointKind, Serial};

/// What the log and the metrics call this work.
pub const WRITING_DEFERRED: &str = "writing a batch's deliveries";
/// More than other commits take. Each slice writes a page of the index for each endpoint, so fewer slices write less.
const ROWS_IN_COMMIT: usize = 20_000;

/// One event's deferred deliveries.
type List = Vec<(EndpointId, DeliveryRow)>;

/// What a publish has deferred.
#[derive(Default)]
pub(super) struct Deferred {
    /// How many events the publish has.
    batch_length: usize,
    /// Those whose deliveries have no rows yet.
    events: VecDeque<Serial>,
    /// The endpoints that have got rows. They are announced with the last slice, since sending would take the
    /// processor from the slices, and so hold up the answer.
    endpoints: HashSet<EndpointId>,
}

impl Tx<'_> {
    /// Whether this endpoint's row is put off. The batch's size is estimated from this event's `deliveries`.
    ///
    /// The other endpoints' rows must not turn up late. A pull's cursor would acknowledge them unseen, an ordered
    /// endpoint would get later ones first, and a destination that is removed and saved anew would get the old one's.
    pub(super) fn defers_for(&self, endpoint: &Endpoint, deliveries: usize) -> bool {
        let may_wait = endpoint.kind == EndpointKind::Regular && !endpoint.settings.ordered;
        may_wait && self.deferred.batch_length * deliveries > ROWS_IN_COMMIT
    }

    pub(super) fn defer(&mut self, event: Serial, deliveries: List) -> Result<()> {
        if deliveries.is_empty() {
            return Ok(());
        }
        self.deferred.events.push_back(event);
        self.run("INSERT INTO deferred (event, deliveries) VALUES (?1, ?2)", (event, Json(deliveries))).map(drop)
    }

    /// Gives the event's deferred deliveries their rows now, if it has any.
    pub fn write_deferred(&mut self, event: Serial) -> Result<()> {
        let endpoints = self.write_rows(event)?;
        self.due.extend(endpoints);
        Ok(())
    }

    /// Returns the endpoint of each row.
    fn write_rows(&mut self, event: Serial) -> Result<Vec<EndpointId>> {
        let sql = "SELECT deliveries, (SELECT p.serial FROM events v CROSS JOIN projects p ON p.serial = v.project
                                       WHERE v.serial = event AND p.id IS NOT NULL)
                   FROM deferred WHERE event = ?1";
        let found = self.one::<(Json<List>, Option<Serial>)>(sql, [event], |row| row.try_into())?;
        let Some((Json(deliveries), project)) = found else { return Ok(Vec::new()) };
        // A project or an endpoint that was removed meanwhile takes its deliveries with it.
        let mut wanted = Vec::new();
        for (endpoint, delivery) in deliveries.into_iter().filter(|_| project.is_some()) {
            wanted.extend(self.cached_recipient(endpoint)?.map(|recipient| (delivery, recipient)));
        }
        self.run("DELETE FROM deferred WHERE event = ?1", [event])?;
        for (delivery, recipient) in &wanted {
            self.insert_delivery(delivery, event, project, &recipient.endpoint, false)?;
        }
        Ok(wanted.iter().map(|(_, recipient)| recipient.endpoint.id).collect())
    }

    fn write_next_slice(&mut self, deferred: &mut Deferred, metrics: &Metrics) -> Result<()> {
        while let Some(event) = deferred.events.pop_front_if(|_| self.rows_written() < ROWS_IN_COMMIT as u64) {
            let rows_before = self.rows_written();
            match self.write_rows(event) {
                // A list that cannot be read stays, and must not hold up those behind it.
                Err(error) if error.is_damage && self.rows_written() == rows_before => {
                    metrics.report(WRITING_DEFERRED, error)
                }
                endpoints => deferred.endpoints.extend(endpoints?),
            }
        }
        if deferred.events.is_empty() {
            self.due.extend(deferred.endpoints.drain());
        }
        Ok(())
    }
}

impl Store {
    /// Like [`Store::submit`], for work that publishes so many events. `done` runs once its deliveries have their rows,
    /// or writing those has failed.
    pub fn submit_publish<T: Send + 'static>(
        &self,
        weight: Weight,
        batch_length: usize,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let work = move |tx: &mut Tx<'_>| {
            tx.deferred.batch_length = batch_length;
            let result = work(tx);
            let deferred = std::mem::take(&mut tx.deferred);
            result.map(|output| (output, deferred))
        };
        let (Weight::Light(turn) | Weight::Heavy(turn)) = weight;
        let shared = self.shared.clone();
        self.submit(weight, work, move |result| match result {
            Ok((output, deferred)) if !deferred.events.is_empty() => {
                let metrics = shared.metrics.clone();
                let answer = move |written: Result<()>| {
                    // The batch is on disk whole, so it has succeeded. The rows follow once they can be written.
                    if let Err(error) = written {
                        metrics.report(WRITING_DEFERRED, error);
                    }
                    done(Ok(output));
                };
                write_slices(shared, turn, deferred, Box::new(answer));
            }
            result => done(result.map(|(output, _)| output)),
        });
    }

    /// Writes the rows that a stop, a crash or a failed commit has left unwritten.
    pub fn write_all_deferred(&self) -> Result<()> {
        let events = self.read(|db| db.column("SELECT event FROM deferred", []))?;
        let deferred = Deferred { events: events.into(), ..Deferred::default() };
        wait_for(|done| write_slices(self.shared.clone(), Turn::Daemon, deferred, done))
    }
}

fn write_slices(shared: Arc<Shared>, turn: Turn, mut deferred: Deferred, done: Done<()>) {
    if deferred.events.is_empty() {
        return done(Ok(()));
    }
    let metrics = shared.metrics.clone();
    let slice = move |tx: &mut Tx<'_>| tx.write_next_slice(&mut deferred, &metrics).map(|()| deferred);
    shared.clone().queue.push(Weight::Heavy(turn), slice, move |left| match left {
        Ok(left) => write_slices(shared, turn, left, done),
        Err(error) => done(Err(error)),
    });
}
