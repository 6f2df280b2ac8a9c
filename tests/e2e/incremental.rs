//! Incremental reruns, on S3 and NATS.

use mayflow_tests::{
    cluster::Cluster,
    process::{Signal, until},
    sandbox::Sandbox,
    text::{assert_says, counted},
};

/// Runs a job on `in`, checks it against `days`, and returns how many of its maps ran and how many were reused.
#[track_caller]
fn rerun(cluster: &Cluster, job: &str, days: &[String]) -> (i64, i64) {
    let output = cluster.s3(&format!("out-{}", fastrand::u64(..)));
    let paths = if job.starts_with("run") { "IN OUT" } else { "-input IN -output OUT" };
    let paths = paths.replace("IN", &cluster.s3("in")).replace("OUT", &output);
    let status = cluster.run(&format!("{job} -D mayflow.incremental=true --json {paths}")).json();
    assert_eq!(cluster.text(&output), counted(days.concat().lines()));
    assert_eq!(status["counters"]["Map-Reduce Framework"]["MAP_INPUT_RECORDS"], days.concat().lines().count());
    let reused = status["counters"]["Job Counters"]["REUSED_MAPS"].as_i64().unwrap();
    (status["maps"]["total"].as_i64().unwrap() - reused, reused)
}

fn write_day(cluster: &Cluster, day: usize, word: &str) -> String {
    let text = format!("{word}\nday{day:02}\n").repeat(5);
    cluster.write(&cluster.s3(&format!("in/{day:02}")), text.clone());
    text
}

#[test]
fn only_what_changed_is_mapped_again_wherever_it_sorts() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    let job = "run wordcount -D mapred.max.split.size=150";
    let mut days = Vec::from_iter([1, 2, 4].map(|day| write_day(&cluster, day, "old")));
    assert_eq!(rerun(&cluster, job, &days), (3, 0));
    for (day, reused) in [(5, 3), (0, 4), (3, 5)] {
        days.push(write_day(&cluster, day, "old"));
        assert_eq!(rerun(&cluster, job, &days), (1, reused));
    }
    days[2] = write_day(&cluster, 4, "new");
    assert_eq!(rerun(&cluster, job, &days), (1, 5));
    cluster.run(&format!("fs rm {}", cluster.s3("in/01"))).ok();
    days.remove(0);
    assert_eq!(rerun(&cluster, job, &days), (0, 5));
    assert_eq!(rerun(&cluster, &format!("{job} -D any.setting=1"), &days).1, 0);
}

#[test]
fn changed_code_and_damaged_entries_are_never_reused() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    let days = Vec::from_iter((0..4).map(|day| write_day(&cluster, day, "word")));
    let job = "streaming -D mapred.map.tasks=1 -D mapred.map.max.attempts=1 -files map -mapper map -reducer aggregate";
    cluster.write("map", "sed 's/.*/LongValueSum:&\t1/'");
    assert_eq!(rerun(&cluster, job, &days), (4, 0));
    assert_eq!(rerun(&cluster, job, &days), (0, 4));

    let cache = |name: &String| cluster.s3(&format!("store/cache/{name}"));
    let (entries, objects): (Vec<_>, Vec<_>) = cluster
        .list(&cluster.s3("store/cache"))
        .iter()
        .filter(|name| !name.ends_with("/planned"))
        .map(cache)
        .partition(|file| file.ends_with(".json"));
    cluster.run(&format!("fs rm {}", objects[0])).ok();
    cluster.write(&objects[1], vec![0; cluster.read(&objects[1]).len()]);
    assert_eq!(rerun(&cluster, job, &days), (2, 2));
    entries.iter().for_each(|entry| cluster.write(entry, "{"));
    assert_eq!(rerun(&cluster, job, &days), (4, 0));

    cluster.write("map", "sed 's/.*/LongValueSum:&\t1/' # changed");
    assert_eq!(rerun(&cluster, job, &days), (4, 0));
}

#[test]
fn a_local_file_replaced_by_one_of_the_same_size_and_date_has_changed() {
    let sandbox = Sandbox::default();
    for word in ["aaa", "bbb"] {
        sandbox
            .shell(&format!(
                "echo {word} > in && touch -d 2020-01-01 in && $0 run wordcount -D mayflow.incremental=true in {word}"
            ))
            .ok();
        assert_eq!(sandbox.text(word), format!("{word}\t1\n"));
    }
}

