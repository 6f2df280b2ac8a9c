//! The jobs of one run, and the clients that submit and steer them.

use std::collections::BTreeSet;

use mayflow_io::store::{PipelineRecord, StepRecord};
use mayflow_protocol::{
    ErrorKind, JobId, Priority, Protocol, Result,
    live::{Request, Ticket},
    message::Message,
    spec::{JobSpec, PipelineStep},
    stage::Input,
};

use super::{
    engine,
    process::Process,
    scenario::Simulation,
    tasks::{CLASHING, DIRTY, POISONED, planned},
    trouble::{Ending, Trouble},
    verdict::{BAD_RECORDS_ALLOWED, Excuses, THRIFTY},
    world::location,
};

/// What a client sets out to do.
pub(super) struct Plan {
    pub(super) spec: JobSpec,
    /// The step before it, if it ends a pipeline.
    pub(super) first_step: Option<JobSpec>,
    pub(super) kills: bool,
    /// What will be done to its job. Only a job that has its output and its key to itself gets any.
    pub(super) trouble: Option<(Trouble, Ending)>,
}

impl Simulation {
    /// Some plans repeat the one before with the same key, and some are rivals for its output. Those with trouble are last.
    pub(super) fn plans(&self) -> Vec<Plan> {
        let draw_spec = |output: &str| {
            let name = [POISONED, DIRTY, THRIFTY, CLASHING].get(self.world.draw(0..16) as usize).unwrap_or(&"job");
            self.spec(name, output, self.world.draw(1..7))
        };
        let mut plans: Vec<Plan> = Vec::new();
        for number in 0..self.world.draw(1..4) {
            let mut spec = draw_spec(&format!("out-{number}"));
            match (plans.last(), self.world.draw(0..6)) {
                (Some(last), 0) => spec = last.spec.clone(),
                (Some(last), 1) => {
                    spec.output = last.spec.output.clone();
                    if last.spec.is_in_place() {
                        self.world.state().put_in_place(&mut spec);
                    }
                }
                (_, 2 | 3) => self.world.state().put_in_place(&mut spec),
                _ => {}
            }
            plans.push(Plan { spec, first_step: None, kills: self.world.draw(0..4) == 0, trouble: None });
        }
        if self.world.draw(0..4) == 0 {
            let first_step = Some(draw_spec("store/intermediate/first"));
            plans.push(Plan {
                spec: draw_spec("out-last"),
                first_step,
                kills: self.world.draw(0..8) == 0,
                trouble: None,
            });
        }
        for number in 0..self.world.choose(&[0, 1, 1, 2]) {
            let mut spec = draw_spec(&format!("out-troubled-{number}"));
            if self.world.draw(0..3) == 0 {
                self.world.state().put_in_place(&mut spec);
            }
            plans.push(Plan { spec, first_step: None, kills: false, trouble: Some(Trouble::draw(&self.world)) });
        }
        if self.world.draw(0..4) == 0 {
            // Pipelines, bad records and clashing names are only modelled.
            let is_plain =
                |plan: &&mut Plan| plan.first_step.is_none() && ![DIRTY, CLASHING].contains(&&*plan.spec.name);
            let graphs = self.world.draw(0..1 << 32);
            for plan in plans.iter_mut().filter(is_plain) {
                engine::adapt(&mut plan.spec, &mut self.world.state().files);
                // Plans that share a key must get the same graph.
                let mut random = fastrand::Rng::with_seed(graphs + plan.spec.key.as_ref().unwrap().len() as u64);
                if random.u32(0..3) > 0 {
                    engine::add_stages(&mut plan.spec, &mut random);
                }
            }
        }
        plans
    }

