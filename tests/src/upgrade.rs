//! A rolling upgrade from an earlier release, and a rollback, in the middle of jobs.

use std::path::{Path, PathBuf};

use mayflow::{Job, JobState, Program, Streaming, WaitingFor, blocking::RunningJob};

use crate::{
    cluster::Cluster,
    probe::Probe,
    process::{Process, Said, Signal, built, eventually, until},
    text::{assert_says, counted, sorted_lines},
};

const MAPS: usize = 60;
const BZIP2: &str = "import bz2, sys; sys.stdout.buffer.write(bz2.compress(sys.stdin.buffer.read(), 1))";
const REQUESTER_PAYS: &str = "mayflow.s3.requester.pays";

/// The programs of the earlier release, in one folder.
struct Old<'a> {
    folder: PathBuf,
    cluster: &'a Cluster,
}

impl Old<'_> {
    fn start(&self, args: &[&str]) -> Process {
        let mut command = self.cluster.command(self.folder.join("mayflow"), args);
        self.cluster.spawn(command.args(["--listen", "127.0.0.1:0"]))
    }

    fn leader(&self) -> Process {
        let leader = self.start(&["coordinator"]);
        leader.says("leading");
        leader
    }

    fn worker(&self) -> Process {
        self.start(&["worker", "--slots", "3"])
    }

    #[track_caller]
    fn mayflow(&self, args: &[&str]) -> String {
        Said::by(&mut self.cluster.command(self.folder.join("mayflow"), args)).ok().stdout.trim().to_owned()
    }

    /// A program that was built with that release's SDK, and published by its command.
    fn program(&self) -> Program {
        Program::Published(
            self.mayflow(&["publish", self.folder.join("mayflow-lab").to_str().unwrap()]).parse().unwrap(),
        )
    }
}

/// `folder` has the earlier release's `mayflow` and `mayflow-lab`.
pub fn run(folder: &Path) {
    for check in [
        jobs_outlive_an_upgrade_and_a_rollback,
        only_a_new_program_has_bzip2_split,
        a_new_kind_of_job_waits_for_new_processes,
    ] {
        let cluster = Cluster::default();
        check(&cluster, &Old { folder: folder.to_owned(), cluster: &cluster });
    }
}

fn jobs_outlive_an_upgrade_and_a_rollback(cluster: &Cluster, old: &Old<'_>) {
    let files: Vec<_> = (0..MAPS).map(|map| format!("{map}\nall\n")).collect();
    let probe = Probe { delay_ms: 400, ..Probe::default() };
    let job = |name| cluster.job(name, probe.clone(), &files).reducers(3).set("mapreduce.job.running.map.limit", 1);
    let old_program = cluster.submit(job("old-program").program(old.program()));
    let new_program = cluster.submit(job("new-program"));
    let paths = ["-input", &cluster.s3("old-program-input"), "-output", &cluster.s3("old-client")];
    let flags =
        ["streaming", "-D", "mapreduce.job.running.map.limit=1", "-mapper", "sh -c 'sleep 0.4; cat'", "-background"];
    let old_client = cluster.client.job(old.mayflow(&[&flags[..], &paths].concat()).parse().unwrap()).unwrap();
    let jobs = [old_program, new_program, old_client];
    let advance = |stage: &str| {
        let before = jobs.each_ref().map(maps_done);
        until(stage, || jobs.iter().zip(before).all(|(job, before)| maps_done(job) >= before + 3));
        assert!(jobs.iter().all(|job| maps_done(job) < MAPS as u32), "a job ended before: {stage}");
        old.mayflow(&["job", "list"]);
        println!("Jobs advance with {stage}");
    };

    let old_leader = old.leader();
    let mut old_worker = old.worker();
    advance("the old coordinator and the old worker");
    let new_leader = cluster.leader(&[]);
    old_leader.says("stepped down");
    advance("the new coordinator and the old worker");
    let _new_worker = cluster.worker(3, &[]);
    advance("the new coordinator and both workers");
    drop(new_leader);
    old_worker.signal(Signal::TERM);
    old_worker.wait();
    advance("the old coordinator and the new worker");
    let _new_leader = cluster.leader(&[]);
    drop(old_leader);
    advance("the new coordinator and the new worker");

    for job in &jobs {
        let counters = job.wait().unwrap().counters;
        assert_eq!(counters.get("Job Counters", "NUM_FAILED_MAPS"), 0);
        assert_eq!(counters.get("Map-Reduce Framework", "MAP_INPUT_RECORDS"), 2 * MAPS as i64);
        assert_says(&old.mayflow(&["job", "history", &job.id().to_string()]), &["SUCCEEDED"]);
    }
    let expected = counted(files.concat().lines());
    for output in ["old-program", "new-program"] {
        assert_eq!(sorted_lines(&cluster.text(&cluster.s3(output))), expected);
    }
    let copied = cluster.text(&cluster.s3("old-client"));
    assert_eq!(counted(copied.lines().map(|line| line.split('\t').next().unwrap())), expected);
    println!("Each job's output is exact, and no attempt failed");
}

