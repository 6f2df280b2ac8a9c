//! Feeding a split to Python or, if no function needs it, straight to the sink.

use std::collections::VecDeque;

use arrow_array::RecordBatch;
use mayflow_formats::{
    columns::{ipc, parse_columns},
    input::{Formats, RawRecord, Record},
};
use mayflow_protocol::{Error, Result, settings::INPUT_TABLE};

use super::{
    batches::{Gatherer, Origins, Partitions, Shapes, answer, write_piece},
    channel::{Channel, Failure, Receiver, Report, Role, Start, garbled, recount},
    lines::Line,
    pace::Pace,
    pickle::Pickle,
    rows::{Columns, RowWriter},
    sink::Sink,
    spelling::Spelling,
    stage::{Decoding, Input, PythonStage},
    values::write_rows,
};
use crate::{
    attempt::{Context, Products},
    input::{Declared, SplitReader},
    output::Quarantine,
    shuffle::{ReduceInput, SortedRecords},
};

pub(super) fn run(stage: &PythonStage, mut input: SplitReader, mut context: Context) -> Result<Products> {
    let sink = Sink::of_map(stage, &context)?;
    let Fed { sink, mut quarantine, spelling, rows, report } = feed(stage, Role::Map, &mut input, sink, &context)?;
    context.products.success.findings.missing_columns = spelling.missing;
    quarantine.list_files(input.finish(&mut context))?;
    rows.inspect(|rows| recount("MAP_INPUT_RECORDS", *rows, &mut context));
    quarantine.finish(&mut context)?;
    sink.finish(report.as_ref().and_then(|it| it.like.as_deref()).filter(|_| stage.carries_types), &mut context)?;
    report.into_iter().for_each(|report| report.add_to(&mut context));
    context.finish()
}

pub(super) fn sample(stage: &PythonStage, mut input: SplitReader, context: Context) -> Result<Vec<Vec<u8>>> {
    Ok(feed(stage, Role::Sample, &mut input, Sink::of_sample(), &context)?.sink.into_sample())
}

/// Gives a reduce's `lines`, which are read as `input`, to its sink.
pub(super) fn pass_on<'a>(
    stage: &'a PythonStage,
    input: &'a Input,
    lines: &mut ReduceInput,
    sink: Sink<'a>,
    context: &Context,
) -> Result<Sink<'a>> {
    // Only the first line of a file can be mistaken for all of its rows.
    let mut offset = 1 << 10;
    let mut feeder = Feeder::new(stage, std::slice::from_ref(input), sink, Quarantine::closed(context), context);
    feeder.begin(1)?;
    while let Some((_, line)) = lines.current() {
        match feeder.push(Record::new(RawRecord::json(offset, line), "the shuffle", &[], 1)) {
            Err(_) if feeder.stop == Some(Stop::HasEnough) => break,
            pushed => pushed?,
        }
        offset += line.len() as u64;
        lines.advance()?;
    }
    Ok(feeder.finish()?.0.sink)
}

/// What is left once a split has been read.
struct Fed<'a> {
    sink: Sink<'a>,
    quarantine: Quarantine,
    spelling: Spelling,
    /// How many it had, if its records were stored batches.
    rows: Option<u64>,
    report: Option<Report>,
}

fn feed<'a>(
    stage: &'a PythonStage,
    role: Role,
    input: &mut SplitReader,
    sink: Sink<'a>,
    context: &Context,
) -> Result<Fed<'a>> {
    let numbers: Vec<_> = input.format_numbers().collect();
    let inputs: Vec<_> = numbers.iter().map(|number| input_of(&stage.inputs, *number)).collect::<Result<_>>()?;
    let needs_python = inputs.iter().any(|input| input.needs_python) || inputs.is_empty();
    let mut feeder = Feeder {
        formats: Some(input.formats().clone()),
        declared: input.declared_columns(),
        has_one_input: numbers.windows(2).all(|pair| pair[0] == pair[1]),
        ..Feeder::new(stage, &stage.inputs, sink, Quarantine::new(context), context)
    };
    if needs_python {
        feeder.outputs.pace = Pace::new();
        let first = input.first_format();
        let like = first.and_then(|number| feeder.like(number));
        let start = Start { role, input: first.map(place_of), like, room_bytes: Partitions::room(context) };
        feeder.channel = Some(Channel::open(stage, start, context, &mut feeder.outputs)?);
    }
    input.first_format().map(|number| feeder.begin(number)).transpose()?;
    match input.for_each(|record| feeder.push(record)) {
        Ok(()) => Ok(feeder.finish()?.0),
        Err(_) if feeder.stop == Some(Stop::HasEnough) => Ok(feeder.finish()?.0),
        Err(error) if feeder.stop == Some(Stop::HasFailed) || !stage.stops_early || !needs_python => Err(error),
        // The records before the trouble may be all that is wanted.
        Err(error) => match feeder.finish()? {
            (finished, false) => Ok(finished),
            (_, true) => Err(error),
        },
    }
}

