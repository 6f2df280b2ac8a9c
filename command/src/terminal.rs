//! Standard output, standard error and signals.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::SystemTime,
};

use mayflow_protocol::{Error, Result};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

/// The status of a program that SIGPIPE ended.
const BROKEN_PIPE: i32 = 141;

static SPEAKS_AS_HADOOP: AtomicBool = AtomicBool::new(false);

/// Makes each message a record of log4j, which is what tools that call `hadoop` parse.
pub fn speak_as_hadoop() {
    SPEAKS_AS_HADOOP.store(true, Relaxed);
}

pub(crate) fn speaks_as_hadoop() -> bool {
    SPEAKS_AS_HADOOP.load(Relaxed)
}

/// Escapes control characters, so that text from a job or a file's name cannot drive the terminal.
fn printable(text: impl Display) -> String {
    let mut safe = String::new();
    for character in text.to_string().chars() {
        match character {
            '\n' | '\t' => safe.push(character),
            _ if character.is_control() => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

/// Prints a line of results.
pub fn print(line: impl Display) -> Result<()> {
    print_bytes((printable(line) + "\n").as_bytes())
}

/// Prints a line of JSON, with the control characters that JSON allows escaped too.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let json = serde_json::to_string(value).map_err(|error| Error::other(error.to_string()))?;
    let escape =
        |letter: char| if letter.is_control() { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() };
    print(json.chars().map(escape).collect::<String>())
}

/// Prints data as it is. If the reader has gone, as `head` does, the program ends quietly.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(BROKEN_PIPE),
        result => result.map_err(|error| Error::io("write to standard output", &error)),
    }
}

/// Prints a line of progress or an error.
pub fn say(line: impl Display) {
    let time = humantime::format_rfc3339_seconds(SystemTime::now());
    let line = if speaks_as_hadoop() { format!("{time} INFO mapreduce.Job: {line}") } else { line.to_string() };
    // If standard error is closed there is nowhere to say so, and a job should not die of it.
    io::stderr().write_all((printable(line) + "\n").as_bytes()).ok();
}

/// Logs Mayflow's own events to standard error at `level`, unless `MAYFLOW_LOG` has a filter. `MAYFLOW_LOG_FORMAT=json` makes them JSON.
pub fn init_logging(level: &str) {
    let filter = EnvFilter::try_from_env("MAYFLOW_LOG").unwrap_or_else(|_| EnvFilter::new(format!("mayflow={level}")));
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(false)
        .with_target(false)
        .log_internal_errors(false);
    let is_json = std::env::var_os("MAYFLOW_LOG_FORMAT").is_some_and(|format| format == "json");
    let installed = if is_json { subscriber.json().flatten_event(true).try_init() } else { subscriber.try_init() };
    if installed.is_err() {
        tracing::debug!("the program has its own subscriber");
    }
}

/// Starts to catch SIGINT and SIGTERM, and resolves at the first.
pub fn stop_signal() -> Result<impl Future<Output = ()> + use<>> {
    let catch = |kind| signal(kind).map_err(|error| Error::io("catch signals", &error));
    let mut interrupt = catch(SignalKind::interrupt())?;
    let mut terminate = catch(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(super::printable("é\t\x1b[2J\r\u{9b}\n"), "é\t\\u{1b}[2J\\r\\u{9b}\n");
    }
}
