//! The Python process of an attempt, and the socket to it.
//!
//! The process is `python .mayflow/runtime.zip`, with the socket as its standard input. Each frame is a byte for its
//! kind, the length of its body in four bytes, little-endian, and that body.
//!
//! | Sender | Kind | Body |
//! |---|---|---|
//! | Python | `V`, its first frame | JSON: its [`Protocol`] |
//! | Engine | `S`, an attempt starts | JSON: an [`Order`] |
//! | Engine | `B`, a batch | A pickle. For a map, the input's number, the file, any columns that its rows had, and a list of records or of one piece. For a reduce, a list of values or of pieces, a list of where each group ends in that, and whether the last goes on in the next batch |
//! | Engine | `Y`, the answer to a `Q` | A pickle |
//! | Engine | `E`, there are no more | |
//! | Python | `T`, it has taken the next `B` or `E` | The number of the oldest batch that it is still working on, if any, in eight bytes |
//! | Python | `A`, it is alive | |
//! | Python | `P`, pairs for the shuffle | Strings three times: the keys, what orders the values of one key if anything does, and the values, which are pickles of protocol 3, with or without their first and last opcodes |
//! | Python | `I`, items for the output | Strings |
//! | Python | `W`, pieces for the shuffle or the output | A byte for their side, and strings: the header and the bytes of each |
//! | Python | `Q`, it wants some pieces in another form | Strings: that form as JSON, and the header and the bytes of each |
//! | Python | `F`, the folder of the next items | JSON: pairs of a name and a value |
//! | Python | `R`, a record is bad, or `X`, the attempt has failed | JSON: a [`Failure`] |
//! | Python | `D`, it is done | JSON: a [`Report`] |
//!
//! Strings are their count, the length of each, all in four bytes, and then their bytes.

use std::{
    cmp::Ordering, collections::VecDeque, io, os::unix::process::ExitStatusExt, path::Path, rc::Rc, sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use mayflow_protocol::{
    Error, Protocol, Result,
    counters::{Count, FRAMEWORK},
    lock,
    settings::{BAD_RECORDS_MAX, MAP_LIMIT, PARTITION_MAX, SORT_MB},
};
use rustix::process::Signal;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    interpreter::{start, take_idle},
    stage::PythonStage,
};
use crate::{
    attempt::{Context, Monitor, ProcessLog, TaskEnvironment},
    subprocess::{Exit, Server},
};

const HEADER_BYTES: usize = 5;
const READ_BYTES: usize = 256 << 10;
const LOG_BYTES: usize = 16 << 10;
/// A pipe holds no more than this many reads, so the rest is from a thread that goes on printing.
const LAST_LOG_READS: usize = 64;
/// Python has a batch at hand, and this many wait. What it has been given cannot be handed back.
const BATCHES_AHEAD: u64 = 2;

/// What an attempt runs of its stage's program.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Map,
    Sample,
    Reduce,
}

/// An attempt for Python to run.
#[derive(Serialize)]
struct Order<'a> {
    role: Role,
    stage: u32,
    partition: u32,
    /// The input of a map's first record.
    input: Option<usize>,
    maps: u32,
    /// How many of those may run at one time.
    maps_at_once: u64,
    reduces: u32,
    sets_aside: bool,
    budget_bytes: u64,
    /// The folder that has what is broadcast to it.
    broadcasts: Option<&'a Path>,
    /// The columns that its first rows had as batches.
    like: Option<String>,
    /// See `mayflow.partition.max.bytes`.
    partition_bytes: u64,
    /// The most that a function can be given at once.
    room_bytes: usize,
}

/// An exception.
#[derive(Deserialize)]
pub(super) struct Failure {
    pub(super) message: String,
    /// Whether another attempt would fail too.
    pub(super) is_fatal: bool,
    /// The record at hand: its batch's number, and its place there.
    pub(super) record: Option<(u64, usize)>,
    /// What was at hand, as Python shows it.
    pub(super) subject: Option<String>,
    /// A pickle of the item that is set aside, in Base64.
    pub(super) item: Option<String>,
}

/// What an attempt that succeeded has counted.
#[derive(Deserialize)]
pub(super) struct Report {
    counters: Vec<(String, i64)>,
    /// The framework's counters of records, since the engine sees only blocks of them.
    records: Vec<(String, i64)>,
    hot_keys: Vec<(String, u64)>,
    functions: Vec<(String, u64)>,
    cpu_ms: u64,
    /// Whether the attempt has changed something that a later one in the same process would see.
    is_spent: bool,
    /// Whether the process has been set up in a way that another stage would not ask for.
    is_bound_to_stage: bool,
    /// The columns that its last rows had as batches.
    pub(super) like: Option<String>,
}

