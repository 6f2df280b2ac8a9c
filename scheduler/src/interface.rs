//! What goes into the state machine, and what comes out.

// Most fields and variants need no words beyond their names.
#![allow(missing_docs)]

use std::sync::Arc;

use mayflow_protocol::{
    AttemptId, Error, JobId, Location, Protocol, Result, TrackerId,
    file::PendingUpload,
    live::{Listing, Ticket},
    log::Record,
    message::{Heartbeat, InvokeToken, TaskTrackerAction},
    plan::Plan,
    shuffle::ShuffleInputs,
    spec::JobSpec,
    stage::StageInputs,
    status::{JobState, JobStatus},
    task::FrozenId,
    usage::Usage,
};

use crate::Ledger;

/// The uploads of a job's winners.
pub type Uploads = Arc<[PendingUpload]>;

/// Something that happened.
#[derive(Debug)]
pub enum Input {
    Tick,
    Heartbeat(Heartbeat),
    /// A process of another protocol was heard.
    Foreign(Protocol),
    /// `live/` was listed.
    Scanned {
        listing: Listing,
        started_ms: u64,
    },
    Loaded(JobId, Box<Replayed>),
    Appended(JobId),
    /// Someone else wrote the record that we meant to.
    AppendLost(JobId),
    Frozen(JobId, FrozenId),
    /// The fate of a job that `job` waits for.
    Checked {
        job: JobId,
        earlier: JobId,
        fate: Earlier,
    },
    /// The winners' uploads, or why they cannot be the output.
    FilesChecked(JobId, Result<Uploads>),
    Committed(JobId, Result<Uploads>),
    /// In place of the answer to any of the job's effects.
    Failed(JobId, Error),
    InvokeFailed(InvokeToken, String),
    /// With what kept it from getting ready.
    WorkerTried(Option<String>),
    Reported(JobId),
    Closed(JobId),
    /// This epoch, or a higher one, must not be assumed ours.
    LeadLost(u64),
}

/// Something for the driver to do.
#[derive(Debug)]
pub enum Effect {
    Send(TrackerId, Vec<TaskTrackerAction>),
    /// Announce the new roll call now.
    RollCall,
    /// Answered by `Loaded`, or by `Closed` if the job turns out to be over.
    Load(Ticket),
    /// End a killed job without its log. Answered by `Closed`.
    Abandon {
        job: JobId,
        cause: Error,
    },
    /// Answered by `Appended` or `AppendLost`.
    Append(Append),
    Snapshot {
        job: JobId,
        sequence: u64,
        ledger: Box<Ledger>,
    },
    /// Store what a set of tasks reads. Answered by `Frozen`.
    Freeze {
        job: JobId,
        input: FrozenId,
        content: Frozen,
    },
    /// Answered by `Checked`.
    Check {
        job: JobId,
        earlier: JobId,
    },
    /// Answered by `FilesChecked`.
    CheckFiles {
        job: JobId,
        spec: Arc<JobSpec>,
        winners: Vec<AttemptId>,
    },
    /// Answered by `Committed`.
    Commit(Commit),
    /// Start a worker function. Answered by its heartbeat, by `InvokeFailed`, or not at all.
    Invoke(InvokeToken),
    /// Find out why worker functions do not report. Answered by `WorkerTried`.
    TryWorker,
    /// A task waited this many milliseconds for its slot.
    Waited(u64),
    /// Store a summary for clients. Answered by `Reported`.
    Report(Box<JobStatus>),
    /// Answered by `Closed`.
    Close(Box<Closing>),
    StepDown(u64),
}

#[derive(Debug)]
pub struct Append {
    pub job: JobId,
    pub sequence: u64,
    pub record: Record,
}

/// What has become of an earlier step of a pipeline.
#[derive(Debug)]
pub enum Earlier {
    Unfinished,
    Succeeded,
    /// It succeeded, but its intermediate output has been deleted since.
    Retired,
    Ended(JobState),
}

#[derive(Debug)]
pub struct Commit {
    pub job: JobId,
    pub spec: Arc<JobSpec>,
    pub winners: Vec<AttemptId>,
    /// Their uploads, if those have been read already.
    pub uploads: Option<Uploads>,
}

#[derive(Debug)]
pub enum Frozen {
    Plan(Plan),
    Stage(StageInputs),
    Shuffle(ShuffleInputs),
}

/// A job as its log tells it.
#[derive(Debug)]
pub struct Replayed {
    /// The store that has it.
    pub store: Location,
    pub spec: Arc<JobSpec>,
    pub ledger: Ledger,
    /// The number of the next record.
    pub sequence: u64,
    /// The highest epoch that has written.
    pub epoch: u64,
    /// How much was replayed after the snapshot, in events.
    pub since_snapshot: u64,
    /// What the client used, if that is not in the log yet.
    pub submission: Usage,
}

impl Replayed {
    /// A job with an empty log.
    pub fn new(store: Location, spec: JobSpec) -> Self {
        let ledger = Ledger::new(&spec);
        let submission = Usage::default();
        Self { store, spec: Arc::new(spec), ledger, sequence: 0, epoch: 0, since_snapshot: 0, submission }
    }
}

/// What the scheduler knows of a job that is ready to end.
#[derive(Debug)]
pub struct Closing {
    pub spec: Arc<JobSpec>,
    /// The final summary, but for what closing finds.
    pub status: JobStatus,
    /// What it used before it began to close.
    pub usage: Usage,
    pub output: Output,
}

/// How far the output of a job that is ending has got.
#[derive(Clone, Debug)]
pub enum Output {
    Untouched,
    Committed(Uploads),
    /// Some of it may be visible, and must be taken back.
    GivenUp {
        winners: Vec<AttemptId>,
        /// Whether no other JobTracker can have been committing it.
        is_sole_committer: bool,
    },
}
