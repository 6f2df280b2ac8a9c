//! Buckets as they really are: in other regions, public, requester-pays, and full of markers.

use mayflow_tests::{
    cluster::Cluster,
    proxy::Fault,
    sandbox::{BUCKET, Sandbox},
};

#[test]
fn inputs_and_outputs_may_be_in_other_regions_than_the_store() {
    let cluster = Cluster::default();
    let buckets =
        [(cluster.new_bucket(), "eu-west-3"), (cluster.new_bucket(), "ap-south-1"), (BUCKET.to_owned(), "us-east-1")];
    let input = format!("s3://{}/in", buckets[0].0);
    let output = format!("s3://{}/out", buckets[1].0);
    cluster.write(&input, "b a b\n");
    cluster.proxy.set(move |request| {
        let path = request.split(' ').nth(1).unwrap();
        let (_, region) = buckets.iter().find(|(bucket, _)| path[1..].starts_with(bucket)).unwrap();
        if request.contains(&format!("/{region}/s3/aws4_request")) { Fault::None } else { Fault::Moved(region) }
    });
    let _servers = cluster.serve(1);
    cluster.mayflow(&["run", "wordcount", &input, &output]).ok();
    assert_eq!(cluster.text(&output), "a\t1\nb\t2\n");
}

#[test]
fn a_public_bucket_is_read_with_no_credentials_or_with_ones_that_it_refuses() {
    let sandbox = Sandbox::default();
    let [public, private] = [(); 2].map(|()| sandbox.new_bucket());
    sandbox.make_public(&public);
    for bucket in [&public, &private] {
        sandbox.write(&format!("s3://{bucket}/logs/a"), "b a b\n");
    }
    for (keys, output, refusal) in [
        ("-u AWS_ACCESS_KEY_ID -u AWS_SECRET_ACCESS_KEY", "none", "no AWS credentials"),
        ("AWS_ACCESS_KEY_ID=stranger", "stranger", "access denied"),
    ] {
        let run = |arguments: String| sandbox.shell(&format!("env {keys} $0 {arguments}"));
        run(format!("run wordcount s3://{public}/logs {output}")).ok();
        assert_eq!(sandbox.text(output), "a\t1\nb\t2\n");
        run(format!("run wordcount s3://{private}/logs out")).fails_with(&[refusal]);
        run(format!("fs put {output} s3://{public}/copy")).fails_with(&[refusal]);
    }
}

#[test]
fn a_requester_pays_bucket_is_read_only_by_a_job_that_agrees_to_pay() {
    let cluster = Cluster::default();
    let bucket = cluster.new_bucket();
    let input = format!("s3://{bucket}/logs");
    cluster.write(&format!("{input}/a"), "b a b\n");
    cluster.proxy.set(move |request| {
        let is_billed = request.lines().next().unwrap().contains(&bucket);
        // S3 takes the header only if it is signed.
        let agrees = request.contains("x-amz-request-payer: requester") && request.contains(";x-amz-request-payer");
        if is_billed && !agrees { Fault::Deny } else { Fault::None }
    });
    let _servers = cluster.serve(1);
    for (flags, output) in [("", cluster.s3("out")), ("--local", "out".to_owned())] {
        cluster.run(&format!("run wordcount {flags} {input} {output}")).fails_with(&["mayflow.s3.requester.pays=true"]);
        cluster.run(&format!("run wordcount {flags} -D fs.s3a.requester.pays.enabled=true {input} {output}")).ok();
        assert_eq!(cluster.text(&output), "a\t1\nb\t2\n");
    }
    assert_eq!(cluster.run(&format!("fs cat --requester-pays {input}")).ok().stdout, "b a b\n");
    cluster.await_clean_store();
}