/// Takes what Python sends.
pub(super) trait Receiver {
    /// A frame of one of the kinds that the channel does not deal with itself.
    fn receive(&mut self, kind: u8, body: &[u8]) -> Result<()>;

    /// The pickle that answers a `Q`.
    fn answer(&mut self, question: &[&[u8]]) -> Result<Vec<u8>>;

    /// A function has raised on one record, and Python goes on with the next.
    fn set_aside(&mut self, failure: &Failure) -> Result<()> {
        Err(failure.error())
    }

    /// Python has read the batches before this one, and has finished with those before `oldest`.
    fn on_taken(&mut self, batch: u64, oldest: u64);

    /// Names what Python was working on in `error`.
    fn blame(&self, failure: Option<&Failure>, error: Error) -> Error;
}

pub(super) struct Channel {
    server: Server,
    stage: u32,
    environment: Rc<TaskEnvironment>,
    monitor: Arc<Monitor>,
    log: ProcessLog,
    incoming: Vec<u8>,
    filled: usize,
    /// Whether the process has shown that it is of this release.
    has_greeted: bool,
    batches_sent: u64,
    batches_taken: u64,
    /// Whether Python has been sent all of its input.
    has_ended: bool,
    /// What Python waits for. None can be sent in the middle of another frame.
    answers: VecDeque<Vec<u8>>,
    report: Option<Report>,
}

/// What an attempt starts with.
pub(super) struct Start {
    pub(super) role: Role,
    /// That of a map's first file.
    pub(super) input: Option<usize>,
    pub(super) like: Option<String>,
    pub(super) room_bytes: usize,
}

impl Channel {
    /// Begins an attempt, on an idle process of the job if there is one.
    pub(super) fn open(
        step: &PythonStage,
        Start { role, input, like, room_bytes }: Start,
        context: &Context,
        receiver: &mut dyn Receiver,
    ) -> Result<Self> {
        let stage = context.attempt().task.stage;
        let idle = take_idle(&context.environment, stage);
        let mut channel = Self {
            stage,
            has_greeted: idle.is_some(),
            server: idle.map_or_else(|| start(step, context), Ok)?,
            environment: context.environment.clone(),
            monitor: context.monitor.clone(),
            log: ProcessLog::new(context),
            incoming: Vec::new(),
            filled: 0,
            batches_sent: 0,
            batches_taken: 0,
            has_ended: false,
            answers: VecDeque::new(),
            report: None,
        };
        let order = Order {
            role,
            stage,
            partition: context.partition(),
            input,
            maps: context.environment.maps,
            maps_at_once: match context.settings.get(&MAP_LIMIT) {
                0 => context.environment.maps.into(),
                limit => limit.min(context.environment.maps.into()),
            },
            reduces: context.environment.reduces,
            sets_aside: context.settings.get(&BAD_RECORDS_MAX) > 0,
            budget_bytes: context.settings.get(&SORT_MB) << 20,
            broadcasts: context.environment.broadcasts.as_ref().map(|folder| folder.path()),
            like,
            partition_bytes: context.settings.get(&PARTITION_MAX),
            room_bytes,
        };
        let order =
            serde_json::to_vec(&order).map_err(|error| Error::other(format!("cannot start Python: {error}")))?;
        channel.send(b'S', &order, receiver)?;
        Ok(channel)
    }

    /// Whether Python wants no more, as when `take` has enough.
    pub(super) fn is_done(&self) -> bool {
        self.report.is_some()
    }

    /// Sends a batch once Python has room for it.
    pub(super) fn send_batch(&mut self, pickle: &[u8], receiver: &mut dyn Receiver) -> Result<()> {
        while self.batches_sent >= self.batches_taken + BATCHES_AHEAD && !self.is_done() {
            self.wait(receiver)?;
        }
        self.batches_sent += 1;
        self.send(b'B', pickle, receiver)
    }

