//! The built-in jobs. They use only the SDK's public API.

mod grep;
mod sort;
mod wordcount;

use std::process::ExitCode;

use clap::Subcommand;
use grep::Grep;
use mayflow::{
    Error, Job, Program, Registry,
    command::{self, ClusterArgs, RunArgs},
};
use sort::Sort;
use wordcount::WordCount;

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
    Registry::new().register::<WordCount>().register::<Sort>().register::<Grep>()
}

impl BuiltIn {
    pub(crate) async fn run(self, cluster: &ClusterArgs) -> Result<ExitCode, Error> {
        let (job, args) = match self {
            Self::Wordcount(args) => (Job::new(WordCount {}), args),
            Self::Sort(args) => (Job::new(Sort {}), args),
            Self::Grep { pattern, args } => (Job::new(Grep::new(pattern, |name| args.setting(name))?), args),
        };
        command::run(job.program(Program::BuiltIn).set("mayflow.reduces.auto", true), args, cluster).await
    }
}
