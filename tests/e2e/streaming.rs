//! Hadoop Streaming. `tests/streaming/cases` holds jobs with the output that Hadoop gave for them.

use mayflow::{Job, Streaming};
use mayflow_tests::{
    cluster::Cluster,
    process::{Said, built, is_alive, until},
    sandbox::{Sandbox, project},
};

fn check(sandbox: &Sandbox, args: &[&str]) -> String {
    Said::by(sandbox.command(project("tests/streaming/check"), args).arg("--").arg(built("mayflow")).arg("streaming"))
        .ok()
        .stdout
}

fn with_input(content: impl Into<Vec<u8>>) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("in/a", content);
    sandbox
}

#[test]
fn every_case_gives_hadoops_output() {
    assert_eq!(check(&Sandbox::default(), &[]), "38 passed, 0 failed\n");
}

#[test]
fn cases_give_it_on_a_cluster_too() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    let cases = "aggregate,combiner,counters,input-file-variable,mapper-fails,secondary-sort,side-file-renamed,sequence-file-block";
    assert_eq!(check(&cluster, &["--only", cases]), "8 passed, 0 failed\n");

    cluster.write(&cluster.s3("in/a"), "b\na\n");
    cluster.write(&cluster.s3("tag"), "while read -r line; do echo \"$line $TAG ${MAYFLOW_NATS:-none}\"; done");
    let job = Job::streaming(Streaming::new().mapper("tag").env("TAG", "two words")).file(cluster.s3("tag"));
    cluster.submit(job.input(cluster.s3("in").replace("s3:", "s3a:")).output(cluster.s3("out"))).wait().unwrap();
    assert_eq!(cluster.text(&cluster.s3("out")), "a two words none\t\nb two words none\t\n");
}

#[test]
fn a_failure_shows_the_command_its_status_its_input_and_its_last_words() {
    let said = with_input("a\n")
        .run("streaming -input in -output out -mapper 'sh -c \"echo first >&2; echo last >&2; exit 7\"'");
    assert_eq!(said.code, Some(1));
    said.fails_with(&[
        "the mapper `sh -c",
        "exited with status 7",
        "/in/a",
        "first\nlast",
        "mayflow job replay attempt_",
    ]);
}

#[test]
fn refusals_have_hadoops_exit_codes_and_name_the_way_out() {
    let sandbox = with_input("a\n");
    for (args, code, words) in [
        ("-output out", 1, "--input"),
        ("-input in -output out -io typedbytes", 1, "text"),
        ("-input in -output out -files absent.py", 2, "absent.py does not exist"),
        ("-input in -output out -mapper com.example.Words", 3, "runs no Java classes"),
        ("-input in -output out -partitioner com.example.ByDay", 3, "KeyFieldBasedPartitioner"),
        ("-input in -output out -inputformat com.example.XmlInputFormat", 3, "runs no Java classes"),
        ("-D mayflow.csv.seperator=x -input in -output out", 3, "Did you mean mayflow.csv.separator?"),
        ("-input in -output out -files in/a#../a", 3, "cannot be named"),
        ("-D stream.map.output=typedbytes -input in -output out", 3, "not supported"),
        ("-fs local -input file:$PWD/in -output file:$PWD/in", 4, "exists"),
        ("-input in -output out -mapper absent.py", 1, "Ship it with -files"),
    ] {
        let said = sandbox.run(&format!("streaming {args}"));
        assert_eq!(said.code, Some(code), "{args}: {}", said.stderr);
        said.fails_with(&[words]);
    }
}

#[test]
fn no_order_of_reading_and_writing_deadlocks() {
    let sandbox = with_input(format!("{}\n", "x".repeat(999)).repeat(5000));
    for (name, mapper, bytes) in [
        (
            "floods",
            "sh -c 'yes | head -c 3000000 >&2; yes $(seq -s x 99) | head -n 9000; cat'",
            9000 * 289 + 5000 * 1001,
        ),
        ("hoards", "sort", 5000 * 1001),
        ("quits", "head -n 1", 1001),
    ] {
        sandbox
            .mayflow(&[
                "streaming",
                "-Dmapred.map.tasks=1",
                "-input",
                "in",
                "-output",
                name,
                "-mapper",
                mapper,
                "-reducer",
                "NONE",
            ])
            .ok();
        assert_eq!(sandbox.text(name).len(), bytes, "{name}");
    }
}

