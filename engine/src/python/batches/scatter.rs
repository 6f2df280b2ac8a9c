//! The map side of a shuffle of batches. No row is sorted: each goes to the bucket of its key's hash, in its order.
//!
//! Each record of the shuffle is a block of one bucket's rows, as a stream of Arrow's. Its key is the bucket's number,
//! big-endian, and its side. So the usual merge gives a reduce its buckets in turn, each in the order of the input.

use arrow_array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow_schema::{DataType, Field, SchemaRef};
use arrow_select::take::take_record_batch;
use mayflow_formats::columns::{Fit, conform_batch, ipc, keys, plain};
use mayflow_protocol::{
    Error, Result,
    counters::{DECODED_BYTES, FRAMEWORK},
};

use super::{
    rebatch::{bytes_of, joined, slices},
    shapes::Shapes,
};
use crate::{
    attempt::Context,
    shuffle::{Collector, Combining},
    sizes::budget,
};

/// This much is gathered before it is cut up, so that even one of many buckets gets a block that is worth its header.
const GATHERED_BYTES: u64 = 32 << 20;
/// A reduce holds one block of each object that it merges.
const BLOCK_BYTES: usize = 256 << 10;

pub(in crate::python) struct Scatter<'a> {
    /// The columns of each side's key.
    keys: &'a [Vec<String>],
    buckets: u32,
    collector: Collector,
    shapes: Shapes,
    side: u8,
    gathered: Vec<RecordBatch>,
    gathered_bytes: usize,
    max_gathered_bytes: usize,
    /// Where the next row goes, if there is no key.
    next_bucket: u32,
    decoded_bytes: u64,
}

/// The bucket and the side of a block.
pub(super) fn place_of(key: &[u8]) -> Result<(u32, u8)> {
    let &[a, b, c, d, side] = key else { return Err(Error::corrupt("a block of the shuffle has no place")) };
    Ok((u32::from_be_bytes([a, b, c, d]), side))
}

/// One that a batch lacks is null, since another batch may have it.
pub(super) fn key_columns(batch: &RecordBatch, names: &[String]) -> Vec<ArrayRef> {
    let or_null = |name: &String| batch.column_by_name(name).cloned();
    names
        .iter()
        .map(|name| or_null(name).unwrap_or_else(|| new_null_array(&DataType::Null, batch.num_rows())))
        .collect()
}

/// The same columns, in a form of which any rows can be sent without the others.
pub(super) fn plain_schema(schema: &SchemaRef) -> SchemaRef {
    ipc::schema_of(schema.fields().iter().map(|it| Field::clone(it).with_data_type(plain(it.data_type()))).collect())
}

/// The rows of each of `places`, in their order, after its number. Only those that have any are given.
pub(super) fn cut_by(batch: &RecordBatch, places: &[u32], count: usize) -> Result<Vec<(u32, RecordBatch)>> {
    let (order, starts) = order_by(places, count);
    let is_one = starts.windows(2).any(|span| span[1] - span[0] == places.len());
    let sorted = if is_one { batch.clone() } else { take(batch, order)? };
    let spans = (0..).zip(starts.windows(2)).filter(|(_, span)| span[0] < span[1]);
    Ok(spans.map(|(place, span)| (place, sorted.slice(span[0], span[1] - span[0]))).collect())
}

/// A counting sort: the rows in the order of their `places`, and where those of each start and the last end.
pub(super) fn order_by(places: &[u32], count: usize) -> (Vec<u32>, Vec<usize>) {
    let mut starts = vec![0; count + 1];
    places.iter().for_each(|place| starts[*place as usize + 1] += 1);
    (0..count).for_each(|place| starts[place + 1] += starts[place]);
    let mut next = starts.clone();
    let mut order = vec![0; places.len()];
    for (row, place) in (0..).zip(places) {
        order[next[*place as usize]] = row;
        next[*place as usize] += 1;
    }
    (order, starts)
}

pub(super) fn take(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    if batch.num_columns() == 0 {
        return Ok(batch.slice(0, rows.len()));
    }
    take_record_batch(batch, &UInt32Array::from(rows)).map_err(ipc::refused)
}

impl<'a> Scatter<'a> {
    pub(in crate::python) fn new(keys: &'a [Vec<String>], context: &Context) -> Result<Self> {
        let buckets = context.environment.reduces;
        let bucket_of = Box::new(|key: &[u8]| Ok(place_of(key)?.0));
        let name_group = Box::new(|key: &[u8]| Ok((key.to_vec(), Vec::new())));
        Ok(Self {
            keys,
            buckets,
            collector: Collector::new(context, bucket_of, Combining::Never, name_group)?,
            shapes: Shapes::default(),
            side: 0,
            gathered: Vec::new(),
            gathered_bytes: 0,
            max_gathered_bytes: GATHERED_BYTES.min(budget(&context.settings) / 4) as usize,
            // Each map starts at another, so that those with few rows spread them too.
            next_bucket: context.partition() % buckets,
            decoded_bytes: 0,
        })
    }

    pub(in crate::python) fn push(&mut self, side: u8, batch: &RecordBatch) -> Result<()> {
        self.shapes.add(side, batch)?;
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if side != self.side {
            self.flush()?;
            self.side = side;
        }
        let batch = conform_batch(batch, &plain_schema(batch.schema_ref()), Fit::Exactly)?;
        // Even a row with no columns has a place in the order.
        let bytes = bytes_of(&batch).max(batch.num_rows());
        self.decoded_bytes += bytes as u64;
        self.gathered_bytes += bytes;
        self.gathered.push(batch);
        if self.gathered_bytes >= self.max_gathered_bytes { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.gathered_bytes = 0;
        let Some(batch) = joined(std::mem::take(&mut self.gathered))? else { return Ok(()) };
        let buckets = self.buckets_of(&batch)?;
        let mut block = Vec::new();
        for (bucket, rows) in cut_by(&batch, &buckets, self.buckets as usize)? {
            let [a, b, c, d] = bucket.to_be_bytes();
            for rows in slices(rows, BLOCK_BYTES)? {
                block.clear();
                ipc::encode(&rows, &mut block)?;
                self.collector.collect(&[a, b, c, d, self.side], &block)?;
            }
        }
        Ok(())
    }

    fn buckets_of(&mut self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let names = self.keys.get(usize::from(self.side)).map_or(&[][..], Vec::as_slice);
        if names.is_empty() {
            let dealt = (0..self.buckets).cycle().skip(self.next_bucket as usize).take(batch.num_rows()).collect();
            self.next_bucket = ((self.next_bucket as usize + batch.num_rows()) % self.buckets as usize) as u32;
            return Ok(dealt);
        }
        let hashes = keys::hashes(&key_columns(batch, names), batch.num_rows())?;
        // By the high half. A reduce that must cut a bucket uses the low one.
        Ok(hashes.into_iter().map(|hash| (((hash >> 32) * u64::from(self.buckets)) >> 32) as u32).collect())
    }

    pub(in crate::python) fn finish(mut self, context: &mut Context) -> Result<()> {
        self.flush()?;
        self.collector.finish(context)?;
        context.count_standard(FRAMEWORK, DECODED_BYTES, self.decoded_bytes);
        let success = &mut context.products.success;
        // Those would be buckets.
        success.hot_keys.clear();
        success.schema = self.shapes.report()?;
        Ok(())
    }
}
