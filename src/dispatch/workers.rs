//! A pool of blocking threads, which start on demand and end when idle.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::error::AbortOnPanic;
use crate::metrics::Metrics;

const IDLE_TIME: Duration = Duration::from_secs(20);
const STACK_BYTES: usize = 512 << 10;
/// Workers that are on their way at once. Each calls more when it arrives, so when the processor is
/// the limit, tasks go to workers that finish rather than to ever more threads.
const MOST_CALLED: usize = 2;

type Task = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub struct Workers(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    /// Woken last in, first out, so that the surplus stays idle and ends.
    idle: Vec<Arc<Worker>>,
    /// Woken or started, and not yet looking for a task.
    called: usize,
}

struct Worker {
    thread: Thread,
    is_called: AtomicBool,
}

impl Worker {
    fn call(&self) {
        self.is_called.store(true, Ordering::Release);
        self.thread.unpark();
    }

    /// False if no call came in time.
    fn await_call(&self) -> bool {
        let deadline = Instant::now() + IDLE_TIME;
        while !self.is_called.swap(false, Ordering::Acquire) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return false };
            thread::park_timeout(left);
        }
        true
    }
}

impl Workers {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self(Arc::new(Shared { state: Mutex::default(), metrics }))
    }

    /// The task waits until [`Workers::call`].
    pub fn queue(&self, task: impl FnOnce() + Send + 'static) {
        self.0.state.lock().tasks.push_back(Box::new(task));
    }

    /// Calls workers for the tasks that wait. False if the system refused a thread, and this must be tried again.
    pub fn call(&self) -> bool {
        self.call_and_unlock(self.0.state.lock())
    }

    fn call_and_unlock(&self, mut state: MutexGuard<'_, State>) -> bool {
        let wanted = state.tasks.len().min(MOST_CALLED).saturating_sub(state.called);
        state.called += wanted;
        let woken: Vec<_> = std::iter::from_fn(|| state.idle.pop()).take(wanted).collect();
        // Waking is a system call, which no other worker should have to wait for.
        drop(state);
        woken.iter().for_each(|worker| worker.call());
        for started in woken.len()..wanted {
            let pool = self.clone();
            if let Err(error) =
                thread::Builder::new().name("worker".into()).stack_size(STACK_BYTES).spawn(move || pool.work())
            {
                self.0.metrics.report("starting a worker", error);
                self.0.state.lock().called -= wanted - started;
                return false;
            }
        }
        true
    }

    fn work(&self) {
        let _abort_on_panic = AbortOnPanic;
        let worker = Arc::new(Worker { thread: thread::current(), is_called: AtomicBool::new(false) });
        let mut state = self.0.state.lock();
        loop {
            state.called -= 1;
            while let Some(task) = state.tasks.pop_front() {
                self.call_and_unlock(state);
                task();
                state = self.0.state.lock();
            }
            state.idle.push(worker.clone());
            drop(state);
            while !worker.await_call() {
                if self.retire(&worker) {
                    return;
                }
            }
            state = self.0.state.lock();
        }
    }

    /// False if the worker was taken off the list just now, and its call is on the way.
    fn retire(&self, worker: &Arc<Worker>) -> bool {
        let idle = &mut self.0.state.lock().idle;
        let index = idle.iter().position(|other| Arc::ptr_eq(other, worker));
        index.map(|index| idle.remove(index)).is_some()
    }
}