#[test]
fn killing_a_job_ends_its_commands() {
    let sandbox = with_input("a\n");
    let script = format!("sh -c 'sleep 300 & echo $! > {0}.new; mv {0}.new {0}; wait'", sandbox.path("id").display());
    let job = sandbox
        .mayflow(&[
            "streaming",
            "-Dmapred.map.tasks=1",
            "-input",
            "in",
            "-output",
            "out",
            "-mapper",
            &script,
            "-background",
        ])
        .ok()
        .stdout;
    until("the command to start", || sandbox.path("id").exists());
    sandbox.mayflow(&["job", "kill", job.trim()]).ok();
    until("the command to end", || !is_alive(String::from_utf8(sandbox.read("id")).unwrap().trim().parse().unwrap()));
}

#[test]
fn archives_and_folders_arrive_unpacked_within_a_size() {
    let sandbox = with_input("x\n");
    sandbox.write("lib/word", "shipped\n");
    sandbox.shell("tar czf lib.tgz lib && python3 -m zipfile -c lib.zip lib").ok();
    let job = "streaming -Dmapred.map.tasks=1 -files lib -archives lib.tgz#t -cacheArchive lib.zip#z -input in -mapper 'cat lib/word t/lib/word z/lib/word'";
    sandbox.run(&format!("{job} -output out")).ok();
    assert_eq!(sandbox.text("out"), "shipped\t\n".repeat(3));
    sandbox
        .run(&format!("{job} -output small -D mayflow.archive.max.bytes=5000"))
        .fails_with(&["more than 5000 bytes", "mayflow.archive.max.bytes"]);
}

#[test]
fn settings_come_from_files_and_then_from_flags() {
    let sandbox = with_input("x\n");
    let property = |name, value, is_final| {
        format!("<property><name>{name}</name><value>{value}</value><final>{is_final}</final></property>")
    };
    let file = |properties: &[String]| format!("<configuration>{}</configuration>", properties.concat());
    sandbox.write(
        "site.xml",
        file(&[
            property("a", "fixed", true),
            property("b", "${a}-${c}", false),
            property("yarn.nodemanager.vmem", "1", false),
        ]),
    );
    sandbox.write(
        "job.xml",
        file(&[
            property("a", "ignored", false),
            property("c", "file", false),
            property("mapred.reduce.tasks", "0", false),
        ]),
    );
    sandbox.run("streaming -conf site.xml -conf job.xml -D c=flag -Dmapred.map.tasks=1 -input in -output out -mapper 'printenv b mapreduce_job_reduces'").ok();
    assert_eq!(sandbox.text("out"), "fixed-flag\t\n0\t\n");
}

#[test]
fn every_aggregator_works_across_maps() {
    let sandbox = with_input(
        "DoubleValueSum:d\t5e6\nLongValueMax:x\t-3\nLongValueMin:n\t4\nStringValueMax:s\ta\nStringValueMin:t\tb\nValueHistogram:h\ta\t3\n",
    );
    sandbox.write("in/b", "DoubleValueSum:d\t5e6\nLongValueMax:x\t-9\nUniqValueCount:u\ta\nUniqValueCount:u\ta\nStringValueMax:s\tb\nValueHistogram:h\tb\n");
    sandbox.run("streaming -input in -output out -mapper cat -reducer aggregate").ok();
    assert_eq!(sandbox.text("out"), "d\t1.0E7\nx\t-3\nn\t4\ns\tb\nt\tb\nu\t1\nh\t2\t1\t3\t3\t2.0\t1.0\n");
}

#[test]
fn a_combiner_may_print_in_any_order() {
    let sandbox = with_input("a\nb\nc\n".repeat(3));
    sandbox.run("streaming -input in -output out -mapper cat -combiner 'sort -r' -reducer 'uniq -c'").ok();
    assert_eq!(sandbox.text("out").split_whitespace().collect::<String>(), "3a3b3c");
}

