//! The flags that every job's command line has.

use std::path::PathBuf;

use clap::Args;
use mayflow_client::{ClientOptions, Job};
use mayflow_protocol::{Error, OutputMode, Result, settings::Configuration};

/// Which cluster to use.
#[derive(Args, Clone)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// Where state lives: s3://bucket/prefix or a folder [env: MAYFLOW_STORE] [default: the user's state directory]
    #[arg(long, global = true, value_name = "URL")]
    store: Option<PathBuf>,
    /// The NATS URL [env: MAYFLOW_NATS]
    #[arg(long, global = true, value_name = "URL")]
    nats: Option<String>,
    /// An S3-compatible endpoint [env: MAYFLOW_S3_ENDPOINT, else AWS_ENDPOINT_URL]
    #[arg(long, global = true, value_name = "URL")]
    s3_endpoint: Option<String>,
    /// Use the embedded cluster, whatever else is set
    #[arg(long, global = true)]
    local: bool,
}

impl ClusterArgs {
    /// The environment's options, overridden by the flags.
    pub fn options(&self) -> ClientOptions {
        let options = self.store.iter().fold(ClientOptions::from_env(), ClientOptions::store);
        let options = self.nats.iter().fold(options, ClientOptions::nats);
        let options = self.s3_endpoint.iter().fold(options, ClientOptions::s3_endpoint);
        if self.local { options.local() } else { options }
    }
}

/// How to submit a job or a pipeline.
#[derive(Args, Clone)]
pub struct LaunchArgs {
    /// Print the ID and return, leaving it running
    #[arg(long, alias = "background")]
    pub(crate) detach: bool,
    /// How many tasks the embedded cluster runs at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub(crate) slots: Option<u32>,
}

/// What any job's command line can say.
#[derive(Args, Clone)]
pub struct JobArgs {
    /// A setting, under Hadoop's name (old or new) or Mayflow's
    #[arg(short = 'D', long = "define", alias = "jobconf", value_name = "NAME=VALUE", value_parser = pair)]
    settings: Vec<(String, String)>,
    /// A Hadoop XML file of settings, which -D overrides
    #[arg(long, value_name = "FILE")]
    conf: Vec<PathBuf>,
    /// Files or folders that each task gets a copy of, as PATH or PATH#NAME, with commas between them
    #[arg(long, value_name = "FILES", value_delimiter = ',', alias = "cacheFile")]
    files: Vec<PathBuf>,
    /// The same for archives, which are unpacked
    #[arg(long, value_name = "ARCHIVES", value_delimiter = ',', alias = "cacheArchive")]
    archives: Vec<PathBuf>,
    /// How many reduces, and so how many parts; 0 for a map-only job
    #[arg(long, value_name = "N", alias = "numReduceTasks")]
    reducers: Option<u32>,
    /// What to do if the output exists: overwrite, replace-partitions or append [default: refuse the job]
    #[arg(long)]
    mode: Option<OutputMode>,
    /// Makes the command safe to repeat: the same key gives the same job
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Makes sure that the job with this key has run: follows it if it runs, and runs it again if it failed or its files are gone
    #[arg(long, value_name = "KEY", conflicts_with = "idempotency_key")]
    ensure: Option<String>,
    /// Print the plan and the requests to expect, and run nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Print that plan, or the job's final status, as JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) launch: LaunchArgs,
}

impl JobArgs {
    /// The last value that `-D` gave `name`.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().rfind(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn apply(&self, mut job: Job) -> Result<Job> {
        let mut configuration = Configuration::default();
        for file in &self.conf {
            let xml = std::fs::read_to_string(file)
                .map_err(|error| Error::io(format_args!("read {}", file.display()), &error))?;
            configuration.load(&xml).map_err(|error| error.context(file.display()))?;
        }
        self.settings.iter().for_each(|(name, value)| configuration.set(name, value));
        job = configuration
            .resolve(|name| std::env::var(name).ok())?
            .into_iter()
            .fold(job, |job, (name, value)| job.set(&name, value));
        job = self.archives.iter().fold(self.files.iter().fold(job, Job::file), Job::archive);
        job = self.reducers.into_iter().fold(job, Job::reducers);
        job = self.idempotency_key.iter().fold(job, Job::idempotency_key);
        job = self.ensure.iter().fold(job, Job::ensure);
        job = self.mode.into_iter().fold(job, Job::mode);
        Ok(under_callers_trace(job))
    }
}

/// Puts the job under the span in `TRACEPARENT`, which is how a script passes one on.
pub fn under_callers_trace(job: Job) -> Job {
    let header = std::env::var("TRACEPARENT").ok().filter(|header| !header.is_empty());
    header.iter().fold(job, |job, header| job.traceparent(header))
}

/// A job's flags, and then its paths.
#[derive(Args, Clone)]
pub struct RunArgs {
    #[command(flatten)]
    #[allow(missing_docs)]
    pub job: JobArgs,
    /// Inputs (files, folders or globs, as paths or s3:// URLs), then the output folder
    #[arg(required = true, num_args = 1.., value_name = "INPUT... OUTPUT")]
    pub(crate) paths: Vec<PathBuf>,
}

/// Reads `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}
