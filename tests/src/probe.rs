//! A job that counts equal lines, and misbehaves on request.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use mayflow::{Context, Emitter, MapReduce, Output, Partitioner, Record, Result, Values};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Probe {
    /// Each attempt writes a file here, named after itself, with its process ID and any grandchild's.
    pub notes: Option<PathBuf>,
    /// Until this file exists, a map waits at a line that starts with `wait`, and dawdles at one with `slow`.
    pub map_gate: Option<PathBuf>,
    /// Likewise in the reduce.
    pub reduce_gate: Option<PathBuf>,
    /// Only a task's first attempt waits.
    pub first_attempt_waits: bool,
    /// This many tasks of each kind, from the first, do not wait.
    pub ungated_tasks: u32,
    /// Waiting reports no progress.
    pub silent: bool,
    /// This many attempts of each map fail.
    pub failures: u32,
    /// Each map starts a process that outlives it.
    pub grandchild: bool,
    /// Each map attempt sends lines to reduces of its own choice.
    pub scatter: bool,
    pub delay_ms: u64,
    /// Each reduce ends by writing how many keys it has seen.
    pub writes_total: bool,
    #[serde(skip)]
    pub seen: u64,
}

impl Probe {
    fn wait(&self, gate: Option<&Path>, line: &str, context: &mut Context) {
        if line.starts_with("slow") && gate.is_some_and(|gate| !gate.exists()) {
            std::thread::sleep(Duration::from_millis(100));
        }
        let exempt = context.partition() < self.ungated_tasks
            || (self.first_attempt_waits && !context.attempt().to_string().ends_with("_0"));
        while !exempt && line.starts_with("wait") && gate.is_some_and(|gate| !gate.exists()) {
            if !self.silent {
                context.set_status("at the gate");
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl MapReduce for Probe {
    const NAME: &'static str = "probe";
    type Key = str;
    type Value = u64;

    fn setup(&mut self, context: &mut Context) -> Result<()> {
        let attempt = context.attempt().to_string();
        let mut ids = std::process::id().to_string();
        if self.grandchild {
            ids += &format!(" {}", Command::new("sleep").arg("300").spawn()?.id());
        }
        if let Some(notes) = &self.notes {
            fs::write(notes.with_file_name(&attempt), ids)?;
            fs::rename(notes.with_file_name(&attempt), notes.join(&attempt))?;
        }
        std::thread::sleep(Duration::from_millis(self.delay_ms));
        let number: u32 = attempt.rsplit('_').next().ok_or("no attempt number")?.parse()?;
        if attempt.contains("_m_") && number < self.failures { Err("planned failure".into()) } else { Ok(()) }
    }

    fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        let line = record.text()?;
        self.wait(self.map_gate.as_deref(), line, out.context());
        match line {
            "panic" => panic!("planned panic"),
            "abort" => {
                eprintln!("about to abort");
                std::process::abort()
            }
            "sigkill" => rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)?,
            "secret" => return Err(format!("cannot log in with {}", out.context().secret("TOKEN")?).into()),
            "talk" => {
                println!("out of {}", out.context().attempt());
                eprintln!("err of {}, NATS {:?}", out.context().attempt(), std::env::var("MAYFLOW_NATS").ok());
            }
            _ => {}
        }
        out.context().count("Probe", "LINES", 1);
        out.emit(line, &1)
    }

    fn partitioner(&self) -> Partitioner<Self> {
        if self.scatter { Partitioner::new(|_, reduces| Ok(fastrand::u32(..reduces))) } else { Partitioner::hash() }
    }

    fn reduce(&mut self, line: &str, counts: Values<'_, Self>, out: &mut Output) -> Result<()> {
        self.wait(self.reduce_gate.as_deref(), line, out.context());
        self.seen += 1;
        out.write(line, &counts.sum::<u64>())
    }

    fn cleanup_reduce(&mut self, out: &mut Output) -> Result<()> {
        if self.writes_total { out.write("total", &self.seen) } else { Ok(()) }
    }
}
