//! The part of the `hadoop` command that tools such as mrjob call: `version`, `jar` and `fs -COMMAND`.

mod fs;

use std::{ffi::OsString, path::Path, process::ExitCode};

use clap::Parser;
pub(crate) use fs::FsArgs;
use mayflow_client::access::Endpoints;
use mayflow_command::{ClusterArgs, print, speak_as_hadoop};
use mayflow_io::{fs::locate, store::Layout};
use mayflow_protocol::{Error, Location, Result, cluster::VERSION};

use crate::streaming::{self, StreamingArgs};

/// The flags of Streaming whose values are lists of paths.
const PATH_FLAGS: [&str; 6] = ["-input", "-output", "-files", "-archives", "-cacheFile", "-cacheArchive"];
const HDFS: &str = "hdfs:///";

#[derive(clap::Args)]
pub(crate) struct JarArgs {
    /// Hadoop Streaming's jar, which need not exist, and then the flags of `mayflow streaming`
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "JAR FLAGS")]
    words: Vec<String>,
}

#[derive(Parser)]
#[command(name = "mayflow jar", no_binary_name = true)]
struct StreamingJar {
    #[command(flatten)]
    streaming: StreamingArgs,
}

/// Tools take the first number for Hadoop's version, and choose their flags by it.
pub(crate) fn version() -> Result<()> {
    print(format_args!("Hadoop 3.3 Streaming, as Mayflow {VERSION} runs it"))
}

/// Renames the command if its first argument has one dash, as Hadoop's `fs -ls` has.
pub(crate) fn respell_fs(arguments: &mut [OsString]) {
    let is_hadoops = |word: &str| word.len() > 2 && word.starts_with('-') && !word.starts_with("--");
    if let [command, operation, ..] = arguments
        && command == "fs"
        && operation.to_str().is_some_and(is_hadoops)
    {
        *command = "hadoop-fs".into();
    }
}

/// As [`locate`], but a folder of the store stands in for HDFS.
fn resolve(path: &str, layout: &Layout) -> Result<Location> {
    let Some(below) = path.strip_prefix(HDFS) else { return locate(path) };
    if below.split('/').any(|name| name == "..") {
        return Err(Error::invalid(format!("{path} has `..` in it. Write it without")));
    }
    Ok(below.split('/').filter(|name| !["", "."].contains(name)).fold(layout.hdfs(), |folder, name| folder.join(name)))
}

impl JarArgs {
    pub(crate) async fn run(self, cluster: &ClusterArgs) -> Result<ExitCode> {
        let jar = &self.words[0];
        if !Path::new(jar).file_name().is_some_and(|name| name.to_string_lossy().contains("streaming")) {
            return Err(Error::invalid(format!(
                "{jar} is not Hadoop Streaming's jar, and Mayflow runs no Java classes. For Streaming, name hadoop-streaming.jar"
            )));
        }
        let layout = Layout::new(Endpoints(&cluster.options()).root()?);
        let resolve_one =
            |path: &str| Ok(if path.starts_with(HDFS) { resolve(path, &layout)?.to_string() } else { path.into() });
        let mut flags = Vec::new();
        for pair in self.words.windows(2) {
            flags.push(OsString::from(if PATH_FLAGS.contains(&pair[0].as_str()) {
                pair[1].split(',').map(resolve_one).collect::<Result<Vec<_>>>()?.join(",")
            } else {
                pair[1].clone()
            }));
        }
        streaming::respell(&mut flags);
        match StreamingJar::try_parse_from(flags) {
            Ok(StreamingJar { streaming }) => {
                speak_as_hadoop();
                Ok(streaming.run(cluster).await)
            }
            Err(error) if error.use_stderr() => Ok(streaming::refuse_usage(&error)),
            Err(help) => help.exit(),
        }
    }
}
