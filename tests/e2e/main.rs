//! Tests against real servers and real processes. Run them with `tests/run`.

mod bad_input;
mod cluster;
mod contracts;
mod docs;
mod embedded;
mod examples;
mod failover;
mod faults;
mod inputs;
mod sdk;
mod simulation;
mod stored;
