//! Where a map's output goes.

use mayflow_protocol::counters::FRAMEWORK;

use super::{AsKey, Context, Key, MapReduce, Value, ValueText, partitioner::group_of};
use crate::{
    Result,
    output::Parts,
    shuffle::{Collector, FoldTable},
    task::Products,
};

/// Receives a map's keys and values.
pub struct Emitter<J: MapReduce> {
    context: Context,
    sink: Sink<J>,
    key_scratch: Vec<u8>,
    value_scratch: Vec<u8>,
    records: u64,
}

pub(crate) enum Sink<J: MapReduce> {
    /// Through a hash table, then on to the shuffle.
    Fold(Box<dyn FoldTable<J::Value>>, Collector),
    Shuffle(Collector),
    /// Straight to the output of a map-only job.
    Output(Parts, <J::Key as Key>::Slot),
    /// Only keys are kept, to choose a total order's cuts.
    Sample(Vec<Vec<u8>>),
}

/// A sample keeps this much of each key, and this many keys.
const SAMPLE_KEY_BYTES: usize = 1024;
const MAX_SAMPLE_KEYS: usize = 4_000_000;

impl<J: MapReduce> Emitter<J> {
    pub(crate) fn new(context: Context, sink: Sink<J>) -> Self {
        Self { context, sink, key_scratch: Vec::new(), value_scratch: Vec::new(), records: 0 }
    }

    /// Emits a key and a value. Both are copied, so they may borrow from the record.
    #[inline]
    pub fn emit(&mut self, key: impl AsKey<J::Key>, value: &J::Value) -> Result<()> {
        self.records += 1;
        let key = key.encode(&mut self.key_scratch);
        let emitted = match &mut self.sink {
            Sink::Fold(table, collector) => table.add(key, value, collector),
            sink => sink.put(key, value, &mut self.value_scratch),
        };
        emitted.map_err(|error| self.context.fail(error))
    }

    /// The attempt's counters, status and settings.
    pub fn context(&mut self) -> &mut Context {
        &mut self.context
    }

    pub(crate) fn into_sample(self) -> Vec<Vec<u8>> {
        if let Sink::Sample(keys) = self.sink { keys } else { Vec::new() }
    }

    pub(crate) fn finish(mut self) -> mayflow_protocol::Result<Products> {
        self.context.check()?;
        self.context.count_standard(FRAMEWORK, "MAP_OUTPUT_RECORDS", self.records);
        match self.sink {
            Sink::Fold(mut table, mut collector) => {
                table.drain(&mut collector)?;
                drop(table);
                collector.finish(self.context)
            }
            Sink::Shuffle(collector) => collector.finish(self.context),
            Sink::Output(parts, _) => parts.finish(self.context),
            Sink::Sample(_) => Products::new(self.context),
        }
    }
}

impl<J: MapReduce> Sink<J> {
    fn put(&mut self, key: &[u8], value: &J::Value, scratch: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Fold(_, collector) | Self::Shuffle(collector) => collector.collect(key, value.encode(scratch)?)?,
            Self::Output(parts, slot) => parts.write(J::Key::view(key, slot)?, &ValueText(value))?,
            Self::Sample(keys) if keys.len() < MAX_SAMPLE_KEYS => {
                let group = group_of::<J>(key)?;
                keys.push(group[..group.len().min(SAMPLE_KEY_BYTES)].to_vec());
            }
            Self::Sample(_) => {}
        }
        Ok(())
    }
}
