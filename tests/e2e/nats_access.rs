//! Being let in to a real NATS server: by token, password, certificate or `.creds` file.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use mayflow_tests::{
    cluster::{Cluster, start_nats},
    probe::Probe,
    process::Process,
    text::assert_says,
};
use nkeys::KeyPair;
use serde_json::{Value, json};

/// Starts a server with these flags, and points the cluster's processes at it.
fn use_server(cluster: &mut Cluster, flags: &[&str]) -> Process {
    let (server, port) = start_nats(cluster, "-1", flags);
    cluster.sandbox.env.insert("MAYFLOW_NATS", format!("nats://127.0.0.1:{port}"));
    server
}

fn set(cluster: &mut Cluster, variables: &[(&'static str, &str)]) {
    cluster.sandbox.env.extend(variables.iter().map(|(name, value)| (*name, value.to_string())));
}

#[track_caller]
fn assert_refused(cluster: &Cluster, words: &[&str]) {
    let report = cluster.run("doctor").stdout.to_lowercase();
    let line = report.lines().find(|line| line.starts_with("fail") && line.contains("mayflow_nats"));
    assert_says(line.unwrap_or_else(|| panic!("NATS was let in: {report}")), words);
}

#[track_caller]
fn assert_runs_a_job(cluster: &Cluster, secret: &str) {
    let servers = cluster.serve(1);
    cluster.submit(cluster.job("out", Probe::default(), &["a"])).wait().unwrap();
    assert!(servers.iter().all(|server| !server.log().contains(secret)));
}

#[test]
fn a_token_or_a_password_lets_in_and_no_log_shows_it() {
    for (flags, variables) in [
        (&["--auth", "hunter2"][..], &[("MAYFLOW_NATS_TOKEN", "hunter2")][..]),
        (&["--user", "me", "--pass", "hunter2"], &[("MAYFLOW_NATS_USER", "me"), ("MAYFLOW_NATS_PASSWORD", "hunter2")]),
    ] {
        let mut cluster = Cluster::default();
        let _server = use_server(&mut cluster, flags);
        assert_refused(&cluster, &["authorization violation"]);
        set(&mut cluster, variables);
        assert_runs_a_job(&cluster, "hunter2");
    }
}

const MAKE_CERTIFICATES: &str = r#"set -e
new="openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
for name in ca other-ca; do $new -subj /CN=$name -keyout $name.key -out $name.pem; done
for name in server client; do
  $new -subj /CN=$name -keyout $name.key -out $name.pem -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 -addext extendedKeyUsage=${name}Auth
done"#;

#[test]
fn tls_checks_the_server_and_shows_it_a_certificate() {
    let mut cluster = Cluster::default();
    cluster.shell(MAKE_CERTIFICATES).ok();
    let flags = ["--tlsverify", "--tlscert", "server.pem", "--tlskey", "server.key", "--tlscacert", "ca.pem"];
    let _server = use_server(&mut cluster, &flags);
    set(&mut cluster, &[("MAYFLOW_NATS_CA", "ca.pem")]);
    assert_refused(&cluster, &[]);
    set(&mut cluster, &[("MAYFLOW_NATS_CERT", "client.pem"), ("MAYFLOW_NATS_KEY", "client.key")]);
    set(&mut cluster, &[("MAYFLOW_NATS_CA", "other-ca.pem")]);
    assert_refused(&cluster, &["certificate"]);
    set(&mut cluster, &[("MAYFLOW_NATS_CA", "ca.pem")]);
    assert_runs_a_job(&cluster, "PRIVATE KEY");

    let _plain = use_server(&mut cluster, &[]);
    assert_refused(&cluster, &[]);
}

/// What NATS's `nsc` would issue for `subject`.
fn jwt(issuer: &KeyPair, subject: &KeyPair, nats: &Value) -> String {
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let claims = json!({"iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

fn creds_file(account: &KeyPair, user: &KeyPair) -> String {
    let token = jwt(account, user, &json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1}));
    format!(
        "-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
        user.seed().unwrap()
    )
}

#[test]
fn a_creds_file_lets_in_only_a_user_of_a_known_account() {
    let mut cluster = Cluster::default();
    let operator = KeyPair::new_operator();
    let account = KeyPair::new_account();
    let user = KeyPair::new_user();
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "leaf": -1, "wildcards": true});
    let configuration = format!(
        "operator: {}\nresolver: MEMORY\nresolver_preload: {{ {}: {} }}\n",
        jwt(&operator, &operator, &json!({"type": "operator", "version": 2})),
        account.public_key(),
        jwt(&operator, &account, &json!({"type": "account", "version": 2, "limits": limits})),
    );
    cluster.write("nats.conf", configuration);
    cluster.write("stranger.creds", creds_file(&KeyPair::new_account(), &user));
    // As Windows saves it.
    cluster.write("user.creds", creds_file(&account, &user).replace('\n', "\r\n"));
    let _server = use_server(&mut cluster, &["-c", "nats.conf"]);

    assert_refused(&cluster, &["authorization violation"]);
    set(&mut cluster, &[("MAYFLOW_NATS_CREDS", "stranger.creds")]);
    assert_refused(&cluster, &["authorization violation"]);
    set(&mut cluster, &[("MAYFLOW_NATS_CREDS", "user.creds")]);
    assert_runs_a_job(&cluster, &user.seed().unwrap());
}