#[test]
fn rm_takes_a_folder_with_all_its_markers_and_nothing_beside_it() {
    let sandbox = Sandbox::default();
    let prefix = sandbox.locate(&sandbox.s3("")).as_s3().unwrap().1.to_owned();
    for marker in ["out/", "out/a/", "out/a/b%20c/", "empty/", "outer/"] {
        sandbox.curl("PUT", &format!("/{prefix}/{marker}"));
    }
    sandbox.write(&sandbox.s3("out/a/file"), "");
    sandbox.run(&format!("fs rm -r {} {}", sandbox.s3("out"), sandbox.s3("empty"))).ok();
    let listing = sandbox.curl("GET", &format!("?list-type=2&prefix={prefix}%2F"));
    assert_eq!(listing.matches("<Key>").count(), 1, "{listing}");
    assert!(listing.contains("outer/</Key>"), "{listing}");
    sandbox.write("in", "a\n");
    sandbox.run(&format!("run wordcount in {}", sandbox.s3("out"))).ok();
}

#[test]
fn get_fails_if_the_disk_takes_two_folders_for_one() {
    let sandbox = Sandbox::default();
    ["US", "us"].iter().for_each(|name| sandbox.write(&sandbox.s3(&format!("table/{name}/{name}.txt")), *name));
    sandbox.run(&format!("fs get {} apart", sandbox.s3("table"))).ok();
    sandbox.shell("mkdir -p merged/table/US && ln -s US merged/table/us").ok();
    sandbox.run(&format!("fs get {} merged", sandbox.s3("table"))).fails_with(&["for one name"]);
}

#[test]
fn put_copies_every_name() {
    let sandbox = Sandbox::default();
    let names = [".hidden", ".tmp", ".tmpAb12Cd", ".tmpdir/a", "_x/.tmp.log"];
    names.iter().for_each(|name| sandbox.write(&format!("folder/{name}"), *name));
    sandbox.run(&format!("fs put folder {}", sandbox.s3("copy"))).ok();
    assert_eq!(sandbox.list(&sandbox.s3("copy")), names);
}

#[test]
fn a_key_that_reads_as_an_error_is_written_and_deleted_at_the_first_try() {
    let cluster = Cluster::default();
    let (sender, requests) = std::sync::mpsc::channel();
    cluster.proxy.set(move |request| {
        sender.send(request.to_owned()).unwrap();
        Fault::None
    });
    cluster.write("in", "a\n");
    let output = cluster.s3("type=InternalError/SlowDown");
    cluster.run(&format!("run wordcount --local in {output}")).ok();
    assert_eq!(cluster.text(&output), "a\t1\n");
    cluster.run(&format!("fs rm -r {output}")).ok();
    assert!(cluster.list(&output).is_empty());
    assert_eq!(
        requests.try_iter().filter(|request| request.starts_with("POST") && request.contains("uploadId=")).count(),
        1
    );
}

#[test]
fn names_that_s3_cannot_have_are_refused() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "a\n");
    let long = sandbox.s3(&"k".repeat(70_000));
    for arguments in [
        &["run", "wordcount", &long, "out"][..],
        &["run", "wordcount", "in", &long],
        &["fs", "put", "in", &long],
        &["fs", "cat", &long],
        &["fs", "rm", "-r", &long],
        &["job", "list", "--store", &long],
    ] {
        let said = sandbox.mayflow(arguments);
        assert!(said.stderr.len() < 2000);
        said.fails_with(&["S3 allows 1024"]);
    }
    sandbox.mayflow(&["fs", "ls", &format!("s3://{}", "b".repeat(70_000))]).fails_with(&["bucket's name"]);
    sandbox.run("fs ls s3://logs--use1-az4--x-s3/a").fails_with(&["S3 Express"]);
    sandbox.run("fs ls s3://b --s3-endpoint http://127.0.0.1:port").fails_with(&["must be a URL"]);

    // A pattern is no key, and may be longer.
    sandbox.write(&sandbox.s3("days/7"), "a\n");
    let days: Vec<_> = (0..400).map(|day| day.to_string()).collect();
    sandbox.mayflow(&["run", "wordcount", &sandbox.s3(&format!("days/{{{}}}", days.join(","))), "out"]).ok();
}
