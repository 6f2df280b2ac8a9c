//! The HTTP API against its own document, and the guard before it.

use std::{cell::RefCell, collections::BTreeSet};

use mayflow_tests::{
    cluster::Cluster,
    http::{Answer, Site, TOKEN},
    process::{Said, built, until},
    sandbox::Sandbox,
};
use serde_json::{Value, json};

/// Whether `value` fits `schema`, and has no field that the schema leaves out.
fn fits(value: &Value, schema: &Value, document: &Value) -> bool {
    if let Some(reference) = schema["$ref"].as_str() {
        return fits(value, document.pointer(&reference[1..]).expect(reference), document);
    }
    if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
        return choices.iter().any(|choice| fits(value, choice, document));
    }
    let allows = |kind: &str| {
        schema["type"] == kind || schema["type"].as_array().is_some_and(|kinds| kinds.contains(&json!(kind)))
    };
    match value {
        Value::Null => allows("null"),
        Value::Bool(_) => allows("boolean"),
        Value::Number(number) => allows("number") || (allows("integer") && !number.is_f64()),
        Value::String(_) => allows("string") && schema["enum"].as_array().is_none_or(|names| names.contains(value)),
        Value::Array(items) => allows("array") && items.iter().all(|item| fits(item, &schema["items"], document)),
        Value::Object(fields) => {
            let field = |name: &String| schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            let mut required = schema["required"].as_array().into_iter().flatten();
            required.all(|name| fields.contains_key(name.as_str().unwrap()))
                && fields.iter().all(|(name, value)| fits(value, field(name), document))
        }
    }
}

