//! What to send next, and the blocking workers that send it.
//!
//! | File | Its one job |
//! |---|---|
//! | `event_loop` | The dispatcher's thread: takes messages, and does what the scheduler says |
//! | `scheduler` | Which delivery starts next. Pure: no threads, no I/O. |
//! | `lane`, `reputation` | One endpoint's due deliveries, and what its receiver has done |
//! | `window`, `pace` | How many attempts it gets at once, and how many a second |
//! | `slots`, `waiting_line` | Who holds the `max_in_flight` slots, and who gets the next |
//! | `lookups`, `workers`, `sender` | An attempt: its name lookup, its thread, and its request |
//! | `recorder` | Writing outcomes to the store, in batches |
//!
//! A failed attempt returns to `event_loop`, which frees its slot and hands the outcome to `recorder`. That asks
//! `policy::consequences` and stores the next due time. The commit announces `Change::Settled`, and `scheduler`
//! sets a timer. When the time comes, the lane loads the delivery from the database again.

mod event_loop;
mod lane;
mod lookups;
mod pace;
mod recorder;
mod reputation;
mod scheduler;
mod sender;
mod slots;
mod waiting_line;
mod window;
mod workers;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use event_loop::{EventLoop, Message};
use parking_lot::Mutex;
pub use sender::{Outgoing, Sender};

use crate::error::Context;
use crate::model::{DeliveryId, EndpointId, Settings};
use crate::notifier::Notifier;
use crate::store::Store;
use crate::{Code, Result, memory};

/// How long the dispatcher may take to answer. It never waits for anything but a short read.
const PATIENCE: Duration = Duration::from_secs(3);
/// By default, the slots stand for the memory limit divided by this.
const SHARE_OF_MEMORY: u64 = 4;
/// More slots than this gain nothing on the few cores that one daemon is meant for.
const MOST_BY_DEFAULT: usize = 2800;

/// For a config that leaves `max_in_flight` out.
pub fn default_max_in_flight() -> usize {
    let fitting = memory::limit() / SHARE_OF_MEMORY / slots::SLOT_BYTES as u64;
    (fitting as usize).clamp(Settings::DEFAULT_MAX_IN_FLIGHT as usize, MOST_BY_DEFAULT)
}

pub struct Dispatcher {
    inbox: mpsc::Sender<Message>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Dispatcher {
    pub fn start(store: Arc<Store>, sender: Arc<Sender>, notifier: Notifier, max_in_flight: usize) -> Result<Self> {
        let (inbox, messages) = mpsc::channel();
        // Before the queue is read, so that no commit falls between the two.
        store.subscribe(inbox.clone());
        let to_wake = inbox.clone();
        sender.clock.on_step(move || drop(to_wake.send(Message::Wake)));
        let event_loop = EventLoop::new(store, sender, notifier, max_in_flight, inbox.clone())?;
        let thread = thread::Builder::new().name("dispatcher".into()).spawn(move || event_loop.run(&messages));
        Ok(Self { inbox, thread: Mutex::new(Some(thread.context("cannot start the dispatcher")?)) })
    }

    /// Returns once the dispatcher knows of every commit so far. No attempt starts on older knowledge after that.
    pub fn catch_up(&self) -> Result<()> {
        self.ask(|_| ()).map(drop)
    }

    /// Whether the dispatcher is moving, and can read the queue and record what it sends.
    pub fn check(&self) -> Result<()> {
        self.ask(|event_loop| event_loop.check())?.unwrap_or(Ok(()))
    }

    pub fn in_flight(&self) -> Result<usize> {
        self.ask(|event_loop| event_loop.in_flight()).map(Option::unwrap_or_default)
    }

    /// For a delivery that was just cancelled: whether an attempt at it had begun, and is not recorded yet.
    pub fn is_still_sending(&self, endpoint: EndpointId, delivery: DeliveryId) -> Result<bool> {
        self.ask(move |event_loop| event_loop.has_claimed(endpoint, delivery)).map(Option::unwrap_or_default)
    }

    /// Tells the dispatcher again what the database has due, so that a missed change cannot strand a delivery.
    pub fn reconcile(&self, store: &Store) -> Result<()> {
        let due_times = store.read(|db| db.due_times())?;
        self.ask(|event_loop| event_loop.sweep(due_times)).map(drop)
    }

    /// `None` once the dispatcher has stopped.
    fn ask<T: Send + 'static>(&self, question: impl FnOnce(&mut EventLoop) -> T + Send + 'static) -> Result<Option<T>> {
        let (reply, answer) = mpsc::sync_channel(1);
        let message = Message::Ask(Box::new(move |event_loop| drop(reply.send(question(event_loop)))));
        if self.inbox.send(message).is_err() {
            return Ok(None);
        }
        match answer.recv_timeout(PATIENCE) {
            Ok(answer) => Ok(Some(answer)),
            Err(mpsc::RecvTimeoutError::Disconnected) => Ok(None),
            Err(mpsc::RecvTimeoutError::Timeout) => Err(Code::Unavailable.error("the dispatcher is not moving")),
        }
    }

    /// Starts nothing more, and returns once every attempt in flight has been handed to the store.
    pub fn stop(&self) {
        if let Some(thread) = self.thread.lock().take()
            && self.inbox.send(Message::Stop).is_ok()
        {
            thread.join().expect("a panic in the dispatcher aborts");
        }
    }
}

impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.stop();
    }
}
