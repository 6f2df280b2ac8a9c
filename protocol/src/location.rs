//! The full name of a file or folder, local or on S3, or of a table in a catalog.

use std::{fmt, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const S3: &str = "s3://";
const TABLE: &str = "iceberg://";
const MAX_BUCKET_BYTES: usize = 255;
/// How the name of a directory bucket ends.
const S3_EXPRESS: &str = "--x-s3";

/// An absolute path, `s3://bucket/key` or `iceberg://namespace.table`, with no slash at the end. Nothing in it is escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location(Arc<str>);

impl Location {
    /// The location of an absolute path that has no `.` or `..` in it.
    pub fn local(path: &Path) -> Result<Self> {
        let not_text = || Error::invalid(format!("the name {path:?} is not UTF-8. Rename it"));
        path.to_str().map(|text| Self(text.into())).ok_or_else(not_text)
    }

    /// The location of `bucket` or `bucket/key`.
    pub fn on_s3(rest: &str) -> Result<Self> {
        let rest = rest.trim_end_matches('/');
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        if !(1..=MAX_BUCKET_BYTES).contains(&bucket.len())
            || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
        {
            // The URL is left out of the message because Hadoop users put keys before the bucket.
            return Err(Error::invalid(
                "an s3:// URL must start with a bucket's name, as in s3://bucket/key. Credentials go in the environment",
            ));
        }
        if bucket.ends_with(S3_EXPRESS) {
            return Err(Error::invalid(format!(
                "{S3}{bucket} is an S3 Express bucket, whose listings are not in order. Use a general purpose bucket"
            )));
        }
        if !key.is_empty() && key.split('/').any(|name| matches!(name, "" | "." | "..")) {
            return Err(Error::invalid(format!("{S3}{rest} has an empty, `.` or `..` name in its key. Remove it")));
        }
        Ok(Self(format!("{S3}{rest}").into()))
    }

    /// The location of the table that `url` names, if it starts as such a one does. No file system has it.
    pub fn of_table(url: &str) -> Option<Result<Self>> {
        let name = url.strip_prefix(TABLE)?;
        let is_sound = |part: &str| !part.is_empty() && !part.contains(|it: char| it == '/' || it.is_control());
        Some(match name.contains('.') && name.split('.').all(is_sound) {
            true => Ok(Self(url.into())),
            false => Err(Error::invalid(format!("{name:?} is no name of a table. Write such as web.clicks"))),
        })
    }

    /// The location of `name`, which may hold slashes, in this folder.
    #[must_use]
    pub fn join(&self, name: impl fmt::Display) -> Self {
        Self(format!("{}/{name}", self.0.trim_end_matches('/')).into())
    }

    /// The part after the last slash.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The folder that it is in, unless it is a [root](Self::root).
    pub fn parent(&self) -> Option<Self> {
        let root = self.root();
        let (folder, _) = self.0.rsplit_once('/').filter(|_| *self != root && self.as_table().is_none())?;
        Some(if folder.is_empty() { root } else { Self(folder.into()) })
    }

    /// Whether it is `folder`, or inside that.
    pub fn is_within(&self, folder: &Self) -> bool {
        self == folder || self.below(folder).is_some()
    }

    /// The part after `folder` and a slash, if this is inside `folder`.
    pub fn below(&self, folder: &Self) -> Option<&str> {
        self.0.strip_prefix(folder.0.trim_end_matches('/'))?.strip_prefix('/')
    }

    /// The bucket, or `/`.
    #[must_use]
    pub fn root(&self) -> Self {
        Self(self.as_s3().map_or("/".into(), |(bucket, _)| format!("{S3}{bucket}").into()))
    }

    /// The path, if this is local.
    pub fn as_path(&self) -> Option<&Path> {
        self.as_s3().is_none().then(|| Path::new(&*self.0)).filter(|_| self.as_table().is_none())
    }

    /// The name in its catalog, if this is such a table.
    pub fn as_table(&self) -> Option<&str> {
        self.0.strip_prefix(TABLE)
    }

    /// The bucket and key, if this is on S3.
    pub fn as_s3(&self) -> Option<(&str, &str)> {
        let rest = self.0.strip_prefix(S3)?;
        Some(rest.split_once('/').unwrap_or((rest, "")))
    }

    /// The whole text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sibling_with_a_longer_name_is_not_inside() {
        let logs = Location::on_s3("b/logs").unwrap();
        assert_eq!(logs.join("a/b").below(&logs), Some("a/b"));
        assert_eq!(Location::on_s3("b/logs-old/a").unwrap().below(&logs), None);
    }
}
