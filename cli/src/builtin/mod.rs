//! The built-in jobs. They use only the SDK's public API.

mod grep;
mod sort;
mod wordcount;

use std::process::ExitCode;

use clap::Subcommand;
use grep::Grep;
use mayflow::{Error, Job, MapReduce, Program, Registry};
use mayflow_client::access::{job_in, with_python};
use mayflow_command::{ClusterArgs, RunArgs};
use sort::Sort;
use wordcount::WordCount;

pub(crate) const EXAMPLES: &str = "Examples:
  mayflow run wordcount books/ counts/
  mayflow run sort --reducers 8 's3://logs/2026-*/' s3://results/sorted
  mayflow run grep -e 'status=5..' --dry-run logs/ errors/";

#[derive(Subcommand)]
pub(crate) enum BuiltIn {
    /// Counts words, which are separated by space, tab, line ends and form feed
    Wordcount(RunArgs),
    /// Sorts lines by their bytes, across all the parts
    Sort(RunArgs),
    /// Counts the matches of a regular expression, by their text
    Grep {
        /// The expression; or give -D mapreduce.mapper.regex=PATTERN
        #[arg(short = 'e', long, allow_hyphen_values = true)]
        pattern: Option<String>,
        #[command(flatten)]
        args: RunArgs,
    },
}

pub(crate) fn registry() -> Registry {
    with_python(Registry::new().register::<WordCount>().register::<Sort>().register::<Grep>())
}

/// The built-in job of this name, with no parameters yet.
pub(crate) fn named(name: &str) -> Result<Job, Error> {
    let names = [WordCount::NAME, Sort::NAME, Grep::NAME];
    if !names.contains(&name) {
        return Err(Error::invalid(format!(
            "{name:?} is not a built-in job. Choose one of {names:?}, or give the program that has it"
        )));
    }
    Ok(built_in(job_in(registry(), name)))
}

fn built_in(job: Job) -> Job {
    job.program(Program::BuiltIn).set("mayflow.reduces.auto", true)
}

impl BuiltIn {
    pub(crate) async fn run(self, cluster: &ClusterArgs) -> Result<ExitCode, Error> {
        let (job, args) = match self {
            Self::Wordcount(args) => (Job::new(WordCount {}), args),
            Self::Sort(args) => (Job::new(Sort {}), args),
            Self::Grep { pattern, args } => (Job::new(Grep::new(pattern, |name| args.job.setting(name))?), args),
        };
        mayflow_command::run(built_in(job), args, cluster).await
    }
}
