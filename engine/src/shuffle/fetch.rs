//! The reduce side of the shuffle: fetches one segment of each map's object, and merges them.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use mayflow_protocol::{
    AttemptId, Error, ErrorKind, Result, TaskId, TaskKind, counters::FRAMEWORK, fs::FileSystem,
    store::PARALLEL_REQUESTS, task::MapOutput,
};

use super::{
    SortedRecords, index,
    merge::{self, Merger, Passes},
    segment::{SegmentReader, SegmentSource},
};
use crate::{
    api::Context,
    io::{RangeReader, ReadAhead},
    task::{JobContext, Monitor, Place},
};

/// An object this small is fetched whole, which saves the request for its index.
const SMALL_OBJECT_BYTES: u64 = 64 << 10;
const CHUNK_BYTES: Range<u64> = 64 << 10..4 << 20;
/// How many records pass between measurements of progress.
const PROGRESS_RECORDS: u64 = 4096;

/// A reduce's input, sorted.
pub(crate) struct ReduceInput {
    merger: Merger,
    monitor: Arc<Monitor>,
    total_bytes: u64,
}

impl ReduceInput {
    /// Does every merge pass but the last.
    pub(crate) fn fetch(place: &Place, round: u32, context: &mut Context) -> Result<Self> {
        place.arenas().release_one();
        let (monitor, scratch, reduce) = (context.monitor.clone(), place.scratch(), context.partition());
        let mut passes = Passes {
            width: merge::width(context.settings()),
            scratch: &scratch,
            monitor: &monitor,
            spilled_records: 0,
        };
        let mut shuffle_bytes = 0;
        let mut measured = |readers: Vec<SegmentReader>| {
            shuffle_bytes += readers.iter().map(|reader| reader.unread).sum::<u64>();
            readers
        };
        let (maps, merger) = match place {
            Place::Job(job) => {
                let outputs = job.map_outputs(round)?;
                (outputs.len(), passes.merge(&outputs, &mut |group| open(job, group, context).map(&mut measured))?)
            }
            Place::Memory(memory) => {
                let open = |object: &Bytes| {
                    let segment = segment_of(object, reduce, memory.reduces)?;
                    Ok(SegmentReader::new(segment.clone(), segment.len() as u64))
                };
                (
                    memory.objects.len(),
                    passes.merge(&memory.objects, &mut |group| {
                        group.iter().map(open).collect::<Result<_>>().map(&mut measured)
                    })?,
                )
            }
        };
        context.count_standard(FRAMEWORK, "SHUFFLED_MAPS", maps as u64);
        context.count_standard(FRAMEWORK, "REDUCE_SHUFFLE_BYTES", shuffle_bytes);
        context.count_standard(FRAMEWORK, "SPILLED_RECORDS", passes.spilled_records);
        let total_bytes = merger.unread();
        monitor.set_total(total_bytes);
        Ok(Self { merger, monitor, total_bytes })
    }

    pub(crate) fn count(&self, groups: u64, context: &mut Context) {
        context.count_standard(FRAMEWORK, "REDUCE_INPUT_GROUPS", groups);
        context.count_standard(FRAMEWORK, "REDUCE_INPUT_RECORDS", self.merger.records);
    }
}

impl SortedRecords for ReduceInput {
    fn current(&self) -> Option<(&[u8], &[u8])> {
        self.merger.current()
    }

    fn advance(&mut self) -> Result<()> {
        if self.merger.records.is_multiple_of(PROGRESS_RECORDS) {
            self.monitor.advance_to(self.total_bytes - self.merger.unread());
        }
        self.merger.advance()
    }
}

/// Opens this reduce's segment in each of `outputs`, leaving out the empty ones.
fn open(job: &JobContext, outputs: &[MapOutput], context: &Context) -> Result<Vec<SegmentReader>> {
    let (reduce, reduces) = (context.partition(), job.spec.reduces);
    // Each reader holds the chunk that it is reading and two more, beside its blocks.
    let chunk_bytes =
        (merge::budget(context.settings()) / 4 / outputs.len().max(1) as u64).clamp(CHUNK_BYTES.start, CHUNK_BYTES.end);
    let open = async |output: MapOutput| {
        let attempt = TaskId { job: job.id, kind: TaskKind::Map, index: output.map }.attempt(output.attempt);
        let (object, storage) = (job.store.layout.shuffle_object(attempt), &job.io.storage);
        let origin = Origin { attempt, monitor: context.monitor.clone() };
        let locate = async {
            if output.bytes <= SMALL_OBJECT_BYTES {
                let segment = segment_of(&storage.get_range(&object, 0..output.bytes, None).await?, reduce, reduces)?;
                return Ok((segment.len() as u64, Body::Fetched(segment)));
            }
            let segment = index::parse(
                reduce,
                &storage.get_range(&object, index::locate(output.bytes, reduce, reduces), None).await?,
            )?;
            let ahead = ReadAhead { chunk_bytes, chunks: 2, until: segment.end };
            Ok((
                segment.end - segment.start,
                Body::Streamed(RangeReader::new(&job.io, object.clone(), None, segment, ahead)),
            ))
        };
        let (length, body) = locate.await.map_err(|error| origin.blame(error))?;
        context.monitor.tick();
        Ok((length > 0).then(|| SegmentReader::new(Fetched { origin, body }, length)))
    };
    let readers = futures::stream::iter(outputs.iter().copied()).map(open).buffered(PARALLEL_REQUESTS);
    job.io.block_on(readers.try_filter_map(async |reader| Ok(reader)).try_collect())
}

fn segment_of(object: &Bytes, reduce: u32, reduces: u32) -> Result<Bytes> {
    let slice = |range: Range<u64>| object.get(range.start as usize..range.end as usize).unwrap_or_default();
    let segment = index::parse(reduce, slice(index::locate(object.len() as u64, reduce, reduces)))?;
    Ok(object.slice_ref(slice(segment)))
}

/// The map attempt that wrote a segment.
struct Origin {
    attempt: AttemptId,
    monitor: Arc<Monitor>,
}

impl Origin {
    fn blame(&self, error: Error) -> Error {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Corrupt) {
            return error;
        }
        self.monitor.blame_map(self.attempt);
        error.context(format_args!("the output of {} is lost", self.attempt))
    }
}

struct Fetched {
    origin: Origin,
    body: Body,
}

enum Body {
    Fetched(Bytes),
    Streamed(RangeReader),
}

impl SegmentSource for Fetched {
    fn read_exact(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        match &mut self.body {
            Body::Fetched(bytes) => bytes.read_exact(buffer)?,
            Body::Streamed(reader) => {
                while !buffer.is_empty() {
                    match reader.read(buffer)? {
                        0 => return Err(Error::corrupt("it ends early")),
                        length => buffer = &mut buffer[length..],
                    }
                }
            }
        }
        Ok(())
    }

    fn blame(&self, error: Error) -> Error {
        self.origin.blame(error)
    }
}
