//! A batch on its way to or from Python, which `_task/pieces.py` calls a piece, and the conversions that Python asks for.
//!
//! Only the engine converts, so that Python needs no library but that of the format which a function asks for.

use std::collections::HashSet;

use arrow_array::RecordBatch;
use arrow_schema::Field;
use mayflow_formats::columns::{
    Cells, Datum, Fields, Fit, Typing, batch_of, conform_batch, in_column, ipc, type_name, without_views,
};
use mayflow_protocol::{Error, Result};
use serde::Deserialize;

use super::{
    arrays::{with_zone_of, write_arrays},
    rebatch::{compacted, joined, selected},
    unpickle::{Pickled, Unpickler},
};
use crate::python::{
    channel::{garbled, parse},
    pickle::Pickle,
    stage::Types,
    values::write_rows,
};

/// What a piece's bytes are, and what is yet to be done to them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Header {
    form: Form,
    types: Types,
    /// For each table that the function was given, the columns that have lost their types in NumPy.
    like: Vec<String>,
    /// The first of its rows that count, and how many.
    rows: Option<(usize, usize)>,
    columns: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    /// A stream of Arrow's.
    #[default]
    Arrow,
    /// The same from Polars or pandas, whose choice among the types of text and lists means nothing.
    Loose,
    /// A pickle for each row.
    Rows,
    /// One for each column's name, and one for its values.
    Columns,
}

/// What Python wants some pieces as.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Wanted {
    /// One piece that has nothing left to be done.
    Arrow,
    /// Their columns as text, and a dict for each row.
    Rows,
    Arrays,
    /// The name and the type of each column.
    Columns,
}

/// Writes the tuple of its header, which says nothing, its stream, and its number of rows.
pub(in crate::python) fn write_piece(batch: &RecordBatch, pickle: &mut Pickle) -> Result<()> {
    let batch = compacted(batch.clone())?;
    pickle.begin();
    pickle.none();
    pickle.bytes_of(|bytes| ipc::encode(&batch, bytes))?;
    pickle.int(batch.num_rows() as i128);
    pickle.end_tuple();
    Ok(())
}

/// A block, as Python stores items, whose one item is the piece.
pub(in crate::python) fn stored(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut pickle = Pickle::new();
    pickle.begin();
    write_piece(batch, &mut pickle)?;
    pickle.end_list();
    Ok(pickle.finish())
}

/// The stream in such a block.
pub(super) fn stream_in(block: &[u8]) -> Result<&[u8]> {
    // The protocol, two marks, None, and the opcode of bytes.
    const BEFORE_LENGTH: usize = 6;
    let stream = block.get(BEFORE_LENGTH..).and_then(|rest| {
        let (length, rest) = rest.split_first_chunk()?;
        rest.get(..u32::from_le_bytes(*length) as usize)
    });
    stream.ok_or_else(|| Error::corrupt("a stored batch is cut short"))
}

/// Passes on the batches of some pieces, each of which is a header and its bytes.
pub(in crate::python) fn read_pieces(parts: &[&[u8]], mut take: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    for alike in parts.as_chunks().0.chunk_by(|[one, _], [other, _]| one == other) {
        let header = if alike[0][0].is_empty() { Header::default() } else { parse(alike[0][0])? };
        let schemas: Vec<_> = header.like.iter().map(|packed| ipc::unpack(packed)).collect::<Result<_>>()?;
        let like = schemas.iter().flat_map(|schema| schema.fields().iter().cloned()).collect();
        let typing = header.types.typing()?;
        for [_, bytes] in alike {
            read_piece(&header, &typing, &like, bytes)?.into_iter().try_for_each(&mut take)?;
        }
    }
    Ok(())
}

