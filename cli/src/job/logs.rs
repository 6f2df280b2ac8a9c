//! `mayflow job logs`.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::IsTerminal,
    time::Duration,
};

use mayflow::{AttemptId, JobClient, JobId, JobStatus};
use mayflow_client::access::store_of;
use mayflow_command::{print, print_bytes, print_json, say};
use mayflow_io::store::Store;
use mayflow_protocol::Result;

use crate::{
    format::Format,
    history::{History, LogText},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Stands beside `stdout` and `stderr` for why an attempt failed.
const DIAGNOSTIC: &str = "diagnostic";

#[derive(clap::Args)]
pub(crate) struct LogsArgs {
    /// The job's ID
    id: JobId,
    /// Go on printing until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Show only this attempt
    #[arg(long)]
    attempt: Option<AttemptId>,
    #[command(flatten)]
    format: Format,
}

/// For each stream that has been shown: its version, and where it ended.
type Shown = BTreeMap<(AttemptId, &'static str), (String, usize)>;

impl LogsArgs {
    pub(super) async fn run(self, client: &JobClient) -> Result<()> {
        let job = client.job(self.id).await?;
        let mut history = History::default();
        let mut shown = Shown::new();
        loop {
            let status = job.status().await?;
            history.catch_up(store_of(client), &status).await?;
            self.show_new(store_of(client), &history, &status, &mut shown).await?;
            if !self.follow || status.state.is_finished() {
                break;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        if shown.is_empty() {
            say(format_args!("no attempt of {} has failed or left a log", self.id));
        }
        Ok(())
    }

    async fn show_new(&self, store: &Store, history: &History, status: &JobStatus, shown: &mut Shown) -> Result<()> {
        // A retired job has no log, but its summary has its last failures.
        let logged = history
            .attempts()
            .filter(|attempt| attempt.is_fault())
            .map(|attempt| (attempt.id, attempt.diagnostic.clone().unwrap_or_default()));
        let faults: BTreeMap<_, _> =
            status.failures.iter().map(|failure| (failure.attempt, failure.diagnostic.clone())).chain(logged).collect();
        let versions: BTreeMap<_, _> = store
            .attempt_logs(self.id)
            .await?
            .into_iter()
            .map(|(attempt, stream, file)| ((attempt, stream), file.etag))
            .collect();
        let streams = faults.keys().map(|attempt| (*attempt, DIAGNOSTIC)).chain(versions.keys().copied());
        let streams = streams.filter(|(attempt, _)| self.attempt.is_none_or(|only| only == *attempt));
        for (_, attempt, stream) in
            streams.map(|(attempt, stream)| (!faults.contains_key(&attempt), attempt, stream)).collect::<BTreeSet<_>>()
        {
            let version = versions.get(&(attempt, stream)).cloned().unwrap_or_default();
            let offset = match shown.get(&(attempt, stream)) {
                Some((known, _)) if *known == version => continue,
                known => known.map_or(0, |(_, end)| *end),
            };
            let text = match faults.get(&attempt).filter(|_| stream == DIAGNOSTIC) {
                Some(diagnostic) => LogText { offset, content: diagnostic.clone().into() },
                None => LogText::read(store, attempt, stream, offset).await?,
            };
            self.show(attempt, stream, &text, text.offset - offset)?;
            shown.insert((attempt, stream), (version, text.end()));
        }
        Ok(())
    }

    fn show(&self, attempt: AttemptId, stream: &str, LogText { content, .. }: &LogText, dropped: usize) -> Result<()> {
        let text = String::from_utf8_lossy(content);
        if self.format.json {
            return print_json(
                &serde_json::json!({"attempt": attempt, "stream": stream, "text": text, "dropped_bytes": dropped}),
            );
        }
        print(format_args!("==> {attempt} {stream} <=="))?;
        if dropped > 0 {
            print(format_args!("[the first {dropped} bytes were dropped]"))?;
        }
        let content = content.strip_suffix(b"\n").unwrap_or(content);
        if std::io::stdout().is_terminal() { print(text.trim_end()) } else { print_bytes(&[content, b"\n"].concat()) }
    }
}
