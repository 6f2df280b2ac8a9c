//! Where a task's items and batches go: to the shuffle, or to the job's files.

use arrow_array::RecordBatch;
use mayflow_formats::output::Target;
use mayflow_protocol::{Error, Result, TaskKind};

use super::{
    batches::{Rebatcher, Scatter, Shapes, TableWriter, read_pieces, slices, stored, target_of},
    channel::{garbled, parse, recount, strings},
    key_text::key_text,
    lines::{Gathered, Line},
    pickle::Pickle,
    stage::{Output, OutputKind, Partitioner, PythonStage},
    values::write_rows,
};
use crate::{
    attempt::Context,
    output::{Naming, Parts},
    shuffle::{Collector, Combining, Partition, Ranges, Sample},
};

/// A last byte that says that a longer length stands before it.
const LONG: u8 = u8::MAX;
/// About the most that one stored batch has, and one block of its rows.
const STORED_BYTES: usize = 4 << 20;
const BLOCK_BYTES: usize = 64 << 10;

pub(super) struct Sink<'a> {
    end: End<'a>,
    /// Joins the many small results of a function. They are all of one side.
    small: (u8, Rebatcher),
    /// How many rows and items the engine has given it, or Python as batches. None if Python has counted.
    records: Option<u64>,
}

enum End<'a> {
    Shuffle(Box<Collector>),
    /// With the reduce that gets the next line.
    Deal(Box<Collector>, u32),
    Scatter(Box<Scatter<'a>>),
    Sample(Sample),
    Files(Box<Files<'a>>),
}

struct Files<'a> {
    output: &'a Output,
    /// They are begun only once a batch has had the chance to name their columns.
    parts: Option<Parts>,
    /// That of Python's next items.
    folder: Option<Target>,
    lines: Gathered,
    table: TableWriter<'a>,
    shapes: Shapes,
}

impl<'a> Sink<'a> {
    pub(super) fn of_map(stage: &'a PythonStage, context: &Context) -> Result<Self> {
        let name_group = Box::new(|key: &[u8]| Ok((group_of(key).to_vec(), key_text(group_of(key)).into_bytes())));
        Ok(Self::new(match &stage.partitioner {
            None => return Self::of_output(stage, context),
            Some(Partitioner::Columns(exchange)) => End::Scatter(Scatter::new(&exchange.keys, context)?.into()),
            Some(of_keys) => {
                let collector = Collector::new(context, bind(of_keys, context), Combining::Never, name_group)?.into();
                match of_keys {
                    // Each map starts at another, so that those with few lines spread them too.
                    Partitioner::Dealt(_) => End::Deal(collector, context.partition() % context.environment.reduces),
                    _ => End::Shuffle(collector),
                }
            }
        }))
    }

    pub(super) fn of_output(PythonStage { output, .. }: &'a PythonStage, context: &Context) -> Result<Self> {
        let table = TableWriter::new(output, context)?;
        let (lines, shapes) = (Gathered::new(context), Shapes::default());
        Ok(Self::new(End::Files(Files { output, parts: None, folder: None, lines, table, shapes }.into())))
    }

    pub(super) fn of_sample() -> Self {
        Self::new(End::Sample(Sample::default()))
    }

    fn new(end: End<'a>) -> Self {
        Self { end, small: (0, Rebatcher::new(None)), records: None }
    }

    /// Takes one of Python's frames.
    pub(super) fn receive(&mut self, kind: u8, mut body: &[u8], context: &Context) -> Result<()> {
        match (&mut self.end, kind) {
            (End::Shuffle(collector), b'P') => {
                let [groups, orders, values] = [strings(&mut body)?, strings(&mut body)?, strings(&mut body)?];
                let orders = orders.into_iter().chain(std::iter::repeat(&[][..]));
                let mut key = Vec::new();
                for ((group, order), value) in groups.into_iter().zip(orders).zip(values) {
                    write_key(group, order, &mut key);
                    collector.collect(&key, value)?;
                }
            }
            (End::Sample(sample), b'P') => strings(&mut body)?.into_iter().for_each(|group| sample.add(group)),
            (End::Files(files), b'I') => strings(&mut body)?.iter().try_for_each(|item| files.write(item, context))?,
            (End::Files(files), b'F') => files.folder = target_of(parse(body)?),
            (_, b'W') if let Some(&side) = body.split_off_first() => {
                read_pieces(&strings(&mut body)?, |batch| self.write_batch(side, batch, context))?;
            }
            _ => return Err(garbled(format_args!("a frame of the kind {}", kind.escape_ascii()))),
        }
        Ok(())
    }

