//! Faults that are one job's own: its files are denied to the JobTracker, damaged, or of a newer release.

use bytes::Bytes;
use mayflow_io::store::Layout;
use mayflow_protocol::{JobId, Location};

use super::{
    scenario::Simulation,
    world::{State, World, location},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trouble {
    Denied(Denied),
    Damaged(Damaged),
    /// The latest record of its log is, until a newer JobTracker comes.
    Newer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Denied {
    Spec,
    Log,
    Appends,
    Scratch,
    Summary,
    Output,
    /// Completing its first part.
    OnePart,
    /// That, and deleting the others.
    OnePartAndDeletes,
    SuccessMarker,
    /// Deleting anything of the job.
    Deletes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Damaged {
    Spec,
    Log,
    Manifest,
    Snapshot,
    LiveMarker,
    Summary,
}

/// How a trouble that is not damage ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// Someone puts it right within seconds.
    Soon,
    /// Someone puts it right once every other job has ended.
    Last,
    /// Someone kills the job then.
    Killed,
}

/// A denial that is in force.
pub(super) struct Denial {
    what: Denied,
    job: JobId,
    output: Location,
}

impl Trouble {
    pub(super) fn draw(world: &World) -> (Self, Ending) {
        use Denied::*;
        const DENIED: [Denied; 10] =
            [Spec, Log, Appends, Scratch, Summary, Output, OnePart, OnePartAndDeletes, SuccessMarker, Deletes];
        const DAMAGED: [Damaged; 6] =
            [Damaged::Spec, Damaged::Log, Damaged::Manifest, Damaged::Snapshot, Damaged::LiveMarker, Damaged::Summary];
        let trouble = match world.draw(0..8) {
            0..5 => Self::Denied(world.choose(&DENIED)),
            5..7 => Self::Damaged(world.choose(&DAMAGED)),
            _ => Self::Newer,
        };
        let ending = match trouble {
            // A job cannot end while its summary cannot be written, and a newer one is left alone.
            Self::Denied(Summary) | Self::Newer => world.choose(&[Ending::Soon, Ending::Last]),
            Self::Denied(_) => world.choose(&[Ending::Soon, Ending::Last, Ending::Killed]),
            Self::Damaged(_) => Ending::Soon,
        };
        (trouble, ending)
    }

    /// Whether the job need not succeed, even if nobody kills it.
    pub(super) fn may_fail_job(self) -> bool {
        matches!(self, Self::Damaged(Damaged::Spec | Damaged::Log | Damaged::Manifest))
    }
}

impl State {
    pub(super) fn denies(&self, verb: &str, target: &Location) -> bool {
        self.denials.iter().any(|denial| denial.covers(verb, target))
    }
}

impl Denial {
    fn covers(&self, verb: &str, target: &Location) -> bool {
        let Self { what, job, output } = self;
        let layout = Layout::new(location("store"));
        let is_in = |folder: &Location| target == folder || target.below(folder).is_some();
        let is_delete = verb.starts_with("deletes");
        let is_first_part = verb == "completes" && is_in(output) && target.name().contains("-00000");
        match what {
            Denied::Spec => *target == layout.spec(*job),
            Denied::Log => is_in(&layout.log(*job)),
            Denied::Appends => is_in(&layout.log(*job)) && verb == "creates",
            Denied::Scratch => is_in(&layout.scratch(*job)),
            Denied::Summary => *target == layout.history(*job),
            Denied::Output => is_in(output),
            Denied::OnePart => is_first_part,
            Denied::OnePartAndDeletes => is_first_part || (is_delete && is_in(output)),
            Denied::SuccessMarker => ["creates", "replaces"].contains(&verb) && *target == output.join("_SUCCESS"),
            Denied::Deletes => is_delete && (is_in(output) || target.as_str().contains(&job.to_string())),
        }
    }
}

impl Simulation {
    /// Brings `trouble` on `job`, and ends it. `others_have_ended` resolves when no job without trouble is left.
    pub(super) async fn cause(&self, job: JobId, trouble: Trouble, ending: Ending, others_have_ended: impl Future) {
        self.world.sleep(0..self.world.choose(&[1, 1000, 5000])).await;
        self.world.state().record(format_args!("{job} meets {trouble:?}"), b"");
        let replaced = match trouble {
            Trouble::Denied(what) => {
                let mut state = self.world.state();
                let output = state.checker.jobs[&job].spec.output.clone();
                state.denials.push(Denial { what, job, output });
                None
            }
            Trouble::Damaged(what) => {
                if let Some(logged) = self.world.state().checker.jobs.get_mut(&job) {
                    logged.may_be_cut_short = trouble.may_fail_job();
                    logged.has_damaged_spec = what == Damaged::Spec;
                }
                return self.damage(job, what).await;
            }
            Trouble::Newer => {
                let log = Layout::new(location("store")).log(job);
                self.replace_latest(job, &log, br#"{"version":99}"#, "records newer").await
            }
        };
        match ending {
            Ending::Soon => self.world.sleep(1..20_000).await,
            Ending::Last => drop(others_have_ended.await),
            Ending::Killed => {
                others_have_ended.await;
                self.world.state().checker.jobs.get_mut(&job).unwrap().may_be_cut_short = true;
                self.kill(job).await;
                self.until(|state| state.history(job).is_some()).await;
            }
        }
        let mut state = self.world.state();
        state.denials.retain(|denial| denial.job != job);
        state.files.extend(replaced);
    }

    async fn damage(&self, job: JobId, what: Damaged) {
        let layout = Layout::new(location("store"));
        let target = match what {
            Damaged::Spec => layout.spec(job),
            Damaged::Log => layout.log(job),
            Damaged::Manifest => layout.manifests(job),
            Damaged::Snapshot => layout.snapshots(job),
            Damaged::LiveMarker => layout.live(mayflow_protocol::Queue::Cluster).join(job),
            Damaged::Summary => layout.history(job),
        };
        self.replace_latest(job, &target, b"{", "records damaged").await;
    }

    /// Waits for a file at or below `place`, unless the job ends with none. Returns it, with what it held.
    async fn replace_latest(
        &self,
        job: JobId,
        place: &Location,
        content: &'static [u8],
        what: &'static str,
    ) -> Option<(Location, Bytes)> {
        let latest = |state: &State| {
            let inside = state.below(place).pop().map(|file| file.location);
            inside.or_else(|| state.files.contains_key(place).then(|| place.clone()))
        };
        self.until(|state| latest(state).is_some() || state.history(job).is_some()).await;
        let mut state = self.world.state();
        let file = latest(&state)?;
        state.count(what);
        let held = state.files.insert(file.clone(), Bytes::from_static(content))?;
        Some((file, held))
    }
}
