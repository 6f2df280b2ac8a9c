//! Each piece of advice is given when it should be, and following it helps.

use mayflow_tests::{
    cluster::Cluster,
    probe::Probe,
    process::{eventually, until},
    sandbox::Sandbox,
    text::assert_says,
};
use serde_json::Value;

/// Runs a job, whether or not it succeeds. Returns its status and its report.
fn run(sandbox: &Sandbox, job: &str) -> (Value, Value) {
    let status: Value = serde_json::from_str(&sandbox.run(&format!("{job} --json --mode overwrite")).stdout).unwrap();
    let report = sandbox.run(&format!("job history --json {}", status["id"].as_str().unwrap())).json();
    (status, report)
}

fn advice(report: &Value) -> String {
    report["advice"].as_array().unwrap().iter().map(|advice| advice.as_str().unwrap()).collect()
}

/// 85% of them are `bot`.
fn skewed_lines(bot: &str) -> String {
    (0..4000).map(|line| if line % 20 < 3 { format!("{}\n", line / 100) } else { format!("{bot}\n") }).collect()
}

#[test]
fn a_hot_key_is_named_while_its_reduce_runs() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    let probe = Probe { reduce_gate: Some(cluster.path("gate")), ..Probe::default() };
    let job = cluster.submit(cluster.job("out", probe, &[skewed_lines("wait"), skewed_lines("wait")]).reducers(4));
    let history = || cluster.run(&format!("job history {}", job.id())).ok().stdout;
    let text = eventually("three reduces", || Some(history()).filter(|text| text.contains("has not finished")));
    assert_says(&text, &["of 8,000 records", "The key \"wait\" has 6,800", "85% of all records"]);
    cluster.open_gate();
    job.wait().unwrap();
}

#[test]
fn a_hot_key_is_named_after_its_reduce_fails_and_a_combiner_spreads_the_load() {
    let sandbox = Sandbox::default();
    sandbox.write("in", skewed_lines("bot"));
    sandbox.write("fussy.awk", "NR > 2000 { exit 1 } { print }");
    let job =
        "streaming -input in -output out -files fussy.awk -mapper cat -reducer 'awk -f fussy.awk' -numReduceTasks 4";
    let (status, report) = run(&sandbox, job);
    assert_eq!([&status["state"], &report["skew"]["hot_keys"][0]["key"]], ["FAILED", "bot"]);
    assert!(report["skew"]["ratio"].as_f64().unwrap() >= 17.0, "{report}");
    assert_says(&advice(&report), &["\"bot\" has 85%", "Add a combiner"]);

    let (status, report) = run(&sandbox, &format!("{job} -combiner uniq"));
    assert!(status["state"] == "SUCCEEDED" && !advice(&report).contains("skewed"), "{report}");
}

#[test]
fn more_reduces_are_advised_only_if_they_would_share_the_work() {
    let sandbox = Sandbox::default();
    sandbox.write("hot", skewed_lines("bot"));
    sandbox.write("even", (0..4000).map(|line| format!("{line}\n")).collect::<String>());
    let job = |input| format!("streaming -input {input} -output out -mapper cat -reducer \"sh -c 'sleep 6; cat'\"");
    let said = advice(&run(&sandbox, &job("hot")).1);
    assert!(said.contains("more reduces will not help") && !said.contains("--reducers"), "{said}");
    assert_says(&advice(&run(&sandbox, &job("even")).1), &["--reducers"]);
    let (_, report) = run(&sandbox, "streaming -input even -output out -mapper cat --reducers 4");
    assert!(report["skew"]["records"].as_u64().unwrap() < 1100, "{report}");
}

