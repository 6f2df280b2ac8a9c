//! Job settings: Hadoop's names, old and new, and ours under `mayflow.`.

mod configuration;
mod setting;
mod table;

use std::collections::BTreeMap;

pub use configuration::Configuration;
use serde::{Deserialize, Serialize};
pub use setting::{Definition, Scope, Setting, Value};
pub use table::*;

use crate::{Error, Result};

/// The most bytes of names and values that a job's settings may hold.
const MAX_TOTAL_BYTES: usize = 1 << 20;
const LONGEST_TYPO: usize = 100;

/// The settings that a user gave, checked, under their current names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Checks and records a setting. Names that Mayflow does not know are kept for the job's own code.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = name.trim();
        let (name, value) = match find(name) {
            Some(setting) => {
                (setting.name, setting.check(if asks_for_default(setting, value) { setting.default } else { value })?)
            }
            None if name.is_empty() => return Err(Error::invalid("a setting needs a name: write name=value")),
            None if name.starts_with("mayflow.") => return Err(unknown(name)),
            // Hadoop's file system settings mean nothing here, and hold keys that must not reach the spec.
            None if name.starts_with("fs.") => return Ok(()),
            None => (name, value.to_owned()),
        };
        self.0.insert(name.to_owned(), value);
        if self.0.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_TOTAL_BYTES {
            return Err(Error::invalid("the job's settings pass the limit of 1 MiB. Keep large data in files"));
        }
        Ok(())
    }

    /// [`set`](Self::set), for a builder.
    pub fn with(mut self, name: &str, value: impl ToString) -> Result<Self> {
        self.set(name, &value.to_string()).map(|()| self)
    }

    /// The value of `setting`, or its default.
    pub fn get<T: Value>(&self, setting: &Setting<T>) -> T::Read<'_> {
        T::read(self.text(setting))
    }

    /// The text under `name` (old or current), or its default.
    pub fn named(&self, name: &str) -> Option<&str> {
        match find(name) {
            Some(setting) => self.text(setting),
            None => self.0.get(name).map(String::as_str),
        }
    }

    /// The text of a setting of any type, or its default if it has one.
    pub fn text(&self, setting: &Definition) -> Option<&str> {
        let default = Some(setting.default).filter(|default| !default.is_empty());
        self.0.get(setting.name).map(String::as_str).or(default)
    }

    /// The bytes of a separator; none if it has no value.
    pub fn bytes(&self, setting: &Setting<String>) -> Vec<u8> {
        self.get(setting).into()
    }

    /// Whether the user gave `setting`.
    pub fn has(&self, setting: &Definition) -> bool {
        self.0.contains_key(setting.name)
    }

    /// What the user gave, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// What the user gave that could change what a job computes. The rest may change freely between reruns.
    pub fn deciding(&self) -> Vec<(&str, &str)> {
        let free = [
            JOB_NAME.name,
            PRIORITY.name,
            POOL.name,
            USER.name,
            SCRIPT.name,
            WEBHOOK.name,
            RESUME.name,
            INCREMENTAL_DAYS.name,
            BUDGET.name,
            PRICE_GB_SECOND.name,
            PRICE_READS.name,
            PRICE_WRITES.name,
            MAX_THROTTLES.name,
            COMMIT_TIMEOUT.name,
            OUTPUT_MODE.name,
        ];
        self.iter().filter(|(name, _)| free.iter().all(|free| free != name)).collect()
    }

    /// The names of those that the user gave which would have no effect among one input's settings.
    pub fn of_whole_job(&self) -> impl Iterator<Item = &str> {
        let is_of_job = |name: &&str| find(name).is_some_and(|it| !matches!(it.scope, Scope::Input | Scope::Both));
        self.0.keys().map(String::as_str).filter(is_of_job)
    }

    /// Removes those of one `scope`, and returns them.
    pub fn take(&mut self, scope: Scope) -> Self {
        Self(self.0.extract_if(.., |name, _| find(name).is_some_and(|setting| setting.scope == scope)).collect())
    }

    /// Each name that is kept for the job's own code but is very like one of Hadoop's, with that one.
    pub fn likely_typos(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.0.keys().filter(|name| name.len() <= LONGEST_TYPO && find(name).is_none()).filter_map(|name| {
            let known = ALL.iter().flat_map(|setting| [Some(setting.name), setting.old_name]).flatten();
            let (distance, nearest) = known.map(|known| (strsim::osa_distance(name, known), known)).min()?;
            (distance <= (name.len() / 10).min(2)).then_some((name.as_str(), nearest))
        })
    }

    /// How many damaged files a job may set aside, if it has `files` in all.
    pub fn bad_files_allowed(&self, files: u64) -> u64 {
        self.get(&BAD_FILES_MAX).max(self.get(&MAP_FAILURES_PERCENT) * files / 100)
    }

    /// These settings, overridden by `others`.
    #[must_use]
    pub fn overlaid(&self, others: &Self) -> Self {
        Self(self.0.iter().chain(&others.0).map(|(name, value)| (name.clone(), value.clone())).collect())
    }
}