    /// Whether it takes records as [lines](Self::write_line), and if so whether it looks inside their JSON.
    pub(super) fn reads_lines(&self) -> Option<bool> {
        match &self.end {
            End::Deal(..) => Some(false),
            End::Files(files) if matches!(files.output.kind, OutputKind::Text | OutputKind::Json) => Some(true),
            _ => None,
        }
    }

    /// `blame` names the line's record in an error that it has caused.
    pub(super) fn write_line(
        &mut self,
        line: Line<'_>,
        blame: impl Fn(Error) -> Error,
        context: &Context,
    ) -> Result<()> {
        *self.records.get_or_insert(0) += 1;
        match &mut self.end {
            End::Deal(collector, next) => {
                let reduce = std::mem::replace(next, (*next + 1) % context.environment.reduces);
                // Its digits, and the length of what orders its values.
                collector.collect(format!("{reduce}\0").as_bytes(), &line.in_transit().map_err(blame)?)
            }
            End::Files(files) => match line.in_folder(&files.output.partition_by).map_err(blame)? {
                (folder, line) if folder.is_empty() => files.write(&line, context),
                (folder, line) => match files.lines.push(folder, line) {
                    true => files.flush_lines(context),
                    false => Ok(()),
                },
            },
            _ => Err(garbled("a line is among batches")),
        }
    }

    /// Takes a block that stands for this many `items`.
    pub(super) fn write(&mut self, bytes: &[u8], items: usize, context: &Context) -> Result<()> {
        *self.records.get_or_insert(0) += items as u64;
        match &mut self.end {
            End::Files(files) if files.output.kind == OutputKind::Count => Ok(()),
            End::Files(files) => files.write(bytes, context),
            _ => Err(garbled("items are shuffled with no Python")),
        }
    }

    pub(super) fn write_batch(&mut self, side: u8, batch: RecordBatch, context: &Context) -> Result<()> {
        *self.records.get_or_insert(0) += batch.num_rows() as u64;
        if side != self.small.0 {
            self.pass_on(true, context)?;
            self.small = (side, Rebatcher::new(None));
        }
        self.small.1.push(batch);
        self.pass_on(false, context)
    }

    fn pass_on(&mut self, is_end: bool, context: &Context) -> Result<()> {
        while let Some(batch) = self.small.1.pop(is_end)? {
            match &mut self.end {
                End::Scatter(scatter) => scatter.push(self.small.0, &batch)?,
                End::Files(files) => files.write_batch(batch, context)?,
                _ => return Err(garbled("a batch is among items")),
            }
        }
        Ok(())
    }

    pub(super) fn into_sample(self) -> Vec<Vec<u8>> {
        if let End::Sample(sample) = self.end { sample.0 } else { Vec::new() }
    }

    /// `like` has the columns that its items had as batches, for the stages after it.
    pub(super) fn finish(mut self, like: Option<&str>, context: &mut Context) -> Result<()> {
        self.pass_on(true, context)?;
        match self.end {
            End::Shuffle(collector) => collector.finish(context)?,
            End::Deal(collector, _) => {
                collector.finish(context)?;
                context.products.success.hot_keys.clear();
            }
            End::Scatter(scatter) => scatter.finish(context)?,
            End::Files(files) => files.finish(self.records.unwrap_or(0), context)?,
            End::Sample(_) => return Err(Error::other("a sample has no output")),
        }
        let is_map = context.attempt().task.kind == TaskKind::Map;
        match (self.records, like) {
            (Some(records), _) => {
                recount(if is_map { "MAP_OUTPUT_RECORDS" } else { "REDUCE_OUTPUT_RECORDS" }, records, context);
            }
            (None, Some(like)) => context.products.success.schema = Shapes::like(like)?.report()?,
            (None, None) => {}
        }
        Ok(())
    }
}

