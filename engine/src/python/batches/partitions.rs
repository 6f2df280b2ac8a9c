//! The reduce side of a shuffle of batches: its blocks as they come, as partitions that fit in memory, or as groups.
//!
//! A partition is as many whole buckets as fit. A bucket that is too large by itself is cut by more of its keys' hashes.
//! The sizes that decide this are sums over rows, and the limit is a setting, so every cluster makes the same partitions.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
    rc::Rc,
};

use arrow_array::RecordBatch;
use arrow_ord::sort::{LexicographicalComparator, SortColumn};
use arrow_schema::{DataType, SchemaRef, SortOptions};
use mayflow_formats::columns::{Datum, Fit, Style, Written, conform_batch, datum_at, ipc, keys, type_name};
use mayflow_protocol::{
    Error, Result, abridge,
    settings::{PARTITION_MAX, SLOT_MB},
};

use super::{
    allocator::keep_freed_memory,
    rebatch::{bytes_of, joined},
    scatter::{cut_by, key_columns, order_by, place_of, plain_schema, take},
    shapes::Shapes,
};
use crate::{
    attempt::Context,
    python::spelling::no_column,
    shuffle::{ReduceInput, SortedRecords},
};

/// A bucket that is too large is cut by this many bits at a time.
const BITS: u32 = 4;
/// Python is sent about this much at once, which stays in the processor's cache while it is sorted.
const CHUNK_BYTES: usize = 1 << 20;
/// What is held is there twice for a moment, and a function needs at least as much again to work on it.
const SHARE_OF_SLOT: u64 = 4;

/// Rows, each after its side.
type Blocks = Vec<(u8, RecordBatch)>;
type Take<'a> = &'a mut dyn FnMut(Vec<Vec<RecordBatch>>) -> Result<()>;

pub(in crate::python) struct Partitions<'a> {
    keys: &'a [Vec<String>],
    pub(in crate::python) sides: Sides,
    plain: Vec<Option<SchemaRef>>,
    /// None if the user has chosen the number of partitions, which are then not cut.
    max_bytes: Option<usize>,
    /// The most that this slot can hold.
    room: usize,
    scratch: PathBuf,
    /// The partition that is being filled.
    held: Pile,
    has_given_any: bool,
    pub(in crate::python) rows: u64,
}

/// The schema of each side, unless it has had no batch.
#[derive(Clone)]
pub(in crate::python) struct Sides(Rc<[Option<SchemaRef>]>);

impl Sides {
    /// A batch of one that has no rows.
    pub(in crate::python) fn empty(&self, side: usize) -> Option<RecordBatch> {
        self.0.get(side)?.clone().map(RecordBatch::new_empty)
    }

    /// Gives `batch` the types that it had before the shuffle.
    pub(in crate::python) fn restored(&self, side: usize, batch: &RecordBatch) -> Result<RecordBatch> {
        self.0[side].as_ref().map_or(Ok(batch.clone()), |schema| conform_batch(batch, schema, Fit::Exactly))
    }
}

/// Blocks in memory or, once they are too many, on disk.
#[derive(Default)]
struct Pile {
    blocks: Blocks,
    file: Option<BufWriter<File>>,
    bytes: usize,
    /// The hash that more than half of its bytes may have, and by how many bytes it leads all others together.
    leader: (u64, usize),
    /// Whether it has had two hashes.
    is_mixed: bool,
}

impl<'a> Partitions<'a> {
    pub(in crate::python) fn new(keys: &'a [Vec<String>], may_cut: bool, context: &Context) -> Result<Self> {
        keep_freed_memory();
        let shapes = Shapes::of(&context.environment.schemas)?;
        let schemas: Vec<_> = (0..keys.len()).map(|side| shapes.schema(side as u8)).collect::<Result<_>>()?;
        check_keys(keys, &schemas)?;
        Ok(Self {
            keys,
            plain: schemas.iter().map(|schema| schema.as_ref().map(plain_schema)).collect(),
            sides: Sides(schemas.into()),
            max_bytes: may_cut.then(|| context.settings.get(&PARTITION_MAX) as usize),
            room: Self::room(context),
            scratch: context.environment.scratch.clone(),
            held: Pile::default(),
            has_given_any: false,
            rows: 0,
        })
    }

