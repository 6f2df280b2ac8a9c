//! Feeding a reduce's input to Python or, if no function needs it, straight to the sink.

use std::collections::VecDeque;

use arrow_array::RecordBatch;
use mayflow_protocol::{Error, Result, settings::REDUCES};

use super::{
    batches::{Partitions, Rebatcher, Shapes, Sides, answer, groups_of, selected, write_piece},
    channel::{Channel, Failure, Receiver, Role, Start, recount},
    map,
    pace::Pace,
    pickle::Pickle,
    sink::{Sink, group_of},
    stage::{Batching, Exchange, Partitioner, PythonStage, Reading},
};
use crate::{
    attempt::{Context, Products},
    shuffle::{Groups, KeyBoundary, Objects, ReduceInput, SortedRecords},
};

/// A whole table reaches Python in pieces of about this many rows.
const PIECE_ROWS: usize = 128 << 10;

pub(super) fn run(stage: &PythonStage, shuffle: &Objects, mut context: Context) -> Result<Products> {
    let exchange = stage.exchange();
    let is_boundary: KeyBoundary = match exchange {
        None => Box::new(|last, next| Ok(group_of(last) != group_of(next))),
        // A function is promised a whole partition.
        Some(_) => Box::new(|_, _| Ok(false)),
    };
    let mut input = ReduceInput::fetch(shuffle, is_boundary, &mut context)?;
    let sink = Sink::of_output(stage, &context)?;
    if let Some(Partitioner::Dealt(lines)) = &stage.partitioner {
        let sink = map::pass_on(stage, lines, &mut input, sink, &context)?;
        input.count(Groups::counted(0), &mut context);
        sink.finish(None, &mut context)?;
        return context.finish();
    }
    let mut outputs = Outputs { context: &context, sink, sent: VecDeque::new(), pace: Pace::new() };
    let like = stage.carries_types.then(|| Shapes::like_of(&context.environment.schemas)).flatten();
    let start = Start { role: Role::Reduce, input: None, like, room_bytes: Partitions::room(&context) };
    let channel =
        exchange.is_none_or(|it| it.needs_python).then(|| Channel::open(stage, start, &context, &mut outputs));
    let mut feeder = Feeder { channel: channel.transpose()?, outputs, groups: 0 };
    let rows = match exchange {
        None => feeder.feed_values(&mut input).map(|()| None)?,
        Some(exchange) => Some(feeder.feed_batches(exchange, &mut input)?),
    };
    let Feeder { channel, mut outputs, groups } = feeder;
    let report = channel.map(|channel| channel.finish(&mut outputs)).transpose()?.map(|(report, _)| report);
    let sink = outputs.sink;
    input.count(Groups::counted(groups), &mut context);
    rows.inspect(|rows| recount("REDUCE_INPUT_RECORDS", *rows, &mut context));
    sink.finish(report.as_ref().and_then(|it| it.like.as_deref()).filter(|_| stage.carries_types), &mut context)?;
    report.into_iter().for_each(|report| report.add_to(&mut context));
    context.finish()
}

struct Feeder<'a, 'c> {
    channel: Option<Channel>,
    outputs: Outputs<'a, 'c>,
    /// How many have ended.
    groups: u64,
}

impl Feeder<'_, '_> {
    fn feed_values(&mut self, input: &mut ReduceInput) -> Result<()> {
        while let Some(channel) = self.channel.as_mut().filter(|it| input.current().is_some() && !it.is_done()) {
            let (batch, values) = next_batch(input, &mut self.groups, &self.outputs.pace)?;
            self.outputs.sent.push_back(values);
            channel.send_batch(&batch, &mut self.outputs)?;
        }
        Ok(())
    }

    /// Returns how many rows they had.
    fn feed_batches(&mut self, Exchange { keys, reading, .. }: &Exchange, input: &mut ReduceInput) -> Result<u64> {
        let context = self.outputs.context;
        // Groups are given one at a time, so nobody sees where their partitions end.
        let may_cut = !context.settings.has(&REDUCES) || matches!(reading, Reading::Groups(_));
        let mut partitions = Partitions::new(keys, may_cut, context)?;
        let sides = partitions.sides.clone();
        match reading {
            Reading::Streamed { batching, limit } => self.stream(&mut partitions, batching, *limit, input)?,
            Reading::Whole => partitions.for_each(input, &mut |blocks| self.send_tables(blocks, &sides))?,
            Reading::Groups(sort_by) => partitions.for_each(input, &mut |mut of_sides| {
                let blocks = of_sides.pop().unwrap_or_default();
                if let Some(empty) = sides.empty(0).filter(|_| blocks.is_empty()) {
                    self.send(&empty, &[])?;
                }
                groups_of(blocks, &keys[0], sort_by, &mut |groups, ends| {
                    self.groups += ends.len() as u64;
                    self.send(&groups, &ends)
                })
            })?,
        }
        Ok(partitions.rows)
    }

