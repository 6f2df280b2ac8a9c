//! A test's own folder and S3 prefix, and the commands that run there.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use mayflow_io::fs::{FileSystem, Storage, StorageOptions, locate, locate_path};
use mayflow_protocol::Location;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::process::{Process, Said, built};

pub const BUCKET: &str = "mayflow-test";

/// The S3 server that `tests/with-servers` started.
pub fn s3_endpoint() -> String {
    std::env::var("MAYFLOW_TEST_S3").expect("there is no S3 server: use tests/run")
}

/// Files by name.
pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Sandbox {
    /// Set for every command. At first it selects the embedded cluster.
    pub env: BTreeMap<&'static str, String>,
    pub storage: Arc<Storage>,
    pub runtime: Runtime,
    prefix: String,
    logs: AtomicU32,
    folder: TempDir,
}

impl Default for Sandbox {
    fn default() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let inside = |name| folder.path().join(name).to_str().unwrap().to_owned();
        fs::create_dir(inside("tmp")).unwrap();
        Self {
            env: [
                ("MAYFLOW_STORE", inside("store")),
                ("XDG_STATE_HOME", inside("state")),
                ("TMPDIR", inside("tmp")),
                ("MAYFLOW_S3_ENDPOINT", s3_endpoint()),
            ]
            .into(),
            storage: Arc::new(
                Storage::new(StorageOptions { s3_endpoint: Some(s3_endpoint()), ..StorageOptions::default() }).unwrap(),
            ),
            runtime: tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap(),
            prefix: format!("s3://{BUCKET}/{:016x}", fastrand::u64(..)),
            logs: AtomicU32::new(0),
            folder,
        }
    }
}

impl Sandbox {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn s3(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    /// The location of an `s3://` URL, or of a name in the folder.
    pub fn locate(&self, name: &str) -> Location {
        if name.starts_with("s3://") { locate(name) } else { locate_path(&self.path(name)) }.unwrap()
    }

    pub fn write(&self, name: &str, content: impl Into<Vec<u8>>) {
        self.runtime.block_on(self.storage.put(&self.locate(name), content.into().into())).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        self.runtime.block_on(self.storage.get(&self.locate(name))).unwrap().into()
    }

    /// The names of all the files below a folder.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let folder = self.locate(folder);
        let files = self.runtime.block_on(self.storage.list(&folder, None)).unwrap();
        files.iter().map(|file| file.location.below(&folder).unwrap().to_owned()).collect()
    }

    /// Asserts that no job has left anything under way in the local store or the temporary folder.
    #[track_caller]
    pub fn assert_tidy(&self) {
        for folder in ["store/scratch", "store/claims", "tmp"] {
            assert_eq!(self.list(folder), [""; 0], "in {folder}");
        }
    }

    /// The parts of an output, which must hold `_SUCCESS`, the parts that it names, and nothing else.
    #[track_caller]
    pub fn parts(&self, output: &str) -> Files {
        self.parts_beside(output, &[])
    }

    /// The same, for an output that may also hold these `others`.
    #[track_caller]
    pub fn parts_beside(&self, output: &str, others: &[&str]) -> Files {
        let marker: serde_json::Value = serde_json::from_slice(&self.read(&format!("{output}/_SUCCESS"))).unwrap();
        let mut names: Vec<String> = serde_json::from_value(marker["parts"].clone()).unwrap();
        names.sort();
        assert_eq!(
            self.list(output)
                .into_iter()
                .filter(|name| name != "_SUCCESS" && !name.starts_with("_bad_records/"))
                .filter(|name| !others.contains(&name.as_str()))
                .collect::<Vec<_>>(),
            names
        );
        names.into_iter().map(|name| (name.clone(), self.read(&format!("{output}/{name}")))).collect()
    }

    /// The parts of an output, end to end.
    #[track_caller]
    pub fn text(&self, output: &str) -> String {
        String::from_utf8(self.parts(output).into_values().flatten().collect()).unwrap()
    }