fn read_piece(header: &Header, typing: &Typing, like: &Fields, bytes: &[u8]) -> Result<Vec<RecordBatch>> {
    let Header { form, rows, columns, .. } = header;
    let mut batches = match form {
        Form::Arrow => ipc::decode(bytes)?,
        Form::Loose => ipc::decode(bytes)?.iter().map(loosened).collect::<Result<_>>()?,
        Form::Rows => vec![of_rows(bytes, typing)?],
        Form::Columns => vec![of_columns(bytes, like)?],
    };
    batches.first().map_or(Ok(()), |batch| check_names(batch.schema_ref().fields()))?;
    if let Some((first, count)) = *rows {
        let whole = joined(batches)?.filter(|whole| first + count <= whole.num_rows());
        batches = vec![whole.ok_or_else(|| garbled("a piece lacks rows"))?.slice(first, count)];
    }
    batches.into_iter().map(|batch| selected(batch, columns.as_deref())).collect()
}

fn check_names(columns: &Fields) -> Result<()> {
    let mut seen = HashSet::new();
    match columns.iter().find(|column| !seen.insert(column.name())) {
        Some(column) => Err(Error::invalid(format!("a batch has two columns named {:?}. Rename one", column.name()))),
        None => Ok(()),
    }
}

pub(super) fn loosened(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.schema_ref().fields();
    check_names(columns)?;
    let usual = columns.iter().map(|it| Field::clone(it).with_data_type(without_views(it.data_type())));
    conform_batch(batch, &ipc::schema_of(usual.collect()), Fit::Exactly)
}

fn of_rows(pickles: &[u8], typing: &Typing) -> Result<RecordBatch> {
    let mut cells = Cells::default();
    let mut rows = Unpickler::new(pickles);
    while let Some(row) = rows.next()? {
        cells.push_row(row.into_datum()?, typing)?;
    }
    cells.finish(typing)
}

fn of_columns(pickles: &[u8], like: &Fields) -> Result<RecordBatch> {
    let mut pickles = Unpickler::new(pickles);
    let mut columns = Vec::new();
    while let Some(Pickled::Value(Datum::Text(name))) = pickles.next()? {
        let array = match pickles.next().map_err(|error| in_column(error, &name))? {
            Some(Pickled::Array(array)) => with_zone_of(array, &name, like)?,
            Some(Pickled::Value(Datum::List(values))) => Cells::column(&name, values, like)?,
            _ => {
                return Err(Error::invalid(format!(
                    "the column {name:?} is no list or array. Put its one value in a list"
                )));
            }
        };
        columns.push((mayflow_formats::columns::field(&name, array.data_type().clone()), array));
    }
    let rows = columns.first().map_or(0, |(_, array)| array.len());
    batch_of(columns, rows)
}

/// The pickle that answers a question: what is wanted, and then the header and the bytes of each piece.
pub(in crate::python) fn answer(question: &[&[u8]]) -> Result<Vec<u8>> {
    let (wanted, pieces) = question.split_first().ok_or_else(|| garbled("a question is empty"))?;
    let mut batches = Vec::new();
    read_pieces(pieces, |batch| {
        batches.push(batch);
        Ok(())
    })?;
    let batch = joined(batches)?.map_or_else(|| batch_of(Vec::new(), 0), Ok)?;
    let mut pickle = Pickle::new();
    match parse(wanted)? {
        Wanted::Arrow => write_piece(&batch, &mut pickle)?,
        Wanted::Arrays => write_arrays(&batch, &mut pickle).map_err(unfit_for_python)?,
        Wanted::Columns => {
            pickle.begin();
            for column in batch.schema_ref().fields() {
                pickle.begin();
                pickle.text(column.name().as_bytes());
                pickle.text(type_name(column.data_type()).as_bytes());
                pickle.end_tuple();
            }
            pickle.end_list();
        }
        Wanted::Rows => {
            pickle.begin();
            pickle.text(ipc::pack(batch.schema_ref().fields())?.as_bytes());
            pickle.begin();
            write_rows(&batch, &mut pickle).map_err(unfit_for_python)?;
            pickle.end_list();
            pickle.end_tuple();
        }
    }
    Ok(pickle.finish())
}

fn unfit_for_python(error: mayflow_protocol::BoxError) -> Error {
    Error::invalid(format!("a batch cannot become Python's objects: {error}"))
}
