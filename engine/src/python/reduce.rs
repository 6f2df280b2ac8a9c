//! Feeding a reduce's sorted input to Python.

use std::collections::VecDeque;

use mayflow_protocol::{Error, Result};

use super::{
    PythonStep,
    batch::Pace,
    channel::{Channel, Failure, Receiver},
    pickle::Pickle,
    sink::{Sink, group_of},
};
use crate::{
    attempt::{Context, Products},
    shuffle::{Groups, ReduceInput, SortedRecords},
};

pub(super) fn run(step: &PythonStep, mut input: ReduceInput, mut context: Context) -> Result<Products> {
    let mut outputs = Outputs { sink: Sink::of_output(step, &context), sent: VecDeque::new(), pace: Pace::new() };
    let mut channel = Channel::open(step, "reduce", &context, &mut outputs)?;
    let mut numbering = Numbering::default();
    while input.current().is_some() && !channel.is_done() {
        let (batch, values) = next_batch(&mut input, &mut numbering, &outputs.pace)?;
        outputs.sent.push_back(values);
        channel.send_batch(&batch, &mut outputs)?;
    }
    let (report, _) = channel.finish(&mut outputs)?;
    let sink = outputs.sink.close()?;
    input.count(Groups::counted(numbering.groups), &mut context);
    sink.finish(&mut context)?;
    report.add_to(&mut context);
    context.finish()
}

/// Tells where one group ends and the next begins.
#[derive(Default)]
struct Numbering {
    groups: u64,
    /// No key is empty.
    last: Vec<u8>,
}

/// Also returns how many values it has.
fn next_batch(input: &mut ReduceInput, numbering: &mut Numbering, pace: &Pace) -> Result<(Vec<u8>, usize)> {
    let mut pickle = Pickle::new();
    let mut numbers = Vec::new();
    pickle.begin();
    pickle.begin();
    while let Some((key, value)) = input.current().filter(|_| !pace.is_full(numbers.len(), pickle.len())) {
        if group_of(key) != numbering.last {
            group_of(key).clone_into(&mut numbering.last);
            numbering.groups += 1;
        }
        numbers.push(numbering.groups);
        pickle.bytes(value);
        input.advance()?;
    }
    pickle.end_list();
    pickle.begin();
    numbers.iter().for_each(|number| pickle.int((*number).into()));
    pickle.end_list();
    pickle.end_tuple();
    Ok((pickle.finish(), numbers.len()))
}

struct Outputs<'a> {
    sink: Sink<'a>,
    /// The size of each batch that Python has not finished.
    sent: VecDeque<usize>,
    pace: Pace,
}

impl Receiver for Outputs<'_> {
    fn receive(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        self.sink.receive(kind, body)
    }

    fn on_taken(&mut self, batch: u64) {
        if batch > 0
            && let Some(values) = self.sent.pop_front()
        {
            self.pace.on_finished(values);
        }
    }

    fn blame(&self, failure: Option<&Failure>, error: Error) -> Error {
        match failure.and_then(|failure| failure.subject.as_ref()) {
            Some(key) => error.context(format_args!("cannot reduce the key {key}")),
            None => error,
        }
    }
}
