//! From a [`Job`] to a job in the store: checks, then the plan, then the writes.

use std::sync::Arc;

use mayflow_engine::{
    attempt::Monitor,
    task::{MakeCode, Planner, Purpose, cache_name, find_inputs, packing_advice, sources_of},
};
use mayflow_formats::{input, output};
use mayflow_io::{
    Clock, Meter,
    catalog::conceal,
    fs::{FileSystem, Protection},
    process::user_name,
    store::{Store, check_spares_inputs},
    telemetry::{Span, current_span},
    webhook,
};
use mayflow_protocol::{
    Error, ErrorKind, JobId, Location, Result, abridge, digest,
    plan::{FileRange, Planned},
    settings::{self, OUTPUT_FORMAT, PARTITION_BY, REDUCES},
    spec::{JobSpec, Pinned, Pins},
    stage::MAX_STAGES,
    table::{TableFormat, TableOutput},
};
use mayflow_tables::{Destination, Filter, Finder, Source};

use super::{
    Cluster, JobClient, JobPlan,
    payload::Payload,
    persisted::check_origins,
    rerun::{find_earlier, fingerprint},
};
use crate::{Job, embedded::Embedded};

const MAX_NAME_BYTES: usize = 256;
/// S3 allows a key 1,024 bytes, and Linux a path 4,096. The rest is for the names of the output's files.
const MAX_OUTPUT_KEY_BYTES: usize = 900;
const MAX_OUTPUT_PATH_BYTES: usize = 3900;
/// That of disks, and so of MinIO.
const MAX_FOLDER_NAME_BYTES: usize = 255;
const MAX_PARAMETER_BYTES: usize = 16 << 20;
/// Every process of a job reads its spec, and a planned job needs its inputs only to show them.
const INPUTS_SHOWN: usize = 100;

/// A job that has been checked as far as it can be without looking at its input.
pub(super) struct Submission {
    pub(super) spec: JobSpec,
    /// The client's, as the job's settings change it.
    pub(super) storage: Arc<dyn FileSystem>,
    job: Job,
    payload: Payload,
    /// Whether some of its input is yet to be written, so that a setup task must plan it.
    pub(super) waits: bool,
    /// The files of those inputs that its run has found already.
    pub(super) pins: Pins,
    /// Its output, once that has been [opened](Self::open_output).
    output: Destination,
}

/// The files of each stage's inputs, or why there are none.
type Found = Result<Vec<Vec<FileRange>>>;

