//! The `max_in_flight` slots: who holds them, and who may take another.

use std::collections::{BTreeSet, HashMap};

use super::reputation::Standing;
use crate::model::{DeliveryId, EndpointId, Job, Period, Serial, SteadyTime};

/// The memory that a slot stands for. An attempt takes one slot, and one more for each this many bytes of payload.
pub const SLOT_BYTES: usize = 128 << 10;

/// A tenant's endpoints of one standing. Each group has its own share of the slots, so a tenant's hanging
/// endpoints do not count against its answering ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Group {
    pub tenant: Serial,
    pub standing: Standing,
}

/// An attempt in flight.
pub struct Holder {
    pub endpoint: EndpointId,
    pub group: Group,
    pub started_at: SteadyTime,
    /// The attempts to its endpoint at that time, with itself.
    pub at_once: u32,
    size: usize,
    overdue_at: Option<SteadyTime>,
    is_cut: bool,
}

#[derive(Default)]
pub struct Slots {
    capacity: usize,
    holders: HashMap<DeliveryId, Holder>,
    by_group: HashMap<Group, usize>,
    by_standing: [usize; 3],
    /// Attempts by the time at which they become overdue, and those that have.
    timely: BTreeSet<(SteadyTime, DeliveryId)>,
    overdue: BTreeSet<(SteadyTime, DeliveryId)>,
    /// Held by attempts that were cut short and have not ended yet.
    being_freed: usize,
}

impl Slots {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    pub fn attempts(&self) -> usize {
        self.holders.len()
    }

    pub fn held_by(&self, group: Group) -> usize {
        self.by_group.get(&group).copied().unwrap_or(0)
    }

    /// Receivers that may never answer leave an eighth of the slots to those that do.
    fn limit_of(&self, standing: Standing) -> usize {
        match standing {
            Standing::Answering => self.capacity,
            Standing::Untried => (self.capacity * 3).div_ceil(8),
            Standing::Hanging => self.capacity.div_ceil(2),
        }
    }

    /// Whether a group that holds `held` slots may take another.
    pub fn has_room(&self, standing: Standing, held: usize) -> bool {
        self.has_room_with(0, standing, held)
    }

    /// The more a group holds, the more it leaves free, so that another tenant's attempt can start at once.
    fn has_room_with(&self, more_free: usize, standing: Standing, held: usize) -> bool {
        let free = (self.capacity + more_free).saturating_sub(self.by_standing.iter().sum());
        let free_for_standing = self.limit_of(standing).saturating_sub(self.by_standing[standing as usize]);
        let kept_for_first_attempts = if held == 0 { 0 } else { self.capacity / 32 };
        free > held / 8 + kept_for_first_attempts && free_for_standing > held / 4
    }

    pub fn take(
        &mut self,
        &Job { delivery, payload_bytes, .. }: &Job,
        endpoint: EndpointId,
        group: Group,
        at_once: u32,
        overdue_after: Option<Period>,
        now: SteadyTime,
    ) {
        let size = 1 + payload_bytes / SLOT_BYTES;
        let overdue_at = overdue_after.map(|time| now + time);
        self.timely.extend(overdue_at.map(|time| (time, delivery)));
        self.add(group, size);
        self.holders
            .insert(delivery, Holder { endpoint, group, started_at: now, at_once, size, overdue_at, is_cut: false });
    }

    pub fn release(&mut self, delivery: DeliveryId) -> Holder {
        let holder = self.holders.remove(&delivery).expect("an attempt ends once");
        if let Some(time) = holder.overdue_at {
            self.timely.remove(&(time, delivery));
            self.overdue.remove(&(time, delivery));
        }
        self.being_freed -= if holder.is_cut { holder.size } else { 0 };
        self.subtract(holder.group, holder.size);
        holder
    }

    pub fn next_overdue_at(&self) -> Option<SteadyTime> {
        self.timely.first().map(|(time, _)| *time)
    }

    /// Counts one more overdue attempt as hanging. Returns its endpoint and its tenant.
    pub fn mark_overdue(&mut self, now: SteadyTime) -> Option<(EndpointId, Serial)> {
        self.next_overdue_at().filter(|time| *time <= now)?;
        let (time, delivery) = self.timely.pop_first()?;
        self.overdue.insert((time, delivery));
        let holder = self.holders.get_mut(&delivery)?;
        let (endpoint, size, before) = (holder.endpoint, holder.size, holder.group);
        let hanging = Group { standing: Standing::Hanging, ..before };
        holder.group = hanging;
        self.subtract(before, size);
        self.add(hanging, size);
        Some((endpoint, before.tenant))
    }

    /// Whether overdue attempts hold more than hanging receivers may, and so keep this group from a slot.
    pub fn is_crowded_out(&self, standing: Standing, held: usize) -> bool {
        let hanging = self.by_standing[Standing::Hanging as usize];
        let surplus = hanging.saturating_sub(self.limit_of(Standing::Hanging));
        surplus > self.being_freed
            && !self.overdue.is_empty()
            && !self.has_room_with(self.being_freed, standing, held)
            && self.has_room_with(surplus, standing, held)
    }

    /// Picks the attempt that has been overdue longest.
    pub fn cut_one(&mut self) -> Option<DeliveryId> {
        let (_, delivery) = self.overdue.pop_first()?;
        let holder = self.holders.get_mut(&delivery)?;
        holder.is_cut = true;
        self.being_freed += holder.size;
        Some(delivery)
    }

    fn add(&mut self, group: Group, size: usize) {
        self.by_standing[group.standing as usize] += size;
        *self.by_group.entry(group).or_default() += size;
    }

    fn subtract(&mut self, group: Group, size: usize) {
        self.by_standing[group.standing as usize] -= size;
        match self.held_by(group) - size {
            0 => self.by_group.remove(&group),
            left => self.by_group.insert(group, left),
        };
    }
}