#[test]
fn the_identity_mapper_sorts_offsets_as_numbers_and_lazy_output_skips_empty_parts() {
    let sandbox = with_input("first\nsecond\nthird\n");
    sandbox.run("streaming -input in -output all -mapper org.apache.hadoop.mapred.lib.IdentityMapper").ok();
    assert_eq!(sandbox.text("all"), "0\tfirst\n6\tsecond\n13\tthird\n");
    sandbox.run("streaming -input in -output lazy -numReduceTasks 10 -lazyOutput").ok();
    assert!(sandbox.parts("lazy").keys().eq(["part-00000", "part-00003", "part-00006"]));
}

#[test]
fn files_left_in_the_task_output_folder_are_committed() {
    let sandbox = with_input("x\n");
    sandbox.run("streaming -input in -output out -mapper cat -reducer 'sh -c \"cat > $mapreduce_task_output_dir/side-$mapred_task_partition\"'").ok();
    assert_eq!(sandbox.parts("out")["side-0"], b"x\t\n");
}

#[test]
fn hadoops_settings_give_each_kind_of_task_its_variables() {
    let mut sandbox = with_input("a\n");
    sandbox.env.extend([("BASE", "/base".into()), ("MAYFLOW_API_TOKEN", "hunter2".into())]);
    sandbox.write("show", "cat; echo \"$1 $A $B $C\"");
    let settings = "-D 'mapreduce.map.env=A=1,2,B=${BASE}:$PWD/lib$MAYFLOW_API_TOKEN,C=lost' -D mapred.child.env=A=3 -D mapreduce.reduce.env.B=4";
    let commands = "-cmdenv C=5 -files show -mapper 'show map' -reducer 'show reduce'";
    sandbox.run(&format!("streaming -D mapred.map.tasks=1 {settings} {commands} -input in -output out")).ok();
    assert_eq!(sandbox.text("out"), "a\t\nmap 1,2 /base:./lib 5\t\nreduce 3 4 5\t\n");
}

#[test]
fn cpu_time_counts_the_commands() {
    let sandbox = with_input("a\n");
    sandbox.write("spin.py", "import time\nwhile time.process_time() < 1: pass");
    let status = sandbox.run("streaming -files spin.py -mapper 'python3 spin.py' -input in -output out --json").json();
    assert!(status["counters"]["Map-Reduce Framework"]["CPU_MILLISECONDS"].as_u64().unwrap() >= 900, "{status}");
}

#[test]
fn each_usual_mistake_gets_one_message_and_one_attempt() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "a");
    sandbox.write("map.py", "import sys\nimport no_such_module\n");
    sandbox.write("bare", "# It has no extension either.\nimport sys\n");
    for (flags, advice) in [
        ("-mapper 'python3 map.py'", "Ship it with `-files map.py`"),
        ("-mapper 'sh -c \"cat | python3 map.py\"' -D mayflow.bad.records.max=9", "Ship it with `-files map.py`"),
        ("-files map.py -mapper map.py", "#!/usr/bin/env python3"),
        ("-files bare -mapper cat -reducer bare", "#!/usr/bin/env python3"),
        ("-files map.py -mapper 'python3 map.py'", "no Python module 'no_such_module'"),
    ] {
        let said = sandbox.run(&format!("streaming -input in -output out --json {flags}"));
        let status: serde_json::Value = serde_json::from_str(&said.stdout).unwrap();
        assert_eq!(
            (said.stderr.matches(advice).count(), status["failures"].as_array().unwrap().len()),
            (1, 1),
            "{said:?}"
        );
        assert!(said.stderr.matches("Traceback").count() <= 1, "{said:?}");
    }
    sandbox.write("modules", "os\nnone\n");
    sandbox.write("map.py", "import sys\nfor name in sys.stdin: __import__(name.strip())");
    sandbox
        .run(
            "streaming -input modules -output kept -files map.py -mapper 'python3 map.py' -D mayflow.bad.records.max=1",
        )
        .ok();
    sandbox.write("map.py", "1 / 0");
    let said = sandbox.run("streaming -input in -output out -files map.py -mapper 'python3 map.py'");
    assert_eq!(said.stderr.matches("Traceback").count(), 1, "{said:?}");

    let said = sandbox.run("streaming -input in -output out -mapper cat -D mapreduce.job.reducers=3").ok();
    assert!(said.stderr.contains("Did you mean mapreduce.job.reduces?"), "{said:?}");
}
