//! Accounts as companies have them: ways to sign in, policies that demand headers, and stores that only look like S3.

use mayflow_tests::{
    cluster::Cluster,
    lambda::Lambda,
    probe::Probe,
    process::until,
    proxy::{Fault, Proxy},
    sandbox::{BUCKET, Sandbox, s3_endpoint},
};
use serde_json::json;

/// The one that the tests' MinIO has.
const KEY: &str = "test-key";

/// Refuses what a policy on encryption and Object Lock would, and the headers where S3 takes none.
fn demand(request: &str, encryption: &str, key: Option<&str>) -> Fault {
    let line = request.lines().next().unwrap();
    let has = |name: &str| request.lines().find_map(|line| line.strip_prefix(&format!("x-amz-{name}: ")));
    let begins_object = (line.starts_with("PUT") && !line.contains("uploadId")) || line.contains("?uploads");
    let asked = (has("server-side-encryption"), has("server-side-encryption-aws-kms-key-id"));
    let is_encrypted = asked == if begins_object { (Some(encryption), key) } else { (None, None) };
    let is_checked = !line.starts_with("PUT") || has("checksum-sha256").is_some();
    if is_encrypted && is_checked { Fault::None } else { Fault::Deny }
}

#[test]
fn the_store_and_an_output_each_get_the_headers_that_their_bucket_demands() {
    let mut cluster = Cluster::default();
    let results = cluster.new_bucket();
    let input = cluster.s3("in");
    cluster.write(&input, "{\"word\": \"b\"}\n");
    cluster.proxy.set(|request| match request.lines().next().unwrap().contains(BUCKET) {
        true => demand(request, "AES256", None),
        false => demand(request, "aws:kms", Some(KEY)),
    });
    cluster.run(&format!("run wordcount {input} s3://{results}/out")).fails_with(&["access denied"]);

    let variables = [("MAYFLOW_STORE_ENCRYPTION", "AES256"), ("MAYFLOW_STORE_CHECKSUMS", "true")];
    cluster.sandbox.env.extend(variables.map(|(name, value)| (name, value.to_owned())));
    let _servers = cluster.serve(1);
    let demanded = format!("-D mayflow.output.kms.key={KEY} -D mayflow.output.checksums=true");
    for (flags, output) in [
        (String::new(), cluster.s3("beside")),
        (demanded.clone(), format!("s3://{results}/out")),
        (format!("{demanded} --mode overwrite"), format!("s3://{results}/out")),
        (format!("{demanded} --local"), format!("s3://{results}/embedded")),
    ] {
        cluster.run(&format!("run wordcount {flags} {input} {output}")).ok();
        assert_eq!(cluster.text(&output), "\"b\"}\t1\n{\"word\":\t1\n");
    }
    let as_delta = "-D mayflow.output.format=delta -D mayflow.output.columns=word,count:int";
    cluster.run(&format!("run wordcount {demanded} {as_delta} {input} s3://{results}/delta")).ok();
    cluster.await_clean_store();

    cluster.write("large", vec![b'x'; 9 << 20]);
    cluster.run(&format!("fs put large {}", cluster.s3("copy"))).ok();
    cluster.run(&format!("fs put large s3://{results}/copy")).fails_with(&["access denied"]);
    cluster.run(&format!("fs put --kms-key {KEY} --checksums large s3://{results}/copy")).ok();
    assert_eq!(cluster.read(&format!("s3://{results}/copy")).len(), 9 << 20);
}

#[test]
fn encryption_that_s3_would_refuse_is_refused_at_once() {
    let cluster = Cluster::default();
    let both = "-D mayflow.output.encryption=AES256 -D mayflow.output.kms.key=key";
    cluster.run(&format!("run wordcount {both} in out")).fails_with(&["AES256 uses no KMS key"]);
    cluster.shell("MAYFLOW_STORE_ENCRYPTION=kms $0 job list").fails_with(&["MAYFLOW_STORE_ENCRYPTION", "aws:kms"]);
}

