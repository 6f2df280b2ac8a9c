//! The secrets that a job names. Only their names are stored, and each worker reads their values itself.

use mayflow_io::aws::read_secret_patiently;
use mayflow_protocol::{
    Error, Result,
    counters::{self, Count},
    settings::{SECRETS, Settings},
    task::Success,
};
use memchr::memmem;

const HIDDEN: &[u8] = b"[secret]";
/// A shorter line of a secret, such as JSON's closing brace, is not hidden.
const MIN_HIDDEN_BYTES: usize = 4;

/// Names and values.
#[derive(Default)]
pub(crate) struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// Each secret's name, and its ARN or its path.
    pub(crate) fn sources(settings: &Settings) -> Result<Vec<(&str, &str)>> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let entries = settings.get(&SECRETS).split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let sources = entries.map(|entry| {
            entry
                .split_once('=')
                .filter(|(name, from)| is_name(name) && (from.starts_with('/') || from.starts_with("arn:")))
        });
        // The entry is not quoted, since it may be the secret itself.
        sources.collect::<Option<_>>().ok_or_else(|| {
            Error::invalid(format!(
                "each entry of {} must be NAME=ARN, for Secrets Manager or SSM, or NAME=/path, for a file on the workers",
                SECRETS.name
            ))
        })
    }

    pub(crate) async fn read(settings: &Settings) -> Result<Self> {
        let mut secrets = Vec::new();
        for (name, source) in Self::sources(settings)? {
            // An outage would pass for the store's, and the job would wait for that to end.
            let unread = |error| Error::other(format!("the secret {name}: {error}"));
            secrets.push((name.to_owned(), read_secret_patiently(source).await.map_err(unread)?));
        }
        Ok(Self(secrets))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().cloned()
    }

    /// `text` without them. A log is passed on in lines, so each line of a secret is hidden by itself.
    pub(crate) fn hide(&self, mut text: Vec<u8>) -> Vec<u8> {
        let lines = self.0.iter().flat_map(|(_, value)| value.lines()).map(str::trim);
        for line in lines.filter(|line| line.len() >= MIN_HIDDEN_BYTES) {
            let mut hidden = Vec::with_capacity(text.len());
            let mut copied = 0;
            for at in memmem::find_iter(&text, line) {
                hidden.extend([&text[copied..at], HIDDEN].concat());
                copied = at + line.len();
            }
            hidden.extend(&text[copied..]);
            text = hidden;
        }
        text
    }

    /// The names of counters and of hot keys go in the job's log and its summary.
    pub(crate) fn hide_in_names(&self, success: &mut Success) {
        if self.0.is_empty() {
            return;
        }
        let hidden = |text: &str| self.hide_in(text.to_owned());
        for (group, name, value) in std::mem::take(&mut success.counters).iter() {
            match counters::is_standard(group) {
                true => success.counters.add(group, name, value),
                false => success.counters.add(&hidden(group), &hidden(name), value),
            };
        }
        success.hot_keys.iter_mut().for_each(|(key, _)| *key = hidden(key));
    }

    pub(crate) fn hide_in(&self, text: String) -> String {
        String::from_utf8_lossy(&self.hide(text.into_bytes())).into_owned()
    }
}