    /// Ends the input, and waits for the rest of the output. Returns Python's report, and whether it wanted all its input.
    pub(super) fn finish(mut self, receiver: &mut dyn Receiver) -> Result<(Report, bool)> {
        self.send(b'E', &[], receiver)?;
        let report = loop {
            if let Some(report) = self.report.take() {
                break report;
            }
            self.wait(receiver)?;
        };
        self.finish_log()?;
        self.monitor.add_cpu(Duration::from_millis(report.cpu_ms));
        // One that stopped early has frames left unread.
        if self.has_ended && !report.is_spent {
            self.server.only_stage = self.server.only_stage.or(report.is_bound_to_stage.then_some(self.stage));
            lock(&self.environment.idle_servers).push(self.server);
        }
        Ok((report, self.has_ended))
    }

    fn wait(&mut self, receiver: &mut dyn Receiver) -> Result<()> {
        self.serve(&[], receiver)?;
        self.send_answers(receiver)
    }

    fn send(&mut self, kind: u8, body: &[u8], receiver: &mut dyn Receiver) -> Result<()> {
        self.send_frame(kind, body, receiver)?;
        self.send_answers(receiver)
    }

    fn send_answers(&mut self, receiver: &mut dyn Receiver) -> Result<()> {
        while let Some(answer) = self.answers.pop_front() {
            self.send_frame(b'Y', &answer, receiver)?;
        }
        Ok(())
    }

    fn send_frame(&mut self, kind: u8, body: &[u8], receiver: &mut dyn Receiver) -> Result<()> {
        let length = u32::try_from(body.len()).map_err(|_| Error::invalid("a batch for Python passes 4 GiB"))?;
        let [a, b, c, d] = length.to_le_bytes();
        for mut rest in [&[kind, a, b, c, d], body] {
            while !rest.is_empty() && !self.is_done() {
                rest = &rest[self.serve(rest, receiver)?..];
            }
        }
        Ok(())
    }

    /// Serves each pipe that is ready. Returns how much of `input` was sent.
    fn serve(&mut self, input: &[u8], receiver: &mut dyn Receiver) -> Result<usize> {
        self.monitor.check()?;
        self.incoming.resize(self.incoming.len().max(self.filled + READ_BYTES), 0);
        let mut log = [0; LOG_BYTES];
        let served = self.server.pipes.serve(input, &mut self.incoming[self.filled..], &mut log).map_err(broken)?;
        if let Some(length) = served.logged {
            self.take_log(&log[..length])?;
        }
        // A process that it forked may hold the socket open.
        if served.output == Some(0) || (served.is_idle() && self.server.process.exit()?.is_some()) {
            return Err(receiver.blame(None, self.explain_death()?));
        }
        if !served.is_idle() {
            self.monitor.tick();
        }
        self.filled += served.output.unwrap_or(0);
        self.take_frames(receiver)?;
        Ok(served.sent)
    }

    fn take_frames(&mut self, receiver: &mut dyn Receiver) -> Result<()> {
        let incoming = std::mem::take(&mut self.incoming);
        let mut rest = &incoming[..self.filled];
        while let Some((&[kind, a, b, c, d], after)) = rest.split_first_chunk::<HEADER_BYTES>()
            && let Some((body, after)) = after.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
        {
            self.take_frame(kind, body, receiver)?;
            rest = after;
        }
        let used = self.filled - rest.len();
        self.incoming = incoming;
        if used > 0 {
            self.incoming.copy_within(used..self.filled, 0);
            self.filled -= used;
        }
        Ok(())
    }

    fn take_frame(&mut self, kind: u8, body: &[u8], receiver: &mut dyn Receiver) -> Result<()> {
        match kind {
            _ if !self.has_greeted => {
                check_greeting(kind, body)?;
                self.has_greeted = true;
            }
            b'A' => {}
            b'T' if self.batches_taken == self.batches_sent => self.has_ended = true,
            b'T' => {
                let oldest = body.try_into().map_or(self.batches_taken, u64::from_le_bytes);
                receiver.on_taken(self.batches_taken, oldest);
                self.batches_taken += 1;
            }
            b'D' => self.report = Some(parse(body)?),
            b'X' => {
                self.finish_log()?;
                let failure = self.read_failure(body)?;
                return Err(receiver.blame(Some(&failure), failure.error()));
            }
            b'Q' => self.answers.push_back(receiver.answer(&strings(&mut &*body)?)?),
            b'R' => receiver.set_aside(&self.read_failure(body)?)?,
            _ => receiver.receive(kind, body)?,
        }
        Ok(())
    }

