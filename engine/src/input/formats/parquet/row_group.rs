//! The used columns of one row group, in memory and still compressed.

use std::{collections::HashMap, sync::Arc};

use parquet::{
    bloom_filter::Sbbf,
    column::page::PageReader,
    errors::ParquetError,
    file::{metadata::RowGroupMetaData, reader::RowGroupReader, serialized_reader::SerializedPageReader},
    record::reader::RowIter,
    schema::types::{SchemaDescriptor, Type},
};

use super::{
    chunk_start,
    pages::{CheckedPages, Chunk},
    read_range,
};
use crate::{Result, input::InputFile};

/// This many columns are fetched at once.
const COLUMNS_AHEAD: usize = 8;

pub(super) struct RowGroup<'a> {
    metadata: &'a RowGroupMetaData,
    chunks: HashMap<usize, Arc<Chunk>>,
}

impl<'a> RowGroup<'a> {
    pub(super) fn fetch(
        file: &InputFile,
        metadata: &'a RowGroupMetaData,
        projection: &SchemaDescriptor,
    ) -> Result<Self> {
        let is_used = |index: &usize| {
            projection.columns().iter().any(|used| used.path() == metadata.column(*index).column_path())
        };
        let used: Vec<_> = (0..metadata.num_columns()).filter(is_used).collect();
        let mut chunks = HashMap::new();
        let mut left = file.size();
        for batch in used.chunks(COLUMNS_AHEAD) {
            let mut opened = Vec::new();
            for &index in batch {
                let start = chunk_start(metadata.column(index));
                let length = metadata.column(index).compressed_size().cast_unsigned();
                left = left
                    .checked_sub(length)
                    .filter(|_| start <= file.size() - length)
                    .ok_or("a column lies outside the file")?;
                let mut range = file.reopen(start..start + length);
                range.prefetch();
                opened.push((index, start, range));
            }
            for (index, start, range) in opened {
                chunks.insert(index, Arc::new(Chunk { start, bytes: read_range(range)? }));
            }
        }
        Ok(Self { metadata, chunks })
    }
}

impl RowGroupReader for RowGroup<'_> {
    fn metadata(&self) -> &RowGroupMetaData {
        self.metadata
    }

    fn num_columns(&self) -> usize {
        self.metadata.num_columns()
    }

    fn get_column_page_reader(&self, index: usize) -> Result<Box<dyn PageReader>, ParquetError> {
        let chunk = self.chunks.get(&index).ok_or_else(|| ParquetError::General("a column was not fetched".into()))?;
        let pages = SerializedPageReader::new(
            chunk.clone(),
            self.metadata.column(index),
            self.metadata.num_rows() as usize,
            None,
        )?;
        Ok(Box::new(CheckedPages(pages)))
    }

    fn get_column_bloom_filter(&self, _: usize) -> Option<&Sbbf> {
        None
    }

    fn get_row_iter(&self, projection: Option<Type>) -> Result<RowIter<'_>, ParquetError> {
        RowIter::from_row_group(projection, self)
    }
}
