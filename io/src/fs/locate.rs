//! From a name as a user wrote it to a [`Location`].

use std::path::{Component, Path, PathBuf};

use mayflow_protocol::{Error, Location, Result};

/// Reads a path or URL.
pub fn locate(text: &str) -> Result<Location> {
    if text.contains('\0') {
        return Err(Error::invalid("a path or a URL has a NUL, which no name can hold. Remove it"));
    }
    let is_scheme = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric());
    match text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
        None => {
            // Hadoop writes `file:/path`.
            let path = text.strip_prefix("file:").filter(|path| path.starts_with('/')).unwrap_or(text);
            locate_path(Path::new(path))
        }
        Some(("file", path)) => locate_path(Path::new(path)),
        Some(("s3" | "s3a" | "s3n", rest)) => Location::on_s3(rest),
        Some((scheme, _)) => Err(Error::invalid(format!("{scheme}:// is not supported. Use a path or an s3:// URL"))),
    }
}

/// The location of a local path, which may be relative.
pub fn locate_path(path: &Path) -> Result<Location> {
    let failed = |error| Error::io(format_args!("resolve the path {path:?}"), &error);
    let mut clean = PathBuf::new();
    for component in std::path::absolute(path).map_err(failed)?.components() {
        clean.push(component);
        if component == Component::ParentDir {
            // Only the file system knows where `..` leads from a symbolic link.
            clean = clean.canonicalize().map_err(failed)?;
        }
    }
    Location::local(&clean)
}

/// The same place with no symbolic link in its name, as far as it exists.
pub fn resolve(location: &Location) -> Location {
    let Some(path) = location.as_path() else { return location.clone() };
    match (path.canonicalize().ok().and_then(|real| Location::local(&real).ok()), location.parent()) {
        (Some(real), _) => real,
        (None, Some(folder)) => resolve(&folder).join(location.name()),
        (None, None) => location.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_place_are_equal() {
        for (text, clean) in [
            ("s3a://b/a b%20+é/", "s3://b/a b%20+é"),
            ("s3://b/", "s3://b"),
            ("file:///usr/./x//y/", "/usr/x/y"),
            ("/usr/../x", "/x"),
        ] {
            assert_eq!(locate(text).unwrap().as_str(), clean);
        }
    }

    #[test]
    fn bad_urls_are_refused_without_repeating_secrets() {
        for text in [
            "",
            "hdfs://host/a",
            "s3://",
            "s3://b/a//b",
            "s3://b/../a",
            "s3://b--use1-az4--x-s3/a",
            "s3n://id:hunter2@b/a",
        ] {
            assert!(!locate(text).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