impl Submission {
    pub(super) async fn new(client: &JobClient, job: Job) -> Result<Self> {
        if let Some(fault) = job.fault {
            return Err(fault);
        }
        let mut earlier = job.stages();
        let last = earlier.pop().filter(|last| !last.inputs.is_empty() || last.reads_stages());
        let (Some(output), Some(last)) = (job.output.clone(), last) else {
            return Err(Error::invalid("a job needs an input and an output"));
        };
        if earlier.len() >= MAX_STAGES {
            let advice = "Call `persist` along the way";
            return Err(Error::invalid(format!("the chain needs more than {MAX_STAGES} stages. {advice}")));
        }
        if job.key.as_ref().is_some_and(|key| key.trim().is_empty()) {
            return Err(Error::invalid(
                "the key, for `ensure` or for idempotency, is empty, so every run would pass for the first. Give one, such as the day",
            ));
        }
        check_place(&output, client.store().layout.root())?;
        for (name, known) in job.settings.likely_typos() {
            tracing::warn!("{name} is not a setting that Mayflow knows, so it has no effect. Did you mean {known}?");
        }
        job.settings.get(&settings::WEBHOOK).map(webhook::parse_url).transpose()?;
        // A job whose code is not at hand would otherwise fail only in its setup task.
        for settings in earlier.iter().chain([&last]).flat_map(|stage| &stage.formats).chain([&job.settings]) {
            input::check_format_name(settings)?;
            output::check_format_name(settings)?;
        }
        let mut spec = JobSpec {
            name: abridge(job.settings.get(&settings::JOB_NAME).unwrap_or(&job.job_type), MAX_NAME_BYTES),
            user: abridge(&job.settings.get(&settings::USER).map_or_else(user_name, str::to_owned), MAX_NAME_BYTES),
            submitted_ms: Clock::system().now_ms(),
            write_id: fastrand::u64(..),
            key: job.key.as_deref().map(digest),
            settings: job.settings.clone(),
            earlier,
            last,
            persisted: job.chain.iter().flat_map(|chain| chain.persisted.clone()).collect(),
            // The embedded cluster runs the client's own.
            python: job.chain.as_ref().and_then(|chain| chain.python.clone()).filter(|_| !client.is_embedded()),
            ..JobSpec::new(&job.job_type, output)
        };
        choose_table(&mut spec, job.local_code())?;
        conceal_catalogs(&mut spec, client.is_embedded())?;
        check_spares_inputs(&spec, job.side_files.iter().map(|file| &file.source))?;
        if spec.last.parameters.to_string().len() > MAX_PARAMETER_BYTES {
            return Err(Error::invalid("the job's parameters pass the limit of 16 MiB. Keep large data in side files"));
        }
        if let Some(code) = job.local_code() {
            for (place, stage) in (0..).zip(spec.stages()) {
                code(&stage.parameters)?.check(&spec.settings_of(place)?, &stage.formats)?;
            }
        }
        Protection::of_output(&spec.settings).check().map_err(|error| error.context(settings::OUTPUT_KMS_KEY.name))?;
        let storage = client.store().fs_for(&spec);
        let store = Store::new(storage.clone(), client.store().layout.root().clone());
        let payload = Payload::read(&job, &mut spec, &store, client.is_embedded()).await?;
        let caches = (0..=spec.last_stage()).map(|stage| cache_name(&spec, stage)).collect::<Result<Vec<_>>>()?;
        spec.stages_mut().zip(caches).for_each(|(stage, cache)| stage.cache = cache);
        Ok(Self { spec, storage, job, payload, waits: false, pins: Pins::new(), output: Destination::default() })
    }

    /// It must come before the input is found, which may depend on what the output has taken in.
    pub(super) async fn open_output(&mut self, store: &Store) -> Result<()> {
        self.output = Destination::open(store, &mut self.spec).await?;
        Ok(())
    }

    /// The files of each stage's inputs.
    pub(super) async fn find_inputs(&self) -> Result<Vec<Vec<FileRange>>> {
        let code = self.job.local_code();
        let files = find_inputs(&self.storage, &self.spec, code, self.pins.clone()).await?;
        check_spares_inputs(&self.spec, files.iter().flatten().map(|file| &file.location))?;
        Ok(files)
    }

    pub(super) fn sources(&self) -> Result<Vec<Source>> {
        sources_of(&self.spec, self.job.local_code())
    }

    pub(super) fn has_code(&self) -> bool {
        self.job.local_code().is_some()
    }

    /// Fails unless the job may write to its output, as that is now.
    pub(super) async fn check_output(&self, store: &Store) -> Result<()> {
        if let Some(chain) = &self.job.chain {
            if self.spec.table.is_none() {
                Filter::parse(self.spec.settings.get(&settings::OUTPUT_PARTITIONS))?.check_keys(&chain.partition_by)?;
                store.check_partitioning(&self.spec, &chain.partition_by).await?;
            }
            check_origins(store, &self.spec, &chain.origins).await?;
        }
        self.output.check(store, &self.spec, &self.sources()?).await
    }

    pub(super) fn takes_only_new(&self) -> Result<bool> {
        Ok(self.sources()?.iter().any(|source| source.settings.get(&settings::ONLY_NEW)))
    }

