//! Replaying a cluster's attempt on this machine.

use mayflow_tests::{cluster::Cluster, probe::Probe, process::built, sandbox::Sandbox};

fn replay_command(error: &str) -> &str {
    error.split_once("mayflow job replay").map(|(_, rest)| rest.lines().next().unwrap()).expect(error)
}

#[test]
fn a_failed_map_replays_with_its_own_program_or_another_and_under_a_debugger() {
    let cluster = Cluster::default();
    let servers = cluster.serve(1);
    let error =
        cluster.submit(cluster.job("out", Probe::default(), &["talk\npanic\n"])).wait().unwrap_err().to_string();
    cluster.await_clean_store();
    drop(servers);
    let replay = format!("job replay{}", replay_command(&error));
    let before = cluster.list(&cluster.s3("store"));

    let said = cluster.run(&replay);
    assert!(said.stdout.starts_with("out of attempt_"), "{said:?}");
    said.fails_with(&["planned panic", "offset 5"]);
    cluster.write("debugger", "echo debugging >&2; exec \"$@\"");
    cluster.run(&format!("{replay} --debugger 'sh debugger'")).fails_with(&["debugging", "planned panic"]);
    cluster
        .run(&format!("{replay} --program {}", built("examples/join").display()))
        .fails_with(&["no job named \"probe\""]);
    assert_eq!(cluster.list(&cluster.s3("store")), before);
}

#[test]
fn a_failed_job_keeps_what_its_reduce_needs() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(1);
    cluster.write(&cluster.s3("in"), "b\na\n");
    let reducer = format!("cat - {}", cluster.path("missing").display());
    let error = cluster
        .mayflow(&[
            "streaming",
            "-input",
            &cluster.s3("in"),
            "-output",
            &cluster.s3("out"),
            "-mapper",
            "cat",
            "-reducer",
            &reducer,
        ])
        .stderr;
    let replay = format!("job replay{}", replay_command(&error));
    cluster.run(&replay).fails_with(&["No such file"]);
    cluster.write("missing", "");
    cluster.run(&format!("{replay} --output replayed")).ok();
    assert_eq!(cluster.read("replayed/part-00000"), b"a\t\nb\t\n");
    assert!(cluster.list(&cluster.s3("out")).is_empty());
}

#[test]
fn the_printed_command_finds_the_store_and_warns_of_a_rebuilt_program() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "a\n");
    let job = format!("cp {} copy && ./copy --store \"it's here\" in out", built("examples/revenue").display());
    let error = sandbox.shell(&job).stderr;
    let replay = format!("job replay{}", replay_command(&error));
    let said = sandbox.run(&replay);
    assert!(!said.stderr.contains("has changed"), "{said:?}");
    said.fails_with(&["offset 0"]);
    sandbox.shell("echo >>copy").ok();
    sandbox.run(&replay).fails_with(&["copy has changed", "offset 0"]);
    sandbox.run(&format!("{replay} --debugger no-such-debugger")).fails_with(&["--debugger names another"]);
}