/// Format 0 is the job's own, which no input has.
fn place_of(format: u32) -> usize {
    (format as usize).wrapping_sub(1)
}

fn input_of(inputs: &[Input], format: u32) -> Result<&Input> {
    inputs.get(place_of(format)).ok_or_else(|| garbled("an input has no format"))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    /// It has reached its input's limit.
    HasEnough,
    /// Python or the sink has.
    HasFailed,
}

struct Feeder<'a, 'c> {
    stage: &'a PythonStage,
    inputs: &'a [Input],
    /// None for the lines of a shuffle.
    formats: Option<Formats>,
    declared: Declared,
    channel: Option<Channel>,
    outputs: Outputs<'a, 'c>,
    stretch: Option<Stretch<'a>>,
    has_one_input: bool,
    stored_rows: Option<u64>,
    stop: Option<Stop>,
}

/// The records of one input that come in a row.
struct Stretch<'a> {
    format: u32,
    input: &'a Input,
    /// How many more items or rows are wanted.
    room: u64,
    like: Option<String>,
    /// None if its records are items.
    gatherer: Option<Gatherer<'a>>,
    /// If so, the list that is being filled. Its records are all of one file.
    list: Option<(RowWriter<'a>, Pickle, Origins)>,
    columns: Columns<'a>,
}

impl<'a, 'c> Feeder<'a, 'c> {
    /// One that has no Python.
    fn new(
        stage: &'a PythonStage,
        inputs: &'a [Input],
        sink: Sink<'a>,
        quarantine: Quarantine,
        context: &'c Context,
    ) -> Self {
        let spelling = Spelling::new(inputs.iter().flat_map(|input| input.decoding.unchecked_columns()));
        let outputs =
            Outputs { context, sink, quarantine, spelling, sent: VecDeque::new(), first: 0, pace: Pace::full() };
        let (formats, declared, channel, stretch, stored_rows, stop) = Default::default();
        Self { stage, inputs, formats, declared, channel, outputs, stretch, has_one_input: true, stored_rows, stop }
    }

    /// The columns that planning has found for an input, or that the stage which it reads has reported.
    fn columns_of(&self, format: u32) -> Option<String> {
        let planned = self.formats.as_ref().and_then(|formats| formats.settings_of(format)?.get(&INPUT_TABLE));
        planned.map(str::to_owned).or_else(|| Shapes::like_of(&self.outputs.context.environment.schemas))
    }

    fn like(&self, format: u32) -> Option<String> {
        self.stage.carries_types.then(|| self.columns_of(format))?
    }

    fn begin(&mut self, format: u32) -> Result<()> {
        let input = input_of(self.inputs, format)?;
        let schema = || match input.decoding {
            Decoding::Stored => Shapes::of(&self.outputs.context.environment.schemas)?.schema(0),
            _ => self.columns_of(format).map(|columns| parse_columns(&columns).map(ipc::schema_of)).transpose(),
        };
        let sets_aside = self.outputs.quarantine.is_open();
        let gatherer = |it| Gatherer::new(&input.decoding, it, schema()?, self.declared.clone(), sets_aside);
        let gatherer = input.batching.as_ref().map(gatherer);
        self.stretch = Some(Stretch {
            format,
            input,
            room: input.limit.unwrap_or(u64::MAX),
            like: self.like(format),
            gatherer: gatherer.transpose()?,
            list: None,
            columns: Columns::new(&input.decoding),
        });
        Ok(())
    }

    #[inline]
    fn push(&mut self, record: Record<'_>) -> Result<()> {
        if self.stretch.as_ref().is_none_or(|stretch| stretch.format != record.format) {
            self.end_stretch()?;
            self.begin(record.format)?;
        }
        match &mut self.stretch {
            Some(Stretch { room: 0, .. }) | None => {}
            Some(Stretch { gatherer: Some(gatherer), room, .. }) => {
                gatherer.push(record, &mut self.outputs.quarantine, &mut self.outputs.spelling)?;
                // The last rows that are wanted need not wait for a whole batch.
                if gatherer.waiting_rows() >= *room {
                    gatherer.flush(&mut self.outputs.quarantine)?;
                }
                self.send_batches()?;
            }
            Some(_) => self.push_item(record)?,
        }
        let has_enough = self.has_one_input && self.stretch.as_ref().is_some_and(|stretch| stretch.room == 0);
        // A later record may yet have the column.
        if (has_enough || self.channel.as_ref().is_some_and(Channel::is_done)) && !self.outputs.spelling.has_doubt() {
            self.stop = Some(Stop::HasEnough);
            return Err(Error::other("no more records are wanted"));
        }
        if let Some(stretch) = self.stretch.as_mut().filter(|_| has_enough) {
            // Only its names are of interest, and not whether it can be read.
            stretch.columns.row(record, &mut self.outputs.spelling).ok();
        }
        Ok(())
    }

