//! Reading a file that planning needs, such as a list or a log, all at once.

use mayflow_io::fs::FileSystem;
use mayflow_protocol::{Error, ErrorKind, Location, Result, file::FileStatus, plan::FileRange, settings::Settings};

use crate::input::{Formats, Origin, ReadAs, Record, unpack::Unpacker};

const MAX_BYTES: u64 = 2 << 30;

/// Every record of `file`, which has the format that `settings` give.
pub(super) async fn read_records<T: Send + 'static>(
    fs: &dyn FileSystem,
    file: &Location,
    settings: &[(&str, &str)],
    parse: fn(Record<'_>) -> crate::Result<T>,
) -> Result<Vec<T>> {
    let settings = settings.iter().try_fold(Settings::default(), |all, (name, value)| all.with(name, value))?;
    let size = fs.head(file).await?.map_or(0, |status| status.size);
    if size > MAX_BYTES {
        return Err(Error::invalid(format!("{file} passes the limit of 2 GiB on a list or a log. Make several")));
    }
    let content = fs.get(file).await?;
    let range = FileRange::whole(FileStatus::new(file.clone(), content.len() as u64, String::new()));
    let read = move || -> Result<Vec<T>> {
        let format = Formats::new(ReadAs::text(), &settings, &[])?.of(&range)?.clone();
        let mut files = Unpacker::new(format.clone(), range, Origin::Memory(content), std::env::temp_dir().into());
        let mut records = Vec::new();
        while let Some(file) = files.next_file()? {
            let mut reader = format.open(file)?;
            while let Some(raw) = reader.next_record()? {
                records.push(parse(Record::bare(raw))?);
            }
        }
        Ok(records)
    };
    let records = tokio::task::spawn_blocking(read).await.map_err(|error| Error::other(error.to_string()))?;
    records.map_err(|error| Error::new(ErrorKind::Invalid, format!("cannot read {file}: {error}")))
}
