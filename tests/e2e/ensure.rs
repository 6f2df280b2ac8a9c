//! Keys that mean "make sure that this has run".

use mayflow::JobState;
use mayflow_tests::{cluster::Cluster, probe::Probe, process::until, sandbox::Sandbox};

#[test]
fn a_key_runs_again_only_after_a_failure_or_a_loss() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "a\n");
    let run =
        |mapper: &str| sandbox.run(&format!("streaming -input in -output out -mapper {mapper} --ensure k --json"));
    run("false").fails_with(&["status 1"]);
    let first = run("cat").json()["id"].take();
    assert_eq!(run("cat").json()["id"], first);
    run("tac").fails_with(&["a different job"]);

    sandbox.shell("rm out/part-00000").ok();
    run("cat").fails_with(&["already exists"]);
    sandbox.shell("rm -r out").ok();
    let second = run("cat").json()["id"].take();
    assert_ne!(second, first);
    assert_eq!(sandbox.text("out"), "a\t\n");

    // The key's first runs retire before its last.
    sandbox.shell("rm store/keys/*.json store/keys/*/1.json").ok();
    assert_eq!(run("cat").json()["id"], second);
}

#[test]
fn in_a_shared_table_only_the_jobs_own_files_count() {
    let sandbox = Sandbox::default();
    sandbox.write("monday", "a b c d e f\n");
    sandbox.write("empty", "");
    sandbox.write("tuesday", "z\n");
    let run =
        |day: &str| sandbox.run(&format!("run wordcount --mode append --reducers 2 --ensure {day} --json {day} table"));
    let rows = || sandbox.text("table").lines().count();
    let first = run("monday").json()["id"].take();
    let mondays: Vec<_> = sandbox.parts("table").into_keys().collect();
    run("tuesday").ok();
    assert_eq!((run("monday").json()["id"].take(), rows()), (first, 7));

    sandbox.shell(&format!("rm table/{}", mondays[0])).ok();
    sandbox.shell("$0 run wordcount --mode append --ensure empty empty table").ok();
    run("monday").fails_with(&["twice", &mondays[1]]);
    sandbox.shell(&format!("rm table/{}", mondays[1])).ok();
    run("monday").ok();
    assert_eq!(rows(), 7);
}

#[test]
fn racing_callers_get_one_job_each_time() {
    let cluster = Cluster::default();
    let job = cluster.job("out", Probe::default(), &["a\n"]).ensure("nightly");
    let race = || {
        let mut jobs = std::thread::scope(|scope| {
            let callers: Vec<_> = (0..4).map(|_| scope.spawn(|| cluster.submit(job.clone()))).collect();
            callers.into_iter().map(|caller| caller.join().unwrap()).collect::<Vec<_>>()
        });
        jobs.dedup_by_key(|job| job.id());
        assert_eq!(jobs.len(), 1);
        jobs.remove(0)
    };
    let killed = race();
    killed.kill().unwrap();
    until("the kill", || killed.status().unwrap().state == JobState::Killed);
    let second = race();
    let _servers = cluster.serve(1);
    second.wait().unwrap();
    assert_eq!((race().id(), cluster.text(&cluster.s3("out")).as_str()), (second.id(), "a\t1\n"));
}

#[test]
fn a_job_whose_records_are_all_bad_replaces_no_table() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "a");
    let job = "streaming -input in -output out -mapper \"awk '/a/ { exit 1 }'\" -D mayflow.bad.records.max=9";
    sandbox.run(job).ok();
    sandbox.run(&format!("{job} --mode overwrite")).fails_with(&["every one of the 1 records is bad"]);
}
