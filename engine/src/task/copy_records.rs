//! Copying the records of a job's output to a local file.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    sync::Arc,
};

use mayflow_formats::input::{Formats, ReadAs, decode};
use mayflow_io::{blocking::Io, fs::FileSystem};
use mayflow_protocol::{
    Error, ErrorKind, Location, Result, TaskKind,
    output::SUCCESS_FILE,
    plan::total_bytes,
    settings::{RECORD_MAX, Settings},
};
use mayflow_tables::{Finder, Source};

use super::sample::launch_of_no_job;
use crate::{
    attempt::{Context, Monitor, TaskEnvironment},
    input::SplitReader,
};

/// Writes the values of the SequenceFiles in `output` to `file`, end to end. It blocks, within a runtime's context.
///
/// Returns false, having copied nothing, if they have more than `max_bytes`.
pub fn copy_records(
    storage: Arc<dyn FileSystem>,
    output: &Location,
    file: &Path,
    max_bytes: u64,
    monitor: &Arc<Monitor>,
) -> Result<bool> {
    let io = Io::new(storage).metered(&monitor.meter);
    // The job that wrote them has applied its own limit.
    let settings = Settings::default().with(RECORD_MAX.name, 1 << 30)?;
    let formats = Formats::new(ReadAs::sequence_file(), &settings, &[])?;
    let source = [Source::plain(output.clone())];
    let snapshots = io.block_on(Finder { fs: &io.storage, decode, opens_logs: false }.snapshots(&source))?;
    let files: Vec<_> = snapshots.into_iter().flat_map(|snapshot| snapshot.files).collect();
    // The marker is deleted before any part is, so with it the listing was whole.
    if io.block_on(io.storage.head(&output.join(SUCCESS_FILE)))?.is_none() {
        return Err(Error::new(ErrorKind::NotFound, format!("{output} has been deleted. Compute it again")));
    }
    if total_bytes(&files) > max_bytes {
        return Ok(false);
    }
    let failed = |error| Error::io(format_args!("write {}", file.display()), &error);
    let mut copy = BufWriter::new(File::create(file).map_err(failed)?);
    let environment = TaskEnvironment::in_memory(0, None);
    let context = Context::new(launch_of_no_job(TaskKind::Map, 0), settings, Arc::default(), environment);
    SplitReader::new(&io, files, formats, &context).for_each(|record| {
        monitor.tick();
        monitor.check()?;
        copy.write_all(record.bytes()).map_err(failed)
    })?;
    copy.flush().map(|()| true).map_err(failed)
}
