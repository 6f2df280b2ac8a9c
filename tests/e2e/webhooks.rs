//! Calls to a receiver that the test runs.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, header::LOCATION},
    routing::post,
};
use mayflow::{Job, Pipeline, Streaming};
use mayflow_protocol::lock;
use mayflow_tests::{
    cluster::Cluster,
    http::Site,
    probe::Probe,
    process::{Said, eventually, until},
    sandbox::Sandbox,
    text::assert_says,
};
use serde_json::{Value, json};

const KEY: &str = "the key that signs";

struct Receiver {
    host: String,
    answer: Arc<Mutex<StatusCode>>,
    /// Each signature and body.
    calls: Arc<Mutex<Vec<(String, String)>>>,
}

impl Receiver {
    fn start(sandbox: &Sandbox) -> Self {
        let listener = sandbox.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let receiver = Self { host, answer: Arc::default(), calls: Arc::default() };
        let (answer, calls) = (receiver.answer.clone(), receiver.calls.clone());
        let take = move |headers: HeaderMap, body: String| async move {
            let status = *lock(&answer);
            lock(&calls).push((headers["mayflow-signature"].to_str().unwrap().to_owned(), body));
            (status, [(LOCATION, "/elsewhere")])
        };
        let routes = Router::new().route("/hook/s3cret", post(take)).fallback(async || StatusCode::OK);
        sandbox.runtime.spawn(axum::serve(listener, routes).into_future());
        receiver
    }

    fn allowed_in(sandbox: &mut Sandbox) -> Self {
        let receiver = Self::start(sandbox);
        sandbox.write("key", format!("{KEY}\n"));
        let key = sandbox.path("key").display().to_string();
        let host = receiver.host.clone();
        sandbox.env.extend([
            ("MAYFLOW_WEBHOOK_HOSTS", host),
            ("MAYFLOW_WEBHOOK_SECRET", key),
            ("no_proxy", "*".into()),
        ]);
        receiver
    }

    fn url(&self) -> String {
        format!("http://{}/hook/s3cret", self.host)
    }

    fn await_call(&self, sandbox: &Sandbox) -> Value {
        let (signature, body) = eventually("a call", || lock(&self.calls).pop());
        let sign =
            "import hmac, sys; print('sha256=' + hmac.new(*map(str.encode, sys.argv[1:]), 'sha256').hexdigest())";
        assert_eq!(Said::by(&mut sandbox.command("python3", &["-c", sign, KEY, &body])).ok().stdout.trim(), signature);
        serde_json::from_str(&body).unwrap()
    }
}

#[test]
fn a_call_is_repeated_through_a_failover_until_it_arrives() {
    let mut cluster = Cluster::default();
    let receiver = Receiver::allowed_in(&mut cluster.sandbox);
    // A redirect is not followed, and so is a failure.
    *lock(&receiver.answer) = StatusCode::TEMPORARY_REDIRECT;
    let [leader, _worker] = cluster.serve(1);
    let job = cluster.submit(cluster.job("out", Probe::default(), &["a\n"]).set("mayflow.webhook", receiver.url()));
    job.wait().unwrap();
    leader.says("cannot call the webhook");
    let page = Site::of(&leader).get(&format!("/jobs/{}", job.id()));
    assert!(page.contains(&receiver.host) && !(page + &leader.log()).contains("s3cret"));
    drop(leader);
    lock(&receiver.calls).clear();
    *lock(&receiver.answer) = StatusCode::NO_CONTENT;

    let _leader = cluster.leader(&[]);
    let call = receiver.await_call(&cluster);
    assert_eq!(json!([call["event"], call["id"], call["state"]]), json!(["job.ended", job.id(), "SUCCEEDED"]));
    assert_eq!(call["job"]["output"], cluster.s3("out"));
    cluster.await_clean_store();
}

#[test]
fn a_job_that_is_killed_before_any_jobtracker_sees_it_is_told_of_too() {
    let mut cluster = Cluster::default();
    let receiver = Receiver::allowed_in(&mut cluster.sandbox);
    cluster
        .submit(cluster.job("out", Probe::default(), &["a\n"]).set("mayflow.webhook", receiver.url()))
        .kill()
        .unwrap();
    let _leader = cluster.leader(&[]);
    assert_eq!(receiver.await_call(&cluster)["state"], "KILLED");
}

#[test]
fn only_an_allowed_host_is_called() {
    let mut sandbox = Sandbox::default();
    let allowed = Receiver::allowed_in(&mut sandbox);
    let other = Receiver::start(&sandbox);
    sandbox.write("in", "a");
    let run = |sandbox: &Sandbox, url: &str| {
        sandbox.run(&format!("run wordcount --mode overwrite -D mayflow.webhook={url} in out"))
    };
    assert_says(&run(&sandbox, &other.url()).ok().stderr, &["Warning", "MAYFLOW_WEBHOOK_HOSTS lacks", &other.host]);
    run(&sandbox, &allowed.url()).ok();
    assert_eq!([&allowed, &other].map(|receiver| lock(&receiver.calls).len()), [1, 0]);

    // A call that has failed outlasts a cluster that may not make it.
    *lock(&allowed.answer) = StatusCode::INTERNAL_SERVER_ERROR;
    sandbox.run(&format!("streaming -D mayflow.webhook={} -input in -output env -mapper env", allowed.url())).ok();
    assert!(!sandbox.text("env").contains("s3cret"));
    sandbox.shell("MAYFLOW_WEBHOOK_HOSTS= $0 run sort in sorted").ok();
    lock(&allowed.calls).clear();
    *lock(&allowed.answer) = StatusCode::OK;
    sandbox.run("run sort in sorted-again").ok();
    assert_eq!(allowed.await_call(&sandbox)["job"]["name"], "streaming");

    run(&sandbox, &allowed.url().replace("//", "//user:password@")).fails_with(&["no user or password"]);
    sandbox.env.remove("MAYFLOW_WEBHOOK_SECRET");
    run(&sandbox, &allowed.url()).fails_with(&["needs MAYFLOW_WEBHOOK_SECRET"]);
}

#[test]
fn a_pipeline_is_told_of_once_its_last_step_has_ended() {
    let mut cluster = Cluster::default();
    let receiver = Receiver::allowed_in(&mut cluster.sandbox);
    let [leader, _worker] = cluster.serve(2);
    cluster.write(&cluster.s3("in"), "a\n");
    let job = |mapper| Job::streaming(Streaming::new().mapper(mapper)).set("mapred.map.max.attempts", 1);
    let pipeline = Pipeline::new("nightly")
        .webhook(receiver.url())
        .step("slow", cluster.job("slow", cluster.probe(), &["wait\n"]))
        .step("broken", job("false").input(cluster.s3("in")))
        .step_after("last", ["broken"], job("cat").output(cluster.s3("out")));
    let running = cluster.client.submit_pipeline(pipeline).unwrap();
    let (_, last) = running.steps().last().unwrap();
    until("the last step to be skipped", || last.status().unwrap().state.is_finished());
    drop(leader);
    let _leader = cluster.leader(&[]);
    assert!(lock(&receiver.calls).is_empty());

    cluster.open_gate();
    let call = receiver.await_call(&cluster);
    let states: Vec<_> = call["pipeline"]["steps"].as_array().unwrap().iter().map(|step| &step["state"]).collect();
    assert_eq!(states, ["SUCCEEDED", "FAILED", "SKIPPED"]);
    assert_eq!([&call["state"], &call["pipeline"]["id"]], ["FAILED", running.id()]);
}
