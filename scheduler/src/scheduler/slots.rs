//! Giving out the free slots, and counting how many more the jobs could use.

use std::collections::BTreeMap;

use super::{Scheduler, shares::Demand};
use crate::{
    job::Job,
    phase::{JobInProgress, Running},
    turn::Turn,
};

pub(super) fn demand(job: &JobInProgress, now_ms: u64) -> Demand {
    job.as_running().map_or_else(Demand::default, |job| Demand {
        running: job.running(),
        wants_more: job.waiting(now_ms) > 0 || job.is_opening(now_ms),
    })
}

impl Scheduler {
    pub(super) fn assign_tasks(&mut self) {
        let now_ms = self.now_ms;
        let mut turn = Turn {
            now_ms,
            pace: self.pace,
            is_pool_full: false,
            trackers: &mut self.trackers,
            effects: &mut self.effects,
        };
        let mut passed_over = Vec::new();
        // Otherwise a short job would wait its turn behind a long task twice: for its maps, and again for its reduces.
        let mut kept_free = 0;
        while turn.trackers.with_free_slot().nth(kept_free).is_some()
            && let Some(id) = self.shares.next(|needs| turn.trackers.has_free_slot_for(needs))
            && let Some(job) = self.jobs.get_mut(&id)
        {
            let has_launched = launch(job, &mut turn);
            let mut demand = demand(job, now_ms);
            if !has_launched {
                kept_free += usize::from(job.as_running().is_some_and(|running| running.is_opening(now_ms)));
                passed_over.push((id, demand));
                demand.wants_more = false;
            }
            self.shares.set(job.job(), demand);
        }
        for (id, demand) in passed_over {
            self.jobs.get(&id).inspect(|job| self.shares.set(job.job(), demand));
        }
    }

    /// The slots that the jobs could use now, counting those that they have.
    pub(super) fn backlog(&self) -> usize {
        let running = self.jobs.values().filter_map(JobInProgress::as_running).map(Running::running);
        running.chain(self.within_caps(Running::waiting).map(|(_, waiting)| waiting)).sum()
    }

    /// For each job, as many of its `waiting` tasks as its pool has room for.
    pub(super) fn within_caps(&self, waiting: fn(&Running, u64) -> usize) -> impl Iterator<Item = (&Job, usize)> {
        let mut rooms = BTreeMap::new();
        self.jobs.values().map(move |job| {
            let pool = job.job().spec.pool();
            let room = rooms.entry(pool).or_insert_with(|| self.shares.room_of(pool));
            let tasks = job.as_running().map_or(0, |running| waiting(running, self.now_ms)).min(*room);
            *room -= tasks;
            (job.job(), tasks)
        })
    }
}

fn launch(job: &mut JobInProgress, turn: &mut Turn<'_>) -> bool {
    if let JobInProgress::Running(running) = job { running.assign_task(turn) } else { false }
}