    /// The most that a function can be given at once.
    pub(in crate::python) fn room(context: &Context) -> usize {
        ((context.slot_mb() << 20) / SHARE_OF_SLOT) as usize
    }

    /// The next block, after its bucket and its side.
    pub(in crate::python) fn next_block(&mut self, input: &mut ReduceInput) -> Result<Option<(u32, u8, RecordBatch)>> {
        let Some((key, block)) = input.current() else { return Ok(None) };
        let (bucket, side) = place_of(key)?;
        let unknown = || Error::corrupt("a block of the shuffle has no schema");
        let schema = self.plain.get(usize::from(side)).and_then(Option::as_ref).ok_or_else(unknown)?;
        let batch = conform_batch(&ipc::decode(block)?.pop().ok_or_else(unknown)?, schema, Fit::Exactly)?;
        input.advance()?;
        self.rows += batch.num_rows() as u64;
        Ok(Some((bucket, side, batch)))
    }

    /// Calls `take` for each partition, with each side's blocks. There is one even if there are no rows.
    pub(in crate::python) fn for_each(&mut self, input: &mut ReduceInput, take: Take<'_>) -> Result<()> {
        let mut next = self.next_block(input)?;
        while let Some((bucket, ..)) = next {
            let mut of_bucket = |this: &mut Self| match next.take_if(|(own, ..)| *own == bucket) {
                Some((_, side, batch)) => {
                    next = this.next_block(input)?;
                    Ok(Some((side, batch)))
                }
                None => Ok(None),
            };
            self.add_all(&mut of_bucket, 0, take)?;
        }
        if self.held.bytes > 0 || !self.has_given_any { self.give(take) } else { Ok(()) }
    }

    /// Adds blocks whose hashes agree in the lowest `used_bits`.
    fn add_all(&mut self, next: Source<'_, 'a>, used_bits: u32, take: Take<'_>) -> Result<()> {
        let mut pile = Pile::default();
        while let Some((side, batch)) = next(self)? {
            pile.hold(side, batch);
            match self.max_bytes {
                Some(most) if pile.bytes > most.min(self.room) => return self.cut(pile, next, used_bits, take),
                None if pile.bytes + self.held.bytes > self.room => {
                    return Err(self.too_large("a partition", "Leave out `partitions`, so that Mayflow chooses"));
                }
                _ => {}
            }
        }
        self.add(pile, take)
    }

    fn add(&mut self, mut pile: Pile, take: Take<'_>) -> Result<()> {
        if self.held.bytes > 0 && self.max_bytes.is_some_and(|most| self.held.bytes + pile.bytes > most) {
            self.give(take)?;
        }
        if self.held.bytes + pile.bytes > self.room {
            return Err(self.too_large("a partition", &format!("Lower {}", PARTITION_MAX.name)));
        }
        let mut blocks = pile.drain()?;
        while let Some((side, batch)) = blocks()? {
            self.held.hold(side, batch);
        }
        Ok(())
    }

    /// Deals the blocks of `first`, and then the rest, to piles on disk, and adds each of those.
    fn cut(&mut self, mut first: Pile, rest: Source<'_, 'a>, used_bits: u32, take: Take<'_>) -> Result<()> {
        let mut piles: Vec<_> = (0..1 << BITS).map(|_| Pile::default()).collect();
        let mut first = first.drain()?;
        while let Some((side, batch)) = first().transpose().or_else(|| rest(self).transpose()).transpose()? {
            let hashes = keys::hashes(&key_columns(&batch, &self.keys[usize::from(side)]), batch.num_rows())?;
            let row_bytes = bytes_of(&batch) / batch.num_rows().max(1);
            let place_of = |hash: &u64| (hash.rotate_right(used_bits) % (1 << BITS)) as u32;
            for (row, hash) in hashes.iter().enumerate() {
                if piles[place_of(hash) as usize].weigh(*hash, row_bytes.max(1)) > self.room {
                    return Err(self.key_too_large(side, &batch, row));
                }
            }
            for (place, rows) in cut_by(&batch, &Vec::from_iter(hashes.iter().map(place_of)), piles.len())? {
                piles[place as usize].spill(side, &rows, &self.scratch)?;
            }
        }
        for mut pile in piles {
            if pile.is_mixed && self.max_bytes.is_some_and(|most| pile.bytes > most) {
                let mut blocks = pile.drain()?;
                self.cut(Pile::default(), &mut |_| blocks(), used_bits + BITS, take)?;
            } else if pile.bytes > self.room && !pile.is_mixed {
                let (side, batch) = pile.drain()?()?.ok_or_else(|| Error::corrupt("a spill is empty"))?;
                return Err(self.key_too_large(side, &batch, 0));
            } else if pile.bytes > 0 {
                self.add(pile, take)?;
            }
        }
        Ok(())
    }

