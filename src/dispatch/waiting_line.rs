//! The lanes that could start an attempt, and which of them is next.
//!
//! The group that holds the fewest slots goes first, and within it the lane with the fewest in flight.
//! Between equal groups, turns alternate: the one that has waited longest, so that none starves, and
//! the one that answered most recently, so that a healthy receiver need not queue behind an outage.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::reputation::Standing;
use super::slots::Group;
use crate::model::{EndpointId, Serial, SteadyTime};

/// A lane's rank within its group.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    in_flight: u32,
    /// Lower for a longer wait.
    ticket: u64,
    heard_at: SteadyTime,
    endpoint: EndpointId,
}

struct WaitingGroup {
    held: usize,
    lanes: BTreeSet<Rank>,
}

/// The groups of one standing, in both orders.
#[derive(Default)]
struct Orders {
    by_wait: BTreeSet<(usize, u64, Serial)>,
    by_answer: BTreeSet<(usize, Reverse<SteadyTime>, Serial)>,
}

#[derive(Default)]
pub struct WaitingLine {
    lanes: HashMap<EndpointId, (Group, Rank)>,
    groups: HashMap<Group, WaitingGroup>,
    orders: [Orders; 3],
    last_ticket: u64,
    is_turn_by_answer: bool,
}

impl WaitingLine {
    /// Puts a lane in line, or moves it. It keeps the time that it has waited. `held` is what its group holds.
    pub fn join(&mut self, endpoint: EndpointId, group: Group, held: usize, in_flight: u32, heard_at: SteadyTime) {
        let before = self.lanes.get(&endpoint).copied();
        self.last_ticket += 1;
        let ticket = before.map_or(self.last_ticket, |(_, rank)| rank.ticket);
        let rank = Rank { in_flight, ticket, heard_at, endpoint };
        if before == Some((group, rank)) {
            return;
        }
        self.leave(endpoint);
        self.lanes.insert(endpoint, (group, rank));
        self.groups.entry(group).or_insert(WaitingGroup { held, lanes: BTreeSet::new() });
        self.change(group, |waiting| _ = waiting.lanes.insert(rank));
    }

    pub fn leave(&mut self, endpoint: EndpointId) {
        if let Some((group, rank)) = self.lanes.remove(&endpoint) {
            self.change(group, |waiting| _ = waiting.lanes.remove(&rank));
        }
    }

    /// The lane has started an attempt, so the next turn goes by the other order.
    pub fn served(&mut self, endpoint: EndpointId) {
        self.leave(endpoint);
        self.is_turn_by_answer = !self.is_turn_by_answer;
    }

    pub fn set_held(&mut self, group: Group, held: usize) {
        self.change(group, |waiting| waiting.held = held);
    }

    /// The fewest slots that a waiting group of this standing holds.
    pub fn fewest_held(&self, standing: Standing) -> Option<usize> {
        self.orders[standing as usize].by_wait.first().map(|(held, ..)| *held)
    }

    /// The next lane, among the standings for which `has_room` holds.
    pub fn next(&self, has_room: impl Fn(Standing, usize) -> bool) -> Option<EndpointId> {
        let open = Standing::ALL
            .into_iter()
            .filter(|standing| self.fewest_held(*standing).is_some_and(|held| has_room(*standing, held)));
        let (standing, tenant) = if self.is_turn_by_answer {
            let heads = open.filter_map(|standing| Some((standing, self.orders[standing as usize].by_answer.first()?)));
            heads.min_by_key(|(_, head)| **head).map(|(standing, (.., tenant))| (standing, *tenant))?
        } else {
            let heads = open.filter_map(|standing| Some((standing, self.orders[standing as usize].by_wait.first()?)));
            heads.min_by_key(|(_, head)| **head).map(|(standing, (.., tenant))| (standing, *tenant))?
        };
        Some(self.groups[&Group { tenant, standing }].lanes.first()?.endpoint)
    }

    /// Changes a group that is waiting, and keeps it in both orders by its first lane.
    fn change(&mut self, group: Group, change: impl FnOnce(&mut WaitingGroup)) {
        let Some(waiting) = self.groups.get_mut(&group) else { return };
        let orders = &mut self.orders[group.standing as usize];
        if let Some(first) = waiting.lanes.first() {
            orders.by_wait.remove(&(waiting.held, first.ticket, group.tenant));
            orders.by_answer.remove(&(waiting.held, Reverse(first.heard_at), group.tenant));
        }
        change(waiting);
        let Some(first) = waiting.lanes.first() else { return drop(self.groups.remove(&group)) };
        orders.by_wait.insert((waiting.held, first.ticket, group.tenant));
        orders.by_answer.insert((waiting.held, Reverse(first.heard_at), group.tenant));
    }
}
