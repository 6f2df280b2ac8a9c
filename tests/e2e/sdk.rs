//! The SDK, called as an application and its tests call it.

use std::{
    cmp::Reverse,
    io::{Read, Write},
};

use futures::TryStreamExt;
use mayflow::{
    ClientOptions, Combiner, Context, Emitter, ErrorKind, Job, JobClient, JobState, Json, MapReduce, Output,
    Partitioner, ReadAs, Record, Result, Values, WriteAs, blocking,
    formats::{InputFile, InputFormat, OutputFile, OutputFormat, RawRecord, RecordReader, RecordWriter},
    testing::TestJob,
};
use mayflow_tests::{
    probe::Probe,
    sandbox::{Sandbox, counted, random_text, sorted_lines},
};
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
    let (sandbox, text) = (Sandbox::default(), "123456789\n".repeat(1000));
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

/// Collects where each word is, with every hook that a job has.
#[derive(Default, Serialize, Deserialize)]
struct Index {
    #[serde(skip)]
    seen: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Places {
    Many(Vec<(String, u64)>),
}

impl MapReduce for Index {
    const NAME: &'static str = "index";
    type Key = str;
    type Value = Places;

    fn setup(&mut self, context: &mut Context) -> Result<()> {
        self.seen = context.setting("index.start").ok_or("no start")?.parse()?;
        Ok(())
    }

    fn map(&mut self, word: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        self.seen += 1;
        out.emit(word.text()?, &Places::Many(vec![(word.file().into(), word.offset())]))
    }

    fn cleanup_map(&mut self, out: &mut Emitter<Self>) -> Result<()> {
        out.context().count("Index", "SEEN", self.seen);
        Ok(())
    }

    fn combiner(&self) -> Option<Combiner<Self>> {
        Some(Combiner::new(|_, values, out| {
            out.emit(&Places::Many(values.flat_map(|Places::Many(places)| places).collect()))
        }))
    }

    fn partitioner(&self) -> Partitioner<Self> {
        Partitioner::new(|word: &str, _| Ok(word.len() as u32 - 1))
    }

    fn reduce(&mut self, word: &str, places: Values<'_, Self>, out: &mut Output) -> Result<()> {
        out.write(word, &Json(places.collect::<Vec<_>>()))
    }

    fn cleanup_reduce(&mut self, out: &mut Output) -> Result<()> {
        let partition = out.context().partition();
        out.write(&format_args!("end of {partition}"), &())
    }
}

#[test]
fn every_hook_of_a_job_is_called() {
    let job =
        TestJob::new(Index::default()).set("index.start", 100).reducers(2).input("x", "a\nbb\na\n").input("y", "a\n");
    let run = job.clone().run().unwrap();
    let a = r#"a	[[["/input/x",0],["/input/x",5]],[["/input/y",0]]]"#;
    assert_eq!(run.lines(), [a, "end of 0", r#"bb	[[["/input/x",2]]]"#, "end of 1"]);
    let counters = [
        ("Index", "SEEN"),
        ("Map-Reduce Framework", "COMBINE_INPUT_RECORDS"),
        ("Map-Reduce Framework", "COMBINE_OUTPUT_RECORDS"),
    ];
    assert_eq!(counters.map(|(group, name)| run.counters.get(group, name)), [204, 4, 3]);
    assert!(
        job.input("z", "ccc").run().unwrap_err().to_string().contains("chose reduce 2, but they are numbered 0 to 1")
    );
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
        out.emit((f64::from(pair.bytes()[0].cast_signed()) / 2.0, Reverse(pair.bytes()[1])), &())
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
        Ok(Some(RawRecord::new(*offset - 2, pair)))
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

/// Folds words of any length, and ignores every error that it is given.
#[derive(Serialize, Deserialize)]
struct Careless;

impl MapReduce for Careless {
    const NAME: &'static str = "careless";
    type Key = str;
    type Value = u32;

    fn map(&mut self, line: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        for word in line.text()?.split_whitespace() {
            match word.strip_prefix('#') {
                Some(name) => out.context().count("Tags", name, 1),
                None => drop(out.emit(word, &1)),
            }
        }
        Ok(())
    }

    fn combiner(&self) -> Option<Combiner<Self>> {
        Some(Combiner::fold(|sum, count| Ok(sum + count)))
    }

    fn reduce(&mut self, word: &str, counts: Values<'_, Self>, out: &mut Output) -> Result<()> {
        out.write(word, &counts.sum::<u32>())
    }
}

#[test]
fn a_fold_is_exact_for_keys_of_every_length() {
    let long: String = [15, 16, 17, 255, 65_536, 65_537, 2 << 20]
        .map(|length| format!("{0} {0}\0 {0}\n", "k".repeat(length)))
        .concat();
    let text = [random_text(7, 20_000), long, random_text(7, 10_000)].concat();
    let run = TestJob::new(Careless).set("io.sort.mb", 1).reducers(2).input("a", text.clone()).run().unwrap();
    assert!(sorted_lines(&run.lines().join("\n")) == counted(text.split_whitespace()));
}

#[test]
fn an_ignored_error_or_too_many_counters_still_fail_the_job() {
    let failure = |job: TestJob| job.run().unwrap_err().to_string();
    assert!(
        failure(TestJob::new(Careless).set("mayflow.record.max.bytes", 70_000).input("a", "k".repeat(70_000)))
            .contains("pass the limit")
    );
    let tags = |count| TestJob::new(Careless).input("a", (0..count).map(|tag| format!("#{tag} ")).collect::<String>());
    assert_eq!(tags(120).run().unwrap().counters.get("Tags", "119"), 1);
    assert!(failure(tags(121)).contains("more than 120 counters"));
}

#[test]
fn a_fold_that_stops_paying_is_skipped_and_the_sums_stay_exact() {
    #[derive(Serialize, Deserialize)]
    struct Cycle;

    impl MapReduce for Cycle {
        const NAME: &'static str = "cycle";
        type Key = u32;
        type Value = u32;

        fn map(&mut self, _: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
            (0..300_000).try_for_each(|number| out.emit(number % 150_000, &1))
        }

        fn combiner(&self) -> Option<Combiner<Self>> {
            Some(Combiner::fold(|sum, count| Ok(sum + count)))
        }

        fn reduce(&mut self, _: &u32, counts: Values<'_, Self>, out: &mut Output) -> Result<()> {
            out.write(&(), &counts.sum::<u32>())
        }
    }

    let run = TestJob::new(Cycle).input("in", "x").run().unwrap();
    assert!(run.parts["part-r-00000"] == b"2\n".repeat(150_000));
    assert!(run.counters.get("Map-Reduce Framework", "COMBINE_INPUT_RECORDS") < 150_000);
}
