//! The flags that every job's command line has.

use std::path::PathBuf;

use clap::Args;

use crate::ClientOptions;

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

/// How to run a job.
#[derive(Args, Clone)]
pub struct RunArgs {
    /// A setting, under Hadoop's name (old or new) or Mayflow's
    #[arg(short = 'D', value_name = "NAME=VALUE", value_parser = pair)]
    pub(super) settings: Vec<(String, String)>,
    /// How many reduces, and so how many parts; 0 for a map-only job
    #[arg(long, value_name = "N")]
    pub(super) reducers: Option<u32>,
    /// Makes the command safe to repeat: the same key gives the same job
    #[arg(long, value_name = "KEY")]
    pub(super) idempotency_key: Option<String>,
    /// Print the job's ID and return, leaving it running
    #[arg(long)]
    pub(super) detach: bool,
    /// How many tasks the embedded cluster runs at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub(super) slots: Option<u32>,
    /// Inputs (files, folders or globs, as paths or s3:// URLs), then the output folder, which must not exist
    #[arg(required = true, num_args = 1.., value_name = "INPUT... OUTPUT")]
    pub(super) paths: Vec<PathBuf>,
}

impl RunArgs {
    /// The last value that `-D` gave `name`.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.settings.iter().rfind(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }
}

pub(super) fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}
