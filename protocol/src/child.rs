//! The private channel between a TaskTracker and a job's process: a socket in place of the child's
//! standard input, carrying one enveloped message per line. The envelope's version is the handshake.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{
    JobId,
    fs::Location,
    task::{Outcome, Progress},
};

/// The sole argument that makes a program act as a child.
pub const ARGUMENT: &str = "--mayflow-child";
/// The longest line on the channel.
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// The first message to a child. Each later one is a [`Launch`](crate::task::Launch).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    /// The job whose tasks the child runs.
    pub job: JobId,
    /// The store's root.
    pub store: Location,
    /// The S3 endpoint, if not AWS.
    pub s3_endpoint: Option<String>,
    /// A folder for spills.
    pub scratch: PathBuf,
}

/// A message from a child.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChildReport {
    /// The answer to the greeting.
    Ready,
    /// How far the current attempt is.
    Progress(Progress),
    /// How it ended.
    Done(Outcome),
}