    pub(super) fn spec(&self, name: &str, output: &str, maps: u64) -> JobSpec {
        let mut spec = JobSpec::new(name, location(output));
        spec.user = self.world.choose(&["ada", "bob"]).to_owned();
        spec.key = Some(output.replace('/', "-"));
        spec.last.parameters = serde_json::json!([maps, self.world.draw(0..4)]);
        spec.last.cache = (self.world.draw(0..3) == 0).then(|| "shared".to_owned());
        // A job of an earlier release has other names for its marker or its shuffle objects.
        spec.protocol = self.world.choose(&[Protocol(1), Protocol(2), Protocol::CURRENT, Protocol::CURRENT]);
        let middle =
            ["mayflow.shuffle.index.segments", "mayflow.shuffle.merge.segments"].get(self.world.draw(0..5) as usize);
        let budget = (name == THRIFTY).then_some(("mayflow.budget.usd", "0.00001"));
        // Limits so high that only a poisoned job reaches them.
        let settings = [
            ("mapred.map.max.attempts", if name == POISONED { "4" } else { "100" }),
            ("mapred.reduce.max.attempts", "100"),
            ("mayflow.task.maxkills", "500"),
            ("mayflow.task.maxthrottles", "500"),
            ("mapred.task.timeout", "8000"),
            ("mayflow.bad.records.max", &BAD_RECORDS_ALLOWED.to_string()),
        ];
        for (name, value) in settings.into_iter().chain(middle.map(|name| (*name, "0"))).chain(budget) {
            spec.settings.set(name, value).unwrap();
        }
        spec
    }

    /// Repeats `call` in a new process until one survives it and finds the store available.
    pub(super) async fn persist<T>(&self, call: impl AsyncFn(&Process) -> Result<T>) -> Result<T> {
        loop {
            let process = self.process("client");
            match process.run(call(&process)).await {
                Some(Err(error)) if error.kind() == ErrorKind::Unavailable => {}
                Some(result) => return result,
                None => {}
            }
            self.world.sleep(1..500).await;
        }
    }