#[test]
fn every_operation_answers_as_the_document_says() {
    let mut cluster = Cluster::default();
    cluster.sandbox.env.insert("MAYFLOW_API_TOKEN", TOKEN.into());
    let _leader = cluster.leader(&[]);
    let standby = cluster.coordinator(&[]);
    let site = Site::of(&standby);
    let called = RefCell::new(BTreeSet::new());
    let document = site.call("/api/v1/openapi.json", &[]).json();
    let check = |method: &str, template: &str, answer: Answer, status: u16| {
        let responses = &document["paths"][format!("/api/v1{template}")][method]["responses"];
        let schema = &responses.get(status.to_string()).unwrap_or(&responses["default"])["content"]["application/json"]
            ["schema"];
        assert!(
            answer.status == status && fits(&answer.json(), schema, &document),
            "{method} {template}: {} {}",
            answer.status,
            answer.body
        );
        called.borrow_mut().insert(format!("{method} /api/v1{template}"));
        answer.json()
    };
    let post = |template: &str, id: &str, body: Value, status| {
        check("post", template, site.post(&format!("/api/v1{}", template.replace("{id}", id)), &body), status)
    };
    let get =
        |template: &str, path: &str, status| check("get", template, site.call(&format!("/api/v1{path}"), &[]), status);

    cluster.write(&cluster.s3("in"), "b a b\n");
    let streaming = json!({"mapper": "tee /dev/stderr", "inputs": [cluster.s3("in")], "output": cluster.s3("out"), "idempotency_key": "once"});
    let id = post("/jobs", "", streaming.clone(), 201)["id"].as_str().unwrap().to_owned();
    assert_eq!(post("/jobs", "", streaming, 201)["id"], id);
    assert_eq!(post("/jobs/{id}/priority", &id, json!({"priority": "HIGH"}), 200)["priority"], "HIGH");
    let built_in = |name| json!({"job": name, "inputs": [cluster.s3("in")], "output": cluster.s3("counts")});
    let doomed = post("/jobs", "", built_in("wordcount"), 201)["id"].as_str().unwrap().to_owned();
    post("/jobs", "", built_in("wordcount"), 409);
    post("/jobs", "", built_in("no-such-job"), 400);
    for name in ["a\0b".to_owned(), "a\nb".to_owned(), "x".repeat(300), "x/".repeat(3000)] {
        let local = cluster.sandbox.path(&name).display().to_string();
        for output in [cluster.s3(&name), local].into_iter().filter(|it| it.starts_with("s3") || !it.contains('\n')) {
            post("/jobs", "", json!({"job": "wordcount", "inputs": [cluster.s3("in")], "output": output}), 400);
        }
    }
    post("/jobs", "", json!({"maper": "cat"}), 422);
    post("/jobs/{id}/kill", &doomed, json!({}), 200);
    let _worker = cluster.worker(1, &[]);
    until("those jobs and the refused one to end", || {
        get("/jobs", "/jobs?finished=true", 200)["jobs"].as_array().unwrap().len() == 3
    });

    let first = get("/jobs", "/jobs?limit=2", 200);
    assert_eq!(
        [
            &first["jobs"][0]["state"],
            &get("/jobs", &format!("/jobs?before={}", first["next"].as_str().unwrap()), 200)["jobs"][0]["id"]
        ],
        ["KILLED", &id]
    );
    assert_eq!(get("/jobs", "/jobs?search=WordC", 200)["jobs"].as_array().unwrap().len(), 2);
    assert_eq!(get("/jobs/{id}", &format!("/jobs/{id}"), 200)["state"], "SUCCEEDED");
    assert_eq!(
        get("/jobs/{id}/counters", &format!("/jobs/{id}/counters"), 200)["Map-Reduce Framework"]["MAP_INPUT_RECORDS"],
        1
    );
    assert_eq!(get("/jobs/{id}/history", &format!("/jobs/{id}/history"), 200)["skew"]["total_records"], 1);
    let task = get("/jobs/{id}/tasks", &format!("/jobs/{id}/tasks?kind=reduce"), 200)["tasks"][0].take();
    assert_eq!(
        get("/jobs/{id}/tasks/{task}", &format!("/jobs/{id}/tasks/{}", task["id"].as_str().unwrap()), 200),
        task
    );
    let attempt = get("/jobs/{id}/logs", &format!("/jobs/{id}/logs"), 200)[0]["attempt"].take();
    let log = format!("/jobs/{id}/logs/{}/stderr?offset=2", attempt.as_str().unwrap());
    assert_eq!(
        get("/jobs/{id}/logs/{attempt}/{stream}", &log, 200),
        json!({"offset": 2, "next_offset": 6, "text": "a b\n"})
    );
    until("the worker to be listed", || get("/trackers", "/trackers", 200)[0]["slots"] == 1);
    assert_eq!(get("/cluster", "/cluster", 200)["slots"], 1);
    get("/jobs/{id}", "/jobs/job_202601010000_0001", 404);
    get("/jobs/{id}", "/jobs/..%2F..%2Fx", 400);
    get("/jobs/{id}/tasks", &format!("/jobs/{id}/tasks?kind=maps"), 400);
    get("/jobs/{id}/logs/{attempt}/{stream}", &log.replace("_m_0", "_m_9"), 404);
    get("/pipelines/{id}", "/pipelines/pipeline_0", 404);

    let paths = document["paths"].as_object().unwrap().iter();
    let documented =
        paths.flat_map(|(path, item)| item.as_object().unwrap().keys().map(move |method| format!("{method} {path}")));
    assert_eq!(called.take(), documented.collect());
}

