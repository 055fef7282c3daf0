//! Serials, and how they relate to the clock.

use super::{Db, Span, Store, Tx};
use crate::Result;
use crate::model::{ClockState, Now, Period, Serial, SteadyTime, Time};

/// A commit notes the time in the file if the last note is this old.
const NOTE_WHILE_WRITING: Period = Period::seconds(10);

pub(super) struct Timeline {
    last_serial: Serial,
    /// The first serial of the present commit.
    commit_began_at: Serial,
    /// What the file says of the clock. `None` after a failed commit.
    saved: Option<ClockState>,
}

impl Timeline {
    pub fn recall(db: Db<'_>) -> Result<Self> {
        let sql = "SELECT coalesce(max(serial), 0) FROM (
            SELECT max(serial) AS serial FROM events UNION ALL SELECT max(serial) FROM deliveries
            UNION ALL SELECT max(serial) FROM endpoints UNION ALL SELECT max(serial) FROM projects
            UNION ALL SELECT max(serial) FROM workspaces UNION ALL SELECT max(serial) FROM keys
            UNION ALL SELECT max(serial) FROM notifications UNION ALL SELECT max(serial) FROM audit
            UNION ALL SELECT max(serial) FROM responses UNION ALL SELECT max(serial) FROM clock_steps
            UNION ALL SELECT indexed_through FROM progress
            UNION ALL SELECT serial + deliveries FROM events WHERE serial = (SELECT max(event) FROM deferred)
            UNION ALL SELECT (SELECT max(position) FROM deliveries d WHERE d.endpoint = b.endpoint AND position IS NOT NULL)
                      FROM backlogs b)";
        let last_serial = db.value(sql, [])?;
        Ok(Self { last_serial, commit_began_at: last_serial, saved: Some(db.saved_clock()?) })
    }

    /// Where the last run left the clock. Rows may be newer than its last note.
    pub fn clock_state(&self) -> ClockState {
        let saved = self.saved.unwrap_or_default();
        let last_row = (self.last_serial > Serial::MIN).then(|| self.last_serial.made_at());
        ClockState { seen_at: saved.seen_at.max(last_row), ..saved }
    }

    pub fn begin(&mut self, now: Now) {
        self.commit_began_at = self.last_serial.next().max(Serial::at(now.steady));
    }

    pub fn forget_saved(&mut self) {
        self.saved = None;
    }
}

impl Db<'_> {
    fn saved_clock(self) -> Result<ClockState> {
        let sql = "SELECT coalesce((SELECT ahead_by FROM clock_steps ORDER BY serial DESC LIMIT 1), 0),
                          clock_seen_at, distrusted_until FROM progress";
        let saved = self.one(sql, [], |row| {
            Ok(ClockState { ahead_by: Period(row.get(0)?), seen_at: row.get(1)?, distrusted_until: row.get(2)? })
        })?;
        Ok(saved.unwrap_or_default())
    }

    /// Moves `time` forward by the clock's steps back since then, for measuring an age. If the clock jumps ahead and
    /// is set back, steady time keeps the jump, and the age would include time that never passed.
    pub(super) fn without_corrections(self, time: SteadyTime, now: SteadyTime) -> Result<SteadyTime> {
        let ahead_by = |serial: Serial| {
            let sql = "SELECT coalesce((SELECT ahead_by FROM clock_steps WHERE serial <= ?1 ORDER BY serial DESC LIMIT 1), 0)";
            self.value::<i64>(sql, [serial])
        };
        // A serial may be up to a millisecond past its time.
        let corrections = ahead_by(Serial::MAX)? - ahead_by(Serial::at(time + Period(1)))?;
        let corrected = time + Period(corrections.max(0));
        // It would lie in the future if it was read from the clock while that was ahead.
        Ok(if corrected <= now { corrected } else { time })
    }

    /// The serials up to the newest event and delivery.
    pub fn serials_so_far(self) -> Result<std::ops::Range<Serial>> {
        let sql = "SELECT max(coalesce((SELECT max(serial) FROM events), 0), coalesce((SELECT max(serial) FROM deliveries), 0))";
        Ok(Serial::MIN..self.value::<Serial>(sql, [])?.next())
    }

    /// The serials of the rows that were made from `since` to `until`, both included.
    pub fn made_between(self, since: Option<Time>, until: Option<Time>) -> Result<Span> {
        let mut steps = vec![(Serial::MIN, 0)];
        steps.extend(self.all::<(Serial, i64)>("SELECT serial, ahead_by FROM clock_steps", [], |row| row.try_into())?);
        let ends = steps.iter().skip(1).map(|(serial, _)| *serial).chain([Serial::MAX]);
        let ranges = steps.iter().zip(ends).map(|(&(start, ahead_by), end)| {
            let first_at = |time: Time| Serial::at(SteadyTime(time.0 + ahead_by));
            let from = since.map_or(Serial::MIN, first_at);
            let to = until.map_or(Serial::MAX, |until| first_at(until + Period(1)));
            from.max(start)..to.min(end)
        });
        Ok(Span::of(ranges))
    }
}

impl Tx<'_> {
    pub fn new_serial(&mut self) -> Serial {
        let timeline = &mut self.state.timeline;
        timeline.last_serial = timeline.last_serial.next().max(timeline.commit_began_at);
        timeline.last_serial
    }

    /// The creation time of a row that this commit makes.
    pub fn created_at(&self, serial: Serial) -> Time {
        self.now.time_at(serial.made_at())
    }

    /// Keeps the file's note of the clock current, in commits that write anyway.
    pub(super) fn save_clock(&mut self, clock: ClockState) -> Result<()> {
        let saved = self.state.timeline.saved.map_or_else(|| self.saved_clock(), Ok)?;
        let has_stepped = clock.ahead_by != saved.ahead_by;
        if has_stepped {
            let step = (self.state.timeline.commit_began_at, clock.ahead_by.0);
            self.run("REPLACE INTO clock_steps (serial, ahead_by) VALUES (?1, ?2)", step)?;
        }
        let is_old = saved.seen_at.is_none_or(|seen_at| self.now.steady - seen_at >= NOTE_WHILE_WRITING);
        let must_save = has_stepped || is_old || clock.distrusted_until != saved.distrusted_until;
        if must_save {
            let sql = "UPDATE progress SET clock_seen_at = ?1, distrusted_until = ?2";
            self.run(sql, (clock.seen_at, clock.distrusted_until))?;
        }
        self.state.timeline.saved = Some(if must_save { clock } else { saved });
        Ok(())
    }
}

impl Store {
    /// Notes the time in the file, if the last note is older than `age` or the clock has stepped back since.
    pub fn note_clock(&self, age: Period) -> Result<()> {
        self.write(move |tx| {
            let saved = tx.saved_clock()?;
            let is_old = saved.seen_at.is_some_and(|seen_at| tx.now.steady - seen_at >= age);
            tx.effects.must_write |= is_old || saved.ahead_by != tx.now.ahead_by();
            Ok(())
        })
    }
}