#[test]
fn a_script_that_is_edited_while_it_runs_leaves_no_entry() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "line\n");
    // The first version's map gives the second's answer, as if an editor had saved the script just before it started.
    let first = "[ -e $0.next ] && mv $0.next $0 && exec sh $0; echo first";
    let second = "echo second";
    let run = |output: &str| {
        let flags = "-D mayflow.incremental=true -D mapred.map.tasks=1 -input in -mapper \"sh $PWD/map\"";
        sandbox.run(&format!("streaming {flags} -output {output}")).ok();
        sandbox.text(output)
    };
    sandbox.write("map", first);
    sandbox.write("map.next", second);
    assert_eq!(run("edited"), "second\t\n");
    sandbox.write("map", first);
    assert_eq!(run("restored"), "first\t\n");
}

#[test]
fn a_sweep_spares_a_fresh_entry_though_it_has_no_output_and_an_older_one_has_expired() {
    let cluster = Cluster::default();
    let servers = cluster.serve(1);
    cluster.write(&cluster.s3("in"), "a");
    let job = format!("streaming -D mayflow.incremental=true -mapper true -input {}", cluster.s3("in"));
    cluster.run(&format!("{job} -output {}", cluster.s3("first"))).ok();
    drop(servers);
    let cache = || cluster.list(&cluster.s3("store/cache"));
    let fresh = cache();
    let object = cache().into_iter().find(|name| name.contains(".attempt_")).unwrap();
    let [name, _, object] = object.split('/').collect::<Vec<_>>()[..] else { panic!("{object}") };
    cluster.write(&cluster.s3(&format!("store/cache/{name}/20200101/{object}")), "");
    cluster.write(&cluster.s3("store/cache/swept-last/20200101/object"), "");
    let _servers = cluster.serve(1);
    until("a sweep", || cluster.list(&cluster.s3("store/cache/swept-last")).is_empty());
    assert_eq!(cache(), fresh);
    assert_says(&cluster.run(&format!("{job} -output {}", cluster.s3("second"))).ok().stderr, &["REUSED_MAPS=1"]);
}

#[test]
fn a_variable_that_the_worker_fills_in_is_part_of_the_key() {
    let sandbox = Sandbox::default();
    let flags = "-D mayflow.incremental=true -D 'mapreduce.map.env=GIVEN=$DAY' -input in";
    sandbox.write("in", "a");
    for day in ["monday", "tuesday"] {
        sandbox.shell(&format!("DAY={day} $0 streaming {flags} -mapper 'printenv GIVEN' -output {day}")).ok();
        assert_eq!(sandbox.text(day), format!("{day}\t\n"));
    }
}

/// Notes each line that it gets, and waits at the last while there is no gate.
const GATED_MAPPER: &str = r#"read -r line; echo "$line" >>"$ROOT/seen"; while [ "$line" = c ] && [ ! -e "$ROOT/gate" ]; do sleep 0.1; done; echo "$line$(cat "$ROOT/suffix")""#;

#[test]
fn a_killed_jobs_maps_are_reused_only_if_it_asks() {
    for (flags, mapped, output) in
        [("", "abcabc", "a2\t\nb2\t\nc2\t\n"), ("-D mayflow.incremental=true", "abcc", "a1\t\nb1\t\nc2\t\n")]
    {
        let mut sandbox = Sandbox::default();
        sandbox.env.insert("ROOT", sandbox.path("").display().to_string());
        ["a", "b", "c"].iter().for_each(|name| sandbox.write(&format!("in/{name}"), format!("{name}\n")));
        [("map.sh", GATED_MAPPER), ("seen", ""), ("suffix", "1")]
            .iter()
            .for_each(|(name, text)| sandbox.write(name, *text));
        let seen = || String::from_utf8(sandbox.read("seen")).unwrap().replace('\n', "");
        let line = format!("streaming --slots 1 -files map.sh -mapper map.sh -input in -output out {flags}");
        let args: Vec<_> = line.split_whitespace().collect();
        let mut first = sandbox.start(&args);
        until("the third map", || seen() == "abc");
        first.signal(Signal::INT);
        first.wait();
        sandbox.write("suffix", "2");
        sandbox.write("gate", "");
        sandbox.mayflow(&args).ok();
        assert_eq!((seen().as_str(), sandbox.text("out").as_str()), (mapped, output), "{flags}");
    }
}
