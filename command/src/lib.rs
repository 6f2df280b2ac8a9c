//! The command line of a job's program, which the `mayflow` binary shares.
//!
//! This crate is internal and its API changes freely. Applications use the `mayflow` crate.

mod args;
mod detach;
mod launch;
mod program;
mod report;
mod terminal;

pub use args::{ClusterArgs, JobArgs, LaunchArgs, RunArgs, pair, under_callers_trace};
pub use launch::{INTERRUPTED, exit_with, run, run_job, run_pipeline, show_pipeline};
pub use program::run_program;
pub use report::{counter_lines, follow, follow_pipeline, progress_line};
pub use terminal::{init_logging, print, print_bytes, print_json, say, speak_as_hadoop, stop_signal};
