//! The tasks that wait for a worker, and how many workers may be at them.
//!
//! When a receiver answers at once, the processor is the limit, and a few workers that come back
//! for more beat hundreds that thrash its caches. So such tasks take turns. Any other task gets a
//! worker at once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Condvar;

const TURNS_PER_CORE: usize = 8;
/// A task that runs longer gives up its turn, since it must be waiting on the network after all.
const TURN_TIME: Duration = Duration::from_millis(5);
/// After the system has refused a thread.
const HIRING_PAUSE: Duration = Duration::from_secs(1);

pub struct Crew<T> {
    prompt: VecDeque<T>,
    in_line: VecDeque<T>,
    /// When each turn was taken, oldest first.
    turns: VecDeque<Instant>,
    most_turns: usize,
    /// Used last in, first out, so that the surplus retires.
    idle: Vec<Arc<Condvar>>,
    /// Workers that were woken or hired, and have not looked for a task yet.
    called: usize,
    no_hiring_until: Option<Instant>,
}

impl<T> Crew<T> {
    pub fn new(cores: usize) -> Self {
        let (prompt, in_line, turns, idle) = Default::default();
        Self { prompt, in_line, turns, most_turns: cores * TURNS_PER_CORE, idle, called: 0, no_hiring_until: None }
    }

    pub fn queue(&mut self, takes_turns: bool) -> &mut VecDeque<T> {
        if takes_turns { &mut self.in_line } else { &mut self.prompt }
    }

    fn free_turns(&mut self, now: Instant) -> usize {
        while self.turns.pop_front_if(|taken| now - *taken >= TURN_TIME).is_some() {}
        self.most_turns - self.turns.len()
    }

    /// When to [call](Self::call) again, even if no task ends.
    pub fn check_at(&self) -> Option<Instant> {
        let is_full = self.turns.len() == self.most_turns && !self.in_line.is_empty();
        self.turns
            .front()
            .filter(|_| is_full)
            .map(|oldest| *oldest + TURN_TIME)
            .into_iter()
            .chain(self.no_hiring_until)
            .min()
    }

    pub fn take(&mut self, now: Instant) -> Option<T> {
        self.prompt.pop_front().or_else(|| {
            let task = (self.free_turns(now) > 0).then(|| self.in_line.pop_front())??;
            self.turns.push_back(now);
            Some(task)
        })
    }

    /// Ends the task that was taken at that time.
    pub fn finish(&mut self, taken: Instant) {
        self.turns.iter().position(|other| *other == taken).map(|index| self.turns.remove(index));
    }

    /// Wakes the workers that the tasks need, and returns how many more must be hired.
    pub fn call(&mut self, now: Instant) -> usize {
        let wanted = (self.prompt.len() + self.in_line.len().min(self.free_turns(now))).saturating_sub(self.called);
        let woken = wanted.min(self.idle.len());
        self.idle.drain(self.idle.len() - woken..).for_each(|worker| _ = worker.notify_one());
        self.no_hiring_until.take_if(|time| *time <= now);
        let hires = if self.no_hiring_until.is_some() { 0 } else { wanted - woken };
        self.called += woken + hires;
        hires
    }

    pub fn could_not_hire(&mut self, workers: usize, now: Instant) {
        self.called -= workers;
        self.no_hiring_until = Some(now + HIRING_PAUSE);
    }

    /// A worker that was called has come.
    pub fn answer_call(&mut self) {
        self.called -= 1;
    }

    pub fn rest(&mut self, worker: Arc<Condvar>) {
        self.idle.push(worker);
    }

    /// False if the worker has been called meanwhile.
    pub fn retire(&mut self, worker: &Arc<Condvar>) -> bool {
        self.idle.iter().position(|other| Arc::ptr_eq(other, worker)).map(|index| self.idle.remove(index)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(crew: &mut Crew<&'static str>, now: Instant) -> Vec<&'static str> {
        std::iter::from_fn(|| crew.take(now)).collect()
    }

    #[test]
    fn a_turn_ends_with_its_task_or_its_time() {
        let (mut crew, now) = (Crew::new(1), Instant::now());
        crew.queue(true).extend(["quick"; 100]);
        assert_eq!((crew.call(now), crew.call(now)), (TURNS_PER_CORE, 0));
        assert_eq!(take_all(&mut crew, now).len(), TURNS_PER_CORE);
        crew.finish(now);
        assert_eq!(take_all(&mut crew, now).len(), 1);
        let later = crew.check_at().unwrap();
        assert_eq!(take_all(&mut crew, later).len(), TURNS_PER_CORE);
    }

    #[test]
    fn hiring_pauses_after_a_refusal() {
        let (mut crew, now) = (Crew::new(1), Instant::now());
        crew.queue(false).extend(["slow"; 3]);
        assert_eq!(crew.call(now), 3);
        crew.could_not_hire(2, now);
        assert_eq!((crew.call(now), crew.check_at()), (0, Some(now + HIRING_PAUSE)));
        assert_eq!((crew.call(now + HIRING_PAUSE), crew.check_at()), (2, None));
    }

    #[test]
    fn other_tasks_do_not_wait_for_a_turn() {
        let (mut crew, now) = (Crew::new(1), Instant::now());
        crew.queue(true).extend(["quick"; 100]);
        take_all(&mut crew, now);
        crew.queue(false).extend(["slow"; 100]);
        assert_eq!((crew.call(now), take_all(&mut crew, now)), (100, vec!["slow"; 100]));
    }
}
