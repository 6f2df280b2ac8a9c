//! Finding a built-in format by the name in a setting.

use mayflow_protocol::{
    Error, Result,
    settings::{Setting, Settings},
};

/// The one of `formats` that `setting` names.
pub(crate) fn choose<F>(
    formats: &'static [F],
    name_of: fn(&F) -> &str,
    settings: &Settings,
    setting: &Setting<String>,
) -> Result<&'static F> {
    let name = settings.get(setting);
    formats.iter().find(|format| name_of(format) == name).ok_or_else(|| {
        if name == "parquet" {
            return Error::invalid(
                "this program was built without Parquet. Turn on the mayflow crate's feature `parquet`",
            );
        }
        let names = Vec::from_iter(formats.iter().map(name_of)).join(", ");
        Error::invalid(format!("{} cannot be {name:?}: it must be one of {names}", setting.name))
    })
}
