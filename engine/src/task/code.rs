//! A job's code with its types erased, and the registry that finds it by name.

use std::collections::BTreeMap;

use mayflow_protocol::{Error, Result};

use super::{Place, Products};
use crate::{
    api::{Context, Emitter, MapReduce, Sink, for_each_group},
    input::{InputFormat, SplitReader},
    output::{Output, Parts},
    shuffle::{Collector, ReduceInput},
};

/// A job's code, ready to run one attempt.
pub struct TaskCode(pub(super) Box<dyn Code>);

impl TaskCode {
    /// The format of the job's input.
    pub fn input_format(&self) -> Box<dyn InputFormat> {
        self.0.input_format()
    }
}

pub(super) trait Code {
    fn input_format(&self) -> Box<dyn InputFormat>;

    /// Whether the job partitions by a total order.
    fn needs_cuts(&self) -> bool;

    /// The keys that the map emits for `input`.
    fn sample(&mut self, input: SplitReader, context: Context) -> Result<Vec<Vec<u8>>>;

    fn map(&mut self, place: &Place, input: SplitReader, context: Context) -> Result<Products>;

    fn reduce(&mut self, place: &Place, input: ReduceInput, context: Context) -> Result<Products>;
}

/// The code of the job type `J`, with the given parameters.
pub fn code_of<J: MapReduce>(parameters: &serde_json::Value) -> Result<TaskCode> {
    let unfit = |error| Error::invalid(format!("the job's parameters do not fit its type {:?}: {error}", J::NAME));
    Ok(TaskCode(Box::new(Typed(J::deserialize(parameters).map_err(unfit)?))))
}

/// The job types that a program can run.
#[derive(Clone, Debug, Default)]
pub struct Registry(BTreeMap<&'static str, fn(&serde_json::Value) -> Result<TaskCode>>);

impl Registry {
    /// Adds `J` under its name.
    pub fn add<J: MapReduce>(&mut self) {
        self.0.insert(J::NAME, code_of::<J>);
    }

    /// Whether it has a job type of this name.
    pub fn has(&self, job_type: &str) -> bool {
        self.0.contains_key(job_type)
    }

    /// The code of the named job type.
    pub fn code(&self, job_type: &str, parameters: &serde_json::Value) -> Result<TaskCode> {
        let unknown = || {
            let known: Vec<_> = self.0.keys().collect();
            Error::invalid(format!(
                "the job's program has no job named {job_type:?}, only {known:?}. Give the job the program that has it"
            ))
        };
        self.0.get(job_type).ok_or_else(unknown)?(parameters)
    }
}

struct Typed<J>(J);

impl<J: MapReduce> Typed<J> {
    fn setup(&mut self, context: &mut Context) -> Result<()> {
        self.0.setup(context).map_err(|error| Error::from(error).context("setup failed"))
    }

    fn run_map(&mut self, mut input: SplitReader, context: Context, sink: Sink<J>) -> Result<Emitter<J>> {
        let (format, monitor) = (self.0.input_format(), context.monitor.clone());
        let mut out = Emitter::new(context, sink);
        input.for_each(&*format, &monitor, |record| {
            self.0.map(record, &mut out)?;
            Ok(out.context().check()?)
        })?;
        self.0.cleanup_map(&mut out).map_err(|error| Error::from(error).context("cleanup failed"))?;
        input.count(out.context());
        Ok(out)
    }

    fn sink(&self, place: &Place, context: &Context) -> Result<Sink<J>> {
        if place.reduces() == 0 {
            return Ok(Sink::Output(Parts::new(place, context, &*self.0.output_format())?, Default::default()));
        }
        let partition = self.0.partitioner().bind(place.reduces(), || place.cuts())?;
        let (table, combine) =
            self.0.combiner().map_or((None, None), |combiner| (combiner.table, Some(combiner.sorted)));
        let collector = Collector::new(place, context, partition, combine, table.is_some())?;
        Ok(match table {
            Some(table) => Sink::Fold(table, collector),
            None => Sink::Shuffle(collector),
        })
    }
}

impl<J: MapReduce> Code for Typed<J> {
    fn input_format(&self) -> Box<dyn InputFormat> {
        self.0.input_format()
    }

    fn needs_cuts(&self) -> bool {
        self.0.partitioner().needs_cuts()
    }

    fn sample(&mut self, input: SplitReader, mut context: Context) -> Result<Vec<Vec<u8>>> {
        self.setup(&mut context)?;
        self.run_map(input, context, Sink::Sample(Vec::new())).map(Emitter::into_sample)
    }

    fn map(&mut self, place: &Place, input: SplitReader, mut context: Context) -> Result<Products> {
        self.setup(&mut context)?;
        let sink = self.sink(place, &context)?;
        self.run_map(input, context, sink)?.finish()
    }

    fn reduce(&mut self, place: &Place, mut input: ReduceInput, mut context: Context) -> Result<Products> {
        self.setup(&mut context)?;
        let mut out = Output { parts: Parts::new(place, &context, &*self.0.output_format())?, context };
        let groups = for_each_group::<J>(&mut input, J::GROUP_FIELDS, "reduce", |_, key, values| {
            self.0.reduce(key, values, &mut out)?;
            Ok(out.context.check()?)
        })?;
        self.0.cleanup_reduce(&mut out).map_err(|error| Error::from(error).context("cleanup failed"))?;
        input.count(groups, &mut out.context);
        out.parts.finish(out.context)
    }
}
