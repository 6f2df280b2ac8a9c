//! The `mayflow` command on the embedded cluster.

use std::process::Command;

use mayflow_tests::{
    process::{Process, Said, Signal, built, until},
    sandbox::Sandbox,
    text::{counted, random_text, sorted_lines},
};

const TINY_SPLITS: &str = "-Dmapreduce.input.fileinputformat.split.maxsize=";

#[test]
fn word_count_is_exact_through_spills_and_merge_passes() {
    let sandbox = Sandbox::default();
    let text = random_text(1, 60_000);
    sandbox.write("in", text.clone());
    let said = sandbox
        .mayflow(&["run", "wordcount", "-Dio.sort.mb=1", "-Dio.sort.factor=2", "--reducers=3", "in", "out"])
        .ok();
    assert_eq!(sorted_lines(&sandbox.text("out")), counted(text.split_whitespace()));
    assert!(sandbox.parts("out").keys().eq(["part-r-00000", "part-r-00001", "part-r-00002"]));
    assert!(said.stdout.is_empty());
    for counter in
        ["MAP_INPUT_RECORDS=60000\n".to_owned(), format!("MAP_OUTPUT_RECORDS={}\n", text.split_whitespace().count())]
    {
        assert!(said.stderr.contains(&counter), "{}", said.stderr);
    }
    sandbox.assert_tidy();
}

#[test]
fn sort_balances_its_parts_even_when_the_input_is_sorted() {
    let sandbox = Sandbox::default();
    let sorted = sorted_lines(&random_text(2, 30_000));
    sandbox.write("in", sorted.clone());
    sandbox.mayflow(&["run", "sort", "--reducers=4", "in", "out"]).ok();
    assert_eq!(sandbox.text("out"), sorted);
    assert!(sandbox.parts("out").values().all(|part| part.len() > sorted.len() / 6));
}

#[test]
fn grep_takes_hadoops_setting_or_a_flag() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "an ERROR, an ERROR\nWARN\nfine\n");
    sandbox.mayflow(&["run", "grep", "-D", "mapreduce.mapper.regex=[A-Z]+", "in", "a"]).ok();
    sandbox.mayflow(&["run", "grep", "-e", "f.", "in", "b"]).ok();
    assert_eq!([sandbox.text("a"), sandbox.text("b")], ["ERROR\t2\nWARN\t1\n", "fi\t1\n"]);
}

#[test]
fn two_thousand_reducers_need_few_descriptors() {
    let sandbox = Sandbox::default();
    let text = random_text(3, 3_000);
    sandbox.write("in", text.clone());
    sandbox
        .shell("ulimit -n 256; $0 run sort --reducers 2000 -Dmapred.map.tasks=3 -Dmayflow.local.fsync=false in out")
        .ok();
    assert_eq!(sandbox.parts("out").len(), 2000);
    assert_eq!(sandbox.text("out"), sorted_lines(&text));
}

#[test]
fn a_thousand_maps_need_few_descriptors() {
    let sandbox = Sandbox::default();
    let text = random_text(4, 2_000);
    sandbox.write("in", text.clone());
    sandbox.shell("ulimit -n 64; $0 run sort --slots 2 -Dmapred.map.tasks=1000 in out").ok();
    assert_eq!(sandbox.text("out"), sorted_lines(&text));
}

/// The most memory that `mayflow` held, in MiB.
fn peak_mib(sandbox: &Sandbox, args: &str) -> u64 {
    let mut job = sandbox.start(&args.split(' ').collect::<Vec<_>>());
    let mut peak = 0;
    until("the job's end", || job.peak_mib().map(|mib| peak = peak.max(mib)).is_none());
    assert!(job.wait().success() && peak > 0);
    peak
}