    #[inline]
    fn push_item(&mut self, record: Record<'_>) -> Result<()> {
        let is_complete = |(_, pickle, origins): &(RowWriter<'_>, Pickle, Origins)| {
            self.outputs.pace.is_full(origins.offsets.len(), pickle.len()) || origins.file != record.file()
        };
        if self.stretch.as_ref().and_then(|stretch| stretch.list.as_ref()).is_some_and(is_complete) {
            self.send_list()?;
        }
        let (Some(stretch), outputs) = (&mut self.stretch, &mut self.outputs) else { return Ok(()) };
        if let Some(must_be_read) = outputs.sink.reads_lines().filter(|_| self.channel.is_none()) {
            let Stretch { input, columns, room, .. } = stretch;
            return match Line::of(record, &input.decoding, must_be_read, columns, &mut outputs.spelling) {
                Ok(line) => {
                    *room -= 1;
                    outputs.sink.write_line(line, |error| record.blame(error), outputs.context)
                }
                Err(error) => outputs.quarantine.admit(record, Error::from(error).for_python()),
            };
        }
        let (writer, pickle, origins) = match &mut stretch.list {
            Some(list) => list,
            None => {
                let mut pickle = Pickle::new();
                let writer = RowWriter::new(&stretch.input.decoding, &mut pickle);
                let declared = self.declared.borrow().clone().filter(|_| self.stage.carries_types);
                let of_file = declared.filter(|_| record.typed_row().is_some()).as_ref().map(ipc::pack).transpose()?;
                let like = of_file.as_deref().or(stretch.like.as_deref());
                begin_list(stretch, self.channel.is_some(), Some(record.file()), like, &mut pickle);
                stretch.list.insert((writer, pickle, Origins { file: record.file().to_owned(), ..Origins::default() }))
            }
        };
        let length = pickle.len();
        if let Err(error) = writer.write(record, pickle, &mut outputs.spelling) {
            pickle.truncate(length);
            return outputs.quarantine.admit(record, Error::from(error).for_python());
        }
        stretch.room -= 1;
        origins.offsets.push(record.offset());
        if outputs.quarantine.is_open() {
            origins.contents.push(record.bytes().to_vec());
        }
        Ok(())
    }

    fn send_list(&mut self) -> Result<()> {
        let list = self.stretch.as_mut().and_then(|stretch| stretch.list.take());
        list.map_or(Ok(()), |(_, pickle, origins)| self.send(pickle, origins))
    }

    fn send_batches(&mut self) -> Result<()> {
        while let Some(stretch) = &mut self.stretch
            && let Some((batch, origins)) = stretch.gatherer.as_mut().and_then(Gatherer::pop)
        {
            let batch = batch.slice(0, stretch.room.min(batch.num_rows() as u64) as usize);
            stretch.room -= batch.num_rows() as u64;
            if self.channel.is_none() {
                let written = self.outputs.sink.write_batch(stretch.input.side, batch, self.outputs.context);
                written.inspect_err(|_| self.stop = Some(Stop::HasFailed))?;
                continue;
            }
            let pickle = pickled(stretch, &batch, &origins, self.stage.carries_types)?;
            self.send(pickle, origins)?;
        }
        Ok(())
    }

    /// Ends a list, and gives it to Python or else to the sink.
    fn send(&mut self, mut pickle: Pickle, origins: Origins) -> Result<()> {
        pickle.end_list();
        let sent = match &mut self.channel {
            Some(channel) if channel.is_done() => Ok(()),
            Some(channel) => {
                pickle.end_tuple();
                self.outputs.sent.push_back(origins);
                channel.send_batch(&pickle.finish(), &mut self.outputs)
            }
            None => self.outputs.sink.write(&pickle.finish(), origins.offsets.len(), self.outputs.context),
        };
        sent.inspect_err(|_| self.stop = Some(Stop::HasFailed))
    }

    fn end_stretch(&mut self) -> Result<()> {
        if let Some(Stretch { gatherer: Some(gatherer), input, .. }) = &mut self.stretch {
            gatherer.finish(&mut self.outputs.quarantine)?;
            if matches!(input.decoding, Decoding::Stored | Decoding::Listed(_)) {
                *self.stored_rows.get_or_insert(0) += gatherer.rows;
            }
        }
        self.send_batches()?;
        self.send_list()
    }

