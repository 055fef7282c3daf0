//! The one writer. Work that is waiting shares a transaction, and so an fsync.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::file::Live;
use super::tx::{Effects, WriterState, rolled_back};
use super::write_queue::{CommitKind, Task};
use super::{Shared, Tx};
use crate::error::{AbortOnPanic, Context};
use crate::model::name_of;
use crate::{Code, Error, Result};

/// The most tasks in one commit. Tasks that write nothing never fill it, and could otherwise keep it open for ever.
const COMMIT_TASKS: usize = 1000;

/// The tasks of one commit, and how it ended.
type Completed = (Vec<Box<dyn Task>>, Result<()>);

pub(super) struct Threads {
    writer: JoinHandle<Result<()>>,
    completion: JoinHandle<()>,
}

impl Threads {
    pub fn join(self) -> Result<()> {
        let closed = self.writer.join().expect("a panic in the writer aborts");
        self.completion.join().expect("a panic in the completion thread aborts");
        closed
    }
}

pub(super) fn spawn(live: Live, shared: Arc<Shared>) -> Result<Threads> {
    let state = WriterState::recall(live.db())?;
    shared.clock.resume(state.timeline.clock_state());
    let (completed, to_complete) = mpsc::channel();
    let writer = Writer { live, state, shared, completed };
    let named = |name: &str| thread::Builder::new().name(name.into());
    Ok(Threads {
        completion: named("completion").spawn(|| complete(to_complete)).context("cannot start the writer")?,
        writer: named("writer").spawn(|| writer.run()).context("cannot start the writer")?,
    })
}

/// Tells callers their results, so that the writer can go on to the next commit.
fn complete(commits: mpsc::Receiver<Completed>) {
    let _abort_on_panic = AbortOnPanic;
    for (tasks, commit) in commits {
        tasks.into_iter().for_each(|task| task.finish(&commit));
    }
}

struct Writer {
    live: Live,
    state: WriterState,
    shared: Arc<Shared>,
    completed: mpsc::Sender<Completed>,
}

impl Writer {
    fn run(mut self) -> Result<()> {
        let _abort_on_panic = AbortOnPanic;
        // Light work runs between a heavy commit and the checkpoint, so that it never waits for both.
        while self.shared.queue.wait(self.live.next_checkpoint()) {
            self.write_light();
            if self.shared.queue.length(CommitKind::Heavy) > 0 {
                self.write(CommitKind::Heavy);
                self.write_light();
            }
            self.live.checkpoint_if_due(|| self.shared.readers.try_exclude());
        }
        self.shared.readers.close();
        self.live.close()
    }

    /// Writes as many light tasks as wait now, which may fill several commits.
    fn write_light(&mut self) {
        let mut left = self.shared.queue.length(CommitKind::Light);
        while left > 0 {
            left = left.saturating_sub(self.write(CommitKind::Light));
        }
    }

    /// Makes one commit, and returns how many tasks it took.
    fn write(&mut self, kind: CommitKind) -> usize {
        let mut tasks = Vec::new();
        let attempt = catch_unwind(AssertUnwindSafe(|| self.commit(kind, &mut tasks)));
        let internal_error = || Code::Unavailable.error("an internal error stopped this write; try again");
        let result = match attempt.unwrap_or_else(|_| Err(internal_error())) {
            Ok(effects) => {
                self.announce(effects);
                Ok(())
            }
            Err(error) => Err(self.abandon(error)),
        };
        let count = tasks.len();
        self.completed.send((tasks, result)).expect("the completion thread outlives the writer");
        count
    }

    /// Adds the work that it takes to `tasks`, whether or not it succeeds.
    fn commit(&mut self, kind: CommitKind, tasks: &mut Vec<Box<dyn Task>>) -> Result<Effects> {
        let queue = &self.shared.queue;
        if let Err(error) = self.live.db().run("BEGIN IMMEDIATE", []) {
            // All that waited through the same lock fails with it, rather than wait again.
            tasks.extend(std::iter::from_fn(|| queue.pop(kind)));
            return Err(error);
        }
        let mut tx = Tx::new(self.live.db(), &mut self.state, self.shared.clock.read());
        while tasks.len() < COMMIT_TASKS
            && !tx.is_full()
            && let Some(task) = queue.pop(kind)
        {
            let task = tasks.push_mut(task);
            let rows_before = tx.rows_written_by_work();
            let error = task.run(&mut tx);
            if tx.was_rolled_back() {
                return Err(error.cloned().unwrap_or_else(rolled_back));
            }
            if let Some(error) = error.filter(|_| tx.rows_written_by_work() != rows_before) {
                // It failed halfway, and had no savepoint to go back to.
                return Err(error.clone());
            }
        }
        let effects = tx.finish(&self.shared.clock)?;
        if effects.must_write {
            self.live.want_token();
        }
        self.live.commit(effects.wrote)?;
        Ok(effects)
    }

