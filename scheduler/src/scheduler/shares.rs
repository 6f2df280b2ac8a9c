//! Whose turn it is for a slot, as in Hadoop's Fair Scheduler.
//!
//! Priority comes first. Then it is the pool that has the fewest slots for its weight, and its job that has the fewest.
//! A tie goes to the one that was served longest ago, so that jobs take turns even at one slot.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use mayflow_protocol::{JobId, Priority};

use crate::{Pool, Sharing, job::Job};

/// What a job has and wants.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Demand {
    pub(super) running: usize,
    pub(super) wants_more: bool,
}

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    priority: Reverse<Priority>,
    load: u64,
    served: u64,
    submitted_ms: u64,
    job: JobId,
}

struct Member {
    pool: String,
    demand: Demand,
    place: Place,
}

struct PoolState {
    rule: Pool,
    members: usize,
    running: usize,
    served: u64,
    /// Its jobs that want more.
    line: BTreeSet<Place>,
}

pub(super) struct Shares {
    sharing: Sharing,
    members: BTreeMap<JobId, Member>,
    pools: BTreeMap<String, PoolState>,
    /// The first job of each pool that may have more, in the pool's place.
    line: BTreeSet<Place>,
    launches: u64,
}

impl Shares {
    pub(super) fn new(sharing: Sharing) -> Self {
        Self { sharing, members: BTreeMap::new(), pools: BTreeMap::new(), line: BTreeSet::new(), launches: 0 }
    }

    pub(super) fn next(&self) -> Option<JobId> {
        self.line.first().map(|place| place.job)
    }

    /// How many more slots a pool may have.
    pub(super) fn room_of(&self, pool: &str) -> usize {
        self.pools.get(pool).map_or(usize::MAX, PoolState::room)
    }

    pub(super) fn set(&mut self, job: &Job, demand: Demand) {
        let priority = Reverse(job.priority);
        let known = self.members.get(&job.id);
        if known.is_some_and(|member| (member.demand, member.place.priority) == (demand, priority)) {
            return;
        }
        let mut place = Place { priority, load: 0, served: 0, submitted_ms: job.spec.submitted_ms, job: job.id };
        let is_served = demand.running > known.map_or(0, |member| member.demand.running);
        if self.sharing.is_fair {
            self.launches += u64::from(is_served);
            place.load = demand.running as u64;
            place.served = if is_served { self.launches } else { known.map_or(0, |member| member.place.served) };
        }
        let member = Member { pool: job.spec.pool().to_owned(), demand, place };
        self.replace(job.id, Some(member));
    }

    pub(super) fn remove(&mut self, job: JobId) {
        self.replace(job, None);
    }

    /// Every change goes through here, to keep the lines true.
    fn replace(&mut self, job: JobId, new: Option<Member>) {
        let old = self.members.remove(&job);
        let Some(name) = old.as_ref().or(new.as_ref()).map(|member| &member.pool) else { return };
        let rule = self.sharing.pools.iter().find(|pool| pool.name == *name);
        let pool = self.pools.entry(name.clone()).or_insert_with(|| PoolState::new(rule.cloned().unwrap_or_default()));
        let is_fair = self.sharing.is_fair;
        pool.first(is_fair).inspect(|place| _ = self.line.remove(place));
        if let Some(Member { demand, place, .. }) = &old {
            pool.members -= 1;
            pool.running -= demand.running;
            pool.line.remove(place);
        }
        if let Some(Member { demand, place, .. }) = &new {
            pool.members += 1;
            pool.running += demand.running;
            pool.served = pool.served.max(place.served);
            pool.line.extend(demand.wants_more.then_some(*place));
        }
        self.line.extend(pool.first(is_fair));
        if pool.members == 0 {
            self.pools.remove(name);
        }
        self.members.extend(new.map(|member| (job, member)));
    }
}

impl PoolState {
    fn new(rule: Pool) -> Self {
        Self { rule, members: 0, running: 0, served: 0, line: BTreeSet::new() }
    }

    fn room(&self) -> usize {
        self.rule.max_slots.map_or(usize::MAX, |most| (most.get() as usize).saturating_sub(self.running))
    }

    fn first(&self, is_fair: bool) -> Option<Place> {
        let first = self.line.first().filter(|_| self.room() > 0)?;
        let load = ((self.running as u64) << 32) / u64::from(self.rule.weight.get());
        Some(if is_fair { Place { load, served: self.served, ..*first } } else { *first })
    }
}
