//! Whose turn it is for a slot, as in Hadoop's Fair Scheduler.
//!
//! Priority comes first. Then it is the pool that has the fewest slots for its weight, and its job that has the fewest.
//! A tie goes to the one that was served longest ago, so that jobs take turns even at one slot.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use mayflow_protocol::{JobId, Priority};

use crate::{Pool, Sharing, job::Job, needs::Needs};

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
    /// It is left at its default in the pool's own lines.
    pool: Standing,
    own: Standing,
    submitted_ms: u64,
    job: JobId,
}

/// How well a pool or a job has been served. First come, first served leaves it at its default.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Standing {
    load: u64,
    /// The number of its latest launch.
    served: u64,
}

/// One line for each kind of worker that jobs need, so that those which no free slot suits are passed over at once.
#[derive(Default)]
struct Lines(BTreeMap<Needs, BTreeSet<Place>>);

struct Member {
    pool: String,
    needs: Needs,
    demand: Demand,
    place: Place,
}

struct PoolState {
    rule: Pool,
    members: usize,
    running: usize,
    served: u64,
    /// Its jobs that want more.
    lines: Lines,
}

pub(super) struct Shares {
    sharing: Sharing,
    members: BTreeMap<JobId, Member>,
    pools: BTreeMap<String, PoolState>,
    /// The first jobs of each pool that may have more, in the pool's place.
    lines: Lines,
    launches: u64,
}

impl Shares {
    pub(super) fn new(sharing: Sharing) -> Self {
        Self { sharing, members: BTreeMap::new(), pools: BTreeMap::new(), lines: Lines::default(), launches: 0 }
    }

    /// The first in line of the jobs whose needs `can_be_met`.
    pub(super) fn next(&self, can_be_met: impl Fn(&Needs) -> bool) -> Option<JobId> {
        let firsts = self.lines.firsts().filter(|(needs, _)| can_be_met(needs));
        firsts.map(|(_, place)| place).min().map(|place| place.job)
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
        let mut own = Standing::default();
        if self.sharing.is_fair {
            let is_served = demand.running > known.map_or(0, |member| member.demand.running);
            self.launches += u64::from(is_served);
            own.load = demand.running as u64;
            own.served = if is_served { self.launches } else { known.map_or(0, |member| member.place.own.served) };
        }
        let place =
            Place { priority, pool: Standing::default(), own, submitted_ms: job.spec.submitted_ms, job: job.id };
        let member = Member { pool: job.spec.pool().to_owned(), needs: job.needs.clone(), demand, place };
        self.replace(job.id, Some(member));
    }

    pub(super) fn remove(&mut self, job: JobId) {
        self.replace(job, None);
    }

    /// Every change goes through here, to keep the lines true.
    fn replace(&mut self, job: JobId, new: Option<Member>) {
        let old = self.members.remove(&job);
        let Some(name) = old.as_ref().or(new.as_ref()).map(|member| &member.pool) else { return };
        let rule = || self.sharing.pools.iter().find(|pool| pool.name == *name).cloned().unwrap_or_default();
        let pool = self.pools.entry(name.clone()).or_insert_with(|| PoolState::new(rule()));
        let is_fair = self.sharing.is_fair;
        pool.firsts(is_fair).for_each(|(needs, place)| self.lines.remove(needs, place));
        if let Some(Member { needs, demand, place, .. }) = &old {
            pool.members -= 1;
            pool.running -= demand.running;
            pool.lines.remove(needs, *place);
        }
        if let Some(Member { needs, demand, place, .. }) = &new {
            pool.members += 1;
            pool.running += demand.running;
            pool.served = pool.served.max(place.own.served);
            if demand.wants_more {
                pool.lines.insert(needs, *place);
            }
        }
        pool.firsts(is_fair).for_each(|(needs, place)| self.lines.insert(needs, place));
        if pool.members == 0 {
            self.pools.remove(name);
        }
        self.members.extend(new.map(|member| (job, member)));
    }
}

impl PoolState {
    fn new(rule: Pool) -> Self {
        Self { rule, members: 0, running: 0, served: 0, lines: Lines::default() }
    }

    fn room(&self) -> usize {
        self.rule.max_slots.map_or(usize::MAX, |most| (most.get() as usize).saturating_sub(self.running))
    }

    fn firsts(&self, is_fair: bool) -> impl Iterator<Item = (&Needs, Place)> {
        let load = ((self.running as u64) << 32) / u64::from(self.rule.weight.get());
        let pool = if is_fair { Standing { load, served: self.served } } else { Standing::default() };
        self.lines.firsts().filter(|_| self.room() > 0).map(move |(needs, first)| (needs, Place { pool, ..first }))
    }
}

impl Lines {
    fn insert(&mut self, needs: &Needs, place: Place) {
        self.0.entry(needs.clone()).or_default().insert(place);
    }

    fn remove(&mut self, needs: &Needs, place: Place) {
        let Some(line) = self.0.get_mut(needs) else { return };
        line.remove(&place);
        if line.is_empty() {
            self.0.remove(needs);
        }
    }

    fn firsts(&self) -> impl Iterator<Item = (&Needs, Place)> {
        self.0.iter().filter_map(|(needs, line)| Some((needs, *line.first()?)))
    }
}
