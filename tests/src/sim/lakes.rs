//! Jobs that share one output with each other, and with a rival writer: a Delta table, an Iceberg table or a folder.
//!
//! Either they take only new files, each of which must then count once, or they append and overwrite.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use mayflow_formats::columns::parse_columns;
use mayflow_protocol::{
    Error, ErrorKind, JobId, Location, OutputMode, Result,
    file::PendingUpload,
    message::Message,
    output::tag_of,
    plan::{Planned, Tables},
    settings::{CATALOG, OUTPUT_MODE},
    spec::JobSpec,
    status::JobState,
    table::{TableEntry, TableFormat, TableOutput},
};
use mayflow_tables::{Change, Destination, Layout, Scope, Taken, open_output};
use serde_json::{Value, json};

use super::{
    engine::{RECORDS_PER_MAP, split},
    process::Process,
    scenario::{CALM_LIMIT, Simulation},
    trouble::{Denied, Ending, Trouble},
    world::{State, location},
};

const FILES: u32 = 6;
const RIVAL: &str = "rival";
/// What a job's diagnostic says if nobody could tell how its commit ended.
const DOUBTS: [&str; 2] = ["Its rows may be in", "may yet"];

pub(super) fn lake_folder() -> Location {
    location("out-lake")
}

fn layout_after(found: &str) -> Layout {
    Layout::parse(found).unwrap().extended(&parse_columns("record:int").unwrap(), &[]).unwrap()
}

/// That of any file of a table which had this layout.
pub(super) fn entry_in(layout: &str) -> Box<TableEntry> {
    TableEntry { layout: Some(layout_after(layout).to_json().unwrap()), ..TableEntry::default() }.into()
}

#[derive(Clone, Copy)]
struct Lake {
    /// None for a folder.
    format: Option<TableFormat>,
    takes_only_new: bool,
}

impl Simulation {
    pub(super) async fn lake_story(&self) {
        let world = &self.world;
        let formats = [Some(TableFormat::Delta), Some(TableFormat::Iceberg)];
        let format = world.choose(&[formats[0], formats[1], formats[0], formats[1], None]);
        let lake = Lake { format, takes_only_new: format.is_none() || world.draw(0..2) == 0 };
        // Jobs that create a table keep each other out, so they overlap more on one that exists.
        if world.draw(0..4) > 0 {
            let first = self.submit_to(lake, "first", OutputMode::Append, 1).await.unwrap().unwrap();
            // The faults stop only later, and no job need end before they do.
            let ended = self.until(|state| state.history(first).is_some());
            tokio::time::timeout(CALM_LIMIT / 4, ended).await.unwrap_or_default();
        }
        let clients = join_all((0..world.draw(2..5)).map(|number| self.lake_client(lake, number)));
        let (jobs, (), ()) = tokio::join!(biased; clients, self.rival(lake), self.nemesis());
        let mut jobs: Vec<_> = jobs.into_iter().flatten().collect();
        let have_ended = |state: &State| state.below(&location("store/live")).is_empty();
        self.until(have_ended).await;
        // Whatever is late or paused must have had its chance to do harm.
        tokio::time::sleep(Duration::from_secs(9)).await;
        let last = self.submit_to(lake, "last", OutputMode::Append, FILES).await.ok().flatten();
        jobs.extend(last);
        self.until(|state| jobs.iter().all(|job| state.history(*job).is_some()) && have_ended(state)).await;
        let has_failed = last.is_some_and(|job| world.state().history(job).unwrap().state != JobState::Succeeded);
        assert!(!has_failed, "the last job failed in the calm");
        self.judge_lake(lake).await;
    }

