//! Nothing that a task starts outlives its job, with process groups or without them.

use std::{fs, process::Command};

use mayflow_tests::{
    cluster::Cluster,
    probe::Probe,
    process::{Signal, built, eventually, is_alive, until},
    sandbox::Sandbox,
};

/// Starts a child that lets go of the mapper's pipes, notes its ID, and then waits for the gate.
fn streaming_job(sandbox: &Sandbox, mut command: Command) -> Command {
    let folder = sandbox.path("");
    let script = format!(
        "sleep 300 >/dev/null 2>&1 </dev/null &\necho $! > {0}/id.new; mv {0}/id.new {0}/id\nuntil [ -e {0}/gate ]; do sleep 0.05; done; cat",
        folder.display()
    );
    sandbox.write("map.sh", script);
    sandbox.write("in", "a\n");
    command.args(["streaming", "-D", "mapreduce.job.maps=1", "-files", "map.sh", "-input", "in", "-output", "out"]);
    command.args(["-mapper", "map.sh"]);
    command
}

fn await_background_child(sandbox: &Sandbox) -> u32 {
    let child = eventually("the mapper", || fs::read_to_string(sandbox.path("id")).ok()).trim().parse().unwrap();
    assert!(is_alive(child));
    child
}

#[test]
fn a_mappers_background_child_ends_with_an_embedded_job() {
    for (is_restricted, signal) in [
        (false, None),
        (false, Some(Signal::INT)),
        (false, Some(Signal::KILL)),
        (true, None),
        (true, Some(Signal::INT)),
    ] {
        let sandbox = Sandbox::default();
        let mayflow = if is_restricted { sandbox.restricted(&[]) } else { sandbox.command(built("mayflow"), &[]) };
        let mut job = sandbox.spawn(&mut streaming_job(&sandbox, mayflow));
        let child = await_background_child(&sandbox);
        match signal {
            Some(signal) => job.signal(signal),
            None => sandbox.write("gate", ""),
        }
        assert_eq!(job.wait().success(), signal.is_none(), "{}", job.log());
        until("the child to end", || !is_alive(child));
    }
}

#[test]
fn without_process_groups_a_tasks_processes_end_with_its_job_or_its_worker() {
    let cluster = Cluster::default();
    let _leader = cluster.leader(&[]);
    let worker = cluster.spawn(&mut cluster.restricted(&["worker", "--listen", "127.0.0.1:0", "--slots", "1"]));
    for output in ["killed", "orphaned"] {
        let job = cluster.submit(cluster.job(output, Probe { grandchild: true, ..cluster.probe() }, &["wait"]));
        let processes = cluster.await_attempt(&job, "m_000000_0");
        assert!(processes.iter().all(|id| is_alive(*id)));
        match output {
            "killed" => job.kill().unwrap(),
            _ => worker.signal(Signal::KILL),
        }
        until("the task's processes to end", || !processes.iter().any(|id| is_alive(*id)));
    }
}
