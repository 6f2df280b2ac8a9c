//! Combining a map's output before the shuffle.

use std::{borrow::Borrow, marker::PhantomData};

use super::{MapReduce, Values, values::for_each_group};
use crate::{
    Result,
    shuffle::{Combine, Emit, FoldTable, HashFold},
    types::Value,
};

/// A way to replace several values of a key with fewer.
pub struct Combiner<J: MapReduce> {
    pub(crate) table: Option<Box<dyn FoldTable<J::Value>>>,
    pub(crate) sorted: Combine,
}

impl<J: MapReduce> Combiner<J> {
    /// Merges two values into one as they are emitted, in a hash table. This is the fast kind.
    ///
    /// `fold` must be associative. Values are `Copy` so that the table's size is known.
    pub fn fold(fold: impl Fn(J::Value, J::Value) -> Result<J::Value> + Clone + 'static) -> Self
    where
        J::Value: Copy,
    {
        let table = Box::new(HashFold::new(fold.clone()));
        let sorted = Self::new(move |_, values, out| {
            let mut values = values.map(|value| *value.borrow());
            let first = values.next();
            first.map_or(Ok(()), |first| out.emit(&values.try_fold(first, &fold)?))
        });
        Self { table: Some(table), ..sorted }
    }

    /// Works like a reduce on each key of a map's sorted output, for values of any type.
    pub fn new(mut combine: impl FnMut(&J::Key, Values<'_, J>, &mut Combined<'_, J>) -> Result<()> + 'static) -> Self {
        let mut scratch = Vec::new();
        let sorted: Combine = Box::new(move |records, emit| {
            let mut failure = None;
            let visit = |encoded: &[u8], key: &J::Key, values: Values<'_, J>| {
                combine(
                    key,
                    values,
                    &mut Combined {
                        key: encoded,
                        emit,
                        scratch: &mut scratch,
                        failure: &mut failure,
                        job: PhantomData,
                    },
                )
            };
            for_each_group::<J>(records, None, "combine", visit)?;
            failure.map_or(Ok(()), Err)
        });
        Self { table: None, sorted }
    }
}

/// Receives the values that stand for a key's after combining.
pub struct Combined<'a, J> {
    key: &'a [u8],
    emit: Emit<'a>,
    scratch: &'a mut Vec<u8>,
    failure: &'a mut Option<mayflow_protocol::Error>,
    job: PhantomData<J>,
}

impl<J: MapReduce> Combined<'_, J> {
    /// Adds a value under the key that is being combined.
    pub fn emit(&mut self, value: &J::Value) -> Result<()> {
        let emitted = value.encode(self.scratch).and_then(|value| Ok((self.emit)(self.key, value)?));
        emitted.map_err(|error| self.failure.insert(error.into()).clone().into())
    }
}