    fn give(&mut self, take: Take<'_>) -> Result<()> {
        let mut sides = vec![Vec::new(); self.keys.len()];
        std::mem::take(&mut self.held)
            .blocks
            .into_iter()
            .for_each(|(side, batch)| sides[usize::from(side)].push(batch));
        self.has_given_any = true;
        take(sides)
    }

    fn key_too_large(&self, side: u8, batch: &RecordBatch, row: usize) -> Error {
        let names = &self.keys[usize::from(side)];
        let columns = key_columns(batch, names);
        let fields = names.iter().zip(&columns).map(|(name, column)| Ok((name.into(), datum_at(column, row)?)));
        let shown = fields.collect::<Result<_>>().and_then(|fields| {
            let key = abridge(&Written(&Datum::Struct(fields), Style::Python).text()?, 300);
            Ok(self.too_large(&format!("the key {key}"), "Filter it out, add a column to the key, or aggregate first"))
        });
        shown.unwrap_or_else(|error| error)
    }

    fn too_large(&self, what: &str, advice: &str) -> Error {
        let (room, setting) = (self.room >> 20, SLOT_MB.name);
        Error::invalid(format!(
            "{what} has more than {room} MiB of rows, which is all that a task can hold in a quarter of its slot. \
             {advice}. Or give the slots more memory and, unless they are Lambda's, say so with {setting}"
        ))
    }
}

type Source<'s, 'a> = &'s mut dyn FnMut(&mut Partitions<'a>) -> Result<Option<(u8, RecordBatch)>>;

fn check_keys(keys: &[Vec<String>], schemas: &[Option<SchemaRef>]) -> Result<()> {
    let mut seen = Vec::<(usize, &String, &DataType)>::new();
    let sides = keys.iter().zip(schemas).filter_map(|(names, schema)| Some((names, schema.as_ref()?.fields())));
    for (names, columns) in sides.filter(|(_, columns)| !columns.is_empty()) {
        for (place, name) in names.iter().enumerate() {
            let known = || Vec::from_iter(columns.iter().map(|column| column.name()));
            let missing =
                || Error::invalid(format!("cannot shuffle by {name:?}: the rows have only {:.500?}", known()));
            let kind = columns.find(name).ok_or_else(missing)?.1.data_type();
            let mut others = seen.iter().filter(|(own, _, _)| *own == place);
            if let Some((_, other, theirs)) = others.find(|(_, _, theirs)| !keys::can_meet(kind, theirs)) {
                let (kind, theirs) = (type_name(kind), type_name(theirs));
                return Err(Error::invalid(format!(
                    "the keys cannot meet: {other:?} is {theirs}, and {name:?} is {kind}. Cast one of them first"
                )));
            }
            seen.push((place, name, kind));
        }
    }
    Ok(())
}

impl Pile {
    fn hold(&mut self, side: u8, batch: RecordBatch) {
        self.bytes += bytes_of(&batch).max(batch.num_rows());
        self.blocks.push((side, batch));
    }

    /// Counts a row. Returns how many bytes its key has had at least.
    fn weigh(&mut self, hash: u64, bytes: usize) -> usize {
        let (leader, lead) = &mut self.leader;
        self.is_mixed |= *lead > 0 && *leader != hash;
        if *leader == hash || *lead < bytes {
            *lead = if *leader == hash { *lead + bytes } else { bytes - *lead };
            *leader = hash;
            return *lead;
        }
        *lead -= bytes;
        0
    }

