//! Finding out why a job is slow or failed, from the command line alone and from the pages alone.

use mayflow::{Job, Priority, Streaming};
use mayflow_tests::{
    cluster::{Cluster, attempt_id},
    http::{Site, TOKEN},
    process::until,
    proxy::{Fault, Proxy},
    sandbox::Sandbox,
    text::assert_says,
};

const MARKUP: &str = "<script>document.title='pwned'</script>\x1b[2J";

#[test]
fn a_skewed_embedded_job_names_its_hot_key() {
    let sandbox = Sandbox::default();
    sandbox.write(
        "in",
        (0..3000).map(|line| if line % 10 == 0 { format!("{line}\n") } else { "bot\n".into() }).collect::<String>(),
    );
    let id = sandbox.run("streaming -input in -output out -mapper cat -numReduceTasks 4 --json").json()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let ui = sandbox.start(&["ui", "--listen", "127.0.0.1:0"]);
    let page = Site::of(&ui).get(&format!("/jobs/{id}"));
    assert_eq!(page.matches("<title>Reduce ").count(), 4);
    for text in [sandbox.run(&format!("job history {id}")).ok().stdout, page] {
        assert_says(
            &text,
            &["Where the time went", "Slowest attempts", "skewed", "bot", "90% of all records", "Add a combiner"],
        );
    }
}

#[test]
fn a_crashing_script_shows_its_last_words_as_text_and_no_secret() {
    let cluster = Cluster::default();
    let leader = cluster.leader(&[]);
    let _worker = cluster.worker(1, &[]);
    cluster.write(&cluster.s3("in/a"), "fine\n");
    cluster.write(&cluster.s3("in/b<i>"), MARKUP);
    let commands = Streaming::new().mapper("sh -c 'tee /dev/stderr | grep -q fine'").env("DB_PASSWORD", "hunter2");
    let job = Job::streaming(commands)
        .input(cluster.s3("in"))
        .output(cluster.s3("out"))
        .name(MARKUP)
        .set("my.api.key", "hunter2")
        .set("mapreduce.map.env", "A=1,DB_TOKEN=hunter2");
    let job = cluster.submit(job.set("mapred.map.tasks", 1));
    job.wait().unwrap_err();
    let id = job.id();
    let site = Site::of(&leader);
    let attempt = attempt_id(&job, "m_000001_0");

    let [history, logs, list] = [format!("history {id}"), format!("logs {id} --json"), "list".into()]
        .map(|query| cluster.run(&format!("job {query}")).ok().stdout);
    assert_says(&history, &["4 failed", "exited with status 1", "in/b<i>", "mayflow job replay"]);
    assert!(logs.lines().next().unwrap().contains(&attempt) && logs.lines().last().unwrap().contains("fine"), "{logs}");
    assert!(![history, logs, list].concat().contains('\x1b'));
    for (path, words) in [
        ("/".to_owned(), &["failed", "&lt;script&gt;"][..]),
        (format!("/jobs/{id}"), &["Failures by cause", "exited with status 1", "DB_PASSWORD", "(hidden)"]),
        (
            format!("/attempts/{attempt}"),
            &["Standard error", "&lt;script&gt;document", "in/b&lt;i&gt;", "mayflow job replay"],
        ),
    ] {
        let page = site.browse(&path, 1);
        assert_says(&page.stdout, words);
        assert!(
            !page.stdout.contains("hunter2")
                && !page.stdout.contains("<title>pwned")
                && !page.stderr.contains("CONSOLE"),
            "{page:?}"
        );
    }
    assert_says(&site.get(&format!("/jobs/{id}/tasks?state=FAILED")), &["m_000001", "1 of 1"]);
}

#[test]
fn a_lost_worker_is_named_and_a_running_job_can_be_steered_from_its_page() {
    let mut cluster = Cluster::default();
    cluster.sandbox.env.insert("MAYFLOW_API_TOKEN", TOKEN.into());
    let leader = cluster.leader(&["--tracker-expiry", "4s"]);
    let worker = cluster.worker(1, &[]);
    let job = cluster.submit(cluster.job("out", cluster.probe(), &["talk\nwait\n"]));
    let id = job.id();
    let site = Site::of(&leader);
    let lost = worker.says("tracker=").split(' ').next().unwrap().to_owned();
    let mut following = cluster.start(&["job", "logs", "--follow", &id.to_string()]);
    following.says("out of attempt_");
    let attempt = format!("/attempts/{}", attempt_id(&job, "m_000000_0"));
    until("a live log", || site.call(&attempt, &[]).body.contains("out of attempt_"));
    until("the worker's own page", || Site::of(&worker).get("/").contains("at the gate"));
    assert_eq!(
        site.call(&format!("/jobs/{id}/priority"), &["-u", &format!(":{TOKEN}"), "-d", "priority=LOW"]).status,
        303
    );
    assert_eq!(job.status().unwrap().priority, Priority::Low);

    drop(worker);
    let _worker = cluster.worker(1, &[]);
    cluster.await_attempt(&job, "m_000000_1");
    // The job ends between the browser's first load of the page and its second, which only the page's script asks for.
    let relay = Proxy::start(&site.0);
    let gate = cluster.path("gate");
    let ending = job.clone();
    let mut loads = 0;
    relay.set(move |request| {
        loads += u32::from(request.contains("/jobs/"));
        if loads == 2 {
            std::fs::write(&gate, "").unwrap();
            ending.wait().unwrap();
        }
        Fault::None
    });
    let fresh = Site(relay.endpoint()).browse(&format!("/jobs/{id}"), 60).stdout;
    assert!(!fresh.contains("data-live") && following.wait().success(), "{fresh}");
    for text in [cluster.run(&format!("job history {id}")).ok().stdout, fresh] {
        assert_says(&text, &[&format!("Work was lost on {lost}"), "Failures by cause"]);
    }
}

#[test]
fn doctor_says_what_is_missing_until_nothing_is() {
    let mut cluster = Cluster::default();
    let failures = |cluster: &Cluster, flags: &str| {
        let said = cluster.run(&format!("doctor {flags}"));
        assert_eq!(said.code, Some(said.stdout.contains("FAIL").into()), "{said:?}");
        said.stdout.lines().filter(|line| line.starts_with("FAIL")).collect::<String>()
    };
    assert_says(&failures(&cluster, ""), &["Start `mayflow coordinator`", "Start `mayflow worker`"]);
    assert_says(&failures(&cluster, "--store s3://no-such-bucket/store"), &["that the bucket exists"]);
    let _servers = cluster.serve(1);
    until("a clean bill", || failures(&cluster, "").is_empty());
    cluster.stop_nats();
    assert_says(&failures(&cluster, ""), &["MAYFLOW_NATS"]);
}

#[test]
fn completions_know_the_commands_and_hadoops_flags() {
    assert_says(&Sandbox::default().run("completions bash").ok().stdout, &["history", "--inputformat"]);
}