#[test]
fn changes_need_the_token_and_no_other_site_gets_in() {
    let mut sandbox = Sandbox::default();
    let without = sandbox.start(&["ui", "--listen", "127.0.0.1:0"]);
    sandbox.env.insert("MAYFLOW_API_TOKEN", TOKEN.into());
    let with = sandbox.start(&["ui", "--listen", "127.0.0.1:0"]);
    let site = Site::of(&with);
    let kill = "/jobs/job_202601010000_0001/kill";
    assert_eq!(Site::of(&without).post(kill, &json!({})).status, 401);
    sandbox.write("large", vec![b' '; 2 << 20]);
    let password = format!("anyone:{TOKEN}");
    let own = format!("Origin: {}", site.0);
    let large = format!("@{}", sandbox.path("large").display());
    for (path, args, status) in [
        ("/api/v1/jobs", &[][..], 200),
        ("/api/v1/jobs", &["-H", "Host: rebound.example"], 403),
        ("/api/v1/jobs", &["-H", "Host: localhost.rebound.example"], 403),
        ("/api/v1/jobs", &["-H", "Origin: http://other.example"], 403),
        ("/api/v1/jobs", &["--json", "{}"], 401),
        ("/api/v1/jobs", &["--json", "{}", "--oauth2-bearer", "wrong"], 401),
        ("/api/v1/jobs", &["--json", &large, "--oauth2-bearer", TOKEN], 413),
        (kill, &["-d", ""], 401),
        (kill, &["-d", "", "-u", &password, "-H", "Origin: null"], 403),
        (kill, &["-d", "", "-u", &password, "-H", "Sec-Fetch-Site: cross-site"], 403),
        (kill, &["-d", "", "-u", &password, "-H", &own], 404),
    ] {
        assert_eq!(site.call(path, args).status, status, "{path} {args:?}");
    }
    assert!(!with.log().contains(TOKEN));
}

#[test]
fn a_named_token_reads_or_changes_and_its_jobs_bear_its_name() {
    let mut sandbox = Sandbox::default();
    sandbox.env.insert("MAYFLOW_API_TOKENS", format!("ada:change:{TOKEN}, board:read:looks"));
    sandbox.write("in", "a");
    let server = sandbox.start(&["ui", "--listen", "127.0.0.1:0"]);
    let site = Site::of(&server);
    let settings = json!({"mapreduce.job.user.name": "bob", "database": "postgres://app:p@ss/word@db/main"});
    let job = json!({"job": "wordcount", "inputs": [sandbox.path("in")], "output": sandbox.path("out"), "settings": settings});
    for (token, words) in [("looks", "may only read"), ("guess", "is wrong")] {
        let answer = site.call("/api/v1/jobs", &["--oauth2-bearer", token, "--json", &job.to_string()]);
        assert!(answer.status == 401 && answer.body.contains(words), "{}", answer.body);
    }
    let status = site.post("/api/v1/jobs", &job).json();
    assert_eq!(status["user"], "ada");
    let page = site.get(&format!("/jobs/{}", status["id"].as_str().unwrap()));
    assert!(page.contains("<dd>ada</dd>") && page.contains("postgres://app:(hidden)@db/main"), "{page}");
    assert_eq!(sandbox.shell("USER=cy $0 run wordcount --json in other").json()["user"], "cy");
}

#[test]
fn off_loopback_even_reading_needs_a_token() {
    let mut sandbox = Sandbox::default();
    sandbox.env.insert("MAYFLOW_API_TOKENS", format!("ada:change:{TOKEN},board:read:looks"));
    let script = r#"
        "$0" ui --listen 0.0.0.0:8001 &
        MAYFLOW_API_TOKENS= "$0" ui --listen 0.0.0.0:8002 &
        call() { curl -s --noproxy '*' --retry 60 --retry-delay 1 --retry-connrefused -o /dev/null -w '%{http_code} ' "$@"; }
        for path in healthz readyz '' metrics api/v1/jobs; do call "127.0.0.1:8001/$path"; done
        for token in guess looks "$1"; do
            call --oauth2-bearer "$token" -H 'Host: jobs.example' 127.0.0.1:8001/api/v1/jobs
            call -u ":$token" -d '' 127.0.0.1:8001/jobs/job_202601010000_0001/kill
        done
        call 127.0.0.1:8002/healthz
        call --oauth2-bearer "$1" 127.0.0.1:8002/
    "#;
    // The namespaces have no network but their own, and the servers end with the script.
    let mut bwrap =
        sandbox.command("bwrap", &["--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--die-with-parent"]);
    let said = Said::by(bwrap.args(["bash", "-c", script]).arg(built("mayflow")).arg(TOKEN)).ok();
    assert_eq!(said.stdout, "200 200 401 401 401 401 401 200 401 200 404 200 401 ");
}
