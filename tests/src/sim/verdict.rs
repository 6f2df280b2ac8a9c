//! The rules that must hold at the end of a run.

use mayflow_protocol::{
    JobId, envelope,
    status::{JobState, JobStatus},
};

use super::{
    tasks::{POISONED, RECORDS_PER_MAP},
    world::{State, location},
};

impl State {
    #[track_caller]
    pub(super) fn assert_no_violation(&self) {
        assert!(self.checker.violations.is_empty(), "{:#?}", self.checker.violations);
    }

    pub(super) fn history(&self, job: JobId) -> Option<JobStatus> {
        Some(envelope::decode(self.files.get(&location(&format!("store/history/{job}.json")))?).unwrap())
    }

    /// Checks the fate and the output of a job that a client was told it had submitted.
    pub(super) fn judge(&mut self, id: JobId, may_be_killed: bool) {
        let (status, job) = (self.history(id).unwrap(), &self.checker.jobs[&id]);
        let expected = if job.spec.name == POISONED { JobState::Failed } else { JobState::Succeeded };
        assert!(
            status.state == expected || (may_be_killed && status.state == JobState::Killed),
            "{id} is {}: {:?}",
            status.state,
            status.diagnostic
        );

        let output = job.spec.output.clone();
        let succeeded = |other: &JobId| {
            self.checker.jobs[other].spec.output == output
                && self.history(*other).is_some_and(|status| status.state == JobState::Succeeded)
        };
        let files: Vec<_> =
            self.below(&output).into_iter().filter(|file| file.location.name() != "_COMMITTING").collect();
        assert_eq!(!files.is_empty(), self.checker.jobs.keys().any(succeeded), "{output} holds {files:?}");
        if status.state == JobState::Succeeded {
            assert!(self.files.contains_key(&output.join("_SUCCESS")));
            let parts = files.iter().filter(|file| file.location.name().starts_with("part-"));
            let mut records: Vec<u32> = parts
                .flat_map(|part| serde_json::from_slice::<Vec<u32>>(&self.files[&part.location]).unwrap())
                .collect();
            records.sort_unstable();
            let (maps, reduces) = (job.spec.maps, job.spec.reduces);
            let total = maps * RECORDS_PER_MAP;
            assert_eq!(records, (0..total).collect::<Vec<_>>(), "the records of {id}");
            assert_eq!(job.winners.len() as u32, maps + reduces, "the winners of {id}");
            let counted = ["MAPPED", "REDUCED"].map(|name| status.counters.get("Sim", name) as u32);
            assert_eq!(counted, [total, if reduces == 0 { 0 } else { total }], "the counters of {id}");
        }
        let (taken_over, rebuilt) = (job.epochs.len() > 1, job.rounds > 0);
        let fate = match status.state {
            JobState::Succeeded => "jobs succeeded",
            JobState::Failed => "jobs failed",
            _ => "jobs killed",
        };
        let outran_kill = may_be_killed && status.state == JobState::Succeeded;
        for (what, happened) in [
            (fate, true),
            ("jobs taken over", taken_over),
            ("jobs that rebuilt a map", rebuilt),
            ("jobs that outran a kill or a rival", outran_kill),
        ] {
            if happened {
                self.count(what);
            }
        }
    }

    /// After retirement, only summaries, epochs and committed output remain.
    pub(super) fn assert_nothing_left(&self) {
        let is_kept = |name: &str| {
            ["/store/history/", "/store/epochs/", "/part-", "/_SUCCESS"].iter().any(|kept| name.contains(kept))
        };
        let left: Vec<_> = self.files.keys().filter(|file| !is_kept(file.as_str())).collect();
        assert!(left.is_empty(), "left over: {left:?}");
        // An upload that was begun but never noted holds no bytes. Only the bucket's lifecycle rule can find it.
        let open: Vec<_> =
            self.uploads.iter().filter(|(_, upload)| !upload.content.is_empty()).map(|(id, _)| id).collect();
        assert!(open.is_empty(), "unfinished uploads: {open:?}");
    }
}