    /// A setup task has none of a catalog's secrets, so the files of its tables are found here.
    async fn pin_tables(&mut self) -> Result<()> {
        let sources = self.sources()?.into_iter().enumerate();
        let (places, tables): (Vec<_>, Vec<_>) = sources
            .filter(|(place, source)| source.location.as_table().is_some() && !self.pins.contains_key(place))
            .unzip();
        let snapshots =
            Finder { fs: &self.storage, decode: input::decode, opens_logs: false }.snapshots(&tables).await?;
        // Only a program that was built without Iceberg finds none.
        let found = places.into_iter().zip(snapshots).filter(|(_, snapshot)| !snapshot.files.is_empty());
        self.pins.extend(found.map(|(place, snapshot)| (place, Pinned(snapshot.files))));
        Ok(())
    }

    /// The plan, with nothing written.
    pub(super) async fn show(mut self, client: &JobClient) -> Result<JobPlan> {
        let absent = || Error::invalid("planning needs the job's code, so a job that is only named has no dry run");
        let code = self.job.local_code().ok_or_else(absent)?;
        self.open_output(client.store()).await?;
        self.check_output(client.store()).await?;
        let files = self.find_inputs().await?;
        let planned = plan(client, self.storage, code, self.spec.clone(), files, Purpose::Show).await?;
        Ok(JobPlan::new(&self.spec, &planned.into_iter().next_back().unwrap_or_default(), client.store().is_billed()))
    }

    /// Its requests and its span become the job's.
    pub(super) async fn submit(mut self, client: &JobClient) -> Result<JobId> {
        let parent = self.job.trace.or_else(current_span).unwrap_or_default();
        let span = Span::start(parent, "submit", self.spec.submitted_ms).with("mayflow.name", &self.spec.name);
        self.spec.trace = span.id();
        let result = Meter::default().measure(Box::pin(self.write(client))).await;
        span.end(Clock::system().now_ms(), result.as_ref().err().map(ToString::to_string).as_deref());
        result
    }

    /// The job that stands for this one, because it has the same key. Also returns its input, if that had to be found.
    async fn find_earlier(&mut self, store: &Store) -> Result<(Option<JobId>, Option<Found>)> {
        let follows_input = self.job.ensures && self.spec.replaces_rows();
        let files = if follows_input { Some(self.find_inputs().await) } else { None };
        match &files {
            Some(Ok(files)) => {
                let (storage, code) = (self.storage.clone(), self.job.local_code());
                self.spec.fingerprint = fingerprint(store, storage, &self.spec, code, files).await?;
            }
            // An input that is gone altogether has only been tidied away.
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => return Err(error.clone()),
            _ => {}
        }
        let earlier = find_earlier(store, &mut self.spec, &self.output, self.job.ensures).await?;
        if let Some(job) = earlier.filter(|_| self.job.ensures)
            && self.takes_only_new()?
            && store.history(job).await?.is_some()
        {
            return self.find_new_since(job, store).await;
        }
        match earlier {
            Some(job) if follows_input => {
                tracing::warn!("{job} has the same key, files and code, so nothing is run again")
            }
            Some(job) if self.job.ensures => {
                tracing::warn!("{job} has the same key, so nothing is run again, even if the input has changed");
            }
            // Such a retry finds that its files have been taken.
            None if !self.takes_only_new()? => store.check_no_retry(&self.spec).await?,
            _ => {}
        }
        Ok((earlier, files))
    }

    /// A key must not hide files that have come since its job ended. The output's list keeps each from counting twice.
    async fn find_new_since(&mut self, earlier: JobId, store: &Store) -> Result<(Option<JobId>, Option<Found>)> {
        // That job may have committed since the output was opened.
        self.open_output(store).await?;
        let files = self.find_inputs().await?;
        let has_files = self.spec.stages().zip(&files).flat_map(|(stage, files)| {
            stage.inputs.iter().map(|input| files.iter().any(|file| file.format == input.format))
        });
        if !has_files.zip(self.sources()?).any(|(has, source)| has && source.settings.get(&settings::ONLY_NEW)) {
            tracing::warn!("{earlier} has the same key and no file is new, so nothing is run again");
            return Ok((Some(earlier), None));
        }
        // Callers that race for these files still get one job.
        self.spec.key = self.job.key.as_ref().map(|key| digest(&format!("{key} {:?}", self.spec.taken)));
        Ok((find_earlier(store, &mut self.spec, &self.output, true).await?, Some(Ok(files))))
    }

