//! Choosing each key's reduce.

use std::marker::PhantomData;

use mayflow_protocol::Error;

use super::MapReduce;
use crate::{
    Result,
    attempt::TaskEnvironment,
    shuffle::{Partition, Ranges, text_hash},
    types::Key,
};

type Custom = Box<dyn FnMut(&[u8], u32) -> Result<u32>>;

/// A rule that sends each key to a reduce. Keys of one group must go to the same one.
pub struct Partitioner<J> {
    rule: Rule,
    job: PhantomData<J>,
}

enum Rule {
    Hash,
    TotalOrder,
    Custom(Custom),
}

impl<J: MapReduce> Partitioner<J> {
    /// By a hash of the key, or of its [grouping fields](MapReduce::GROUP_FIELDS). String and byte keys go where Hadoop sends them.
    pub fn hash() -> Self {
        Self { rule: Rule::Hash, job: PhantomData }
    }

    /// By ranges, so that the parts in order of their names are sorted as a whole.
    ///
    /// To choose the ranges, the job's map first runs on a sample of the input.
    pub fn total_order() -> Self {
        Self { rule: Rule::TotalOrder, job: PhantomData }
    }

    /// By a function of the key and the number of reduces, which returns a number below that one.
    pub fn new(mut partition: impl FnMut(&J::Key, u32) -> Result<u32> + 'static) -> Self {
        let mut slot = Default::default();
        let rule = Rule::Custom(Box::new(move |key, reduces| partition(J::Key::view(key, &mut slot)?, reduces)));
        Self { rule, job: PhantomData }
    }

    pub(crate) fn needs_cuts(&self) -> bool {
        matches!(self.rule, Rule::TotalOrder)
    }

    /// The rule for encoded keys.
    pub(crate) fn bind(self, environment: &TaskEnvironment) -> Partition {
        let reduces = environment.reduces;
        match self.rule {
            Rule::Hash | Rule::TotalOrder if reduces == 1 => Box::new(|_| Ok(0)),
            Rule::Hash => Box::new(move |key| Ok(text_hash(1, group_of::<J>(key)?) % reduces)),
            Rule::TotalOrder => {
                let ranges = Ranges::new(environment.cuts.to_vec());
                Box::new(move |key| Ok(ranges.find(group_of::<J>(key)?)))
            }
            Rule::Custom(mut partition) => Box::new(move |key| match partition(key, reduces)? {
                chosen if chosen < reduces => Ok(chosen),
                chosen => Err(Error::invalid(format!(
                    "the partitioner chose reduce {chosen}, but they are numbered 0 to {}",
                    reduces - 1
                ))),
            }),
        }
    }
}

/// The part of an encoded key that decides its group.
#[inline]
pub(crate) fn group_of<J: MapReduce>(key: &[u8]) -> Result<&[u8]> {
    J::GROUP_FIELDS.map_or(Ok(key), |fields| Ok(&key[..J::Key::prefix_len(key, fields)?]))
}