    pub fn command(&self, program: impl AsRef<OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.folder.path()).envs(&self.env);
        command
    }

    pub fn mayflow(&self, args: &[&str]) -> Said {
        Said::by(&mut self.command(built("mayflow"), args))
    }

    /// `mayflow`, under the filter that refuses `prctl`, `setpgid` and `setsid`.
    pub fn restricted(&self, args: &[&str]) -> Command {
        let mut command = self.command("python3", &[]);
        command.arg(project("localstack/sandbox/seccomp.py")).arg(built("mayflow")).args(args);
        command
    }

    /// Runs `mayflow` with these arguments, as a shell would cut them.
    pub fn run(&self, arguments: &str) -> Said {
        self.shell(&format!("exec \"$0\" {arguments}"))
    }

    pub fn example(&self, name: &str, args: &[&str]) -> Said {
        Said::by(&mut self.command(built(&format!("examples/{name}")), args))
    }

    /// Runs Python that has DuckDB, pyarrow and the other writers of files. Returns what it prints.
    #[track_caller]
    pub fn python(&self, script: &str) -> String {
        // The threads of those libraries can abort an ordinary exit.
        let script = format!("{script}\nimport os, sys; sys.stdout.flush(); os._exit(0)");
        Said::by(&mut self.command("data-python", &["-c", &script])).ok().stdout.trim().to_owned()
    }

    /// Runs a map-only Streaming job whose mapper is `cat`, with these `flags`. Returns the lines that the mapper got.
    #[track_caller]
    pub fn records(&self, flags: &str) -> Vec<String> {
        let output = format!("records-{:016x}", fastrand::u64(..));
        self.run(&format!("streaming -mapper cat -reducer NONE -output {output} {flags}")).ok();
        self.text(&output).lines().map(|line| line.trim_end_matches('\t').to_owned()).collect()
    }

    /// Requires that the same job fails with these `words`.
    #[track_caller]
    pub fn refuses(&self, flags: &str, words: &[&str]) {
        self.run(&format!("streaming -mapper cat -reducer NONE -output refused {flags}")).fails_with(words);
    }

    /// Runs a shell script, with `mayflow` as `$0`.
    pub fn shell(&self, script: &str) -> Said {
        Said::by(self.command("bash", &["-c", script]).arg(built("mayflow")))
    }

    pub fn start(&self, args: &[&str]) -> Process {
        self.spawn(&mut self.command(built("mayflow"), args))
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::start(command, self.path(&format!("{}.log", self.logs.fetch_add(1, Ordering::Relaxed))))
    }

    /// Sends a signed request to the S3 server, for what `object_store` cannot ask.
    pub fn curl(&self, method: &str, path: &str) -> String {
        self.send(method, &format!("{BUCKET}{path}"), "")
    }

    fn send(&self, method: &str, path: &str, body: &str) -> String {
        let mut curl = self.command("curl", &["-sSf", "-X", method, "--data-binary", body]);
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "testtest:testtest"]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", &format!("{}/{path}", s3_endpoint())]);
        Said::by(&mut curl).ok().stdout
    }

    /// Makes a bucket for this test alone, and returns its name.
    pub fn new_bucket(&self) -> String {
        let name = format!("bucket-{:016x}", fastrand::u64(..));
        self.send("PUT", &name, "");
        name
    }

    /// Lets anyone list and read a bucket.
    pub fn make_public(&self, bucket: &str) {
        let policy = serde_json::json!({"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow",
            "Principal": {"AWS": ["*"]},
            "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": [format!("arn:aws:s3:::{bucket}"), format!("arn:aws:s3:::{bucket}/*")],
        }]});
        self.send("PUT", &format!("{bucket}?policy="), &policy.to_string());
    }

    /// How many multipart uploads of this `s3://` URL are unfinished.
    pub fn open_uploads(&self, url: &str) -> usize {
        let key = self.locate(url).as_s3().unwrap().1.replace('/', "%2F");
        self.curl("GET", &format!("?prefix={key}&uploads=")).matches("<UploadId>").count()
    }
}

/// A file or folder of the project.
pub fn project(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}