/// What a job's user changes to allow more bad records.
pub fn bad_records_option(is_python: bool) -> &'static str {
    if is_python { "the source's `max_bad_records`, or mayflow.bad.records.max," } else { BAD_RECORDS_MAX.name }
}

/// Whether a setting or a variable probably holds a secret, by its name. A list of variables has their names in its value.
pub fn is_secret(name: &str, value: &str) -> bool {
    let name =
        [name, if name.ends_with(".env") { value } else { "" }].concat().to_lowercase().replace(['_', '-', '.'], "");
    ["password", "passwd", "secret", "token", "credential", "accesskey", "apikey", "privatekey", "authorization"]
        .iter()
        .any(|word| name.contains(word))
}

/// Whether `value` is one of Hadoop's ways to do that.
fn asks_for_default(setting: &Definition, value: &str) -> bool {
    match value.trim() {
        "DEFAULT" => setting.name == PRIORITY.name,
        "-1" => [MAP_LIMIT.name, REDUCE_LIMIT.name].contains(&setting.name),
        _ => false,
    }
}

fn find(name: &str) -> Option<&'static Definition> {
    ALL.iter().copied().find(|setting| setting.name == name || setting.old_name == Some(name))
}

fn unknown(name: &str) -> Error {
    let nearest = ALL.iter().map(|setting| setting.name).min_by_key(|known| strsim::levenshtein(name, known));
    Error::invalid(format!("{name} is not a setting. Did you mean {}?", nearest.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(name: &str, value: &str) -> String {
        Settings::default().set(name, value).unwrap_err().to_string()
    }

    #[test]
    fn every_default_is_allowed() {
        for setting in ALL.iter().filter(|setting| !setting.default.is_empty()) {
            assert_eq!(setting.check(setting.default).unwrap(), setting.default);
        }
    }

    #[test]
    fn old_and_new_names_are_one_setting() {
        let mut settings = Settings::default();
        settings.set("mapreduce.job.reduces", "3").unwrap();
        settings.set("mapred.reduce.tasks", " 5 ").unwrap();
        assert_eq!(settings.get(&REDUCES), Some(5));
        assert_eq!(settings.named("mapred.reduce.tasks"), Some("5"));
    }

    #[test]
    fn mistakes_name_the_fix() {
        assert!(refusal("mayflow.input.pak", "true").contains("Did you mean mayflow.input.pack?"));
        assert!(refusal("mayflow.input.pack", "yes").contains("one of true, false"));
        assert!(refusal("io.sort.mb", "0").contains("from 1 to 4000"));
    }

    #[test]
    fn hadoops_other_settings_are_no_typos() {
        let names = [
            "mapred.reducer.tasks",
            "mapreduce.job.reducers",
            "mapreduce.job.tags",
            "mapreduce.map.env",
            "mapreduce.map.memory.mb",
            "mapreduce.map.output.compress",
            "stream.map.output",
        ];
        let settings = names.iter().try_fold(Settings::default(), |settings, name| settings.with(name, 1)).unwrap();
        let typos =
            [("mapred.reducer.tasks", "mapred.reduce.tasks"), ("mapreduce.job.reducers", "mapreduce.job.reduces")];
        assert_eq!(settings.likely_typos().collect::<Vec<_>>(), typos);
    }

    #[test]
    fn hadoop_credentials_are_not_kept() {
        let mut settings = Settings::default();
        settings.set("fs.s3a.secret.key", "hunter2").unwrap();
        assert_eq!(settings, Settings::default());
    }
}
