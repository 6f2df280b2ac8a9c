//! Calling a server's pages and its API, with curl and with Chromium.

use std::process::Command;

use serde_json::Value;

use crate::process::{Process, Said};

pub const TOKEN: &str = "the-token";

/// A server's address, as `http://127.0.0.1:PORT`.
pub struct Site(pub String);

pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} is not JSON: {}", self.status, self.body))
    }
}

impl Site {
    pub fn of(server: &Process) -> Self {
        Self(server.says("listening on "))
    }

    pub fn call(&self, path: &str, args: &[&str]) -> Answer {
        let mut curl = Command::new("curl");
        let said = Said::by(
            curl.args(["-sS", "--noproxy", "*", "-w", "\n%{http_code}"]).args(args).arg(format!("{}{path}", self.0)),
        )
        .ok();
        let (body, status) = said.stdout.rsplit_once('\n').unwrap();
        Answer { status: status.parse().unwrap(), body: body.to_owned() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let answer = self.call(path, &[]);
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.body
    }

    /// With the token.
    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.call(path, &["--oauth2-bearer", TOKEN, "--json", &body.to_string()])
    }

    /// The page after Chromium has run its scripts for this long, and what it logged.
    pub fn browse(&self, path: &str, seconds: u32) -> Said {
        let profile = tempfile::tempdir().unwrap();
        let mut chromium = Command::new("chromium");
        chromium.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
        ]);
        chromium.args([
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--enable-logging=stderr",
            "--dump-dom",
        ]);
        chromium
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .args(rustix::process::getuid().is_root().then_some("--no-sandbox"));
        chromium.args([
            format!("--user-data-dir={}", profile.path().display()),
            format!("--virtual-time-budget={}", seconds * 1000),
        ]);
        Said::by(chromium.arg(format!("{}{path}", self.0))).ok()
    }
}
