//! Setting bad records aside.

use mayflow::{Combiner, Emitter, MapReduce, Record, Result, testing::TestJob};
use mayflow_tests::{cluster::Cluster, probe::Probe, sandbox::Sandbox, text::assert_says};
use serde_json::{Value, json};

const LIMIT: &str = "mayflow.bad.records.max";

fn set_aside(sandbox: &Sandbox, output: &str) -> Vec<Value> {
    let lines = sandbox.run(&format!("fs cat {output}/_bad_records")).ok().stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn records_that_panic_or_do_not_parse_are_set_aside_up_to_the_jobs_limit() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    let job = |name: &str| {
        cluster.write(&cluster.s3(&format!("{name}-input/0002")), *b"\xFF\nb\n");
        cluster.job(name, Probe::default(), &["a\npanic\nb\n", "a\n"])
    };
    let counters = cluster.submit(job("out").set(LIMIT, 2)).wait().unwrap().counters;
    assert_eq!(cluster.text(&cluster.s3("out")), "a\t2\nb\t2\n");
    assert_eq!(
        ["MAP_INPUT_RECORDS", "BAD_RECORDS", "MAP_OUTPUT_RECORDS"]
            .map(|name| counters.get("Map-Reduce Framework", name)),
        [6, 2, 4]
    );
    let [panicked, binary] = &set_aside(&cluster, &cluster.s3("out"))[..] else { panic!("two records are bad") };
    assert_eq!(
        [&panicked["file"], &panicked["offset"], &panicked["record"]],
        [&json!(cluster.s3("out-input/0000")), &json!(2), &json!("panic")]
    );
    assert!(panicked["error"].as_str().unwrap().contains("planned panic") && binary["record_hex"] == "ff");

    let error = cluster.submit(job("strict").set(LIMIT, 1)).wait().unwrap_err().to_string();
    assert!(error.contains(LIMIT) && cluster.list(&cluster.s3("strict")).is_empty(), "{error}");
}

#[test]
fn what_a_bad_record_emitted_is_dropped() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Sum;

    impl MapReduce for Sum {
        const NAME: &'static str = "sum";
        type Key = str;
        type Value = u64;

        fn map(&mut self, line: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
            line.text()?.split(' ').try_for_each(|number| out.emit("sum", &number.parse()?))
        }

        fn combiner(&self) -> Option<Combiner<Self>> {
            Some(Combiner::fold(|sum, number| Ok(sum + number)))
        }
    }

    let run = TestJob::new(Sum).set(LIMIT, 1).input("in", "1 2\n100 x\n4\n").run().unwrap();
    assert_eq!(run.parts["part-r-00000"], b"sum\t7\n");
}

#[test]
fn bisection_finds_the_records_that_crash_a_mapper() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    let line = |number| if [0, 1500, 1501].contains(&number) { "crash\n" } else { "sound\n" };
    cluster.write(&cluster.s3("in"), (0..3000).map(line).collect::<String>());
    cluster.write(
        "map.awk",
        "/crash/ { exit 3 } { print } END { print \"reporter:counter:Mine,Lines,\" NR > \"/dev/stderr\" }",
    );
    let job = format!(
        "streaming -D {LIMIT}=5 -D mapred.map.tasks=1 -files map.awk -input {} -reducer 'uniq -c'",
        cluster.s3("in")
    );
    let report = cluster.run(&format!("{job} -mapper 'awk -f map.awk' -output {}", cluster.s3("out"))).ok().stderr;
    assert!(report.contains("3000 read = 2997 mapped + 3 set aside") && report.contains("Lines=2997"), "{report}");
    assert_eq!(cluster.text(&cluster.s3("out")).trim(), "2997 sound");
    assert_eq!(
        set_aside(&cluster, &cluster.s3("out")).iter().map(|record| record["offset"].clone()).collect::<Vec<_>>(),
        [0, 9000, 9006]
    );

    let broken = cluster.run(&format!("{job} -mapper false -output {}", cluster.s3("broken")));
    assert!(!broken.stderr.contains("records are bad"), "a mapper that always fails blames no record");
    broken.fails_with(&["exited with status 1"]);
}

#[test]
fn bisection_spares_a_header_and_a_record_whose_mapper_was_killed_by_chance() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "header\n1\n2\nbad\n4\n");
    // It needs a header, and it is killed the first time that it gets the record 4 alone.
    let script = "read -r header && [ \"$header\" = header ] || exit 1
        records=$(cat); echo \"$records\"; case $records in *bad*) exit 2 ;; 4) mkdir \"$ONCE\" && kill -9 $$ ;; esac; exit 0";
    sandbox.write("map", script);
    let flags = "-D mapred.map.tasks=1 -cmdenv ONCE=$PWD/killed -files map -mapper map -input in -output out";
    sandbox.run(&format!("streaming -D {LIMIT}=5 {flags}")).ok();
    assert!(sandbox.path("killed").exists());
    assert_eq!(sandbox.text("out"), "1\t\n2\t\n4\t\n");
    assert_eq!(set_aside(&sandbox, "out").iter().map(|entry| &entry["record"]).collect::<Vec<_>>(), ["bad"]);
}

#[test]
fn a_record_is_set_aside_as_its_file_has_it() {
    let sandbox = Sandbox::default();
    for (format, content, key, record) in
        [("csv", "a,b\n1,2\nbad,\"3\"\n", json!(null), "bad,\"3\""), ("keyvalue", "k\t1\nbad\t2\n", json!("bad"), "2")]
    {
        sandbox.write("in", content);
        let flags = format!("-inputformat {format} -input in -output {format} -mapper \"awk '/bad/ {{ exit 1 }}'\"");
        sandbox.run(&format!("streaming -D {LIMIT}=1 -D mapred.map.tasks=1 {flags}")).ok();
        let entry = &set_aside(&sandbox, format)[0];
        assert_eq!([&entry["key"], &entry["record"]], [&key, &json!(record)]);
    }
}

#[test]
fn a_reused_map_brings_its_bad_records() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "{}\nbroken\n");
    let job = format!(
        "streaming -D {LIMIT}=1 -D mayflow.incremental=true -D mapred.map.tasks=1 -inputformat jsonl -input in -mapper cat"
    );
    sandbox.run(&format!("{job} -output first")).ok();
    assert_says(&sandbox.run(&format!("{job} -output second")).ok().stderr, &["REUSED_MAPS=1", "+ 1 set aside"]);
    assert_eq!(set_aside(&sandbox, "second"), set_aside(&sandbox, "first"));
}

#[test]
fn a_pipeline_keeps_the_bad_records_of_an_intermediate_step() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "{}\nbroken\n");
    let parse =
        format!("name='parse', mapper='cat', inputs=['in'], settings={{'{LIMIT}'=1, 'mayflow.input.format'='jsonl'}}");
    sandbox
        .write("p.toml", format!("step = [{{{parse}}}, {{name='sort', job='sort', after=['parse'], output='out'}}]"));
    sandbox.run("pipeline run p.toml").ok();
    let [left] = &sandbox.list("store/intermediate")[..] else { panic!("only the bad records are left") };
    let output = format!("store/intermediate/{}", left.split_once('/').unwrap().0);
    assert_eq!(set_aside(&sandbox, &output)[0]["record"], "broken");
}