    async fn write(mut self, client: &JobClient) -> Result<JobId> {
        let (shared, store) = (&client.0, client.store());
        if let Cluster::Embedded(cluster) = &shared.cluster {
            // Starting also ends the jobs of embedded clusters that died, which may hold this key or this output.
            let start = || Embedded::start(store.layout.root().clone(), &shared.options);
            self.spec.queue = cluster.get_or_try_init(start).await?.queue()?;
        }
        self.open_output(store).await?;
        let waits = self.waits;
        if !waits {
            self.pin_tables().await?;
        }
        let found = match self.find_earlier(store).await? {
            (Some(earlier), _) => return Ok(earlier),
            (None, found) => found,
        };
        let find = async {
            match found {
                Some(files) => files,
                None if waits => Ok(Vec::new()),
                None => self.find_inputs().await,
            }
        };
        let (files, output_is_free) = tokio::join!(find, self.check_output(store));
        let reads_whole = self.has_code() && !self.takes_only_new()?;
        let Self { mut spec, storage, job, mut payload, pins, output, .. } = self;
        if let Err(refusal) = output_is_free {
            // A submit with the same key may have got ahead of this one.
            return store.resume_by_key(&spec).await?.ok_or(refusal);
        }
        let files = files?;
        if reads_whole {
            Destination::check_files(store, &spec, &files).await?;
        }
        // The client has no copy of the side files that a sample's map may open.
        let samples_files = |code: &MakeCode| {
            let has_one_reduce = spec.settings_of(spec.last_stage()).is_ok_and(|it| it.get(&REDUCES) == Some(1));
            spec.earlier.is_empty() && !has_one_reduce && code(&spec.last.parameters).is_ok_and(|it| it.needs_sample())
        };
        let can_plan = |code: &MakeCode| !waits && (spec.side_files.is_empty() || !samples_files(code));
        let planned = match job.local_code().filter(can_plan) {
            Some(code) => plan(client, storage, code, spec.clone(), files, Purpose::Run).await?,
            None => Vec::new(),
        };
        if !planned.is_empty() {
            spec.stages_mut().for_each(|stage| stage.inputs.truncate(INPUTS_SHOWN));
        } else if !pins.is_empty() {
            payload.add_pins(&pins, &mut spec)?;
        }
        verify_conditions(client, &spec).await?;
        output.reserve(&store.writing(&spec), &mut spec).await?;
        spec.submitted_ms = Clock::system().now_ms();
        payload.upload(&mut spec, store).await?;
        match client.embedded() {
            Some(cluster) => cluster.with_code(spec.write_id, job.code, store.submit(spec, &planned)).await,
            None => store.submit(spec, &planned).await,
        }
    }
}

/// Amazon S3 and local disks are known to honour conditional writes. One endpoint serves the store and every output.
async fn verify_conditions(client: &JobClient, spec: &JobSpec) -> Result<()> {
    let (shared, store) = (&client.0, client.store());
    if shared.options.s3_endpoint.is_none() {
        return Ok(());
    }
    if store.is_billed() {
        shared.conditions.get_or_try_init(|| store.verify_conditions()).await?;
    } else if spec.output.as_s3().is_some() {
        shared.conditions.get_or_try_init(|| store.verify_conditions_in_output(spec)).await?;
    }
    Ok(())
}

