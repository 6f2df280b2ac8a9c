//! What a job's code can do, tested in memory.

use mayflow::{
    Combiner, Context, Emitter, Error, Json, MapReduce, Output, Partitioner, ReadAs, Record, Result, Target, Values,
    testing::TestJob,
};
use mayflow_tests::text::{counted, random_text, sorted_lines};
use serde::{Deserialize, Serialize};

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

/// Files each input's content under its size and its first word.
#[derive(Serialize, Deserialize)]
struct Shelve;

impl MapReduce for Shelve {
    const NAME: &'static str = "shelve";
    type Key = usize;
    type Value = str;

    fn input_format(&self) -> ReadAs {
        ReadAs::whole_file()
    }

    fn map(&mut self, file: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        match file.text()? {
            "secret" => Err(Error::invalid("that must not be here").into()),
            text => out.emit(text.len(), text),
        }
    }

    fn reduce(&mut self, size: &usize, mut texts: Values<'_, Self>, out: &mut Output) -> Result<()> {
        while let Some(text) = texts.next_ref() {
            out.write_to(&Target::folder("size", size).subfolder("word", &text.lines().next()), &(), text)?;
        }
        Ok(())
    }
}

#[test]
fn whole_files_go_to_nested_folders() {
    let run =
        TestJob::new(Shelve).set("mayflow.output.lazy", true).input("x", "a\nb").input("y", "c\nd").run().unwrap();
    assert!(run.parts.keys().eq(["size=3/word=a/part-r-00000", "size=3/word=c/part-r-00000"]));
    assert_eq!(run.lines(), ["a", "b", "c", "d"]);
}

#[test]
fn an_invalid_error_is_never_set_aside() {
    let job = TestJob::new(Shelve).set("mayflow.bad.records.max", 9).input("x", *b"\xFF");
    assert_eq!(job.clone().run().unwrap().counters.get("Map-Reduce Framework", "BAD_RECORDS"), 1);
    assert!(job.input("y", "secret").run().unwrap_err().to_string().contains("must not be here"));
}
