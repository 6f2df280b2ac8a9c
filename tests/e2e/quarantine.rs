//! Setting bad records aside.

use mayflow::{Combiner, Emitter, MapReduce, Record, Result, testing::TestJob};
use mayflow_tests::{cluster::Cluster, probe::Probe};
use serde_json::{Value, json};

const LIMIT: &str = "mayflow.bad.records.max";

fn set_aside(cluster: &Cluster, output: &str) -> Vec<Value> {
    let lines = cluster.run(&format!("fs cat {output}/_bad_records")).ok().stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn records_that_panic_or_do_not_parse_are_set_aside_up_to_the_jobs_limit() {
    let cluster = Cluster::default();
    let _servers = (cluster.leader(&[]), cluster.worker(2, &[]));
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
    let _servers = (cluster.leader(&[]), cluster.worker(2, &[]));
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