    fn spill(&mut self, side: u8, batch: &RecordBatch, scratch: &Path) -> Result<()> {
        let failed = |error| Error::io(format_args!("spill to {}", scratch.display()), &error);
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(scratch).map(BufWriter::new), Ok);
        let file = self.file.insert(file.map_err(failed)?);
        let mut block = Vec::new();
        ipc::encode(batch, &mut block)?;
        self.bytes += bytes_of(batch).max(batch.num_rows());
        [&[side][..], &(block.len() as u64).to_le_bytes(), &block]
            .iter()
            .try_for_each(|it| file.write_all(it))
            .map_err(failed)
    }

    /// What gives its blocks, in order.
    fn drain(&mut self) -> Result<impl FnMut() -> Result<Option<(u8, RecordBatch)>> + use<>> {
        let failed = |error| Error::io("read a spill", &error);
        let rewound = |file: BufWriter<File>| {
            let mut file = file.into_inner().map_err(std::io::IntoInnerError::into_error)?;
            file.rewind().map(|()| BufReader::new(file))
        };
        let mut file = self.file.take().map(rewound).transpose().map_err(failed)?;
        let mut held = std::mem::take(&mut self.blocks).into_iter();
        Ok(move || {
            let Some(file) = &mut file else { return Ok(held.next()) };
            let (mut side, mut length) = ([0], [0; 8]);
            if file.read(&mut side).map_err(failed)? == 0 {
                return Ok(None);
            }
            file.read_exact(&mut length).map_err(failed)?;
            let mut block = vec![0; u64::from_le_bytes(length) as usize];
            file.read_exact(&mut block).map_err(failed)?;
            Ok(ipc::decode(&block)?.pop().map(|batch| (side[0], batch)))
        })
    }
}

/// Calls `give` with some whole groups at a time, in the order of their keys, and with where each of those ends.
pub(in crate::python) fn groups_of(
    blocks: Vec<RecordBatch>,
    key: &[String],
    sort_by: &[(String, bool)],
    give: &mut dyn FnMut(RecordBatch, Vec<usize>) -> Result<()>,
) -> Result<()> {
    let Some(all) = joined(blocks)?.filter(|all| all.num_rows() > 0) else { return Ok(()) };
    let groups = keys::groups(&key_columns(&all, key), all.num_rows())?;
    let (order, starts) = order_by(&groups, groups.iter().max().map_or(0, |last| *last as usize + 1));
    let mut spans: Vec<_> = starts.windows(2).map(|span| span[0]..span[1]).collect();
    let by_key = comparator(&all, key.iter().map(|name| (name, false)))?;
    spans.sort_by(|one, other| by_key.compare(order[one.start] as usize, order[other.start] as usize));
    let chunk_rows = CHUNK_BYTES / (bytes_of(&all) / all.num_rows()).max(1);
    let (mut rows, mut ends) = (Vec::new(), Vec::new());
    for (place, span) in spans.iter().enumerate() {
        rows.extend_from_slice(&order[span.clone()]);
        ends.push(rows.len());
        if rows.len() >= chunk_rows || place + 1 == spans.len() {
            let chunk = sorted_within(take(&all, std::mem::take(&mut rows))?, &ends, sort_by)?;
            give(chunk, std::mem::take(&mut ends))?;
        }
    }
    Ok(())
}

/// Sorts each group. Its rows are side by side by now, so comparing them does not wait for memory.
fn sorted_within(groups: RecordBatch, ends: &[usize], sort_by: &[(String, bool)]) -> Result<RecordBatch> {
    if sort_by.is_empty() {
        return Ok(groups);
    }
    let by_columns = comparator(&groups, sort_by.iter().map(|(name, descends)| (name, *descends)))?;
    let mut order = Vec::from_iter(0..groups.num_rows() as u32);
    for (start, end) in [0].iter().chain(ends).zip(ends) {
        order[*start..*end].sort_by(|one, other| by_columns.compare(*one as usize, *other as usize));
    }
    if order.is_sorted() { Ok(groups) } else { take(&groups, order) }
}

/// Null comes last, as in pyarrow and DuckDB.
fn comparator<'a>(
    batch: &RecordBatch,
    columns: impl Iterator<Item = (&'a String, bool)>,
) -> Result<LexicographicalComparator> {
    let column = |(name, descending): (&String, bool)| {
        let known = || Vec::from_iter(batch.schema_ref().fields().iter().map(|column| column.name()));
        let values =
            batch.column_by_name(name).ok_or_else(|| no_column(name, &known()).context("cannot sort a group"))?;
        Ok(SortColumn { values: values.clone(), options: Some(SortOptions { descending, nulls_first: false }) })
    };
    LexicographicalComparator::try_new(&columns.map(column).collect::<Result<Vec<_>>>()?).map_err(ipc::refused)
}