    fn announce(&mut self, effects: Effects) {
        if effects.wrote && std::mem::take(&mut self.state.last_write_failed) {
            tracing::info!("the database can be written again");
        }
        if effects.keys_changed {
            self.shared.keys.clear();
        }
        if effects.purges_wal {
            self.live.purge_wal();
        }
        for (kind, endpoint) in effects.notifications {
            tracing::warn!(kind = name_of(kind), endpoint = endpoint.map(tracing::field::display), "notification");
        }
        self.shared.subscribers.announce(effects.changes, &effects.topics);
    }

    fn abandon(&mut self, error: Error) -> Error {
        let db = self.live.db();
        if !db.connection().is_autocommit()
            && let Err(error) = db.run("ROLLBACK", [])
        {
            self.shared.metrics.report("rollback", error);
        }
        self.state.forget_commit();
        self.shared.metrics.failed_commits.inc();
        if !std::mem::replace(&mut self.state.last_write_failed, true) {
            tracing::error!(%error, "a commit failed");
        }
        Code::Unavailable.error(error)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use crate::Code;
    use crate::model::{EndpointId, Scope, Serial};
    use crate::store::file::Lock;
    use crate::store::{PageBounds, ProjectFilter, Store, Turn, Tx, Weight};

    fn open() -> (impl Sized, Arc<Store>) {
        let folder = tempfile::tempdir().unwrap();
        let lock = Lock::acquire(&folder.path().join("hooklite.db")).unwrap();
        let store = Store::open(&lock, Default::default(), Default::default()).unwrap();
        ((lock, folder), Arc::new(store))
    }

    #[test]
    fn light_work_waits_for_one_heavy_commit_at_most() {
        let (_held, store) = open();
        let (ran, order) = mpsc::channel();
        let (submitter, later) = (store.clone(), ran.clone());
        let submit = move |name, weight| {
            let ran = later.clone();
            submitter.submit(weight, move |_| Ok(ran.send(name)), drop);
        };
        let first = move |tx: &mut Tx<'_>| {
            submit("second heavy", Weight::Heavy(Turn::Daemon));
            submit("light", Weight::Light(Turn::Daemon));
            tx.bytes_written = usize::MAX;
            Ok(ran.send("first heavy"))
        };
        store.write_slice(first).unwrap().unwrap();
        assert_eq!(order.iter().collect::<Vec<_>>(), ["first heavy", "light", "second heavy"]);
    }

    #[test]
    fn a_refusal_does_not_fail_the_work_that_shares_its_commit() {
        let (_held, store) = open();
        let (submitter, (done, refusal)) = (store.clone(), mpsc::channel());
        let count_a_delivery = move |tx: &mut Tx<'_>| {
            tx.tally(EndpointId(Serial(1))).unfinished += 1;
            let refuse = |tx: &mut Tx<'_>| tx.atomically::<()>(|_| Err(Code::Conflict.error("on purpose")));
            submitter.submit(Weight::Light(Turn::Daemon), refuse, move |result| done.send(result).unwrap());
            Ok(())
        };
        store.write(count_a_delivery).unwrap();
        assert_eq!(refusal.recv().unwrap().unwrap_err().code, Code::Conflict);
        assert_eq!(store.read(|db| db.backlog(EndpointId(Serial(1)))).unwrap(), 1);
    }

    #[test]
    fn work_that_panics_leaves_nothing_behind_and_the_writer_goes_on() {
        let (_held, store) = open();
        let create = |tx: &mut Tx<'_>| tx.insert_project("shop".to_owned().try_into().unwrap(), None, None);
        assert!(store.write::<()>(move |tx| create(tx).map(|_| panic!("on purpose"))).is_err());
        store.write(create).unwrap();
        let all = ProjectFilter { scope: Scope::Instance, search: None, unhealthy: false };
        assert_eq!(store.read(|db| db.projects(&all, PageBounds::ALL)).unwrap().len(), 1);
    }
}