#[test]
fn short_maps_are_told_the_setting_that_makes_fewer() {
    let sandbox = Sandbox::default();
    sandbox.write("lines", "word\n".repeat(1000));
    sandbox.shell("mkdir files && split -l 1 -a 3 lines files/").ok();
    for (job, value) in [
        ("-D mayflow.input.format=nline lines", "500"),
        ("-D mapred.max.split.size=5 lines", "2500"),
        ("-D mayflow.input.pack=false files", "true"),
    ] {
        let (status, report) = run(&sandbox, &format!("run wordcount {job} out"));
        let said = advice(&report);
        let setting = said.split([' ', '=']).find(|word| word.contains(".input.")).expect(&said).trim_end_matches('.');
        let (followed, _) = run(&sandbox, &format!("run wordcount {job} out -D {setting}={value}"));
        assert!(status["maps"]["total"] == 1000 && followed["maps"]["total"].as_u64().unwrap() < 10, "{said}");
    }
}

#[test]
fn a_larger_buffer_ends_the_spills() {
    let sandbox = Sandbox::default();
    sandbox.write("in", (0..300_000).map(|line| format!("{line}\n")).collect::<String>());
    let job = "run sort -D mapred.map.tasks=1 -D io.sort.factor=2 in out -D io.sort.mb=";
    assert_says(&advice(&run(&sandbox, &format!("{job}1")).1), &["Raise mapreduce.task.io.sort.mb"]);
    assert!(!advice(&run(&sandbox, &format!("{job}64")).1).contains("sort.mb"));
}

#[test]
fn smaller_files_end_a_straggler() {
    let sandbox = Sandbox::default();
    let make = "mkdir one many; for n in 1 2 3; do echo $n | gzip >one/$n.gz; done; seq 9000 | gzip >one/large.gz";
    sandbox.shell(&format!("{make}; seq 9000 | split -l 3000 --filter 'gzip >$FILE.gz' - many/")).ok();
    sandbox.write("slow.awk", r#"NR == 5000 { system("sleep 6") }"#);
    let job = |input| format!("streaming -input {input} -output out -files slow.awk -mapper 'awk -f slow.awk'");
    assert_says(&advice(&run(&sandbox, &job("one")).1), &["cannot be cut", "smaller files"]);
    assert!(!advice(&run(&sandbox, &job("many")).1).contains("smaller files"));
}

#[test]
fn a_worker_ends_the_wait_for_a_slot() {
    let cluster = Cluster::default();
    let _leader = cluster.leader(&[]);
    let job = cluster.submit(cluster.job("out", Probe::default(), &["a\n"]));
    let history = || cluster.run(&format!("job history {}", job.id())).ok().stdout;
    until("the advice", || history().contains("start `mayflow worker`"));
    let _worker = cluster.worker(1, &[]);
    job.wait().unwrap();
}

#[test]
fn the_failure_that_ended_the_job_is_the_one_to_replay() {
    let mut sandbox = Sandbox::default();
    (0..16).for_each(|file| sandbox.write(&format!("in/{file:02}"), if file == 15 { "bad\n" } else { "ok\n" }));
    let script =
        "grep -q bad && { echo poisoned >&2; exit 7; }; case $mapred_task_id in *_0) echo harmless >&2; exit 1; esac";
    sandbox.write("map.sh", script);
    let (status, report) = run(&sandbox, "streaming -input in -output out -files map.sh -mapper map.sh --slots 1");
    assert_eq!(status["state"], "FAILED");
    assert_says(report["failures"][0]["diagnostic"].as_str().unwrap(), &["poisoned"]);

    sandbox.env.remove("MAYFLOW_STORE");
    let said = advice(&report);
    let commands: Vec<_> = said.split('`').filter_map(|piece| piece.strip_prefix("mayflow ")).collect();
    assert_says(&sandbox.run(commands[0]).ok().stdout, &["poisoned"]);
    sandbox.run(commands[1]).fails_with(&["status 7"]);
    sandbox.write("map.sh", "! grep -q bad");
    assert_says(&said, &["mayflow.bad.records.max"]);
    sandbox.run("streaming -input in -output out -files map.sh -mapper map.sh -D mayflow.bad.records.max=1").ok();
}
