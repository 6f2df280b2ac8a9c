//! Which JobTracker a job belongs to.

use serde::{Deserialize, Serialize};

/// The jobs that one JobTracker schedules. Queues share the rest of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    /// The queue of `mayflow coordinator`.
    Cluster,
    /// The queue of the process that holds the lock with this number.
    Embedded(u32),
}
