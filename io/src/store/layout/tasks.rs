//! The files that a job's program reads and writes.
//!
//! A store may hold an unfinished job of an earlier release, so a name may change only for jobs of a later protocol.

use mayflow_protocol::{
    AttemptId, JobId, Location, Protocol, TaskSet, digest, minute_of,
    plan::Plan,
    shuffle::MapOutput,
    spec::{JobSpec, ProgramHash},
    task::FrozenId,
    time::day_stamp,
};

use super::Layout;

#[allow(missing_docs)]
impl Layout {
    pub fn specs(&self) -> Location {
        self.root.join("specs")
    }

    /// Grouped by minute, so that choosing an ID lists only that minute's jobs.
    pub(in crate::store) fn specs_beside(&self, job: JobId) -> Location {
        self.specs().join(minute_of(job))
    }

    pub fn spec(&self, job: JobId) -> Location {
        self.specs_beside(job).join(format_args!("{job}.json"))
    }

    /// What is kept until the job retires.
    pub fn job(&self, job: JobId) -> Location {
        self.root.join(format_args!("jobs/{job}"))
    }

    /// The plan of a job whose spec has none.
    pub fn plan(&self, job: JobId) -> Location {
        self.job(job).join("plan.json")
    }

    pub fn splits(&self, job: JobId, plan: &Plan, page: usize) -> Location {
        self.job(job).join(format_args!("plans/{}/splits-{page}.json", plan.id))
    }

    /// The cuts that were made with the plan, or later by the setup attempt with the number `sampled_by`.
    pub fn cuts(&self, job: JobId, plan: &Plan, sampled_by: Option<u32>) -> Location {
        let attempt = sampled_by.map(|number| format!("-{number}")).unwrap_or_default();
        self.job(job).join(format_args!("plans/{}/cuts{attempt}.json", plan.id))
    }

    pub fn scratches(&self) -> Location {
        self.root.join("scratch")
    }

    /// What is deleted as soon as the job ends.
    pub fn scratch(&self, job: JobId) -> Location {
        self.scratches().join(job)
    }

    /// S3 limits the rate of requests for each prefix, so these are spread over 256. Only the job's own tasks must
    /// agree on where: the JobTracker deletes all of `scratch`.
    pub fn shuffle_object(&self, attempt: AttemptId, spec: &JobSpec) -> Location {
        let folder = self.scratch(attempt.job()).join("shuffle");
        // A job of protocol 1 may have written some of its objects already, all in one folder.
        if self.root.as_s3().is_none() || spec.protocol == Protocol(1) {
            return folder.join(attempt);
        }
        // S3 splits ranges of keys, so the tasks that run together should be far apart.
        folder.join(format_args!("{:02x}/{attempt}", (attempt.task.index as u8).reverse_bits()))
    }

    /// The object of `output`, which one of `writers` wrote.
    pub fn map_output(&self, job: JobId, spec: &JobSpec, writers: TaskSet, output: &MapOutput) -> Location {
        match (&spec.stage(writers.stage).cache, &output.cached) {
            (Some(cache), Some(name)) => self.cache(cache).join(name),
            _ => self.shuffle_object(output.attempt(job, writers), spec),
        }
    }

    pub fn frozen(&self, job: JobId, FrozenId { readers, round, adoption }: FrozenId) -> Location {
        let adoption = if adoption == 0 { String::new() } else { format!("-{adoption}") };
        self.scratch(job).join(format_args!("{readers}-inputs-{round}{adoption}.json"))
    }

    pub fn manifest(&self, attempt: AttemptId) -> Location {
        self.manifests(attempt.job()).join(format_args!("{attempt}.json"))
    }

    /// A note of each multipart upload, written before its first part, so that it can be aborted whoever dies.
    pub fn upload_notes(&self, job: JobId) -> Location {
        self.scratch(job).join("uploads")
    }

    pub fn upload_note(&self, job: JobId, upload_id: &str) -> Location {
        self.upload_notes(job).join(format_args!("{}.json", digest(upload_id)))
    }

    pub fn caches(&self) -> Location {
        self.root.join("cache")
    }

    /// The file which says that the job's commit to its table has been given up.
    pub fn given_up(&self, job: JobId) -> Location {
        self.scratch(job).join("given-up")
    }

    /// The folder in which a JobTracker notes each commit to the job's table before it tries that.
    pub fn intents(&self, job: JobId) -> Location {
        self.scratch(job).join("intents")
    }

    /// The kept map outputs of one version of one job. Each is in a folder named after the day on which it expires.
    pub fn cache(&self, name: &str) -> Location {
        self.caches().join(name)
    }

    pub fn cache_catalog(&self, name: &str) -> Location {
        self.cache(name).join("catalog.json")
    }

    pub fn cache_marker(&self, name: &str, expiry_day: u64) -> Location {
        self.cache(name).join(format_args!("{expiry_day}/planned"))
    }

    pub fn cache_entry(&self, name: &str, key: &str) -> Location {
        self.cache(name).join(format_args!("entries/{key}.json"))
    }

    pub fn side_file(&self, hash: ProgramHash, submitted_ms: u64) -> Location {
        self.cached_programs().join(format_args!("{}/{hash}", day_stamp(submitted_ms)))
    }

    pub fn cached_programs(&self) -> Location {
        self.root.join("programs/cache")
    }

    pub fn manifests(&self, job: JobId) -> Location {
        self.scratch(job).join("manifests")
    }
}

#[cfg(test)]
mod tests {
    use mayflow_protocol::{plan::Planned, spec::hash_of};

    use super::*;

    #[test]
    fn the_names_are_those_that_release_1_stored() {
        let layout = Layout::new(crate::fs::locate("/store").unwrap());
        let attempt: AttemptId = "attempt_202601021530_0007_m_000005_0".parse().unwrap();
        let job = attempt.job();
        let plan = Planned::default().plan(3);
        let hash = hash_of(b"");
        let merges = FrozenId { readers: "merge".parse().unwrap(), round: 4, adoption: 0 };
        let spec = JobSpec::new("job", layout.root().join("out"));
        for (file, name) in [
            (layout.spec(job), format!("specs/202601021530/{job}.json")),
            (layout.plan(job), format!("jobs/{job}/plan.json")),
            (layout.splits(job, &plan, 2), format!("jobs/{job}/plans/3/splits-2.json")),
            (layout.cuts(job, &plan, None), format!("jobs/{job}/plans/3/cuts.json")),
            (layout.shuffle_object(attempt, &spec), format!("scratch/{job}/shuffle/{attempt}")),
            (layout.frozen(job, merges), format!("scratch/{job}/merge-inputs-4.json")),
            (layout.manifest(attempt), format!("scratch/{job}/manifests/{attempt}.json")),
            (layout.upload_note(job, ""), format!("scratch/{job}/uploads/af1349b9f5f9a1a6a0404dea36dcc949.json")),
            (layout.cache_catalog("c"), "cache/c/catalog.json".to_owned()),
            (layout.cache_marker("c", 20260102), "cache/c/20260102/planned".to_owned()),
            (layout.cache_entry("c", "k"), "cache/c/entries/k.json".to_owned()),
            (layout.side_file(hash, 0), format!("programs/cache/19700101/{hash}")),
        ] {
            assert_eq!(file.below(layout.root()), Some(name.as_str()));
        }
    }
}
