//! Finding a built-in format by the name in a setting.

use mayflow_protocol::{
    Error, Result,
    settings::{Setting, Settings},
};

/// The one format that a program may have been built without.
const OPTIONAL: &str = "parquet";

/// The one of `formats` that `setting` names.
pub(crate) fn choose<F>(
    formats: &'static [F],
    name_of: fn(&F) -> &str,
    settings: &Settings,
    setting: &Setting<String>,
) -> Result<&'static F> {
    check(formats, name_of, settings, setting)?;
    let left_out =
        || Error::invalid("this program was built without Parquet. Turn on the mayflow crate's feature `parquet`");
    formats.iter().find(|format| name_of(format) == settings.get(setting)).ok_or_else(left_out)
}

/// Refuses a name that no program has.
pub(crate) fn check<F>(
    formats: &[F],
    name_of: fn(&F) -> &str,
    settings: &Settings,
    setting: &Setting<String>,
) -> Result<()> {
    let mut names: Vec<_> = formats.iter().map(name_of).filter(|name| *name != OPTIONAL).collect();
    names.push(OPTIONAL);
    let name = settings.get(setting);
    if names.contains(&name) {
        return Ok(());
    }
    Err(Error::invalid(format!("{} cannot be {name:?}: it must be one of {}", setting.name, names.join(", "))))
}
