//! What the text of `-mapper`, `-combiner` or `-reducer` means.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use mayflow_protocol::{Error, Result};

use crate::types::java::stock_class;

pub(super) enum Step {
    Identity,
    Aggregate,
    Command(Command),
}

#[derive(Clone)]
pub(super) struct Command {
    role: &'static str,
    text: String,
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
}

impl Step {
    pub(super) fn parse(role: &'static str, text: Option<&str>) -> Result<Self> {
        let Some(text) = text else { return Ok(Self::Identity) };
        let class = Some(text.trim()).filter(|name| is_java_class(name));
        match (role, class.map(stock_class)) {
            ("mapper", Some(Some("IdentityMapper" | "Mapper"))) => Ok(Self::Identity),
            ("reducer" | "combiner", Some(Some("IdentityReducer" | "Reducer"))) => Ok(Self::Identity),
            ("reducer", Some(Some("ValueAggregatorReducer"))) => Ok(Self::Aggregate),
            ("reducer", None) if text.eq_ignore_ascii_case("aggregate") => Ok(Self::Aggregate),
            (_, Some(_)) => Err(Error::invalid(format!(
                "the {role} {text} is a Java class, and Mayflow runs no Java classes. Give a command, such as `java -cp app.jar Main`"
            ))),
            (_, None) => {
                let mut words = words(text).into_iter();
                let program = words.next().filter(|_| !text.contains('\0'));
                let program = program.ok_or_else(|| {
                    Error::invalid(format!("the {role} {text:?} is no command. Give one, such as `cat`"))
                })?;
                Ok(Self::Command(Command { role, text: text.to_owned(), program, arguments: words.collect() }))
            }
        }
    }

    pub(super) fn into_command(self) -> Option<Command> {
        if let Self::Command(command) = self { Some(command) } else { None }
    }
}

/// `com.example.Tokenizer` is, and `word.count.R` is not.
fn is_java_class(name: &str) -> bool {
    let is_identifier =
        |word: &str| !word.is_empty() && word.chars().all(|letter| letter.is_alphanumeric() || "_$".contains(letter));
    let words: Vec<_> = name.split('.').collect();
    let is_class = |last: &&str| last.len() > 1 && last.starts_with(char::is_uppercase);
    words.len() > 2 && words.iter().all(|word| is_identifier(word)) && words.last().is_some_and(is_class)
}

/// Hadoop's rules: a space or a quote ends a word, a quote runs to its twin, and nothing escapes.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let (word, after) = match first {
            '"' | '\'' => rest[1..].split_once(first).unwrap_or((&rest[1..], "")),
            ' ' => ("", &rest[1..]),
            _ => rest.split_at(rest.find([' ', '"', '\'']).unwrap_or(rest.len())),
        };
        words.extend((!word.is_empty()).then(|| word.to_owned()));
        rest = after;
    }
    words
}

impl Command {
    /// The files of this machine that it may name: by an absolute path, or as a program on the search path.
    pub(super) fn local_files(&self, variables: &BTreeMap<String, String>) -> Vec<PathBuf> {
        let search_path =
            variables.get("PATH").map(Into::into).or_else(|| std::env::var_os("PATH")).unwrap_or_default();
        let on_path = |word: &str| {
            std::env::split_paths(&search_path)
                .map(|folder| folder.join(word))
                .find(|path| path.is_absolute() && path.is_file())
        };
        // An argument may be a script for a shell, with words and quotes of its own.
        let whole = [&self.program].into_iter().chain(&self.arguments).chain(variables.values());
        let pieces = whole.flat_map(|word| {
            let loose = word.split(|letter: char| letter.is_whitespace() || "\"'`=|;&<>(),".contains(letter));
            [word.clone()].into_iter().chain(words(word)).chain(loose.map(str::to_owned))
        });
        pieces
            .filter_map(|word| if word.starts_with('/') { Some(word.into()) } else { on_path(&word) })
            .filter(|path: &PathBuf| is_ordinary(path))
            .collect()
    }
}

/// Those under `/dev` and `/proc` can pass for ordinary files.
fn is_ordinary(path: &Path) -> bool {
    path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc")
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} `{}`", self.role, self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_cut_as_in_hadoop() {
        assert_eq!(words(r#" sh  -c 'a "b" | c'x\ y"z"#), ["sh", "-c", r#"a "b" | c"#, r"x\", "y", "z"]);
    }

    #[test]
    fn files_are_found_however_a_command_names_them() {
        let folder = tempfile::tempdir().unwrap();
        let [spaced, table, program] = ["a b", "table", "program"].map(|name| folder.path().join(name));
        [&spaced, &table, &program].into_iter().for_each(|file| std::fs::write(file, "").unwrap());
        let text = format!("sh -c 'program \"{}\" $(cat {})'", spaced.display(), table.display());
        let command = Step::parse("mapper", Some(&text)).unwrap().into_command().unwrap();
        let found = command.local_files(&[("PATH".to_owned(), folder.path().display().to_string())].into());
        assert!([spaced, table, program].iter().all(|file| found.contains(file)), "{found:?}");
    }

    #[test]
    fn only_java_classes_are_refused() {
        assert!(Step::parse("mapper", Some("com.example.Words")).is_err());
        assert!(matches!(
            Step::parse("mapper", Some("org.apache.hadoop.mapred.lib.IdentityMapper")),
            Ok(Step::Identity)
        ));
        for script in ["word.count.R", "map.v2.py", "java a.b.Main"] {
            assert!(matches!(Step::parse("mapper", Some(script)), Ok(Step::Command(_))), "{script}");
        }
    }
}