    /// Returns none if a rival has the output.
    pub(super) async fn submit(&self, spec: &JobSpec) -> Option<JobId> {
        // A setup task plans every step, and some other jobs.
        let planned = match spec.step.is_none() && self.world.draw(0..4) > 0 {
            _ if !spec.earlier.is_empty() => engine::planned_stages(spec),
            is_planned => Vec::from_iter(is_planned.then(|| planned(spec))),
        };
        let submit = async |process: &Process| {
            let store = process.store();
            let write_id = self.world.draw(0..u64::MAX);
            let spec = JobSpec { write_id, submitted_ms: self.world.new_clock().now_ms(), ..spec.clone() };
            let job = match store.resume_by_key(&spec).await? {
                Some(job) => job,
                None => store.submit(spec, &planned).await?,
            };
            process.bus().send(&Message::Nudge);
            Ok(job)
        };
        self.persist(submit)
            .await
            .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::AlreadyExists, "{error}"))
            .ok()
    }

    /// Returns the job of the last step.
    async fn submit_pipeline(&self, first: &JobSpec, last: &JobSpec) -> Option<JobId> {
        let mut record = PipelineRecord::default();
        let mut inputs = Vec::new();
        for (spec, intermediate) in [(first, true), (last, false)] {
            let step = Some(PipelineStep {
                pipeline: "pipeline".into(),
                after: record.steps.iter().map(|step| step.job).collect(),
                end: None,
            });
            let mut spec = JobSpec { step, ..spec.clone() };
            spec.last.inputs.clone_from(&inputs);
            let job = self.submit(&spec).await?;
            record.steps.push(StepRecord {
                name: Default::default(),
                after: Default::default(),
                definition: Default::default(),
                inputs: String::new(),
                job,
                output: spec.output.clone(),
                intermediate,
            });
            inputs.push(Input { location: spec.output.clone(), format: 0 });
        }
        let write = async |process: &Process| {
            let store = process.store();
            store.write(&store.layout.pipeline("pipeline"), &record).await?;
            store.clean_pipeline("pipeline").await
        };
        self.persist(write).await.unwrap();
        record.steps.last().map(|step| step.job)
    }

    pub(super) async fn client(&self, plan: &Plan) -> Option<JobId> {
        self.world.sleep(0..[50, 3000][self.world.draw(0..2) as usize]).await;
        let job = match &plan.first_step {
            Some(first) => self.submit_pipeline(first, &plan.spec).await?,
            None => self.submit(&plan.spec).await?,
        };
        if plan.trouble.is_some() {
            return Some(job);
        }
        self.world.sleep(0..2000).await;
        let latest = self.world.state().checker.started.iter().rfind(|attempt| attempt.job() == job).copied();
        let request = match (latest, self.world.draw(0..3)) {
            (Some(attempt), 0) => Request::KillTask(attempt),
            (Some(attempt), 1) => Request::FailTask(attempt),
            _ => Request::SetPriority(0, Priority::High),
        };
        if plan.kills && self.world.draw(0..2) == 0 {
            self.await_last_task(job).await;
        }
        if plan.kills {
            self.kill(job).await;
            return Some(job);
        }
        let ticket = Ticket::of(job, &plan.spec);
        let steer = async |process: &Process| {
            let store = process.store();
            if store.is_live(ticket).await? {
                store.request(ticket, request).await?;
            }
            process.bus().send(&Message::Nudge);
            Ok(())
        };
        self.persist(steer).await.unwrap();
        Some(job)
    }

    pub(super) async fn kill(&self, job: JobId) {
        let kill = async |process: &Process| {
            process.store().kill(job, self.world.new_clock().now_ms()).await?;
            process.bus().send(&Message::Nudge);
            Ok(())
        };
        self.persist(kill).await.unwrap();
    }

    /// Submits a plain job to the output of one that trouble has ended, if that left it empty. Nothing else may hold it.
    pub(super) async fn reuse_output(&self, ended: JobId) -> Option<JobId> {
        let output = self.world.state().checker.jobs[&ended].spec.output.clone();
        if !self.world.state().below(&output).is_empty() {
            return None;
        }
        let spec = JobSpec { output, ..self.spec("job", &format!("after-{ended}"), 1) };
        self.world.state().count("outputs reused");
        Some(self.submit(&spec).await.expect("a job that has ended still holds its output"))
    }

    /// Overwrites the table of a job as soon as that has ended, while a JobTracker may still lag behind.
    pub(super) async fn overwrite_after(&self, earlier: JobId) -> Option<JobId> {
        self.until(|state| state.history(earlier).is_some()).await;
        let output = self.world.state().checker.jobs[&earlier].spec.output.clone();
        let mut spec = JobSpec { output, ..self.spec("job", &format!("over-{earlier}"), 2) };
        spec.settings.set("mayflow.output.mode", "overwrite").unwrap();
        self.submit(&spec).await
    }

    /// Waits until the job is about to commit, so that a kill races with that.
    async fn await_last_task(&self, job: JobId) {
        let is_near = || {
            let state = self.world.state();
            let spec = &state.checker.jobs[&job].spec;
            let manifests = state.below(&location(&format!("store/scratch/{job}/manifests")));
            let planned = planned(spec);
            let parts = if planned.reduces == 0 { planned.splits.len() } else { planned.reduces as usize };
            manifests.len() + 1 >= parts.max(2) || state.history(job).is_some()
        };
        while !is_near() {
            self.world.sleep(20..60).await;
        }
    }

    pub(super) fn judge(&self, plans: &[Plan], submitted: &[Option<JobId>]) {
        let mut judged = BTreeSet::new();
        for (plan, job) in plans.iter().zip(submitted) {
            let spec = &plan.spec;
            let same_output = || plans.iter().zip(submitted).filter(|(other, _)| other.spec.output == spec.output);
            let has_rival = same_output().any(|(other, _)| other.spec.key != spec.key);
            assert!(job.is_some() || has_rival, "a job with no rival was refused its output");
            let Some(job) = job else { continue };
            let mut twins = same_output().filter(|(other, _)| other.spec.key == spec.key).filter_map(|(_, twin)| *twin);
            assert!(twins.all(|twin| twin == *job), "one idempotency key gave two jobs");
            if judged.insert(job) {
                let is_killed = |plan: &Plan| plan.kills || matches!(plan.trouble, Some((_, Ending::Killed)));
                let excuses = Excuses {
                    may_be_killed: has_rival || same_output().any(|(other, _)| is_killed(other)),
                    may_fail: plan.trouble.is_some_and(|(trouble, _)| trouble.may_fail_job()),
                };
                self.world.state().judge(*job, excuses);
            }
        }
    }
}
