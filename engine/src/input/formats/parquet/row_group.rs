//! The used columns of one row group, in memory and still compressed.

use std::{collections::HashMap, sync::Arc};

use parquet::{
    arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups},
    basic::Compression,
    column::page::{PageIterator, PageReader},
    errors::ParquetError,
    file::{
        metadata::{ParquetMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
};

use super::{
    chunk_start,
    pages::{CheckedPages, Chunk},
    read_range,
    schema::{Projection, unreadable},
};
use crate::{Result, input::InputFile};

/// This many columns are fetched at once.
const COLUMNS_AHEAD: usize = 8;
const BATCH_BYTES: i64 = 8 << 20;
const MAX_BATCH_ROWS: i64 = 1024;

/// The batches of `group`, which is one of the file's.
pub(super) fn read(
    file: &InputFile,
    metadata: &ParquetMetaData,
    group: &RowGroupMetaData,
    projection: &Projection,
) -> Result<ParquetRecordBatchReader> {
    let chunks = fetch(file, group, &projection.leaves)?;
    let sizes = projection.leaves.iter().map(|leaf| group.column(*leaf).uncompressed_size());
    let row_bytes = sizes.fold(0, i64::saturating_add) / group.num_rows().max(1);
    let batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS) as usize;
    let group = RowGroup { metadata, group, chunks };
    Ok(ParquetRecordBatchReader::try_new_with_row_groups(&projection.levels, &group, batch_rows, None)?)
}

fn fetch(file: &InputFile, group: &RowGroupMetaData, leaves: &[usize]) -> Result<HashMap<usize, Arc<Chunk>>> {
    let mut chunks = HashMap::new();
    let mut left = file.size();
    for batch in leaves.chunks(COLUMNS_AHEAD) {
        let mut opened = Vec::new();
        for &leaf in batch {
            let column = group.column(leaf);
            if column.compression() == Compression::LZO {
                return Err(unreadable("LZO").into());
            }
            let start = chunk_start(column);
            let length = column.compressed_size().cast_unsigned();
            left = left
                .checked_sub(length)
                .filter(|_| start <= file.size() - length)
                .ok_or("a column lies outside the file")?;
            let mut range = file.reopen(start..start + length);
            range.prefetch();
            opened.push((leaf, start, range));
        }
        for (leaf, start, range) in opened {
            chunks.insert(leaf, Arc::new(Chunk { start, bytes: read_range(range)? }));
        }
    }
    Ok(chunks)
}

struct RowGroup<'a> {
    metadata: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
    chunks: HashMap<usize, Arc<Chunk>>,
}

impl RowGroups for RowGroup<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let chunk = self.chunks.get(&leaf).ok_or_else(|| ParquetError::General("a column was not fetched".into()))?;
        let column = self.group.column(leaf);
        let dictionary = column.dictionary_page_offset().filter(|offset| *offset > 0);
        let column = column.clone().into_builder().set_dictionary_page_offset(dictionary).build()?;
        let pages = SerializedPageReader::new(chunk.clone(), &column, self.num_rows(), None)?;
        Ok(Box::new(OnlyChunk(Some(CheckedPages(pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct OnlyChunk(Option<CheckedPages>);

impl Iterator for OnlyChunk {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OnlyChunk {}