#[test]
fn sorting_far_more_than_the_budget_stays_near_it() {
    let sandbox = Sandbox::default();
    let line = |number: u64| format!("{:016x}{}\n", number.wrapping_mul(0x9E37_79B9_7F4A_7C15), "x".repeat(983));
    sandbox.write("in", (0..200_000).map(line).collect::<String>());
    // One map and one reduce, so that a single task sees all 200 MB.
    let peak =
        peak_mib(&sandbox, "run sort --slots 1 --reducers 1 -Dio.sort.mb=16 -Dmapred.min.split.size=1000000000 in out");
    assert!(peak < 16 + 50, "{peak} MiB");
    assert_eq!(sandbox.text("out"), sorted_lines(&String::from_utf8(sandbox.read("in")).unwrap()));
}

#[test]
fn one_key_may_be_larger_than_memory() {
    let sandbox = Sandbox::default();
    sandbox.write("in", format!("{}\n", "k".repeat(999)).repeat(200_000));
    let peak = peak_mib(&sandbox, "run sort --slots 1 -Dio.sort.mb=16 in out");
    assert!(peak < 16 + 50, "{peak} MiB");
    assert!(sandbox.text("out").as_bytes() == sandbox.read("in"));
}

#[test]
fn finished_maps_give_back_the_memory_of_their_combiners() {
    let mut sandbox = Sandbox::default();
    // Enough words for a table of 24 MiB in each map.
    let words: String = (0..140_000).map(|word| format!("{word:x} {word:x}\n")).collect();
    (0..8).for_each(|file| sandbox.write(&format!("in/{file}"), words.clone()));
    let job = "run wordcount --slots 1 --reducers 1 -Dmayflow.input.pack=false -Dmapred.min.split.size=100000000 in";
    let peak = peak_mib(&sandbox, &format!("{job} out"));
    assert_eq!(sandbox.text("out").lines().filter(|line| line.ends_with("\t16")).count(), 140_000);

    // With this, glibc keeps no large block at all.
    sandbox.env.insert("MALLOC_MMAP_THRESHOLD_", "1000000".into());
    let least = peak_mib(&sandbox, &format!("{job} again"));
    assert!(peak < least + 20, "{peak} MiB, where {least} would do");
}

/// Starts a job that has written two parts, and whose third reduce waits for the file `gate`. Also returns its command.
fn start_held_job(sandbox: &Sandbox) -> (Process, Command) {
    sandbox.write("in", random_text(5, 2_000));
    sandbox.write(
        "reduce",
        "while [ $mapred_task_partition = 2 -a -d $AT -a ! -e $AT/gate ]; do touch $AT/held; sleep 0.05; done; cat",
    );
    let args = format!(
        "streaming --slots 1 -input in -output out -mapper cat -files reduce -reducer reduce -numReduceTasks 3 -cmdenv AT={}",
        sandbox.path("").display()
    );
    let args: Vec<_> = args.split(' ').collect();
    let job = sandbox.start(&args);
    until("the last reduce", || sandbox.path("held").exists());
    assert!(sandbox.path("out/_temporary").exists());
    (job, sandbox.command(built("mayflow"), &args))
}

#[test]
fn ctrl_c_kills_the_job_and_leaves_nothing() {
    let sandbox = Sandbox::default();
    let (mut job, _) = start_held_job(&sandbox);
    job.signal(Signal::INT);
    assert_eq!(job.wait().code(), Some(6), "Hadoop's status for an interruption");
    assert!(!sandbox.path("out").exists());
    sandbox.assert_tidy();
    assert_eq!(sandbox.mayflow(&["job", "list", "--json"]).json()[0]["state"], "KILLED");
}

#[test]
fn after_kill_9_the_same_command_works() {
    let sandbox = Sandbox::default();
    let (job, mut again) = start_held_job(&sandbox);
    drop(job);
    sandbox.write("gate", "");
    Said::by(&mut again).ok();
    assert_eq!(sorted_lines(&sandbox.text("out").replace('\t', "")), sorted_lines(&random_text(5, 2_000)));
    sandbox.assert_tidy();
}

