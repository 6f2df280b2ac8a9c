//! `mayflow streaming`: the command line of `hadoop jar hadoop-streaming.jar`.

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::Args;
use mayflow::{ErrorKind, Job, ReadAs, Streaming};
use mayflow_command::{ClusterArgs, INTERRUPTED, JobArgs, pair, say};
use mayflow_formats::types::java::stock_class;
use mayflow_protocol::{
    Error, Result,
    settings::{INPUT_FORMAT, INPUT_HEX, OUTPUT_FORMAT, OUTPUT_LAZY, PACK, PARTITIONER},
};

pub(crate) const EXAMPLES: &str =
    "Every flag also works with one dash, as in Hadoop, as do -numReduceTasks, -background,
-jobconf, -cacheFile and -cacheArchive.

Examples:
  mayflow streaming -files map.py,sum.py -input logs/ -output out/ -mapper map.py -reducer sum.py
  mayflow streaming -input logs/ -output errors/ -mapper \"awk '/ERROR/'\" -reducer NONE";

#[derive(Args)]
pub(crate) struct StreamingArgs {
    /// Files, folders or globs, with commas between them
    #[arg(long, value_name = "PATHS", num_args = 1.., required_unless_present = "input_as")]
    input: Vec<String>,
    /// An input that has a format of its own
    #[arg(long = "inputAs", value_name = "FORMAT=PATHS", value_parser = pair)]
    input_as: Vec<(String, String)>,
    /// The folder for the parts, which must not exist unless -mode is given
    #[arg(long, value_name = "PATH")]
    output: PathBuf,
    /// The command that maps. No shell runs it [default: the identity]
    #[arg(long, value_name = "COMMAND")]
    mapper: Option<String>,
    /// The command that combines
    #[arg(long, value_name = "COMMAND")]
    combiner: Option<String>,
    /// The command that reduces, NONE or aggregate [default: the identity]
    #[arg(long, value_name = "COMMAND")]
    reducer: Option<String>,
    /// Hadoop's KeyFieldBasedPartitioner or HashPartitioner
    #[arg(long, value_name = "CLASS")]
    partitioner: Option<String>,
    /// Hadoop's class, or text, keyvalue, nline, wholefile, jsonl, json, csv, warc, sequencefile, avro, parquet, delta or iceberg
    #[arg(long, value_name = "FORMAT")]
    inputformat: Option<String>,
    /// Hadoop's class, or text, jsonl, csv, sequencefile, parquet, delta or iceberg
    #[arg(long, value_name = "FORMAT")]
    outputformat: Option<String>,
    /// A variable for the commands
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    cmdenv: Vec<(String, String)>,
    /// Write no empty parts
    #[arg(long = "lazyOutput")]
    lazy_output: bool,
    /// The older form of -files
    #[arg(long, value_name = "FILE", num_args = 1..)]
    file: Vec<PathBuf>,
    /// Only text is supported
    #[arg(long, hide = true, value_parser = ["text"])]
    io: Option<String>,
    #[arg(long = "fs", hide = true, value_parser = ["local", "file:///"])]
    _file_system: Option<String>,
    #[arg(long, hide = true)]
    inputreader: Option<String>,
    /// These mean nothing here.
    #[arg(long = "libjars", hide = true, aliases = ["jt", "mapdebug", "reducedebug"])]
    _ignored: Vec<String>,
    #[arg(long = "verbose", hide = true)]
    _verbose: bool,
    #[command(flatten)]
    job: JobArgs,
}

/// Gives Hadoop's flags the second dash that the parser wants.
pub(crate) fn respell(flags: &mut [OsString]) {
    for word in flags {
        match word.to_str().and_then(|word| word.strip_prefix('-')) {
            Some("info") => *word = "--help".into(),
            Some(name) if name.len() > 1 && name.starts_with(|first: char| first.is_ascii_lowercase()) => {
                *word = format!("--{name}").into()
            }
            _ => {}
        }
    }
}

/// Hadoop's status for bad arguments is 1, where other commands have 2.
pub(crate) fn refuse_usage(error: &clap::Error) -> ExitCode {
    say(error.to_string().trim_end());
    ExitCode::FAILURE
}