impl Files<'_> {
    fn parts(&mut self, context: &Context) -> Result<&mut Parts> {
        let parts =
            self.parts.take().map_or_else(|| Parts::new(context, self.output.kind.format(), Naming::WithKind), Ok);
        Ok(self.parts.insert(parts?))
    }

    fn flush_lines(&mut self, context: &Context) -> Result<()> {
        self.parts(context)?;
        self.parts.iter_mut().try_for_each(|parts| self.lines.flush(parts))
    }

    #[inline]
    fn write(&mut self, item: &[u8], context: &Context) -> Result<()> {
        if self.parts.is_none() {
            self.parts(context)?;
        }
        Ok(self.parts.iter_mut().try_for_each(|parts| parts.write_bytes(self.folder.as_ref(), None, Some(item)))?)
    }

    fn write_batch(&mut self, batch: RecordBatch, context: &Context) -> Result<()> {
        match self.output.kind {
            OutputKind::Count => Ok(()),
            OutputKind::Batches => {
                self.shapes.add(0, &batch)?;
                slices(batch, STORED_BYTES)?.iter().try_for_each(|batch| self.write(&stored(batch)?, context))
            }
            OutputKind::Blocks => {
                let mut filled = slices(batch, BLOCK_BYTES)?.into_iter().filter(|batch| batch.num_rows() > 0);
                filled.try_for_each(|batch| self.write(&block_of(|pickle| write_rows(&batch, pickle))?, context))
            }
            _ => self.table.write(batch, &mut self.parts, context),
        }
    }

    fn finish(mut self, records: u64, context: &mut Context) -> Result<()> {
        if self.output.kind == OutputKind::Count {
            let count = |pickle: &mut Pickle| {
                pickle.int(records.into());
                Ok(())
            };
            self.write(&block_of(count)?, context)?;
        }
        if let Some(empty) = self.table.declared().filter(|_| self.parts.is_none()) {
            self.table.write(empty, &mut self.parts, context)?;
        }
        self.flush_lines(context)?;
        // Only a later stage of this job reads it.
        context.products.success.schema = self.shapes.report()?.filter(|_| context.environment.feeds_stages);
        self.parts
            .into_iter()
            .try_for_each(|mut parts| self.table.flush(&mut parts).and_then(|()| parts.finish(context)))
    }
}

fn block_of(write_items: impl FnOnce(&mut Pickle) -> crate::Result<()>) -> Result<Vec<u8>> {
    let mut pickle = Pickle::new();
    pickle.begin();
    write_items(&mut pickle)
        .map_err(|error| Error::invalid(format!("a row cannot become Python's objects: {error}")))?;
    pickle.end_list();
    Ok(pickle.finish())
}

/// A key of the shuffle is its group, what orders that group's values, and the length of the latter.
///
/// That is usually one byte, since short keys sort much faster.
fn write_key(group: &[u8], order: &[u8], key: &mut Vec<u8>) {
    key.clear();
    key.extend_from_slice(group);
    key.extend_from_slice(order);
    if order.len() >= LONG.into() {
        key.extend_from_slice(&(order.len() as u32).to_le_bytes());
    }
    key.push(order.len().min(LONG.into()) as u8);
}

pub(super) fn group_of(key: &[u8]) -> &[u8] {
    let (both, order_bytes) = match key {
        [both @ .., a, b, c, d, LONG] => (both, u32::from_le_bytes([*a, *b, *c, *d]) as usize),
        [both @ .., length] => (both, usize::from(*length)),
        [] => (key, 0),
    };
    &both[..both.len().saturating_sub(order_bytes)]
}

fn bind(partitioner: &Partitioner, context: &Context) -> Partition {
    let reduces = context.environment.reduces;
    match partitioner {
        // Hadoop's hash would send most numbers to one reduce, since their bytes end in zeros.
        Partitioner::Hash | Partitioner::Columns(_) => {
            Box::new(move |key| Ok(crc32fast::hash(group_of(key)) % reduces))
        }
        Partitioner::Range => {
            let ranges = Ranges::new(context.environment.cuts.to_vec());
            Box::new(move |key| Ok(ranges.find(group_of(key))))
        }
        Partitioner::Number | Partitioner::Dealt(_) => Box::new(move |key| {
            let digits = group_of(key).iter().filter(|byte| byte.is_ascii_digit());
            Ok(digits.fold(0, |number, digit| (number * 10 + u32::from(digit - b'0')) % reduces))
        }),
    }
}