    fn read_failure(&self, body: &[u8]) -> Result<Failure> {
        let failure: Failure = parse(body)?;
        let hide = |text| self.environment.secrets.hide_in(text);
        let has_no_secret = |pickle: Vec<u8>| self.environment.secrets.hide(pickle.clone()) == pickle;
        let item = failure.item.filter(|item| BASE64_STANDARD.decode(item).is_ok_and(has_no_secret));
        Ok(Failure { message: hide(failure.message), subject: failure.subject.map(hide), item, ..failure })
    }

    fn take_log(&mut self, bytes: &[u8]) -> Result<()> {
        let lines = self.log.whole_lines(bytes);
        self.log.write(&lines)
    }

    fn finish_log(&mut self) -> Result<()> {
        let mut log = [0; LOG_BYTES];
        for _ in 0..LAST_LOG_READS {
            match self.server.pipes.read_log(&mut log).map_err(broken)? {
                0 => break,
                length => self.take_log(&log[..length])?,
            }
        }
        self.take_log(&[])
    }

    fn explain_death(&mut self) -> Result<Error> {
        let Exit { status, .. } = self.server.process.wait(|| self.monitor.check())?;
        self.finish_log()?;
        let fate = match status.signal().map(Signal::from_named_raw) {
            Some(Some(Signal::KILL)) => format!(
                "Python was killed (SIGKILL), which usually means that it ran out of memory. Hold less in your functions, lower {}, or give the workers more",
                SORT_MB.name
            ),
            Some(_) => format!("Python crashed in C code, with {status}. Check the library that the traceback names"),
            None => format!("Python ended in the middle of its task, with {status}"),
        };
        Ok(Error::other(self.log.tail.explain(&fate)))
    }
}

impl Failure {
    pub(super) fn error(&self) -> Error {
        if self.is_fatal { Error::invalid(&self.message) } else { Error::other(&self.message) }
    }
}

impl Report {
    /// Call it after the engine has counted, since Python's numbers of records replace the engine's.
    pub(super) fn add_to(self, context: &mut Context) {
        for (name, amount) in &self.counters {
            context.count("Python", name, *amount);
        }
        self.records.iter().for_each(|(name, total)| recount(name, *total as u64, context));
        context.products.success.hot_keys.extend(self.hot_keys);
        context.products.success.functions = self.functions;
    }
}

/// Replaces one of the framework's counters, which has counted blocks or batches.
pub(super) fn recount(name: &str, total: u64, context: &mut Context) {
    let counters = &mut context.products.success.counters;
    counters.add(FRAMEWORK, name, total as i64 - counters.get(FRAMEWORK, name));
}

/// The package's own half of a task travels with the job, so it may be of another release than this worker.
fn check_greeting(kind: u8, body: &[u8]) -> Result<()> {
    // Before protocol 3, the first frame was of another kind.
    let theirs = if kind == b'V' { parse(body)? } else { Protocol(2) };
    let advice = match theirs.cmp(&Protocol::CURRENT) {
        Ordering::Equal => return Ok(()),
        Ordering::Less => "Upgrade the package, and run the script again",
        Ordering::Greater => "Upgrade the cluster",
    };
    Err(Error::invalid(format!("the job's Python package is of {} than its worker. {advice}", theirs.release())))
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(garbled)
}

/// Takes them from the start of `body`.
pub(super) fn strings<'a>(body: &mut &'a [u8]) -> Result<Vec<&'a [u8]>> {
    const LENGTH_BYTES: usize = size_of::<u32>();
    let mut cut = || -> Option<_> {
        let count = u32::from_le_bytes(*body.split_off(..LENGTH_BYTES)?.first_chunk()?);
        let lengths = body.split_off(..count as usize * LENGTH_BYTES)?.as_chunks().0;
        lengths.iter().map(|length| body.split_off(..u32::from_le_bytes(*length) as usize)).collect()
    };
    cut().ok_or_else(|| garbled("a frame is cut short"))
}

pub(super) fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "the job's Python package said what this worker cannot read ({cause}). Give both one release"
    ))
}

fn broken(error: io::Error) -> Error {
    Error::io("talk to Python", &error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_of_another_release_is_refused_with_what_to_upgrade() {
        check_greeting(b'V', Protocol::CURRENT.0.to_string().as_bytes()).unwrap();
        for (kind, body, advice) in [(b'T', "", "Upgrade the package"), (b'V', "99", "Upgrade the cluster")] {
            let error = check_greeting(kind, body.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(advice), "{error}");
        }
    }
}