fn only_a_new_program_has_bzip2_split(cluster: &Cluster, old: &Old<'_>) {
    let _old_servers = (old.leader(), old.worker());
    let input = cluster.s3("in.bz2");
    let packing = format!("seq 90000 | python3 -c '{BZIP2}' >in.bz2 && $0 fs put in.bz2 {input}");
    cluster.shell(&packing).ok();
    for (name, program, maps) in [("old", old.program(), 1), ("new", Program::Path(built("mayflow-lab")), 3)] {
        let job = Job::new(Probe::default()).program(program).set("mapreduce.job.maps", 3);
        let status = cluster.submit(job.input(&input).output(cluster.s3(name))).wait().unwrap();
        assert_eq!((status.maps.total, status.counters.get("Probe", "LINES")), (maps, 90_000));
    }
    println!("A file of bzip2 is split for a new program, and not for an old one");
}

fn maps_done(job: &RunningJob) -> u32 {
    let status = job.status().unwrap();
    assert!(!matches!(status.state, JobState::Failed | JobState::Killed), "{status:?}");
    status.maps.done
}

fn a_new_kind_of_job_waits_for_new_processes(cluster: &Cluster, old: &Old<'_>) {
    cluster.write(&cluster.s3("in"), "a\n");
    let copy = |name| Job::streaming(Streaming::new().mapper("cat")).input(cluster.s3("in")).output(cluster.s3(name));
    let _old_servers = (old.leader(), old.worker());
    let new = cluster.submit(copy("new").set(REQUESTER_PAYS, true));
    cluster.submit(copy("plain")).wait().unwrap();
    assert!(cluster.list(&cluster.s3(&format!("store/jobs/{}/log", new.id()))).is_empty());
    println!("The old coordinator leaves a job that needs a new one");

    let _new_leader = cluster.leader(&[]);
    let status = eventually("a cause", || new.status().ok().filter(|status| status.diagnostic.is_some()));
    assert_eq!((status.state, status.waiting_for), (JobState::Prep, Some(WaitingFor::Worker)));
    assert_says(&old.mayflow(&["job", "status", &new.id().to_string()]), &["all are older"]);
    cluster.submit(copy("plain-again")).wait().unwrap();
    assert_eq!(new.counters().unwrap().get("Job Counters", "TOTAL_LAUNCHED_MAPS"), 0);
    println!("The new coordinator keeps it from the old worker, and says so");

    let _new_worker = cluster.worker(1, &[]);
    new.wait().unwrap();
    let outdated = cluster.job("outdated", Probe::default(), &["a"]).program(old.program()).set(REQUESTER_PAYS, true);
    assert_says(&cluster.submit(outdated).wait().unwrap_err().to_string(), &["newer mayflow crate"]);
    println!("The new worker runs it, and refuses an old program the same job");
}
