//! How a background thread sleeps until there is work, a timeout or a stop.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Default)]
pub struct Bell(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    rung: bool,
    stopped: bool,
}

impl Bell {
    pub fn ring(&self) {
        self.0.0.lock().rung = true;
        self.0.1.notify_all();
    }

    pub fn stop(&self) {
        self.0.0.lock().stopped = true;
        self.0.1.notify_all();
    }

    /// Returns false once stopped.
    pub fn wait(&self, longest: Duration) -> bool {
        let mut state = self.0.0.lock();
        self.0.1.wait_while_for(&mut state, |state| !state.rung && !state.stopped, longest);
        state.rung = false;
        !state.stopped
    }
}
