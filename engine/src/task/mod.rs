//! Planning jobs and running attempts: on a thread, in a child process, or in memory for a test.

mod archive;
mod broadcasts;
mod cache;
mod catalog;
mod child;
mod copy_records;
mod inputs;
mod job_context;
mod local_code;
mod memory;
mod planner;
mod registry;
mod sample;
mod side_files;
mod stored_attempt;
mod surveyor;

pub use cache::cache_name;
pub use child::serve_if_child;
pub use copy_records::copy_records;
pub use inputs::{find_inputs, sources_of};
pub use job_context::JobContext;
pub use local_code::digest_of_code;
pub use memory::run_in_memory;
pub use planner::{Planner, Purpose, packing_advice};
pub use registry::{MakeCode, Registry, TaskCode};