impl StreamingArgs {
    /// Ends with the status that Hadoop's client would.
    pub(crate) async fn run(self, cluster: &ClusterArgs) -> ExitCode {
        let error = match async { mayflow_command::run_job(self.job()?, &self.job, cluster).await }.await {
            Ok(status) => return if status == INTERRUPTED.into() { 6.into() } else { status },
            Err(error) => error,
        };
        say(format_args!("error: {error}"));
        ExitCode::from(match error.kind() {
            ErrorKind::JobFailed | ErrorKind::JobKilled => 1,
            ErrorKind::NotFound => 2,
            ErrorKind::Invalid => 3,
            ErrorKind::AlreadyExists => 4,
            _ => 5,
        })
    }

    fn job(&self) -> Result<Job> {
        if let Some(reader) = &self.inputreader {
            return Err(Error::invalid(format!(
                "-inputreader {reader} is a Java class, and Mayflow runs no Java classes. Set textinputformat.record.delimiter instead"
            )));
        }
        let commands = commands([&self.mapper, &self.combiner, &self.reducer], self.cmdenv.clone());
        let mut job = self.file.iter().fold(Job::streaming(commands).output(&self.output), Job::file);
        job = self.input.iter().flat_map(|list| paths(list)).fold(job, Job::input);
        for (format, list) in &self.input_as {
            let format = input_settings(format)?
                .into_iter()
                .fold(ReadAs::text(), |format, (name, value)| format.set(name, value));
            job = paths(list).fold(job, |job, path| job.input_as(path, format.clone()));
        }
        let mut settings = self.inputformat.as_deref().map(input_settings).transpose()?.unwrap_or_default();
        settings.extend(
            self.outputformat.as_deref().map(output_format).transpose()?.map(|format| (OUTPUT_FORMAT.name, format)),
        );
        settings.extend(self.partitioner.as_deref().map(|class| (PARTITIONER.name, class)));
        settings.extend(self.lazy_output.then_some((OUTPUT_LAZY.name, "true")));
        Ok(settings.into_iter().fold(job, |job, (name, value)| job.set(name, value)))
    }
}

/// From a mapper, a combiner and a reducer, each if it is given.
pub(crate) fn commands(
    [mapper, combiner, reducer]: [&Option<String>; 3],
    env: impl IntoIterator<Item = (String, String)>,
) -> Streaming {
    let mut commands = mapper.iter().fold(Streaming::new(), Streaming::mapper);
    commands = combiner.iter().fold(commands, Streaming::combiner);
    commands = reducer.iter().fold(commands, Streaming::reducer);
    env.into_iter().fold(commands, |commands, (name, value)| commands.env(name, value))
}

/// Cuts a list at the commas that are not inside a glob's braces.
fn paths(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ',' && depth <= 0
    })
    .filter(|path| !path.is_empty())
}

fn input_settings(class: &str) -> Result<Vec<(&'static str, &str)>> {
    let format = match stock_class(class) {
        Some("SequenceFileAsTextInputFormat") => {
            return Ok(vec![(INPUT_FORMAT.name, "sequencefile"), (INPUT_HEX.name, "true")]);
        }
        Some("CombineTextInputFormat") => return Ok(vec![(INPUT_FORMAT.name, "text"), (PACK.name, "true")]),
        Some("CombineSequenceFileInputFormat") => {
            return Ok(vec![(INPUT_FORMAT.name, "sequencefile"), (PACK.name, "true")]);
        }
        Some("TextInputFormat") => "text",
        Some("KeyValueTextInputFormat") => "keyvalue",
        Some("NLineInputFormat") => "nline",
        Some("SequenceFileInputFormat") => "sequencefile",
        _ => own_format(class)?,
    };
    Ok(vec![(INPUT_FORMAT.name, format)])
}

fn output_format(class: &str) -> Result<&str> {
    match stock_class(class) {
        Some("TextOutputFormat") => Ok("text"),
        Some("SequenceFileOutputFormat") => Ok("sequencefile"),
        _ => own_format(class),
    }
}

fn own_format(name: &str) -> Result<&str> {
    if name.contains('.') || name.ends_with("Format") {
        return Err(Error::invalid(format!(
            "the format {name} is a Java class, and Mayflow runs no Java classes. `mayflow streaming --help` lists the formats"
        )));
    }
    Ok(name)
}
