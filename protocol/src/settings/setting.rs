//! One setting: its names, the values that it allows, and the type that it is read as.

use std::{marker::PhantomData, ops::Deref};

use crate::{Error, OutputMode, Priority, Result};

/// A setting that Mayflow acts on, and reads as a `T`.
#[derive(Debug)]
pub struct Setting<T> {
    pub(super) definition: Definition,
    pub(super) value: PhantomData<T>,
}

impl<T> Setting<T> {
    /// What it has in common with settings of other types.
    pub const fn definition(&self) -> &Definition {
        &self.definition
    }
}

impl<T> Deref for Setting<T> {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

/// What every setting has, whatever its type.
#[derive(Debug)]
pub struct Definition {
    /// The current name.
    pub name: &'static str,
    /// Hadoop 1's name, or none.
    pub old_name: Option<&'static str>,
    pub(super) allowed: Allowed,
    pub(super) scope: Scope,
    /// The value when the user gives none; empty if that depends on the job.
    pub default: &'static str,
    /// What it does, in Markdown.
    pub meaning: &'static str,
}

/// What a setting is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The whole job.
    Job,
    /// How the user's files are read. Each input may have its own.
    Input,
    /// The whole job's, of which an input may have its own.
    Both,
    /// What is written for the user, and who hears of it.
    Output,
}

/// The values that a setting takes.
#[derive(Clone, Copy, Debug)]
pub enum Allowed {
    /// Anything, kept exactly.
    Text,
    /// A name in either case, which the code that reads it checks.
    Word,
    /// `true` or `false`.
    Flag,
    /// A whole number from the first to the second.
    Number(u64, u64),
    /// A number that is not negative.
    Decimal,
    /// One of these, in either case.
    OneOf(&'static [&'static str]),
}

impl Definition {
    /// The canonical spelling of `value`, if it is allowed.
    pub(super) fn check(&self, value: &str) -> Result<String> {
        let word = value.trim();
        let choose = |words: &[&str]| {
            let found = words.iter().find(|allowed| allowed.eq_ignore_ascii_case(word));
            found.map(ToString::to_string).ok_or_else(|| format!("one of {}", words.join(", ")))
        };
        let checked = match self.allowed {
            Allowed::Text => Ok(value.to_owned()),
            Allowed::Word => Ok(word.to_ascii_lowercase()),
            Allowed::Flag => choose(&["true", "false"]),
            Allowed::OneOf(words) => choose(words),
            Allowed::Decimal => match word.parse::<f64>() {
                Ok(number) if number.is_finite() && number >= 0.0 => Ok(word.to_owned()),
                _ => Err("a number that is not negative, such as 0.25".to_owned()),
            },
            Allowed::Number(min, max) => match word.parse::<u64>() {
                Ok(number) if (min..=max).contains(&number) => Ok(number.to_string()),
                _ => Err(format!("a whole number from {min} to {max}")),
            },
        };
        checked.map_err(|allowed| Error::invalid(format!("{} cannot be {value:?}: it must be {allowed}", self.name)))
    }
}

/// A type that settings can have.
pub trait Value {
    /// What a setting of this type allows, unless its row says otherwise.
    const ALLOWED: Allowed;
    /// What reading one gives.
    type Read<'a>;

    /// `text` has been checked. It is none if there is neither a value nor a default.
    fn read(text: Option<&str>) -> Self::Read<'_>;
}

macro_rules! parsed_values {
    ($($type:ty: $allowed:expr;)+) => {$(
        impl Value for $type {
            const ALLOWED: Allowed = $allowed;
            type Read<'a> = Self;

            fn read(text: Option<&str>) -> Self {
                text.and_then(|text| text.parse().ok()).unwrap_or_default()
            }
        }
    )+};
}

parsed_values! {
    bool: Allowed::Flag;
    u64: Allowed::Number(0, u64::MAX);
    f64: Allowed::Decimal;
    OutputMode: Allowed::OneOf(&OutputMode::NAMES);
    Priority: Allowed::OneOf(&Priority::NAMES);
}

impl Value for String {
    const ALLOWED: Allowed = Allowed::Text;
    type Read<'a> = &'a str;

    fn read(text: Option<&str>) -> &str {
        text.unwrap_or_default()
    }
}

/// For a setting whose default depends on the job.
impl<T: Value> Value for Option<T> {
    const ALLOWED: Allowed = T::ALLOWED;
    type Read<'a> = Option<T::Read<'a>>;

    fn read(text: Option<&str>) -> Self::Read<'_> {
        text.map(|text| T::read(Some(text)))
    }
}
