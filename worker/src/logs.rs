//! Storing an attempt's logs, while it runs and when it ends.

use std::time::Duration;

use mayflow_io::store::{LOG_STREAMS, Store};
use mayflow_protocol::{AttemptId, tail::Tail};
use tokio::time::Instant;

/// Each write is billed, so those of a long attempt grow rarer.
const INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(15);

/// Writes an attempt's logs when they have grown.
pub struct LogSaver<'a> {
    store: &'a Store,
    attempt: AttemptId,
    started: Instant,
    due: Instant,
    saved: [usize; 2],
}

impl<'a> LogSaver<'a> {
    /// For an attempt that starts now.
    pub fn new(store: &'a Store, attempt: AttemptId) -> Self {
        let started = Instant::now();
        Self { store, attempt, started, due: started + *INTERVALS.start(), saved: [0; 2] }
    }

    /// Whether a running attempt's logs should be saved now.
    pub fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }

    /// Saves standard output and standard error. A failure costs only the log.
    pub fn save(&mut self, logs: [&Tail; 2]) -> impl Future<Output = ()> + use<'a> {
        self.due = Instant::now() + (self.started.elapsed() / 10).clamp(*INTERVALS.start(), *INTERVALS.end());
        let mut grown = Vec::new();
        for ((stream, log), saved) in LOG_STREAMS.into_iter().zip(logs).zip(&mut self.saved) {
            if std::mem::replace(saved, log.written()) != log.written() {
                grown.push((stream, log.content()));
            }
        }
        let store = self.store;
        let attempt = self.attempt;
        async move {
            for (stream, content) in grown {
                if let Err(error) = store.fs.put(&store.layout.attempt_log(attempt, stream), content).await {
                    tracing::warn!(%attempt, "lost a task's log: {error}");
                }
            }
        }
    }
}
