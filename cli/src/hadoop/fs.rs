//! `hadoop fs`, as `mayflow fs` with Hadoop's spelling, listings and messages.

use std::process::ExitCode;

use bytes::Bytes;
use mayflow::ClientOptions;
use mayflow_client::access::Endpoints;
use mayflow_command::{print, say};
use mayflow_io::{
    fs::{FileSystem, Storage},
    store::Layout,
};
use mayflow_protocol::{Error, ErrorKind, Location, Result, file::FileStatus};

use super::resolve;
use crate::fs::{self, Copy};

const OPERATIONS: &str = "-ls, -du, -cat, -mkdir, -put, -get, -rm or -touchz";
const FLAGS: [&str; 5] = ["-R", "-r", "-f", "-p", "-skipTrash"];

#[derive(clap::Args)]
pub(crate) struct FsArgs {
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<String>,
}

struct Shell<'a> {
    storage: std::sync::Arc<Storage>,
    layout: Layout,
    flags: Vec<&'a str>,
}

impl FsArgs {
    pub(crate) async fn run(self, options: &ClientOptions) -> Result<ExitCode> {
        let operation = self.words[0].trim_start_matches('-');
        let (flags, paths): (Vec<_>, Vec<_>) =
            self.words[1..].iter().map(String::as_str).partition(|word| word.starts_with('-'));
        if let Some(unknown) = flags.iter().find(|flag| !FLAGS.contains(flag)) {
            return Err(Error::invalid(format!("fs -{operation} does not take {unknown}. Leave it out")));
        }
        let shell =
            Shell { storage: fs::open(options, false)?, layout: Layout::new(Endpoints(options).root()?), flags };
        match shell.run(operation, &paths).await {
            // mrjob tells a missing file from a fault by this line.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                say(format_args!("{operation}: `{}': No such file or directory: {error}", paths.join(" ")));
                Ok(ExitCode::FAILURE)
            }
            result => result.map(|()| ExitCode::SUCCESS),
        }
    }
}

impl Shell<'_> {
    async fn run(&self, operation: &str, paths: &[&str]) -> Result<()> {
        let locations = paths.iter().map(|path| resolve(path, &self.layout)).collect::<Result<Vec<_>>>()?;
        let Some((target, sources)) = locations.split_last() else {
            return Err(Error::invalid(format!("fs -{operation} needs a path")));
        };
        if ["put", "copyFromLocal", "get", "copyToLocal"].contains(&operation) && !sources.is_empty() {
            let slash = if paths[sources.len()].ends_with('/') { "/" } else { "" };
            let sources = sources.iter().map(ToString::to_string).collect();
            return Copy { force: self.has("-f"), sources, target: format!("{target}{slash}") }
                .run(&self.storage)
                .await;
        }
        for (path, location) in paths.iter().zip(&locations) {
            match operation {
                "ls" => self.list(path, location).await?,
                "du" => self.show_sizes(path, location).await?,
                "cat" => fs::print_files(&self.storage, location).await?,
                "mkdir" => make_folder(location)?,
                // To Hadoop, a path with no scheme is in HDFS, and here it would be a local one.
                "rm" if !path.contains(":/") || *location == self.layout.hdfs() => {
                    return Err(Error::invalid(format!(
                        "refusing to delete {path}. Name a file or a folder in full, after hdfs:///, s3:// or file:///"
                    )));
                }
                "rm" => fs::remove(&self.storage, location, self.is_recursive(), self.has("-f")).await?,
                "touchz" => self.touch(location).await?,
                _ => {
                    return Err(Error::invalid(format!(
                        "fs -{operation} cannot be run so. Give {OPERATIONS}, with its paths"
                    )));
                }
            }
        }
        Ok(())
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    fn is_recursive(&self) -> bool {
        self.has("-R") || self.has("-r")
    }

    /// Neither owners nor times are known.
    async fn list(&self, path: &str, location: &Location) -> Result<()> {
        let (folders, files) = fs::entries(&self.storage, location, self.is_recursive()).await?;
        let folders = folders.iter().map(|folder| ("drwxr-xr-x", 0, folder));
        for (mode, size, entry) in folders.chain(files.iter().map(|file| ("-rw-r--r--", file.size, &file.location))) {
            print(format_args!("{mode}   1 - - {size:>10} 1970-01-01 00:00 {}", self.spell(entry, path)?))?;
        }
        Ok(())
    }

    async fn show_sizes(&self, path: &str, location: &Location) -> Result<()> {
        let (_, files) = fs::entries(&self.storage, location, true).await?;
        let show = |FileStatus { size, location, .. }: &FileStatus| {
            print(format_args!("{size}  {size}  {}", self.spell(location, path)?))
        };
        files.iter().try_for_each(show)
    }

    async fn touch(&self, file: &Location) -> Result<()> {
        if self.storage.head(file).await?.is_some_and(|found| found.size > 0) {
            return Err(Error::new(ErrorKind::AlreadyExists, format!("{file} is not empty, and is left as it is")));
        }
        self.storage.put(file, Bytes::new()).await
    }

    /// `found`, starting as the `path` that found it does. Callers cut that start off by its length.
    fn spell(&self, found: &Location, path: &str) -> Result<String> {
        let start = match path.find(['*', '?', '[', '{']) {
            Some(glob) => path[..glob].rfind('/').map_or(".", |slash| &path[..=slash]),
            None => path,
        };
        let folder = resolve(start, &self.layout)?;
        let slash = if start.ends_with('/') { "" } else { "/" };
        Ok(found.below(&folder).map_or_else(|| start.to_owned(), |rest| format!("{start}{slash}{rest}")))
    }
}

/// S3 has no folders.
fn make_folder(folder: &Location) -> Result<()> {
    let made = folder.as_path().map_or(Ok(()), std::fs::create_dir_all);
    made.map_err(|error| Error::io(format_args!("make {folder}"), &error))
}
