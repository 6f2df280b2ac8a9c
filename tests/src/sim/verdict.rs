//! The rules that must hold at the end of a run.

use mayflow_protocol::{
    JobId, Location,
    counters::{BAD_RECORDS, FRAMEWORK},
    status::{JobState, JobStatus},
};

use super::{
    engine::{RECORDS_PER_MAP, records_passed},
    tasks::{CLASHING, DIRTY, POISONED, planned},
    world::{State, location},
};

/// A job with this name has a budget that it soon passes.
pub(super) const THRIFTY: &str = "thrifty";
pub(super) const BAD_RECORDS_ALLOWED: u32 = 3;

/// Why a job that is sound might not succeed. One with no excuse must, whatever happens to the others.
#[derive(Clone, Copy, Default)]
pub(super) struct Excuses {
    pub(super) may_be_killed: bool,
    /// Its own records were damaged.
    pub(super) may_fail: bool,
}

impl State {
    #[track_caller]
    pub(super) fn assert_no_violation(&self) {
        assert!(self.checker.violations.is_empty(), "{:#?}", self.checker.violations);
    }

    pub(super) fn history(&self, job: JobId) -> Option<JobStatus> {
        self.checker.jobs[&job].summary.clone()
    }

    /// Checks the fate and the output of a job that a client was told it had submitted.
    pub(super) fn judge(&mut self, id: JobId, excuses: Excuses) {
        let Excuses { may_be_killed, may_fail } = excuses;
        let status = self.history(id).unwrap();
        let job = &self.checker.jobs[&id];
        let maps = planned(&job.spec).splits.len() as u32;
        let reduces = planned(&job.spec).reduces;
        let bad_records = if job.spec.name == DIRTY { maps } else { 0 };
        let earlier = job
            .spec
            .step
            .iter()
            .flat_map(|step| &step.after)
            .map(|earlier| self.history(*earlier).unwrap().state)
            .next();
        let is_doomed = [POISONED, CLASHING].contains(&job.spec.name.as_str())
            || bad_records > BAD_RECORDS_ALLOWED
            || earlier.is_some_and(|state| state != JobState::Succeeded);
        let says = |words: &str| status.diagnostic.as_deref().is_some_and(|diagnostic| diagnostic.contains(words));
        let is_stopped = job.spec.name == THRIFTY && says("budget");
        let is_fair = match status.state {
            JobState::Succeeded => !is_doomed,
            JobState::Killed => may_be_killed || is_stopped || (is_doomed && earlier.is_some()),
            _ => is_doomed || may_fail || says("time limit"),
        };
        assert!(is_fair, "{id} is {}: {:?}", status.state, status.diagnostic);
        let has_lost_log = says("stored state is unusable") || says("while it waited") || says("counters are lost");
        assert!(
            has_lost_log || (status.receipt.gb_seconds * 1024e3).round() as u64 >= job.mb_ms,
            "the receipt of {id} forgets what its log holds"
        );

        let output = job.spec.output.clone();
        let succeeded = |other: &JobId| {
            self.checker.jobs[other].spec.output == output
                && self.history(*other).is_some_and(|status| status.state == JobState::Succeeded)
        };
        let is_in_place = job.spec.is_in_place();
        let is_ours =
            |file: &Location| if is_in_place { job.completed.contains(file) } else { file.name() != "_COMMITTING" };
        let files: Vec<_> = self.below(&output).into_iter().filter(|file| is_ours(&file.location)).collect();
        let is_last_to_mark =
            self.checker.markings.iter().rfind(|other| self.checker.jobs[other].spec.output == output) == Some(&id);
        // A commit that is given up names what it leaves. A JobTracker that has not heard of that may add the marker.
        let is_named =
            |name: &str| says(name) || says("output was not checked") || (name == "_SUCCESS" && says("part-"));
        let has_unnamed_files = files.iter().any(|file| !is_named(file.location.name()));
        let is_whole_or_empty = has_unnamed_files == self.checker.jobs.keys().any(succeeded);
        assert!(is_in_place || is_whole_or_empty, "{output} holds {files:?}: {status:?}");
        let has_taken_back = job.has_begun_commit && files.is_empty();
        let has_named = status.state != JobState::Succeeded && says("are left");
        if status.state == JobState::Succeeded && (is_last_to_mark || !is_in_place) {
            assert!(self.files.contains_key(&output.join("_SUCCESS")));
            let parts = files.iter().filter(|file| file.location.name().starts_with("part-"));
            // A real map with no reduces writes its key first.
            let lines = parts.flat_map(|part| str::from_utf8(&self.files[&part.location]).unwrap().lines());
            let mut records: Vec<u32> = lines.map(|line| line.rsplit('\t').next().unwrap().parse().unwrap()).collect();
            records.sort_unstable();
            let total = maps * RECORDS_PER_MAP;
            assert_eq!(records, (0..total).collect::<Vec<_>>(), "the records of {id}");
            let unneeded = self
                .below(&location("store/intermediate"))
                .into_iter()
                .any(|file| file.location.name().starts_with("part-"));
            assert!(!(unneeded && earlier.is_some()), "the pipeline of {id} left its intermediate output");
            let counted = ["MAPPED", "REDUCED", "PASSED"].map(|name| status.counters.get("Sim", name) as u32);
            if !has_lost_log {
                let expected = [total, if reduces == 0 { 0 } else { total }, records_passed(&job.spec)];
                assert_eq!(counted, expected, "the counters of {id}");
                assert_eq!(
                    status.counters.get(FRAMEWORK, BAD_RECORDS),
                    i64::from(bad_records),
                    "the bad records of {id}"
                );
            }
        }
        let taken_over = job.epochs.len() > 1;
        let rebuilt = job.rounds > 0;
        let has_stages = !job.spec.earlier.is_empty();
        if is_in_place {
            self.judge_table(&output);
        }
        let fate = match status.state {
            JobState::Succeeded => "jobs succeeded",
            JobState::Failed => "jobs failed",
            _ => "jobs killed",
        };
        let outran_kill = may_be_killed && status.state == JobState::Succeeded;
        for (what, happened) in [
            (fate, true),
            ("jobs stopped by their budget", is_stopped),
            ("graphs of stages that succeeded", has_stages && status.state == JobState::Succeeded),
            ("pipelines", earlier.is_some()),
            ("jobs taken over", taken_over),
            ("commits taken back", has_taken_back),
            ("commits that named what they left", has_named),
            ("jobs ended without their log", has_lost_log),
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
            let kept: &[_] = if name.contains("/store/") {
                &["/history/", "/epochs/", "/pipelines/", "/cluster.json", "/jobtracker-function.json"]
            } else {
                &["/part-", "/old", "/_SUCCESS", "/input/", "/_taken/", "/_delta_log/", "/metadata/"]
            };
            kept.iter().any(|kept| name.contains(kept))
        };
        // Without its spec, nobody knows where a job's lock is. One that has named what it left keeps its lock.
        let has_left_files =
            |job| self.history(job).and_then(|it| it.diagnostic).is_some_and(|it| it.contains(" left in "));
        let is_unchecked = |file: &Location| {
            let mut holders = self.checker.jobs.iter().filter(|(_, job)| *file == job.spec.output.join("_COMMITTING"));
            holders.any(|(id, job)| job.has_damaged_spec || has_left_files(*id))
        };
        let left: Vec<_> = self.files.keys().filter(|file| !is_kept(file.as_str()) && !is_unchecked(file)).collect();
        assert!(left.is_empty(), "left over: {left:?}");
        // An upload that was begun but never noted holds no bytes. Only the bucket's lifecycle rule can find it.
        let open: Vec<_> =
            self.uploads.iter().filter(|(_, upload)| !upload.content.is_empty()).map(|(id, _)| id).collect();
        assert!(open.is_empty(), "unfinished uploads: {open:?}");
    }
}
