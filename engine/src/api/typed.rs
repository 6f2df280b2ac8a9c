//! Runs a [`MapReduce`].

use mayflow_protocol::{Error, Result};

use super::{Emitter, MapReduce, emitter::Sink, values::for_each_group};
use crate::{
    attempt::{Context, Products, catch_panic},
    code::Code,
    input::{ReadAs, SplitReader},
    output::{Naming, Output, Parts, Quarantine, WriteAs},
    shuffle::{Collector, Combining, ReduceInput},
};

pub(crate) struct Typed<J>(pub(crate) J);

impl<J: MapReduce> Typed<J> {
    fn setup(&mut self, context: &mut Context) -> Result<()> {
        self.0.setup(context).map_err(|error| Error::from(error).context("setup failed"))
    }

    fn parts(&self, context: &Context) -> Result<Parts> {
        Parts::new(context, self.0.output_format(), Naming::WithKind)
    }

    fn run_map(&mut self, mut input: SplitReader, context: Context, sink: Sink<J>) -> Result<Emitter<J>> {
        let mut quarantine = Quarantine::new(&context);
        let mut out = Emitter::new(self.parts(&context)?, context, sink);
        input.for_each(|record| {
            if quarantine.is_open() {
                out.hold();
            }
            match catch_panic(|| self.0.map(record, &mut out)) {
                Ok(()) => out.release()?,
                Err(error) => {
                    out.discard();
                    out.context().check().map_err(|error| record.blame(error))?;
                    quarantine.admit(record, error)?;
                }
            }
            out.context().check().map_err(|error| record.blame(error))
        })?;
        self.0.cleanup_map(&mut out).map_err(|error| Error::from(error).context("cleanup failed"))?;
        quarantine.list_files(input.finish(out.context()))?;
        quarantine.finish(out.context())?;
        Ok(out)
    }

    fn sink(&self, context: &Context) -> Result<Sink<J>> {
        if context.environment.reduces == 0 {
            return Ok(Sink::Output(Default::default()));
        }
        let collector = |combining| Collector::new(context, self.0.partitioner().bind(&context.environment), combining);
        Ok(match self.0.combiner().map(|combiner| (combiner.table, combiner.sorted)) {
            Some((Some(table), sorted)) => Sink::Fold(table, collector(Combining::AfterFold(sorted))?),
            Some((None, sorted)) => Sink::Shuffle(collector(Combining::Always(sorted))?),
            None => Sink::Shuffle(collector(Combining::Never)?),
        })
    }
}

impl<J: MapReduce> Code for Typed<J> {
    fn input_format(&self) -> ReadAs {
        self.0.input_format()
    }

    fn output_format(&self) -> WriteAs {
        self.0.output_format()
    }

    fn needs_cuts(&self) -> bool {
        self.0.partitioner().needs_cuts()
    }

    fn sample(&mut self, input: SplitReader, mut context: Context) -> Result<Vec<Vec<u8>>> {
        self.setup(&mut context)?;
        self.run_map(input, context, Sink::Sample(Default::default())).map(Emitter::into_sample)
    }

    fn map(&mut self, input: SplitReader, mut context: Context) -> Result<Products> {
        self.setup(&mut context)?;
        let sink = self.sink(&context)?;
        self.run_map(input, context, sink)?.finish()
    }

    fn reduce(&mut self, mut input: ReduceInput, mut context: Context) -> Result<Products> {
        self.setup(&mut context)?;
        let mut out = Output { parts: self.parts(&context)?, context };
        let groups = for_each_group::<J>(&mut input, J::GROUP_FIELDS, "reduce", |_, key, values| {
            self.0.reduce(key, values, &mut out)?;
            Ok(out.context.check()?)
        })?;
        self.0.cleanup_reduce(&mut out).map_err(|error| Error::from(error).context("cleanup failed"))?;
        input.count(groups, &mut out.context);
        out.parts.finish(&mut out.context)?;
        out.context.finish()
    }
}
