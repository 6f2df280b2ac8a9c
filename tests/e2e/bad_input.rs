//! Each mistake gets a message with its cause and the next step, and leaves no output.

use std::os::unix::fs::FileExt;

use mayflow_tests::{sandbox::Sandbox, text::random_text};

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("in", "a\n");
    sandbox
}

#[test]
fn mistakes_in_a_command_are_named() {
    let sandbox = sandbox();
    let missing = sandbox.s3("missing");
    let taken = sandbox.s3("taken");
    sandbox.write("taken/old", "");
    sandbox.write(&format!("{taken}/old"), "");
    let cases: [(&[&str], &[&str]); 13] = [
        (&["missing", "out"], &["/missing does not exist", "Check its name"]),
        (&[&missing, "out"], &["/missing does not exist"]),
        (&["*.log", "out"], &["matches no files"]),
        (&["in", "taken"], &["already exists", "mayflow fs rm -r"]),
        (&["in", &taken], &["already exists"]),
        (&["in", "in"], &["already exists"]),
        (&["in"], &["an input and an output"]),
        (&["s3://no-such-bucket/in", "out"], &["bucket does not exist"]),
        (&["in", "s3://no-such-bucket/out"], &["bucket does not exist"]),
        (&["hdfs://in", "out"], &["hdfs:// is not supported"]),
        (&["-Dmayflow.input.pak=true", "in", "out"], &["Did you mean mayflow.input.pack?"]),
        (&["--reducers=100001", "in", "out"], &["from 0 to 100000"]),
        (&["-Dnovalue", "in", "out"], &["NAME=VALUE"]),
    ];
    for (args, words) in cases {
        sandbox.mayflow(&[&["run", "wordcount"], args].concat()).fails_with(words);
        assert!(!sandbox.path("out").exists());
    }
    assert_eq!(sandbox.read("in"), b"a\n");
    sandbox.mayflow(&["job", "status", "job_202601010000_0001"]).fails_with(&["there is no job_202601010000_0001"]);
    sandbox.mayflow(&["job", "kill", "7"]).fails_with(&["job_202601021530_0007"]);
    sandbox.mayflow(&["worker"]).fails_with(&["MAYFLOW_NATS"]);
}

#[test]
fn bad_credentials_and_endpoints_are_named() {
    let sandbox = sandbox();
    let run =
        |environment: &str| sandbox.shell(&format!("env {environment} $0 run wordcount in {}", sandbox.s3("out")));
    run("-u AWS_ACCESS_KEY_ID -u AWS_SECRET_ACCESS_KEY").fails_with(&["no AWS credentials", "AWS_PROFILE"]);
    run("MAYFLOW_S3_ENDPOINT=localhost:9000").fails_with(&["must be a URL"]);
    // Bound and never listening, so that the port is ours and refuses.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    run(&format!("MAYFLOW_S3_ENDPOINT=http://{}", closed.local_addr().unwrap())).fails_with(&["Check the endpoint"]);
}

#[test]
fn a_full_disk_fails_the_job_wherever_it_fills() {
    let sandbox = sandbox();
    sandbox.write("in", random_text(1, 60_000));
    for (command, output) in [
        ("$0 run sort in", "small/out"),
        ("$0 run sort --store small/store in", "out"),
        ("TMPDIR=small $0 run sort -Dio.sort.mb=1 in", "out"),
    ] {
        // The small disk exists only in a private mount namespace.
        let script = format!(
            "mount -t tmpfs -o size=512k none small && {command} {output}; status=$?; ls -d {output} && exit 0; exit $status"
        );
        sandbox.shell(&format!("mkdir -p small; unshare -rm bash -c '{script}' $0")).fails_with(&["The disk is full"]);
    }
}

#[test]
fn a_parquet_footer_past_the_limit_is_not_called_damaged() {
    let sandbox = sandbox();
    let footer_bytes: u32 = 300 << 20;
    let file = std::fs::File::create(sandbox.path("big.parquet")).unwrap();
    file.write_all_at(b"PAR1", 0).unwrap();
    file.write_all_at(&[&footer_bytes.to_le_bytes()[..], b"PAR1"].concat(), u64::from(footer_bytes) + 4).unwrap();
    let said = sandbox.run("run grep -e a -D mayflow.input.format=parquet big.parquet out");
    assert!(!said.stderr.contains("damaged"), "{}", said.stderr);
    said.fails_with(&["footer", "limit of 256 MiB"]);
}

#[test]
fn a_misspelt_format_is_refused_even_if_only_the_program_has_the_code() {
    let cluster = mayflow_tests::cluster::Cluster::default();
    for setting in ["mayflow.input.format", "mayflow.output.format"] {
        let job = mayflow::Job::named("wordcount").program(mayflow::Program::BuiltIn);
        let job = job.input(cluster.s3("in")).output(cluster.s3("out")).set(setting, "cvs");
        let refusal = cluster.client.submit(job).unwrap_err().to_string();
        assert!(refusal.starts_with(&format!("{setting} cannot be \"cvs\": it must be one of text, ")), "{refusal}");
    }
}
