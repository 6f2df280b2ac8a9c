//! What a job's author implements and calls.

mod combiner;
mod context;
mod emitter;
mod key;
mod partitioner;
mod text;
mod value;
mod values;

pub use combiner::{Combined, Combiner};
pub use context::Context;
pub use emitter::Emitter;
pub(crate) use emitter::Sink;
pub use key::{AsKey, Key, KeyField};
pub use partitioner::Partitioner;
use serde::{Serialize, de::DeserializeOwned};
pub use text::{Json, Text};
pub use value::Value;
pub(crate) use value::ValueText;
pub use values::Values;
pub(crate) use values::for_each_group;

use crate::{
    Result,
    input::{InputFormat, Record, TextInputFormat},
    output::{Output, OutputFormat, TextOutputFormat},
};

/// A job's code. The type's fields are the job's parameters: each attempt gets a fresh copy of them.
///
/// Fields marked `#[serde(skip)]` can hold an attempt's own state.
pub trait MapReduce: Serialize + DeserializeOwned + 'static {
    /// Names the job in listings, and among the jobs of one program.
    const NAME: &'static str;

    /// For a secondary sort: partition and group by only this many leading fields of a tuple key.
    /// The other fields then order the values of each call to [`reduce`](Self::reduce).
    const GROUP_FIELDS: Option<usize> = None;

    /// What the map's output is sorted by.
    type Key: Key + ?Sized;

    /// What goes with each key.
    type Value: Value + ?Sized;

    /// Called for each input record. In a job with no reduces, what it emits is the output.
    fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()>;

    /// Called for each key, in order. Values of equal keys come in input order. By default, writes them all.
    fn reduce(&mut self, _key: &Self::Key, mut values: Values<'_, Self>, out: &mut Output) -> Result<()> {
        while let Some((key, value)) = values.next_entry() {
            out.write(key, &ValueText(value))?;
        }
        Ok(())
    }

    /// Called first in each attempt, map or reduce.
    fn setup(&mut self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Called after a map's last record.
    fn cleanup_map(&mut self, _out: &mut Emitter<Self>) -> Result<()> {
        Ok(())
    }

    /// Called after a reduce's last key.
    fn cleanup_reduce(&mut self, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Shrinks a map's output before the shuffle. It may run any number of times, including none.
    fn combiner(&self) -> Option<Combiner<Self>> {
        None
    }

    /// Chooses each key's reduce.
    fn partitioner(&self) -> Partitioner<Self> {
        Partitioner::hash()
    }

    /// Turns files into records. By default, lines.
    fn input_format(&self) -> Box<dyn InputFormat> {
        Box::new(TextInputFormat::default())
    }

    /// Turns records into files. By default, lines of key, tab, value.
    fn output_format(&self) -> Box<dyn OutputFormat> {
        Box::new(TextOutputFormat::default())
    }
}
