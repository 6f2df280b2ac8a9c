//! The model of a task's work. Records are numbers, and a map sends each to a reduce at random, so
//! output is exact only if every reduce read the same attempt of every map.

use async_trait::async_trait;
use bytes::Bytes;
use mayflow_protocol::{
    AttemptId, ErrorKind, JobId, Result, TaskId, TaskKind,
    counters::Counters,
    fs::PendingUpload,
    spec::JobSpec,
    task::{Launch, MapOutput, Outcome, Progress},
};
use mayflow_worker::{Attempt, TaskRunner};

use super::{fs::SimFs, process::Process, world::OpenUpload};

pub(super) const RECORDS_PER_MAP: u32 = 4;
/// The first map of a job with this name always fails.
pub(super) const POISONED: &str = "poisoned";

pub(super) struct SimRunner(pub(super) Process);

#[async_trait]
impl TaskRunner for SimRunner {
    async fn run(&self, attempt: &Attempt) -> Outcome {
        self.0.world.state().checker.on_start(attempt.launch.attempt);
        tokio::select! {
            biased;
            outcome = attempt.killed() => outcome,
            result = self.work(attempt) => result.unwrap_or_else(|error| Outcome::from_error(&error)),
        }
    }

    fn end_job(&self, _: JobId) {}
}

impl SimRunner {
    async fn work(&self, attempt: &Attempt) -> Result<Outcome> {
        let (world, store, id) = (&self.0.world, self.0.store(), attempt.launch.attempt);
        let spec = store.spec(id.job()).await?;
        attempt.report(Progress { fraction: 0.1, ticks: 1, status: String::new() });
        world
            .sleep(if world.strikes("stragglers", |faults| faults.task_straggles) { 3000..15_000 } else { 1..400 })
            .await;
        if (spec.name == POISONED && id.task.index == 0) || world.strikes("task failures", |faults| faults.task_fails) {
            return Ok(Outcome::Failed("planned failure".into()));
        }
        let (records, counter) = match id.task.kind {
            TaskKind::Map => {
                ((0..RECORDS_PER_MAP).map(|record| id.task.index * RECORDS_PER_MAP + record).collect(), "MAPPED")
            }
            TaskKind::Reduce => match self.fetch(attempt.launch).await? {
                Ok(records) => (records, "REDUCED"),
                Err(map) => return Ok(Outcome::FetchFailed(map, "it is gone".into())),
            },
        };
        let mut counters = Counters::default();
        counters.add("Sim", counter, records.len() as i64);
        if id.task.kind == spec.last_phase() {
            self.upload(id, &spec, &records).await?;
            return Ok(Outcome::Succeeded { counters, shuffle_bytes: 0 });
        }
        let placed: Vec<_> = records.into_iter().map(|record| (world.draw(0..spec.reduces.into()), record)).collect();
        store.write(&store.layout.shuffle_object(id), &placed).await?;
        Ok(Outcome::Succeeded { counters, shuffle_bytes: 1 })
    }

    /// The reduce's records, or the map attempt whose output is gone.
    async fn fetch(&self, launch: Launch) -> Result<Result<Vec<u32>, AttemptId>> {
        let (store, task, mut records) = (self.0.store(), launch.attempt.task, Vec::new());
        for output in store.read::<Vec<MapOutput>>(&store.layout.map_outputs(task.job, launch.round)).await? {
            let map = TaskId { kind: TaskKind::Map, index: output.map, ..task }.attempt(output.attempt);
            let object = store.layout.shuffle_object(map);
            if self.0.world.strikes("shuffle objects lost", |faults| faults.shuffle_lost) {
                let mut state = self.0.world.state();
                state.files.remove(&object);
                state.checker.on_shuffle_lost(task.job);
            }
            match store.read::<Vec<(u32, u32)>>(&object).await {
                Ok(placed) => records
                    .extend(placed.into_iter().filter(|(reduce, _)| *reduce == task.index).map(|(_, record)| record)),
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Err(map)),
                Err(error) => return Err(error),
            }
        }
        Ok(Ok(records))
    }

    /// In the engine's order: begin, note, parts, manifest.
    async fn upload(&self, attempt: AttemptId, spec: &JobSpec, records: &[u32]) -> Result<()> {
        let (store, fs) = (self.0.store(), SimFs(self.0.clone()));
        let content = Bytes::from(serde_json::to_vec(records).unwrap());
        let location = spec.output.join(format!("part-{}", attempt.task.index));
        let upload = PendingUpload { location, id: attempt.to_string(), parts: Vec::new(), size: content.len() as u64 };
        let open = OpenUpload { content: Bytes::new(), attempt };
        fs.call("begins", &upload.location, move |state| Ok(state.uploads.insert(attempt.to_string(), open).is_some()))
            .await?;
        store.write(&store.layout.upload_note(attempt.job(), &upload.id), &upload).await?;
        let put_part = move |state: &mut super::world::State| {
            let aborted = mayflow_protocol::Error::new(ErrorKind::NotFound, "the upload was aborted");
            state.uploads.get_mut(&attempt.to_string()).map(|open| open.content = content).ok_or(aborted)
        };
        fs.call("uploads", &upload.location, put_part).await?;
        store.write(&store.layout.manifest(attempt), &[upload]).await
    }
}
