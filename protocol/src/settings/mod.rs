//! Job settings: Hadoop's names, old and new, and ours under `mayflow.`.

mod configuration;
mod table;

use std::collections::BTreeMap;

pub use configuration::Configuration;
use serde::{Deserialize, Serialize};
pub use table::*;

use crate::{Error, Priority, Result};

/// The most bytes of names and values that a job's settings may hold.
const MAX_TOTAL_BYTES: usize = 1 << 20;

/// A setting that Mayflow acts on.
#[derive(Debug)]
pub struct Setting {
    /// The current name.
    pub name: &'static str,
    /// Hadoop 1's name, or none.
    pub old_name: Option<&'static str>,
    kind: Kind,
    /// The value when the user gives none; empty if that depends on the job.
    pub default: &'static str,
    /// What it does, in Markdown.
    pub meaning: &'static str,
}

#[derive(Debug)]
enum Kind {
    Text,
    Flag,
    Number(u64, u64),
    Decimal,
    OneOf(&'static [&'static str]),
}

impl Setting {
    /// The canonical spelling of `value`, if it is allowed.
    fn check(&self, value: &str) -> Result<String> {
        // Hadoop's ways to ask for the default.
        let word = match value.trim() {
            "DEFAULT" if self.name == PRIORITY.name => self.default,
            "-1" if [MAP_LIMIT.name, REDUCE_LIMIT.name].contains(&self.name) => self.default,
            word => word,
        };
        let choose = |words: &[&str]| {
            let found = words.iter().find(|allowed| allowed.eq_ignore_ascii_case(word));
            found.map(ToString::to_string).ok_or_else(|| format!("one of {}", words.join(", ")))
        };
        let checked = match self.kind {
            Kind::Text => Ok(value.to_owned()),
            Kind::Flag => choose(&["true", "false"]),
            Kind::OneOf(words) => choose(words),
            Kind::Decimal => match word.parse::<f64>() {
                Ok(number) if number.is_finite() && number >= 0.0 => Ok(word.to_owned()),
                _ => Err("a number that is not negative, such as 0.25".to_owned()),
            },
            Kind::Number(min, max) => match word.parse::<u64>() {
                Ok(number) if (min..=max).contains(&number) => Ok(number.to_string()),
                _ => Err(format!("a whole number from {min} to {max}")),
            },
        };
        checked.map_err(|allowed| Error::invalid(format!("{} cannot be {value:?}: it must be {allowed}", self.name)))
    }
}

/// The settings that a user gave, checked, under their current names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Checks and records a setting. Names that Mayflow does not know are kept for the job's own code.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = name.trim();
        let (name, value) = match find(name) {
            Some(setting) => (setting.name, setting.check(value)?),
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

    /// The value under `name` (old or current), or its default.
    pub fn get(&self, name: &str) -> Option<&str> {
        match find(name) {
            Some(setting) => self.text(setting),
            None => self.0.get(name).map(String::as_str),
        }
    }

    /// The value of `setting`, or its default if it has one.
    pub fn text(&self, setting: &Setting) -> Option<&str> {
        let default = Some(setting.default).filter(|default| !default.is_empty());
        self.0.get(setting.name).map(String::as_str).or(default)
    }

    /// The value of a numeric setting whose default depends on the job.
    pub fn optional_number(&self, setting: &Setting) -> Option<u64> {
        self.text(setting)?.parse().ok()
    }

    /// The value of a numeric setting that has a default.
    pub fn number(&self, setting: &Setting) -> u64 {
        self.optional_number(setting).unwrap_or_default()
    }

    /// The value of a setting that may have a fraction.
    pub fn decimal(&self, setting: &Setting) -> Option<f64> {
        self.text(setting)?.parse().ok()
    }

    /// The bytes of a separator; none if it has no value.
    pub fn bytes(&self, setting: &Setting) -> Vec<u8> {
        self.text(setting).unwrap_or_default().into()
    }

    /// Whether the user gave `setting`.
    pub fn has(&self, setting: &Setting) -> bool {
        self.0.contains_key(setting.name)
    }

    /// What the user gave, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// What the user gave that could change what a job computes. The rest may change freely between reruns.
    pub fn deciding(&self) -> Vec<(&str, &str)> {
        let free = [
            JOB_NAME,
            PRIORITY,
            INCREMENTAL_DAYS,
            BUDGET,
            PRICE_GB_SECOND,
            PRICE_READS,
            PRICE_WRITES,
            MAX_THROTTLES,
            COMMIT_TIMEOUT,
        ];
        self.iter().filter(|(name, _)| free.iter().all(|setting| setting.name != *name)).collect()
    }

    /// These settings, overridden by `others`.
    #[must_use]
    pub fn overlaid(&self, others: &Self) -> Self {
        Self(self.0.iter().chain(&others.0).map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// The value of a setting that is true or false.
    pub fn flag(&self, setting: &Setting) -> bool {
        self.text(setting) == Some("true")
    }

    /// The priority that the job was submitted with.
    pub fn priority(&self) -> Priority {
        self.text(&PRIORITY).and_then(|name| name.parse().ok()).unwrap_or_default()
    }
}

/// Whether a setting or a variable probably holds a secret, by its name. A list of variables has their names in its value.
pub fn is_secret(name: &str, value: &str) -> bool {
    let name =
        [name, if name.ends_with(".env") { value } else { "" }].concat().to_lowercase().replace(['_', '-', '.'], "");
    ["password", "passwd", "secret", "token", "credential", "accesskey", "apikey", "privatekey", "authorization"]
        .iter()
        .any(|word| name.contains(word))
}

fn find(name: &str) -> Option<&'static Setting> {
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
        assert_eq!(settings.optional_number(&REDUCES), Some(5));
        assert_eq!(settings.get("mapred.reduce.tasks"), Some("5"));
    }

    #[test]
    fn mistakes_name_the_fix() {
        assert!(refusal("mayflow.input.pak", "true").contains("Did you mean mayflow.input.pack?"));
        assert!(refusal("mayflow.input.pack", "yes").contains("one of true, false"));
        assert!(refusal("io.sort.mb", "0").contains("from 1 to 4000"));
    }

    #[test]
    fn hadoop_credentials_are_not_kept() {
        let mut settings = Settings::default();
        settings.set("fs.s3a.secret.key", "hunter2").unwrap();
        assert_eq!(settings, Settings::default());
    }
}
