//! Hadoop's XML configuration files, with `final` and `${variables}`.

use std::collections::{BTreeMap, BTreeSet};

use super::{MAX_TOTAL_BYTES, find, is_secret};
use crate::{Error, Result};

/// As in Hadoop.
const MAX_SUBSTITUTIONS: usize = 20;

/// Looks up an environment variable.
type Environment = fn(&str) -> Option<String>;

/// Settings on their way from files and flags to a job.
#[derive(Clone, Debug, Default)]
pub struct Configuration {
    values: BTreeMap<String, String>,
    finals: BTreeSet<String>,
}

impl Configuration {
    /// Adds the properties of a file, except those that an earlier one made final. A cluster's secrets are left out.
    pub fn load(&mut self, xml: &str) -> Result<()> {
        let document =
            roxmltree::Document::parse(xml).map_err(|error| Error::invalid(format!("it is not XML: {error}")))?;
        let root = document.root_element();
        if !root.has_tag_name("configuration") || root.descendants().any(|node| node.tag_name().name() == "include") {
            return Err(Error::invalid("it must be one <configuration> element, with no includes"));
        }
        for property in root.descendants().filter(|node| node.has_tag_name("property")) {
            let field = |name| {
                let child = property.children().find(|child| child.has_tag_name(name));
                child.and_then(|child| child.text()).or(property.attribute(name))
            };
            let name = canonical(field("name").ok_or_else(|| Error::invalid("a <property> has no <name>"))?);
            if self.finals.contains(&name) || is_secret(&name, field("value").unwrap_or_default()) {
                continue;
            }
            if let Some(value) = field("value") {
                self.values.insert(name.clone(), value.to_owned());
            }
            if field("final").is_some_and(|text| text.trim() == "true") {
                self.finals.insert(name);
            }
        }
        Ok(())
    }

    /// Sets a value. As with Hadoop's `-D`, this overrides even a final one.
    pub fn set(&mut self, name: &str, value: &str) {
        self.values.insert(canonical(name), value.to_owned());
    }

    /// Every name and value, with `${other.setting}`, `${env.NAME}` and `${user.name}` filled in.
    pub fn resolve(&self, environment: Environment) -> Result<Vec<(String, String)>> {
        self.values.iter().map(|(name, value)| Ok((name.clone(), self.expand(name, value, environment)?))).collect()
    }

    fn expand(&self, name: &str, value: &str, environment: Environment) -> Result<String> {
        let mut text = value.to_owned();
        for _ in 0..=MAX_SUBSTITUTIONS {
            let known = text.match_indices("${").find_map(|(start, _)| {
                let end = start + text[start..].find('}')?;
                Some((start..=end, self.variable(&text[start + 2..end], environment)?))
            });
            match known {
                None => return Ok(text),
                Some(_) if text.len() > MAX_TOTAL_BYTES => break,
                Some((place, found)) => text.replace_range(place, &found),
            }
        }
        Err(Error::invalid(format!("the variables in {name} refer to each other without end. Break the loop")))
    }

    fn variable(&self, name: &str, environment: Environment) -> Option<String> {
        match name
            .strip_prefix("env.")
            .map(|rest| rest.split_once(":-").map_or((rest, None), |(name, or)| (name, Some(or))))
        {
            Some((name, default)) => environment(name).or(default.map(str::to_owned)),
            None if name == "user.name" => self.values.get(name).cloned().or_else(|| environment("USER")),
            None => self.values.get(&canonical(name)).cloned(),
        }
    }
}

fn canonical(name: &str) -> String {
    find(name.trim()).map_or(name.trim(), |setting| setting.name).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(properties: &[(&str, &str, bool)]) -> String {
        let property = |(name, value, last): &(&str, &str, bool)| {
            format!("<property><name> {name} </name><value>{value}</value><final>{last}</final></property>")
        };
        format!(
            "<?xml version='1.0'?><configuration>{}</configuration>",
            properties.iter().map(property).collect::<String>()
        )
    }

    #[test]
    fn later_files_override_all_but_final_values_and_flags_override_those() {
        let mut configuration = Configuration::default();
        let first =
            [("mapred.reduce.tasks", "${n}", true), ("n", "1", true), ("a", "old", false), ("db.password", "x", false)];
        configuration.load(&file(&first)).unwrap();
        configuration
            .load(&file(&[("mapreduce.job.reduces", "9", false), ("a", "${unknown}/${env.UNSET_NAME:-${n}}", false)]))
            .unwrap();
        configuration.set("n", "3");
        let resolved = configuration.resolve(|_| None).unwrap();
        let resolved: Vec<_> = resolved.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(resolved, ["a=${unknown}/3", "mapreduce.job.reduces=3", "n=3"]);
    }

    #[test]
    fn a_loop_is_refused() {
        let mut configuration = Configuration::default();
        configuration.set("a", "${a}${a}");
        assert!(configuration.resolve(|_| None).unwrap_err().to_string().contains("without end"));
    }
}
