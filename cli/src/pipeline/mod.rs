//! `mayflow pipeline`.

mod file;

use std::{path::PathBuf, process::ExitCode};

use clap::Subcommand;
use mayflow::JobClient;
use mayflow_command::{ClusterArgs, LaunchArgs, follow_pipeline, pair, progress_line, run_pipeline, show_pipeline};
use mayflow_protocol::Result;

use crate::{
    format::{Format, table},
    history::PipelineStatus,
};

pub(crate) const EXAMPLES: &str = r#"Example:
  mayflow pipeline run top.toml

where top.toml is:
  [[step]]
  name = "count"
  job = "wordcount"
  inputs = ["books"]

  [[step]]
  name = "top"
  after = ["count"]
  mapper = "cat"
  reducer = "sh -c 'sort -k2,2nr -k1,1 | head -100'"
  output = "top-100""#;

#[derive(Subcommand)]
pub(crate) enum PipelineCommand {
    /// Runs the steps of a TOML file, or resumes them after the last that finished
    Run {
        /// The file. Its relative paths start from its own folder
        file: PathBuf,
        /// Gives a value to one of the file's parameters
        #[arg(long = "param", value_name = "NAME=VALUE", value_parser = pair)]
        parameters: Vec<(String, String)>,
        /// Check every step and print which would run, but run none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        launch: LaunchArgs,
    },
    /// Shows each step's job and state
    Status {
        /// The pipeline's ID
        id: String,
        #[command(flatten)]
        format: Format,
    },
    /// Follows a pipeline to its end. Exits 0 only if every step succeeded
    Wait {
        /// The pipeline's ID
        id: String,
    },
    /// Kills every step that has not finished
    Kill {
        /// The pipeline's ID
        id: String,
    },
}

impl PipelineCommand {
    pub(crate) async fn run(self, cluster: &ClusterArgs) -> Result<ExitCode> {
        let client = || JobClient::connect(cluster.options());
        match self {
            Self::Run { file, parameters, dry_run, launch } => {
                let pipeline = file::read(&file, parameters).map_err(|error| error.context(file.display()))?;
                if !dry_run {
                    return run_pipeline(pipeline, &launch, cluster).await;
                }
                show_pipeline(pipeline, &launch, cluster).await?
            }
            Self::Wait { id } => return follow_pipeline(&client().await?.pipeline(&id).await?).await,
            Self::Kill { id } => client().await?.pipeline(&id).await?.kill().await?,
            Self::Status { id, format } => {
                format.print(&PipelineStatus::read(&client().await?, &id).await?, describe)?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(pipeline: &PipelineStatus) -> String {
    let rows = pipeline.steps.iter().map(|step| {
        [
            step.name.clone(),
            step.after.join(","),
            step.status.id.to_string(),
            step.state.clone(),
            progress_line(&step.status),
        ]
    });
    table([["STEP", "AFTER", "JOB", "STATE", "PROGRESS"].map(String::from)].into_iter().chain(rows))
}
