//! The threads that work beside the API and the dispatcher.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use crate::Result;
use crate::bell::Bell;
use crate::error::{Context, Vital};
use crate::operations::App;

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Background {
    bells: Vec<Bell>,
    /// Each disconnects when its thread ends.
    ended: Vec<mpsc::Receiver<()>>,
}

impl Background {
    pub fn spawn(
        &mut self,
        name: &str,
        app: &Arc<App>,
        work: impl FnOnce(&App, &Bell) + Send + 'static,
    ) -> Result<Bell> {
        let (app, bell, (running, ended)) = (app.clone(), Bell::default(), mpsc::channel());
        self.bells.push(bell.clone());
        self.ended.push(ended);
        let ours = bell.clone();
        let run = move || {
            let _held = (Vital, running);
            work(&app, &bell);
        };
        std::thread::Builder::new().name(name.into()).spawn(run).context("cannot start a thread").map(|_| ours)
    }

    pub fn stop(&self) {
        self.bells.iter().for_each(Bell::stop);
    }

    /// One that waits on a remote server is left behind; all of them can be cut off at any point.
    pub fn wait(&self) {
        let deadline = Instant::now() + PATIENCE;
        for ended in &self.ended {
            let _ = ended.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }
}