#[test]
fn runs_share_a_store_and_only_one_gets_an_output() {
    let sandbox = Sandbox::default();
    let text = random_text(6, 2_000);
    sandbox.write("in", text.clone());
    let splits = format!("{TINY_SPLITS}1000");
    let start = |store, output| sandbox.start(&["run", "wordcount", &splits, "--store", store, "in", output]);
    let mut apart = [start("store", "a"), start("store", "b")];
    // Claims part the first three, and the lock in the output parts them from the last.
    let mut rivals = [start("store", "c"), start("store", "c"), start("store", "c"), start("other-store", "c")];
    assert!(apart.iter_mut().all(|run| run.wait().success()));
    assert_eq!(rivals.iter_mut().map(|run| run.wait().success()).filter(|won| *won).count(), 1);
    for output in ["a", "b", "c"] {
        assert_eq!(sorted_lines(&sandbox.text(output)), counted(text.split_whitespace()));
    }
}

#[test]
fn a_detached_job_is_followed_by_its_id() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "b a b\n");
    let said = sandbox.mayflow(&["run", "wordcount", "--detach", "-Dmapred.job.name=nightly\x1b[2J", "in", "out"]).ok();
    let id = said.stdout.strip_suffix('\n').unwrap();
    sandbox.mayflow(&["job", "wait", id]).ok();
    assert_eq!(sandbox.text("out"), "a\t1\nb\t2\n");
    let status = sandbox.mayflow(&["job", "status", id, "--json"]).json();
    assert_eq!([&status["id"], &status["name"], &status["state"]], [id, "nightly\x1b[2J", "SUCCEEDED"]);
    assert_eq!(status["counters"]["Map-Reduce Framework"]["REDUCE_OUTPUT_RECORDS"], 2);
    assert!(sandbox.mayflow(&["job", "counters", id]).ok().stdout.contains("MAP_OUTPUT_RECORDS=3"));
    for query in [&["job", "list"][..], &["job", "status", id]] {
        assert!(sandbox.mayflow(query).ok().stdout.contains("nightly\\u{1b}[2J"));
    }
    sandbox.mayflow(&["run", "wordcount", "--detach", "in", "out"]).fails_with(&["already exists"]);
}

#[test]
fn local_never_touches_a_clusters_store() {
    let sandbox = Sandbox::default();
    sandbox.write(&sandbox.s3("in"), "a a\n");
    sandbox
        .mayflow(&[
            "run",
            "wordcount",
            "--local",
            "--store",
            &sandbox.s3("store"),
            &sandbox.s3("in"),
            &sandbox.s3("out"),
        ])
        .ok();
    assert_eq!(sandbox.text(&sandbox.s3("out")), "a\t2\n");
    assert!(sandbox.list(&sandbox.s3("store")).is_empty());
}

#[test]
fn fs_copies_to_s3_and_back() {
    let sandbox = Sandbox::default();
    let large = "0123456789abcdef\n".repeat(600_000);
    for (name, content) in [("data/a b%é", "one\n"), ("data/deep/large", &large), ("data/_empty", "")] {
        sandbox.write(name, content);
    }
    let copy = sandbox.s3("copy");
    sandbox.mayflow(&["fs", "put", "data", &copy]).ok();
    sandbox.mayflow(&["fs", "put", "data/a b%é", &copy]).fails_with(&["already exists", "-f"]);
    assert!(sandbox.mayflow(&["fs", "ls", &copy]).ok().stdout.contains(&format!("4  {copy}/a b%é\n")));
    assert_eq!(sandbox.mayflow(&["fs", "cat", &format!("{copy}/a*")]).ok().stdout, "one\n");
    sandbox.mayflow(&["fs", "get", &copy, "back"]).ok();
    sandbox.shell("diff -r data back").ok();
    sandbox.mayflow(&["fs", "rm", &copy]).fails_with(&["-r"]);
    sandbox.mayflow(&["fs", "rm", "-r", &copy]).ok();
    sandbox.mayflow(&["fs", "ls", &copy]).fails_with(&["does not exist"]);
}