    fn stream(
        &mut self,
        partitions: &mut Partitions<'_>,
        batching: &Batching,
        limit: Option<u64>,
        input: &mut ReduceInput,
    ) -> Result<()> {
        let mut room = limit.unwrap_or(u64::MAX);
        let mut batches = Rebatcher::new(batching.rows);
        batches.extend(partitions.sides.empty(0));
        loop {
            let is_wanted = room > 0 && !self.channel.as_ref().is_some_and(Channel::is_done);
            let block = if is_wanted { partitions.next_block(input)? } else { None };
            if let Some((_, _, block)) = &block {
                let rows = room.min(block.num_rows() as u64);
                room -= rows;
                batches.push(block.slice(0, rows as usize));
            }
            while let Some(batch) = batches.pop(block.is_none())? {
                self.send(&selected(partitions.sides.restored(0, &batch)?, batching.columns.as_deref())?, &[])?;
            }
            if block.is_none() {
                return Ok(());
            }
        }
    }

    /// Each side's pieces have its number where a group's end would be. One with none ends the partition.
    fn send_tables(&mut self, blocks: Vec<Vec<RecordBatch>>, sides: &Sides) -> Result<()> {
        for (side, blocks) in blocks.into_iter().enumerate() {
            let mut pieces = Rebatcher::at_least(PIECE_ROWS);
            pieces.extend(sides.empty(side));
            let mut blocks = blocks.into_iter();
            loop {
                let block = blocks.next();
                let is_end = block.is_none();
                pieces.extend(block);
                while let Some(piece) = pieces.pop(is_end)? {
                    self.send(&sides.restored(side, &piece)?, &[side])?;
                }
                if is_end {
                    break;
                }
            }
        }
        self.send_list(None, &[])
    }

    fn send(&mut self, batch: &RecordBatch, ends: &[usize]) -> Result<()> {
        match self.channel {
            Some(_) => self.send_list(Some(batch), ends),
            None => self.outputs.sink.write_batch(0, batch.clone(), self.outputs.context),
        }
    }

    fn send_list(&mut self, batch: Option<&RecordBatch>, ends: &[usize]) -> Result<()> {
        let Some(channel) = self.channel.as_mut().filter(|channel| !channel.is_done()) else { return Ok(()) };
        let mut pickle = Pickle::new();
        pickle.begin();
        pickle.begin();
        batch.map(|batch| write_piece(batch, &mut pickle)).transpose()?;
        channel.send_batch(&end_batch(pickle, ends, false), &mut self.outputs)
    }
}

/// Also returns how many values it has. `groups` counts those that have ended.
fn next_batch(input: &mut ReduceInput, groups: &mut u64, pace: &Pace) -> Result<(Vec<u8>, usize)> {
    let mut pickle = Pickle::new();
    let mut group = Vec::new();
    let mut ends = Vec::new();
    let mut count = 0;
    pickle.begin();
    pickle.begin();
    while let Some((key, value)) = input.current().filter(|_| !pace.is_full(count, pickle.len())) {
        if group_of(key) != group {
            group_of(key).clone_into(&mut group);
            ends.extend((count > 0).then_some(count));
        }
        pickle.include(value);
        count += 1;
        input.advance()?;
    }
    ends.push(count);
    let goes_on = input.current().is_some_and(|(key, _)| group_of(key) == group);
    *groups += ends.len() as u64 - u64::from(goes_on);
    Ok((end_batch(pickle, &ends, goes_on), count))
}

/// Ends a pickle whose list of values has been written.
fn end_batch(mut pickle: Pickle, ends: &[usize], goes_on: bool) -> Vec<u8> {
    pickle.end_list();
    pickle.begin();
    ends.iter().for_each(|end| pickle.int(*end as i128));
    pickle.end_list();
    pickle.bool(goes_on);
    pickle.end_tuple();
    pickle.finish()
}

struct Outputs<'a, 'c> {
    context: &'c Context,
    sink: Sink<'a>,
    /// The size of each batch that Python has not finished.
    sent: VecDeque<usize>,
    pace: Pace,
}

impl Receiver for Outputs<'_, '_> {
    fn receive(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        self.sink.receive(kind, body, self.context)
    }

    fn answer(&mut self, question: &[&[u8]]) -> Result<Vec<u8>> {
        answer(question)
    }

    fn on_taken(&mut self, batch: u64, _: u64) {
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