    async fn lake_client(&self, lake: Lake, number: u64) -> Option<JobId> {
        let world = &self.world;
        world.sleep(0..world.choose(&[500, 6000])).await;
        let may_overwrite = !lake.takes_only_new && world.draw(0..3) == 0;
        let mode = if may_overwrite { OutputMode::Overwrite } else { OutputMode::Append };
        let job = self.submit_to(lake, &format!("run-{number}"), mode, world.draw(2..FILES.into()) as u32).await;
        let job = job.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::AlreadyExists, "{error}")).ok()??;
        match world.draw(0..8) {
            0 => {
                world.sleep(0..3000).await;
                self.kill(job).await;
            }
            1 => self.cause(job, Trouble::Denied(Denied::Output), Ending::Killed, world.sleep(0..3000)).await,
            _ => {}
        }
        Some(job)
    }

    fn spec_for(&self, lake: Lake, key: &str, mode: OutputMode) -> JobSpec {
        let mut spec = JobSpec { key: Some(key.to_owned()), ..self.spec("job", "out-lake", 1) };
        spec.last.cache = None;
        spec.settings.set(OUTPUT_MODE.name, &mode.to_string()).unwrap();
        spec.settings.set(CATALOG.name, r#"{"uri": "http://catalog.invalid"}"#).unwrap();
        spec.table = lake.format.map(|format| {
            let in_catalog = Location::of_table("iceberg://sim.lake").unwrap().unwrap();
            let name = if format == TableFormat::Iceberg { in_catalog } else { lake_folder() };
            TableOutput { format, name, layout: String::new(), is_new: true }
        });
        spec
    }

    /// Submits a job over the first `files` of the input. None if all of those have been taken.
    async fn submit_to(&self, lake: Lake, key: &str, mode: OutputMode, files: u32) -> Result<Option<JobId>> {
        let wanted = self.spec_for(lake, key, mode);
        let submit = async |process: &Process| {
            let store = process.store();
            let (write_id, submitted_ms) = (self.world.draw(0..u64::MAX), self.world.new_clock().now_ms());
            let mut spec = JobSpec { write_id, submitted_ms, ..wanted.clone() };
            if let Some(job) = store.latest_run(key).await?.job {
                spec.last.parameters = store.spec(job).await?.last.parameters;
                return store.resume_by_key(&spec).await;
            }
            let output = Destination::open(&store, &mut spec).await?;
            let mut files: Vec<_> = (0..files).flat_map(split).collect();
            if lake.takes_only_new {
                files = Taken::load(&*store.fs, &spec.output, spec.taken).await?.only_new(files)?;
            }
            if files.is_empty() {
                return Ok(None);
            }
            output.reserve(&store, &mut spec).await?;
            let reduces = self.world.draw(0..3) as u32;
            spec.last.parameters = json!([files.len(), reduces]);
            let followed = Vec::from_iter(lake.takes_only_new.then(|| (0, location("input"))));
            let splits = files.into_iter().map(|file| vec![file]).collect();
            let planned =
                Planned { splits, reduces, tables: Tables { followed, ..Tables::default() }, ..Planned::default() };
            let job = match store.submit(spec, &[planned]).await {
                // An earlier try has got its key in late, with other files.
                Err(error) if error.kind() == ErrorKind::Invalid => {
                    Err(Error::new(ErrorKind::Unavailable, error.to_string()))
                }
                job => job,
            };
            process.bus().send(&Message::Nudge);
            job.map(Some)
        };
        self.persist(submit).await
    }

    /// Appends a file now and then, and does not care whether that works.
    async fn rival(&self, lake: Lake) {
        let mut spec = self.spec_for(lake, RIVAL, OutputMode::Append);
        for _ in 0..spec.table.as_ref().map_or(0, |_| 6) {
            self.world.sleep(100..1200).await;
            spec.write_id = self.world.draw(0..u64::MAX);
            let process = self.process(RIVAL);
            let store = process.store();
            let append = async {
                let version = open_output(&store, &spec, spec.table.as_ref().unwrap()).await?;
                let Some(folder) = version.folder()?.filter(|_| version.id().is_some()) else { return Ok(false) };
                let layout = version.layout(false)?;
                let name = folder.join(format_args!("part-0{}", tag_of(spec.write_id)));
                let file = PendingUpload {
                    rows: Some(1),
                    entry: Some(Box::default()),
                    ..PendingUpload::new(name, RIVAL.into())
                };
                let draft = version.draft(self.change(&spec, layout, vec![file], Scope::Nothing)).await?;
                for (file, content) in &draft.files {
                    store.fs.put(file, content.clone()).await?;
                }
                version.commit(&draft).await
            };
            if let Some(Err(error)) = process.run(append).await {
                assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
            }
        }
    }

    fn change(&self, spec: &JobSpec, layout: Layout, files: Vec<PendingUpload>, scope: Scope) -> Arc<Change> {
        let (write_id, now_ms) = (spec.write_id, self.world.state().clock.now_ms());
        let (job, written, notes) = (RIVAL.to_owned(), layout.clone(), BTreeMap::new());
        Change { write_id, job, now_ms, layout, written, files, scope, notes }.into()
    }

    /// How many rows the table has, which is what overwriting it would take away.
    async fn rows_in(&self, lake: Lake) -> u64 {
        let (spec, store) = (self.spec_for(lake, "judge", OutputMode::Overwrite), self.process("judge").store());
        let Some(table) = &spec.table else {
            let marker = store.success_marker(&spec.output).await.unwrap();
            return marker.map_or(0, |marker| marker.rows.values().sum());
        };
        let version = open_output(&store, &spec, table).await.unwrap();
        let change = self.change(&spec, version.layout(true).unwrap(), Vec::new(), Scope::All);
        version.draft(change).await.unwrap().removed.iter().map(|(_, rows)| rows.unwrap()).sum()
    }

    async fn judge_lake(&self, lake: Lake) {
        let found_rows = self.rows_in(lake).await;
        let mut state = self.world.state();
        let commits = state.commits_to(lake);
        let (mut rows, mut taken) = (0, Vec::new());
        for commit in &commits {
            let Ok(id) = commit.parse::<JobId>() else {
                rows += 1;
                continue;
            };
            let job = &state.checker.jobs[&id];
            assert!(job.completed.iter().all(|file| state.files.contains_key(file)), "{id} has lost a file");
            let splits = &job.spec.last.splits;
            rows = if job.spec.replaces_rows() { 0 } else { rows } + splits.len() as u64 * u64::from(RECORDS_PER_MAP);
            taken.extend(splits.iter().map(|split| split[0].location.clone()));
        }
        assert_eq!(found_rows, rows, "the rows after {commits:?}");
        if lake.takes_only_new {
            taken.sort();
            assert_eq!(taken, Vec::from_iter((0..FILES).flat_map(split).map(|file| file.location)), "{commits:?}");
        }
        let mut happened = BTreeSet::from([match lake.format {
            Some(TableFormat::Delta) => "Delta tables written",
            Some(TableFormat::Iceberg) => "Iceberg tables written",
            None => "folders that took only new files",
        }]);
        happened.extend(commits.contains(&RIVAL.to_owned()).then_some("tables that a rival wrote to"));
        for (id, job) in &state.checker.jobs {
            let Some(status) = &job.summary else { continue };
            let says = |words: &str| status.diagnostic.as_deref().is_some_and(|it| it.contains(words));
            let times = commits.iter().filter(|commit| **commit == id.to_string()).count();
            let is_in_doubt = DOUBTS.into_iter().any(says) || (lake.format.is_none() && says(" left in "));
            assert!(
                times == usize::from(status.state == JobState::Succeeded) || (is_in_doubt && times == 1),
                "{times}: {status:?}"
            );
            assert!(status.state != JobState::Failed || says("has taken in") || says("time limit"), "{status:?}");
            let has_files = job.completed.iter().any(|file| state.files.contains_key(file));
            assert!(times == 1 || !has_files || is_in_doubt || says(" left in "), "{id} has left files: {status:?}");
            happened.extend(says("has taken in").then_some("runs that found their files taken"));
        }
        happened.into_iter().for_each(|what| state.count(what));
    }
}

impl State {
    /// Who made each commit, in order. It reads the logs for itself.
    fn commits_to(&self, lake: Lake) -> Vec<String> {
        let text = |json: &Value| json.as_str().unwrap().to_owned();
        match lake.format {
            None => self.checker.markings.iter().map(ToString::to_string).collect(),
            Some(TableFormat::Iceberg) => {
                let snapshots = self.iceberg_metadata().unwrap()["snapshots"].take();
                snapshots.as_array().unwrap().iter().map(|snapshot| text(&snapshot["summary"]["app-id"])).collect()
            }
            Some(TableFormat::Delta) => {
                let log = self.below(&lake_folder().join("_delta_log")).into_iter();
                let commits = log.filter(|file| file.location.name().ends_with(".json")).map(|file| {
                    let mut actions =
                        serde_json::Deserializer::from_slice(&self.files[&file.location]).into_iter::<Value>();
                    text(&actions.next().unwrap().unwrap()["commitInfo"]["userMetadata"])
                });
                commits.collect()
            }
        }
    }
}
