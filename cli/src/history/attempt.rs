//! One attempt, as its job's log or status tells it.

use mayflow::RunningAttempt;
use mayflow_protocol::{
    AttemptId,
    counters::{FILE_INPUT, FRAMEWORK},
    log::Ended,
    task::{Activity, Launch, Outcome},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::format::{activity, number, size};

/// Where a task or an attempt is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum State {
    Pending,
    Running,
    Succeeded,
    Failed,
    /// It was stopped, or lost with its worker.
    Killed,
}

impl State {
    pub(crate) fn name(self) -> &'static str {
        ["pending", "running", "succeeded", "failed", "killed"][self as usize]
    }
}

/// One run of a task.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct Attempt {
    #[schema(value_type = String)]
    pub(crate) id: AttemptId,
    /// The worker that ran it.
    pub(crate) tracker: String,
    pub(crate) state: State,
    /// In milliseconds since 1970.
    pub(crate) start_ms: u64,
    pub(crate) duration_ms: u64,
    /// Whether it started while another attempt of its task ran.
    pub(crate) speculative: bool,
    /// Why it did not succeed or, while it runs, its status.
    pub(crate) diagnostic: Option<String>,
    /// How many records it read, if it succeeded.
    pub(crate) records: u64,
    /// Their size, as stored.
    pub(crate) bytes: u64,
    #[serde(skip)]
    pub(crate) launch: Launch,
    #[serde(skip)]
    pub(crate) activities: Vec<(Activity, u64)>,
    #[serde(skip)]
    pub(crate) hot_keys: Vec<(String, u64)>,
    #[serde(skip)]
    pub(crate) functions: Vec<(String, u64)>,
    /// Whether it ended through no fault of its task or its worker, as the loser of a race does.
    #[serde(skip)]
    pub(crate) is_released: bool,
}

impl Attempt {
    pub(super) fn ended(Ended { launch, tracker, time_ms, duration_ms, activities, outcome, .. }: Ended) -> Self {
        let mut attempt = Self::new(launch, tracker.to_string(), time_ms, duration_ms, outcome.diagnostic());
        attempt.activities = activities;
        attempt.is_released = matches!(outcome, Outcome::Released(_) | Outcome::OutOfTime { is_shared: true, .. });
        match outcome {
            Outcome::Succeeded(success) => {
                let count =
                    |group, names: [&str; 2]| names.map(|name| success.counters.get(group, name).unsigned_abs());
                let [read, shuffled] = count(FRAMEWORK, ["MAP_INPUT_RECORDS", "REDUCE_INPUT_RECORDS"]);
                let bytes = success.counters.get(FILE_INPUT, "BYTES_READ")
                    + success.counters.get(FRAMEWORK, "REDUCE_SHUFFLE_BYTES");
                Self {
                    state: State::Succeeded,
                    records: read + shuffled,
                    bytes: bytes.unsigned_abs(),
                    hot_keys: success.hot_keys,
                    functions: success.functions,
                    ..attempt
                }
            }
            Outcome::Failed(_) | Outcome::Fatal(_) => Self { state: State::Failed, ..attempt },
            _ => Self { state: State::Killed, ..attempt },
        }
    }

    pub(super) fn running(running: &RunningAttempt, now_ms: u64) -> Self {
        let status = activity(running.progress, &running.status);
        Self::new(Launch::new(running.attempt), running.tracker.clone(), now_ms, running.elapsed_ms, Some(&status))
    }

    fn new(launch: Launch, tracker: String, end_ms: u64, duration_ms: u64, diagnostic: Option<&str>) -> Self {
        let (id, state, start_ms, diagnostic) =
            (launch.attempt, State::Running, end_ms.saturating_sub(duration_ms), diagnostic.map(str::to_owned));
        Self {
            id,
            tracker,
            state,
            start_ms,
            duration_ms,
            speculative: Default::default(),
            diagnostic,
            records: Default::default(),
            bytes: Default::default(),
            launch,
            activities: Default::default(),
            hot_keys: Default::default(),
            functions: Default::default(),
            is_released: Default::default(),
        }
    }

    /// What it read, if that is known.
    pub(crate) fn input(&self) -> String {
        if self.state == State::Succeeded {
            format!("{} in {}", number(self.records), size(self.bytes))
        } else {
            String::new()
        }
    }

    /// The number of a reduce's partition.
    pub(super) fn partition(&self) -> u32 {
        self.launch.portion().split
    }

    pub(crate) fn end_ms(&self) -> u64 {
        self.start_ms + self.duration_ms
    }

    /// Whether its end needs an explanation.
    pub(crate) fn is_fault(&self) -> bool {
        matches!(self.state, State::Failed | State::Killed) && !self.is_released
    }
}
