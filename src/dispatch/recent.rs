//! Attempts that started a moment ago and have not ended.
//!
//! When receivers answer at once, the processor is the limit, and hundreds of workers only thrash
//! its caches. Capping these keeps the workers few then. An attempt that waits on its receiver
//! soon stops counting, so slow receivers still get many.

use std::collections::VecDeque;

use crate::model::{Period, Time};

const MOMENT: Period = Period(5);
const MOST_PER_CORE: usize = 32;

#[derive(Default)]
pub struct Recent {
    most: usize,
    /// When each started, oldest first.
    starts: VecDeque<Time>,
}

impl Recent {
    pub fn new(cores: usize) -> Self {
        Self { most: cores * MOST_PER_CORE, starts: VecDeque::new() }
    }

    pub fn age(&mut self, now: Time) {
        while self.starts.pop_front_if(|start| !(Period::ZERO..MOMENT).contains(&(now - *start))).is_some() {}
    }

    pub fn add(&mut self, start: Time) {
        self.starts.push_back(start);
    }

    pub fn remove(&mut self, start: Time) {
        self.starts.iter().position(|other| *other == start).map(|index| self.starts.remove(index));
    }

    pub fn is_full(&self) -> bool {
        self.starts.len() >= self.most
    }

    /// When it will have room again, if it has none.
    pub fn room_at(&self) -> Option<Time> {
        self.starts.front().filter(|_| self.is_full()).map(|oldest| *oldest + MOMENT)
    }
}
