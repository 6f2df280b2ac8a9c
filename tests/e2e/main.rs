//! Tests against real servers and real processes. Run them with `tests/run`.

mod api;
mod bad_input;
mod cluster;
mod contracts;
mod cost;
mod diagnosis;
mod docs;
mod embedded;
mod examples;
mod failover;
mod faults;
mod formats;
mod incremental;
mod inputs;
mod job_code;
mod large_shuffle;
mod pipelines;
mod quarantine;
mod real_files;
mod replay;
mod sdk;
mod simulation;
mod stored;
mod streaming;
mod telemetry;
