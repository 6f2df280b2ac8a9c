//! `mayflow pipeline`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Subcommand;
use mayflow::{JobClient, Pipeline};
use mayflow_command::{ClusterArgs, LaunchArgs, follow_pipeline, progress_line, run_pipeline, under_callers_trace};
use mayflow_protocol::{Error, Result};
use serde::Deserialize;

use crate::{
    description::JobDescription,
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
            Self::Run { file, launch } => {
                return run_pipeline(read(&file).map_err(|error| error.context(file.display()))?, &launch, cluster)
                    .await;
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<String>,
    /// Each has a job's fields, and `after`.
    step: Vec<toml::Table>,
}

fn read(path: &Path) -> Result<Pipeline> {
    let text = std::fs::read_to_string(path).map_err(|error| Error::io("read it", &error))?;
    let malformed = |error: toml::de::Error| Error::invalid(error.to_string().trim_end());
    let file: File = toml::from_str(&text).map_err(malformed)?;
    let mut pipeline =
        Pipeline::new(file.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned()));
    for mut fields in file.step {
        let name: String = fields
            .remove("name")
            .ok_or_else(|| Error::invalid("each [[step]] needs a name"))?
            .try_into()
            .map_err(malformed)?;
        let step = || {
            let after: Vec<String> =
                fields.remove("after").map(toml::Value::try_into).transpose().map_err(malformed)?.unwrap_or_default();
            Ok((after, fields.try_into::<JobDescription>().map_err(malformed)?.into_job(path.parent())?))
        };
        let (after, job) = step().map_err(|error: Error| error.context(format_args!("step {name:?}")))?;
        pipeline = pipeline.step_after(name, after, under_callers_trace(job));
    }
    Ok(pipeline)
}

fn describe(pipeline: &PipelineStatus) -> String {
    let rows = pipeline.steps.iter().map(|step| {
        [
            step.name.clone(),
            step.after.join(","),
            step.status.id.to_string(),
            step.status.state.to_string(),
            progress_line(&step.status),
        ]
    });
    table([["STEP", "AFTER", "JOB", "STATE", "PROGRESS"].map(String::from)].into_iter().chain(rows))
}
