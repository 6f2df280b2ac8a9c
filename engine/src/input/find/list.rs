//! Inputs that list the files to read: plain lists such as Common Crawl's, and S3 Inventory's.

use mayflow_io::fs::{FileSystem, has_hidden_name, locate};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result,
    settings::{CSV_HEADER, CSV_SEPARATOR, INPUT_FORMAT, INPUT_LIST_BASE, Settings},
};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{find_files, small_file::read_records};

const CSV: &[(&str, &str)] = &[
    (INPUT_FORMAT.definition().name, "csv"),
    (CSV_HEADER.definition().name, "false"),
    (CSV_SEPARATOR.definition().name, ","),
];

/// The places that the lists at `input` name.
pub(super) async fn read_lists(fs: &dyn FileSystem, input: &Location, settings: &Settings) -> Result<Vec<Location>> {
    let mut places = Vec::new();
    for list in find_files(fs, input).await?.into_iter().map(|file| file.location) {
        places.extend(match list.name() {
            "manifest.json" => read_inventory(fs, &list).await?,
            "manifest.checksum" => Vec::new(),
            _ => read_paths(fs, &list, settings).await?,
        });
    }
    if places.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, format!("the list {input} names no files. Check it")));
    }
    Ok(places)
}

async fn read_paths(fs: &dyn FileSystem, list: &Location, settings: &Settings) -> Result<Vec<Location>> {
    let base = match settings.get(&INPUT_LIST_BASE) {
        Some(base) => locate(base)?,
        None => list.parent().filter(|_| list.as_path().is_some()).unwrap_or_else(|| list.root()),
    };
    let lines = read_records(fs, list, &[], |line| Ok(line.text()?.trim().to_owned())).await?;
    // A part of an inventory starts each row with a bucket and a key, in quotes.
    if lines.first().is_some_and(|line| line.starts_with('"') && line.contains("\",\"")) {
        return locate_objects(read_csv_objects(fs, list, "Bucket,Key").await?);
    }
    let place = |path: &String| {
        let is_absolute = path.contains("://") || path.starts_with('/') || path.starts_with("file:/");
        let place = if is_absolute { locate(path) } else { locate(base.join(path.trim_start_matches("./")).as_str()) };
        place.map_err(|error| error.context(format_args!("cannot use a line of {list}")))
    };
    lines.iter().filter(|line| !line.is_empty()).map(place).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    /// An ARN.
    destination_bucket: String,
    file_format: String,
    file_schema: String,
    files: Vec<ManifestFile>,
}

#[derive(Deserialize)]
struct ManifestFile {
    key: String,
}

/// One version of an object. Only an inventory of all versions has the two flags.
#[derive(Deserialize)]
struct Object {
    bucket: String,
    key: String,
    is_latest: Option<bool>,
    is_delete_marker: Option<bool>,
}

async fn read_inventory(fs: &dyn FileSystem, file: &Location) -> Result<Vec<Location>> {
    let mut objects = Vec::new();
    for manifest in read_records(fs, file, &[(INPUT_FORMAT.name, "json")], |it| it.parse::<Manifest>()).await? {
        let bucket = manifest.destination_bucket.rsplit(':').next().unwrap_or_default();
        for ManifestFile { key } in &manifest.files {
            let part = Location::on_s3(&format!("{bucket}/{key}"))?;
            objects.extend(match manifest.file_format.to_lowercase().as_str() {
                "csv" => read_csv_objects(fs, &part, &manifest.file_schema).await?,
                "parquet" => read_records(fs, &part, &[(INPUT_FORMAT.name, "parquet")], |row| row.parse()).await?,
                other => {
                    return Err(Error::invalid(format!(
                        "the inventory {file} is in {other}. Have S3 write CSV or Parquet"
                    )));
                }
            });
        }
    }
    locate_objects(objects)
}

async fn read_csv_objects(fs: &dyn FileSystem, file: &Location, schema: &str) -> Result<Vec<Object>> {
    let columns: Vec<_> = schema.split(',').map(str::trim).collect();
    let object = |row: Vec<String>| {
        let field = |name: &str| row.get(columns.iter().position(|column| *column == name)?);
        // It is escaped as a form's field is.
        let key = percent_decode_str(&field("Key")?.replace('+', " ")).decode_utf8_lossy().into_owned();
        let [is_latest, is_delete_marker] = ["IsLatest", "IsDeleteMarker"].map(|name| field(name)?.parse().ok());
        Some(Object { bucket: field("Bucket")?.clone(), key, is_latest, is_delete_marker })
    };
    let rows = read_records(fs, file, CSV, |row| row.parse()).await?;
    let malformed =
        || Error::invalid(format!("a row of {file} lacks an inventory's bucket and key. List paths as plain text"));
    rows.into_iter().map(object).collect::<Option<_>>().ok_or_else(malformed)
}

/// An inventory has all that a listing would, so the same objects are left out.
fn locate_objects(objects: Vec<Object>) -> Result<Vec<Location>> {
    let is_data = |object: &Object| {
        let exists = object.is_latest != Some(false) && object.is_delete_marker != Some(true);
        exists && !object.key.ends_with('/') && !has_hidden_name(&object.key)
    };
    objects
        .into_iter()
        .filter(is_data)
        .map(|object| Location::on_s3(&format!("{}/{}", object.bucket, object.key)))
        .collect()
}
