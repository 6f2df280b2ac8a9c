//! The SDK, called as an application and its tests call it.

use std::{
    cmp::Reverse,
    io::{Read, Write},
};

use futures::TryStreamExt;
use mayflow::{
    ClientOptions, Emitter, ErrorKind, Job, JobClient, JobState, MapReduce, ReadAs, Record, Result, WriteAs, blocking,
    formats::{InputFile, InputFormat, OutputFile, OutputFormat, RawRecord, RecordReader, RecordWriter},
};
use mayflow_tests::{probe::Probe, sandbox::Sandbox};
use serde::{Deserialize, Serialize};

fn options(sandbox: &Sandbox) -> ClientOptions {
    ClientOptions::new().store(sandbox.path("store")).slots(2)
}

fn job(sandbox: &Sandbox, code: impl MapReduce, input: &str) -> Job {
    sandbox.write("in", input);
    Job::new(code).input(sandbox.path("in")).output(sandbox.path("out"))
}

#[test]
fn the_async_client_streams_progress_and_attaches() {
    let sandbox = Sandbox::default();
    let job = job(&sandbox, Probe { map_gate: Some(sandbox.path("gate")), ..Probe::default() }, "wait\nb\nb\n")
        .idempotency_key("once");
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let client = JobClient::connect(options(&sandbox)).await.unwrap();
        let (first, second) = tokio::try_join!(client.submit(job.clone()), client.submit(job.clone())).unwrap();
        assert_eq!(first.id(), second.id());
        let mut progress = first.progress();
        while !progress.try_next().await.unwrap().unwrap().running.iter().any(|attempt| attempt.status == "at the gate")
        {
        }
        std::fs::write(sandbox.path("gate"), "").unwrap();
        let last = progress.try_collect::<Vec<_>>().await.unwrap().pop().unwrap();
        assert_eq!((last.state, last.counters.get("Probe", "LINES")), (JobState::Succeeded, 3));

        let other = JobClient::connect(options(&sandbox)).await.unwrap();
        assert_eq!(other.job(first.id()).await.unwrap().wait().await.unwrap(), last);
        assert_eq!(other.submit(job.clone()).await.unwrap().id(), first.id());
        assert_eq!(other.submit(job.output("/elsewhere")).await.unwrap_err().kind(), ErrorKind::Invalid);
    });
    assert_eq!(sandbox.text("out"), "b\t2\nwait\t1\n");
}

#[test]
fn a_killed_job_frees_its_output() {
    let sandbox = Sandbox::default();
    let client = blocking::JobClient::connect(options(&sandbox)).unwrap();
    let stuck = job(&sandbox, Probe { reduce_gate: Some(sandbox.path("gate")), ..Probe::default() }, "wait\n");
    let running = client.submit(stuck.clone()).unwrap();
    assert!(running.progress().any(|status| status.unwrap().reduces.running == 1));
    assert_eq!(client.submit(stuck.clone()).unwrap_err().kind(), ErrorKind::AlreadyExists);
    running.kill().unwrap();
    assert_eq!(running.wait().unwrap_err().kind(), ErrorKind::JobKilled);
    sandbox.write("gate", "");
    client.submit(stuck).unwrap().wait().unwrap();
    assert_eq!(sandbox.text("out"), "wait\t1\n");
}

#[test]
fn a_panic_fails_the_job_after_four_attempts_and_names_the_record() {
    let sandbox = Sandbox::default();
    let running = blocking::JobClient::connect(options(&sandbox))
        .unwrap()
        .submit(job(&sandbox, Probe::default(), "fine\npanic\n"))
        .unwrap();
    let error = running.wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::JobFailed);
    for word in ["failed 4 times", "offset 5 of", "/in, \"panic\"", "panicked at tests/src/probe.rs", "planned panic"] {
        assert!(error.to_string().contains(word), "{error}");
    }
    assert_eq!(running.counters().unwrap().get("Job Counters", "NUM_FAILED_MAPS"), 4);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_thousand_tasks_may_each_fail_once() {
    let sandbox = Sandbox::default();
    let text = "123456789\n".repeat(1000);
    let job = job(&sandbox, Probe { failures: 1, ..Probe::default() }, &text).set("mapred.max.split.size", 10);
    let counters =
        blocking::JobClient::connect(options(&sandbox)).unwrap().submit(job).unwrap().wait().unwrap().counters;
    assert_eq!([counters.get("Job Counters", "NUM_FAILED_MAPS"), counters.get("Probe", "LINES")], [1000, 1000]);
    assert_eq!(sandbox.text("out"), "123456789\t1000\n");
}

