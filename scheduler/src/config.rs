//! How the scheduler behaves.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    str::FromStr,
    time::Duration,
};

use mayflow_protocol::Error;

/// How the scheduler behaves.
#[derive(Clone, Debug)]
pub struct Config {
    /// Tells this replica's writes from every other's.
    pub replica: u64,
    /// How long a TaskTracker may be silent before its attempts are given up.
    pub tracker_expiry: Duration,
    /// About the most events that a takeover of a small job replays.
    pub snapshot_interval: u64,
    /// With more live jobs than this, each has its timers checked, and its log and summary written, less often.
    pub jobs_at_full_pace: NonZeroUsize,
    /// How to start worker functions, if it does.
    pub autoscaling: Option<Autoscaling>,
    /// How jobs share the slots.
    pub sharing: Sharing,
    /// Whether to assert a job's invariants after each event. Debug builds and the simulator do.
    pub checks_invariants: bool,
}

impl Config {
    /// The defaults for `replica`.
    pub fn new(replica: u64) -> Self {
        Self {
            replica,
            tracker_expiry: Duration::from_secs(15),
            snapshot_interval: 2000,
            jobs_at_full_pace: const { NonZeroUsize::new(50).unwrap() },
            autoscaling: None,
            sharing: Sharing { is_fair: true, pools: Vec::new() },
            checks_invariants: cfg!(debug_assertions),
        }
    }
}

/// The bounds of the autoscaler.
#[derive(Clone, Copy, Debug)]
pub struct Autoscaling {
    /// The most worker functions to have at once.
    pub max_workers: u32,
    /// How many slots to expect of each, until one reports.
    pub slots_per_worker: u32,
}

/// How jobs of one priority share the slots.
#[derive(Clone, Debug)]
pub struct Sharing {
    /// If not, the job that was submitted first gets all that it can use.
    pub is_fair: bool,
    /// Those that differ from the default.
    pub pools: Vec<Pool>,
}

/// The share of the jobs that name one pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    /// What they call it.
    pub name: String,
    /// Busy pools have slots in proportion to this.
    pub weight: NonZeroU32,
    /// The most slots that it has, even while others are idle.
    pub max_slots: Option<NonZeroU32>,
}

impl Default for Pool {
    fn default() -> Self {
        Self { name: String::new(), weight: NonZeroU32::MIN, max_slots: None }
    }
}

impl FromStr for Pool {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (name, numbers) = text.trim().split_once('=').filter(|(name, _)| !name.is_empty())?;
            let (weight, cap) = numbers.split_once('/').map_or((numbers, None), |(weight, cap)| (weight, Some(cap)));
            Some(Self {
                name: name.into(),
                weight: weight.parse().ok()?,
                max_slots: cap.map(str::parse).transpose().ok()?,
            })
        };
        parse().ok_or_else(|| Error::invalid("write NAME=WEIGHT or NAME=WEIGHT/SLOTS, with whole numbers from 1"))
    }
}
