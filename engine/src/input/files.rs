//! Finding the files that a path, folder or glob names.

use futures::{StreamExt, TryStreamExt};
use globset::{GlobBuilder, GlobMatcher};
use mayflow_io::{
    fs::{FileSystem, MAX_KEY_BYTES, is_hidden, list_local, without_markers},
    store::PARALLEL_REQUESTS,
};
use mayflow_protocol::{Error, ErrorKind, Location, Result, file::FileStatus};

const GLOB_CHARACTERS: [char; 5] = ['*', '?', '[', '{', '\\'];
/// The most patterns that one glob's `{a,b}` groups may stand for.
const MAX_ALTERNATIVES: usize = 10_000;

/// The files of one input, in order. Folders are read to any depth, without names that start with `_` or `.`.
pub async fn find_files(fs: &dyn FileSystem, input: &Location) -> Result<Vec<FileStatus>> {
    let pattern = input.below(&input.root()).unwrap_or_default();
    let is_glob = pattern.contains(GLOB_CHARACTERS);
    // A name that exists is taken as it is, so keys with brackets in them need no escaping.
    let may_be_name = !is_glob || input.as_s3().is_none() || pattern.len() <= MAX_KEY_BYTES;
    if may_be_name && let Some(files) = files_at(fs, input.clone()).await? {
        return Ok(files);
    }
    if !is_glob {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("the input {input} does not exist as a file or folder. Check its name"),
        ));
    }
    let mut files = Vec::new();
    for pattern in expand_braces(pattern)? {
        files.extend(glob(fs, input.root(), &pattern).await?);
    }
    files.sort_by(|a, b| a.location.cmp(&b.location));
    files.dedup();
    if files.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, format!("the input {input} matches no files. Check the pattern")));
    }
    Ok(files)
}

/// The file at `location`, or the visible files below it; none if there is neither.
async fn files_at(fs: &dyn FileSystem, location: Location) -> Result<Option<Vec<FileStatus>>> {
    let file = fs.head(&location).await?;
    // On S3, an empty object may stand beside a folder of the same name, as its marker.
    if file.as_ref().is_some_and(|file| file.size > 0) {
        return Ok(file.map(|file| vec![file]));
    }
    Ok(files_below(fs, location).await?.or(file.map(|file| vec![file])))
}

async fn files_below(fs: &dyn FileSystem, folder: Location) -> Result<Option<Vec<FileStatus>>> {
    if let Some(path) = folder.as_path() {
        if !path.is_dir() {
            return Ok(None);
        }
        // Hidden folders are not even entered: `.git` and `_temporary` can be large, or changing.
        let listed = tokio::task::spawn_blocking(move || list_local(&folder, is_hidden)).await;
        return listed.map_err(|error| Error::other(error.to_string()))?.map(Some);
    }
    let all = fs.list(&folder, None).await?;
    let is_visible =
        |file: &FileStatus| file.location.below(&folder).is_some_and(|path| !path.split('/').any(is_hidden));
    Ok((!all.is_empty()).then(|| without_markers(all).into_iter().filter(is_visible).collect()))
}

/// Matches one name at a time, so that only the folders which can match are listed.
async fn glob(fs: &dyn FileSystem, root: Location, pattern: &str) -> Result<Vec<FileStatus>> {
    let names: Vec<_> = pattern.split('/').collect();
    let mut places = vec![root];
    let mut files = Vec::new();
    for (depth, name) in names.iter().enumerate() {
        if *name == "**" {
            return glob_any_depth(fs, places, &names[depth..].join("/")).await;
        }
        if !name.contains(GLOB_CHARACTERS) {
            places = places.iter().map(|place| place.join(name)).collect();
            continue;
        }
        let matcher = matcher(name)?;
        let matches = |location: &Location| {
            location.name() == *name || (!is_hidden(location.name()) && matcher.is_match(location.name()))
        };
        let listings = in_parallel(places, async |place| fs.children(&place).await).await?;
        places = Vec::new();
        for children in listings.into_iter().flatten() {
            places.extend(children.folders.into_iter().filter(matches));
            if depth + 1 == names.len() {
                files.extend(children.files.into_iter().filter(|file| matches(&file.location)));
            }
        }
    }
    files.extend(in_parallel(places, |place| files_at(fs, place)).await?.into_iter().flatten().flatten());
    Ok(files)
}

async fn glob_any_depth(fs: &dyn FileSystem, folders: Vec<Location>, pattern: &str) -> Result<Vec<FileStatus>> {
    let matchers = [matcher(pattern)?, matcher(&format!("{pattern}/**"))?];
    let listings = in_parallel(folders.clone(), |folder| files_below(fs, folder)).await?;
    let mut files = Vec::new();
    for (folder, listing) in folders.iter().zip(listings) {
        let matches = |file: &FileStatus| {
            file.location.below(folder).is_some_and(|path| matchers.iter().any(|matcher| matcher.is_match(path)))
        };
        files.extend(listing.into_iter().flatten().filter(matches));
    }
    Ok(files)
}

async fn in_parallel<T, F: Future<Output = Result<T>>>(
    places: Vec<Location>,
    visit: impl FnMut(Location) -> F,
) -> Result<Vec<T>> {
    futures::stream::iter(places).map(visit).buffered(PARALLEL_REQUESTS).try_collect().await
}

fn matcher(pattern: &str) -> Result<GlobMatcher> {
    let glob =
        GlobBuilder::new(pattern).literal_separator(true).backslash_escape(true).allow_unclosed_class(true).build();
    Ok(glob
        .map_err(|error| Error::invalid(format!("{error}. Put a backslash before a special character")))?
        .compile_matcher())
}

/// Writes out `{a,b}` groups, which may nest and may hold slashes.
fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    let mut todo = vec![pattern.to_owned()];
    let mut done = Vec::new();
    while let Some(pattern) = todo.pop() {
        match innermost_group(&pattern) {
            Some((open, close)) => {
                let choices = pattern[open + 1..close].split(',');
                todo.extend(choices.map(|choice| [&pattern[..open], choice, &pattern[close + 1..]].concat()));
            }
            None => done.push(pattern),
        }
        if todo.len() + done.len() > MAX_ALTERNATIVES {
            return Err(Error::invalid(format!(
                "an input's braces give more than {MAX_ALTERNATIVES} alternatives. Use `*`"
            )));
        }
    }
    Ok(done)
}

fn innermost_group(pattern: &str) -> Option<(usize, usize)> {
    let mut open = None;
    let mut escaped = false;
    for (at, character) in pattern.char_indices() {
        match (character, open) {
            _ if std::mem::take(&mut escaped) => {}
            ('\\', _) => escaped = true,
            ('{', _) => open = Some(at),
            ('}', Some(open)) => return Some((open, at)),
            _ => {}
        }
    }
    None
}