/// Notes in `spec` whether its output is a table. The JobTracker has no code, so what that says of it is copied.
fn choose_table(spec: &mut JobSpec, code: Option<MakeCode>) -> Result<()> {
    let of_code = code.map(|code| code(&spec.last.parameters)?.output_settings()).transpose()?.unwrap_or_default();
    let said = of_code.overlaid(&spec.settings);
    let is_named = spec.output.as_table().is_some();
    let format = if is_named && !spec.settings.has(&OUTPUT_FORMAT) { "iceberg" } else { said.get(&OUTPUT_FORMAT) };
    let table = TableFormat::named(format);
    if is_named != (table == Some(TableFormat::Iceberg)) {
        return Err(Error::invalid(format!(
            "{} cannot be written as {format}. An Iceberg table is named iceberg://namespace.table, and has the format iceberg",
            spec.output
        )));
    }
    if let Some(table) = table {
        spec.settings.set(OUTPUT_FORMAT.name, format)?;
        spec.settings.set(PARTITION_BY.name, said.get(&PARTITION_BY))?;
        spec.table =
            Some(TableOutput { format: table, name: spec.output.clone(), layout: String::new(), is_new: true });
    }
    Ok(())
}

/// Takes the secrets of any catalogs out of `spec`.
fn conceal_catalogs(spec: &mut JobSpec, is_embedded: bool) -> Result<()> {
    let write_id = spec.write_id;
    let has_secret = conceal(&mut spec.settings, write_id)?;
    for settings in spec.stages_mut().flat_map(|stage| &mut stage.formats) {
        conceal(settings, write_id)?;
    }
    if has_secret && spec.named_output().as_table().is_some() && !is_embedded {
        return Err(Error::invalid(
            "the JobTracker commits to the catalog, and a job cannot carry its secret there. Leave the secret out of \
             the catalog's properties, and bind it to the catalog in MAYFLOW_CATALOG_SECRETS, here and on the JobTracker",
        ));
    }
    Ok(())
}

fn check_place(output: &Location, root: &Location) -> Result<()> {
    if *output == output.root() || root.is_within(output) {
        return Err(Error::invalid(format!(
            "the output {output} is a root, or holds the store. Choose a folder of its own"
        )));
    }
    let (name, most) =
        output.as_s3().map_or((output.as_str(), MAX_OUTPUT_PATH_BYTES), |(_, key)| (key, MAX_OUTPUT_KEY_BYTES));
    if name.len() > most {
        let limits = "S3 allows 1024 and a disk 4096, with the names of its files";
        return Err(Error::invalid(format!("the output's name has more than {most} bytes. Shorten it: {limits}")));
    }
    if name.split('/').any(|part| part.len() > MAX_FOLDER_NAME_BYTES) {
        let most = MAX_FOLDER_NAME_BYTES;
        return Err(Error::invalid(format!("a folder in the output's name has more than {most} bytes. Shorten it")));
    }
    if output.as_s3().is_some() && name.contains(char::is_control) {
        return Err(Error::invalid("the output's name has a control character, which S3 cannot list. Remove it"));
    }
    Ok(())
}

/// Plans each stage on its `files`. It runs on a thread of its own, because it calls the job's code.
async fn plan(
    client: &JobClient,
    storage: Arc<dyn FileSystem>,
    code: MakeCode,
    spec: JobSpec,
    files: Vec<Vec<FileRange>>,
    purpose: Purpose,
) -> Result<Vec<Planned>> {
    let slots = client.embedded_slots().unwrap_or(0).into();
    let store = client.store().clone();
    let monitor = Arc::new(Monitor::metered(Meter::current()));
    let plan_stage = move |(stage, files): (u32, Vec<FileRange>)| {
        let (storage, monitor) = (storage.clone(), monitor.clone());
        let planner = Planner { spec: &spec, stage, code, storage, store: &store, slots, side_files: None, monitor };
        let planned = planner.plan(&files, purpose)?;
        if let Some(advice) = packing_advice(&spec, &planned.plan(0)) {
            tracing::warn!("{advice}");
        }
        Ok(planned)
    };
    tokio::task::spawn_blocking(move || (0..).zip(files).map(plan_stage).collect())
        .await
        .map_err(|error| Error::other(format!("planning the job failed: {error}")))?
}