#[test]
fn every_path_refuses_a_store_that_ignores_a_condition() {
    for header in ["If-None-Match", "If-Match"] {
        let cluster = Cluster::default();
        let input = cluster.s3("in");
        cluster.write(&input, "a\n");
        let job = cluster.submit(cluster.job("waiting", Probe::default(), &["a"]));
        let name = header.to_lowercase();
        cluster.proxy.set(move |request| if request.contains(&name) { Fault::IgnoreCondition } else { Fault::None });
        let words = ["ignores conditional writes", header];
        cluster.run("coordinator --listen 127.0.0.1:0").fails_with(&words);
        for flags in ["", "--local", "--local --mode append"] {
            cluster.run(&format!("run wordcount {flags} {input} {}", cluster.s3("out"))).fails_with(&words);
        }
        assert_eq!(cluster.list(&cluster.s3("out")), [""; 0]);
        assert!(cluster.run("doctor").stdout.contains(words[0]));
        let lambda = Lambda::start(&cluster, 1000, |_| {});
        let _function = lambda.run(&cluster, "jobtracker", &[]);
        until("the job to be told", || job.status().unwrap().diagnostic.is_some_and(|cause| cause.contains(words[0])));
    }
}

#[test]
fn a_profile_of_aws_login_signs_requests() {
    const SESSION: &str = "arn:aws:iam::000000000000:user/ada";
    let mut sandbox = Sandbox::default();
    let proxy = Proxy::start(&s3_endpoint());
    let (sender, requests) = std::sync::mpsc::channel();
    proxy.set(move |request| {
        sender.send(request.to_owned()).unwrap();
        Fault::Deny
    });
    let keys = json!({
        "accessKeyId": "LOGGEDIN", "secretAccessKey": "secret", "sessionToken": "token",
        "accountId": "000000000000", "expiresAt": "2999-01-01T00:00:00Z",
    });
    let token =
        json!({"accessToken": keys, "tokenType": "aws_sigv4", "refreshToken": "r", "clientId": "c", "dpopKey": "k"});
    let name = sandbox.python(&format!("import hashlib; print(hashlib.sha256(b'{SESSION}').hexdigest())"));
    sandbox.write(&format!("logins/{name}.json"), token.to_string());
    sandbox.write("config", format!("[default]\nlogin_session = {SESSION}\nregion = us-east-1\n"));
    sandbox.env.extend([
        ("AWS_CONFIG_FILE", "config".to_owned()),
        ("AWS_LOGIN_CACHE_DIRECTORY", "logins".to_owned()),
        ("AWS_ENDPOINT_URL", proxy.endpoint()),
        ("MAYFLOW_S3_ENDPOINT", proxy.endpoint()),
    ]);
    sandbox.shell("env -u AWS_ACCESS_KEY_ID -u AWS_SECRET_ACCESS_KEY $0 fs ls s3://bucket").fails_with(&["denied"]);
    assert!(requests.recv().unwrap().contains("Credential=LOGGEDIN/"));
}

#[test]
fn a_secret_is_asked_for_in_its_own_region_and_silence_there_is_not_blamed_on_the_store() {
    let mut sandbox = Sandbox::default();
    let proxy = Proxy::start(&s3_endpoint());
    let (sender, requests) = std::sync::mpsc::channel();
    proxy.set(move |request| {
        sender.send(request.to_owned()).unwrap();
        Fault::CutBefore
    });
    sandbox.env.insert("AWS_ENDPOINT_URL", proxy.endpoint());
    sandbox.write("in", "a\n");
    let flags =
        "-D mapreduce.map.maxattempts=1 -D mayflow.secrets=WORD=arn:aws:ssm:eu-west-3:000000000000:parameter/word";
    sandbox.refuses(&format!("{flags} -input in"), &["ssm in eu-west-3 does not answer", "an endpoint"]);
    assert!(requests.recv().unwrap().contains("/eu-west-3/ssm/aws4_request"));
}
