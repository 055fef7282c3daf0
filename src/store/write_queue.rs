//! The work that waits for the writer. Tenants take turns, so that none waits behind another's flood.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::{Tx, stopping};
use crate::model::Serial;
use crate::{Error, Result};

/// Whose turn a piece of work takes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Turn {
    /// A project, a workspace or the instance, for what its callers change.
    Owner(Serial),
    /// A project, for its publishes. This is a hash of its id, since it may have no serial yet.
    Publisher(u64),
    Outbox,
    Outcomes,
    Indexer,
    /// The rest of the daemon's own work.
    Daemon,
}

/// How much a piece of work may write.
#[derive(Clone, Copy)]
pub enum Weight {
    /// One event, a small batch, one change, or a batch of outcomes. Many share a commit.
    Light(Turn),
    /// A large batch, or a slice of bulk work. It never shares a commit with light work, and the light work
    /// that waits behind one heavy commit goes before the next.
    Heavy(Turn),
}

pub(super) trait Task: Send {
    /// Returns the work's error, if it has one.
    fn run(&mut self, tx: &mut Tx<'_>) -> Option<&Error>;
    fn finish(self: Box<Self>, commit: &Result<()>);
}

struct Submitted<W, D, T> {
    work: Option<W>,
    result: Option<Result<T>>,
    done: D,
}

impl<W, D, T> Task for Submitted<W, D, T>
where
    W: FnOnce(&mut Tx<'_>) -> Result<T> + Send,
    D: FnOnce(Result<T>) + Send,
    T: Send,
{
    fn run(&mut self, tx: &mut Tx<'_>) -> Option<&Error> {
        let work = self.work.take()?;
        self.result.insert(work(tx)).as_ref().err()
    }

    fn finish(self: Box<Self>, commit: &Result<()>) {
        let Self { done, result, .. } = *self;
        done(commit.clone().and_then(|()| result.expect("a commit runs all of its work")));
    }
}

#[derive(Default)]
struct Rotation {
    by_turn: HashMap<Turn, VecDeque<Box<dyn Task>>>,
    /// The tenants that have work, next first.
    order: VecDeque<Turn>,
    length: usize,
}

impl Rotation {
    fn push(&mut self, turn: Turn, task: Box<dyn Task>) {
        let tasks = self.by_turn.entry(turn).or_default();
        if tasks.is_empty() {
            self.order.push_back(turn);
        }
        tasks.push_back(task);
        self.length += 1;
    }

    fn pop(&mut self) -> Option<Box<dyn Task>> {
        let turn = self.order.pop_front()?;
        let tasks = self.by_turn.get_mut(&turn)?;
        let task = tasks.pop_front();
        self.length -= 1;
        if tasks.is_empty() {
            self.by_turn.remove(&turn);
        } else {
            self.order.push_back(turn);
        }
        task
    }
}

/// Which work a commit takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CommitKind {
    Light,
    Heavy,
}

#[derive(Default)]
pub(super) struct WriteQueue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    light: Rotation,
    heavy: Rotation,
    is_closed: bool,
}

impl Waiting {
    fn of(&mut self, kind: CommitKind) -> &mut Rotation {
        match kind {
            CommitKind::Light => &mut self.light,
            CommitKind::Heavy => &mut self.heavy,
        }
    }
}

impl WriteQueue {
    pub fn push<T: Send + 'static>(
        &self,
        weight: Weight,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let task = Box::new(Submitted { work: Some(work), result: None, done });
        let mut waiting = self.waiting.lock();
        if waiting.is_closed {
            drop(waiting);
            return task.finish(&Err(stopping()));
        }
        match weight {
            Weight::Light(turn) => waiting.light.push(turn, task),
            Weight::Heavy(turn) => waiting.heavy.push(turn, task),
        }
        drop(waiting);
        self.changed.notify_one();
    }

    pub fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Waits for work, or until that time. False once the queue is closed and all its work is handed out.
    pub fn wait(&self, until: Option<Instant>) -> bool {
        let mut waiting = self.waiting.lock();
        while waiting.light.length + waiting.heavy.length == 0 {
            match until {
                _ if waiting.is_closed => return false,
                Some(time) if time <= Instant::now() => break,
                Some(time) => drop(self.changed.wait_until(&mut waiting, time)),
                None => self.changed.wait(&mut waiting),
            }
        }
        true
    }

    pub fn length(&self, kind: CommitKind) -> usize {
        self.waiting.lock().of(kind).length
    }

    pub fn pop(&self, kind: CommitKind) -> Option<Box<dyn Task>> {
        self.waiting.lock().of(kind).pop()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn tenants_take_turns() {
        let queue = WriteQueue::default();
        let (finished, order) = mpsc::channel();
        let [a, b] = [1, 2].map(Turn::Publisher);
        for (name, turn) in [("a1", a), ("a2", a), ("b1", b)] {
            let finished = finished.clone();
            queue.push(Weight::Heavy(turn), |_| Ok(()), move |_| finished.send(name).unwrap());
        }
        queue.close();
        while queue.wait(None) {
            queue.pop(CommitKind::Heavy).unwrap().finish(&Err(stopping()));
        }
        assert_eq!(order.try_iter().collect::<Vec<_>>(), ["a1", "b1", "a2"]);
    }
}