    /// Also returns whether Python wanted all of its input.
    fn finish(mut self) -> Result<(Fed<'a>, bool)> {
        self.end_stretch()?;
        let (report, wanted_all) = self.channel.map(|channel| channel.finish(&mut self.outputs)).transpose()?.unzip();
        let Outputs { sink, quarantine, spelling, .. } = self.outputs;
        Ok((Fed { sink, quarantine, spelling, rows: self.stored_rows, report }, wanted_all.unwrap_or(true)))
    }
}

/// Python is told more than the sink is: which input the list is of, its file, and the columns that its rows had.
fn begin_list(stretch: &Stretch<'_>, is_for_python: bool, file: Option<&str>, like: Option<&str>, pickle: &mut Pickle) {
    if is_for_python {
        pickle.begin();
        pickle.int(place_of(stretch.format) as i128);
        pickle.text_or_none(file.map(str::as_bytes));
        pickle.text_or_none(like.map(str::as_bytes));
    }
    pickle.begin();
}

/// A list for Python that has the batch as one piece, or its rows. It is yet to be ended.
fn pickled(stretch: &Stretch<'_>, batch: &RecordBatch, origins: &Origins, carries_types: bool) -> Result<Pickle> {
    let mut pickle = Pickle::new();
    if stretch.input.batching.as_ref().is_some_and(|batching| batching.gives_rows) {
        let like = carries_types.then(|| ipc::pack(batch.schema_ref().fields())).transpose()?;
        let is_stored = matches!(stretch.input.decoding, Decoding::Stored | Decoding::Listed(_));
        begin_list(stretch, true, Some(&*origins.file).filter(|_| !is_stored), like.as_deref(), &mut pickle);
        let unfit =
            |error| Error::invalid(format!("a row of {} cannot become Python's objects: {error}", origins.file));
        write_rows(batch, &mut pickle).map_err(unfit)?;
    } else {
        begin_list(stretch, true, None, None, &mut pickle);
        write_piece(batch, &mut pickle)?;
    }
    Ok(pickle)
}

struct Outputs<'a, 'c> {
    context: &'c Context,
    sink: Sink<'a>,
    quarantine: Quarantine,
    spelling: Spelling,
    /// The lists that Python has not finished, and the number of the first.
    sent: VecDeque<Origins>,
    first: u64,
    pace: Pace,
}

/// The record that Python failed on. Its bytes are those that were kept, unless Python shows it.
fn record_of<'a>(sent: &'a VecDeque<Origins>, first: u64, failure: &'a Failure) -> Option<Record<'a>> {
    let (batch, place) = failure.record?;
    let origins = sent.get(batch.checked_sub(first)? as usize)?;
    let shown = failure.subject.as_deref().map(str::as_bytes);
    let bytes = shown.or(origins.contents.get(place).map(Vec::as_slice))?;
    Some(Record::recalled(&origins.file, *origins.offsets.get(place).or(origins.offsets.first())?, &[], bytes))
}

impl Receiver for Outputs<'_, '_> {
    fn receive(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        self.sink.receive(kind, body, self.context)
    }

    fn answer(&mut self, question: &[&[u8]]) -> Result<Vec<u8>> {
        answer(question)
    }

    fn set_aside(&mut self, failure: &Failure) -> Result<()> {
        let record = record_of(&self.sent, self.first, failure).ok_or_else(|| garbled("no such record"))?;
        self.quarantine.admit_item(record, failure.item.as_deref(), failure.error())
    }

    fn on_taken(&mut self, batch: u64, oldest: u64) {
        if let Some(read) = batch.checked_sub(self.first + 1).and_then(|place| self.sent.get(place as usize)) {
            self.pace.on_finished(read.offsets.len());
        }
        while self.first < oldest && self.sent.pop_front().is_some() {
            self.first += 1;
        }
    }

    fn blame(&self, failure: Option<&Failure>, error: Error) -> Error {
        let Some(failure) = failure else {
            let at_hand = self.sent.front().and_then(|batch| Some((&batch.file, batch.offsets.first()?)));
            return match at_hand {
                Some((file, offset)) => error.context(format_args!("at or after offset {offset} of {file}")),
                None => error,
            };
        };
        match (record_of(&self.sent, self.first, failure), &failure.subject) {
            (Some(record), Some(shown)) => {
                let place = format_args!("offset {} of {}", record.offset(), record.file());
                error.context(format_args!("cannot map the record at {place}, {shown}"))
            }
            (None, Some(shown)) => error.context(format_args!("cannot map the item {shown}")),
            (_, None) => error,
        }
    }
}
