//! Programs that hold several jobs, or that have their own `main`.

use mayflow_engine::api::MapReduce;

/// The jobs that a program can run for a worker.
#[derive(Clone, Debug, Default)]
pub struct Registry(pub(crate) mayflow_engine::task::Registry);

impl Registry {
    /// A registry with no jobs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a job type under its [name](MapReduce::NAME).
    #[must_use]
    pub fn register<J: MapReduce>(mut self) -> Self {
        self.0.add::<J>();
        self
    }

    /// If a worker started this process, runs its tasks and never returns. Call it first in `main`, before any async runtime.
    pub fn serve_if_child(&self) {
        mayflow_engine::task::serve_if_child(&self.0);
    }
}