#[test]
fn a_map_only_job_writes_a_part_for_each_split_in_input_order() {
    let sandbox = Sandbox::default();
    let job = job(&sandbox, Probe::default(), "d\nc\nb\na\n").reducers(0).set("mapred.max.split.size", 4);
    blocking::JobClient::connect(options(&sandbox)).unwrap().submit(job).unwrap().wait().unwrap();
    assert!(sandbox.parts("out").keys().eq(["part-m-00000", "part-m-00001"]));
    assert_eq!(sandbox.text("out"), "d\t1\nc\t1\nb\t1\na\t1\n");
}

/// Sorts fixed-width binary records by number, then by the second byte downward, into a framed file.
#[derive(Serialize, Deserialize)]
struct Readings;
struct Pairs;
struct PairReader(InputFile, u64, [u8; 2]);

impl MapReduce for Readings {
    const NAME: &'static str = "readings";
    type Key = (f64, Reverse<u8>);
    type Value = ();

    fn map(&mut self, pair: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        out.emit((f64::from(pair.key().ok_or("no key")?[0].cast_signed()) / 2.0, Reverse(pair.bytes()[0])), &())
    }

    fn input_format(&self) -> ReadAs {
        ReadAs::custom(Pairs)
    }

    fn output_format(&self) -> WriteAs {
        WriteAs::custom(Pairs)
    }
}

impl InputFormat for Pairs {
    fn open(&self, mut file: InputFile) -> Result<Box<dyn RecordReader>> {
        let start = file.range().start;
        file.read_exact(&mut [0][..start as usize % 2])?;
        Ok(Box::new(PairReader(file, start.next_multiple_of(2), [0; 2])))
    }
}

impl RecordReader for PairReader {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        let Self(file, offset, pair) = self;
        if *offset >= file.range().end {
            return Ok(None);
        }
        file.read_exact(pair)?;
        *offset += 2;
        Ok(Some(RawRecord::new(*offset - 2, &pair[1..]).with_key(&pair[..1])))
    }
}

impl OutputFormat for Pairs {
    fn extension(&self) -> &str {
        ".framed"
    }

    fn begin(&self, file: &mut OutputFile) -> Result<Box<dyn RecordWriter>> {
        file.write_all(b"<")?;
        Ok(Box::new(Pairs))
    }
}

impl RecordWriter for Pairs {
    fn write(&mut self, file: &mut OutputFile, key: Option<&[u8]>, _: Option<&[u8]>) -> Result<()> {
        Ok(file.write_all(&[key.ok_or("no key")?, b";"].concat())?)
    }

    fn finish(&mut self, file: &mut OutputFile) -> Result<()> {
        Ok(file.write_all(b">")?)
    }
}

#[test]
fn users_formats_and_natural_key_order_work_across_splits() {
    let sandbox = Sandbox::default();
    let job = job(&sandbox, Readings, "").set("mapred.max.split.size", 3);
    sandbox.write("in", [20, 1, 3, 1, 0xFF, 1, 3, 2, 0x80, 9]);
    blocking::JobClient::connect(options(&sandbox)).unwrap().submit(job).unwrap().wait().unwrap();
    assert_eq!(sandbox.parts("out")["part-r-00000.framed"], b"<-64.0\t9;-0.5\t1;1.5\t2;1.5\t1;10.0\t1;>");
}
