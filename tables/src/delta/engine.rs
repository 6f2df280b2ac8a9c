//! How `delta_kernel` reaches files: through Mayflow's own storage, from a thread [aside](crate::aside).

use std::{
    collections::HashMap,
    io::Cursor,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use delta_kernel::{
    EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSlice, FilteredEngineData, JsonHandler,
    KernelError, KernelResult, KernelResultIterator, KernelResultIteratorStatic, ParquetFooter, ParquetHandler,
    PredicateRef, StorageHandler,
    arrow::{array::RecordBatch, json::ReaderBuilder},
    engine::{
        arrow_conversion::TryFromArrow,
        arrow_data::ArrowEngineData,
        arrow_expression::ArrowEvaluationHandler,
        arrow_utils::{
            build_json_reorder_indices, fixup_json_read, fixup_parquet_read, json_arrow_schema, parquet_read_plan,
        },
        parse_json, reader_options, to_json_bytes, writer_options,
    },
    parquet::{
        arrow::{
            ArrowWriter, ProjectionMask,
            arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder},
        },
        basic::Compression,
        file::properties::WriterProperties,
    },
    schema::{SchemaRef, StructType},
};
use mayflow_io::fs::{FileSystem, locate};
use mayflow_protocol::{Error, ErrorKind, Location, Result, file::FileStatus, lock};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{
    aside::{Caller, aside},
    listing::in_parallel,
};

const BATCH_ROWS: usize = 8192;

/// A table's storage, and the files of its log that have been read. Those never change, and the kernel reads each often.
#[derive(Clone)]
pub(super) struct Files {
    pub(super) fs: Arc<dyn FileSystem>,
    read: Arc<Mutex<HashMap<Location, Bytes>>>,
}

#[derive(Clone)]
pub(super) struct Engine {
    files: Files,
    caller: Caller,
    /// The last error of the storage's own, whose kind the kernel does not pass on.
    fault: Arc<Mutex<Option<Error>>>,
}

impl Files {
    pub(super) fn new(fs: &Arc<dyn FileSystem>) -> Self {
        Self { fs: fs.clone(), read: Arc::default() }
    }

    pub(super) async fn with_kernel<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> KernelResult<T> + Send + 'static,
    ) -> Result<T> {
        let files = self.clone();
        aside(move |caller| {
            let engine = Engine { files, caller, fault: Arc::default() };
            work(&engine).map_err(|error| lock(&engine.fault).take().unwrap_or_else(|| refusal(error)))
        })
        .await
    }
}

pub(super) fn refusal(error: KernelError) -> Error {
    match error {
        KernelError::Backtraced { source, .. } => refusal(*source),
        KernelError::Unsupported(_) => Error::invalid(format!("{error}. Copy it to a table without that")),
        _ => Error::invalid(error.to_string()),
    }
}

pub(super) fn url_of(location: &Location) -> KernelResult<Url> {
    let (start, path) =
        location.as_s3().map_or(("file://".into(), location.as_str()), |it| (format!("s3://{}", it.0), it.1));
    let mut url = Url::parse(&start)?;
    let unfit = |()| KernelError::invalid_table_location(location);
    url.path_segments_mut().map_err(unfit)?.pop_if_empty().extend(path.split('/').filter(|name| !name.is_empty()));
    Ok(url)
}

pub(super) fn location_of(uri: &str) -> Result<Location> {
    locate(&percent_decode_str(uri).decode_utf8_lossy())
}

fn meta_of(file: FileStatus) -> KernelResult<FileMeta> {
    Ok(FileMeta::new(url_of(&file.location)?, 0, file.size))
}

impl Engine {
    fn call<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        url: &Url,
        request: impl FnOnce(Arc<dyn FileSystem>, Location) -> F,
    ) -> KernelResult<T> {
        let answer = location_of(url.as_str()).and_then(|file| self.caller.wait(request(self.files.fs.clone(), file)));
        answer.map_err(|error| match error.kind() {
            ErrorKind::NotFound => KernelError::file_not_found(error),
            _ => KernelError::generic(lock(&self.fault).insert(error)),
        })
    }

    /// Those that have not been read yet are fetched side by side.
    fn contents(&self, files: &[FileMeta]) -> KernelResult<Vec<(String, Bytes)>> {
        let Some(first) = files.first() else { return Ok(Vec::new()) };
        let names: Vec<_> = files.iter().map(|file| file.location.to_string()).collect();
        let read = self.files.read.clone();
        self.call(&first.location, |fs, _| async move {
            let get = |name: String| async {
                let file = location_of(&name)?;
                let known = lock(&read).get(&file).cloned();
                let content = if let Some(content) = known { content } else { fs.get(&file).await? };
                lock(&read).insert(file, content.clone());
                Ok((name, content))
            };
            in_parallel(names, get).await
        })
    }

    /// The batches of each file in turn, which are decoded only as they are asked for.
    fn batches<B: Iterator<Item = KernelResult<ArrowEngineData>> + Send + 'static>(
        &self,
        files: &[FileMeta],
        decode: impl Fn(String, Bytes) -> KernelResult<B> + Send + 'static,
    ) -> KernelResult<FileDataReadResultIterator> {
        let of_file = move |(name, content)| {
            let (batches, error) =
                decode(name, content).map_or_else(|error| (None, Some(error)), |it| (Some(it), None));
            batches.into_iter().flatten().chain(error.map(Err)).map(|batch| Ok(Box::new(batch?) as Box<dyn EngineData>))
        };
        Ok(Box::new(self.contents(files)?.into_iter().flat_map(of_file)))
    }
}

impl delta_kernel::Engine for Engine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        Arc::new(ArrowEvaluationHandler)
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        Arc::new(self.clone())
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        Arc::new(self.clone())
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

/// Mayflow writes its commits itself.
fn never_used<T>() -> KernelResult<T> {
    Err(KernelError::internal_error("the kernel only reads, and writes checkpoints"))
}

impl StorageHandler for Engine {
    fn list_from(&self, path: &Url) -> KernelResult<KernelResultIteratorStatic<FileMeta>> {
        let is_folder = path.path().ends_with('/');
        let listed = self.call(path, |fs, start| async move {
            match start.parent().filter(|_| !is_folder) {
                Some(folder) => fs.list(&folder, Some(&start)).await,
                None => fs.list(&start, None).await,
            }
        })?;
        // S3 lists the marker of a folder as an empty file.
        Ok(Box::new(listed.into_iter().filter(|file| file.size > 0).map(meta_of)))
    }

    fn read_files(&self, files: Vec<FileSlice>) -> KernelResult<KernelResultIteratorStatic<Bytes>> {
        let read = |(url, range): FileSlice| {
            self.call(&url, |fs, file| async move {
                if let Some(range) = range { fs.get_range(&file, range, None).await } else { fs.get(&file).await }
            })
        };
        Ok(Box::new(Vec::from_iter(files.into_iter().map(read)).into_iter()))
    }

    fn put(&self, path: &Url, data: Bytes, overwrite: bool) -> KernelResult<()> {
        self.call(
            path,
            |fs, file| async move { if overwrite { fs.put(&file, data) } else { fs.create(&file, data) }.await },
        )
    }

    fn head(&self, path: &Url) -> KernelResult<FileMeta> {
        let status = self.call(path, |fs, file| async move { fs.head(&file).await })?;
        meta_of(status.ok_or_else(|| KernelError::file_not_found(path))?)
    }

    fn copy_atomic(&self, _: &Url, _: &Url) -> KernelResult<()> {
        never_used()
    }

    fn delete(&self, _: &Url) -> KernelResult<()> {
        never_used()
    }
}

impl JsonHandler for Engine {
    fn parse_json(&self, texts: Box<dyn EngineData>, schema: SchemaRef) -> KernelResult<Box<dyn EngineData>> {
        parse_json(texts, schema)
    }

    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let columns = Arc::new(json_arrow_schema(&schema)?);
        self.batches(files, move |name, content| {
            let order = build_json_reorder_indices(&schema)?;
            let reader = ReaderBuilder::new(columns.clone()).with_batch_size(BATCH_ROWS).with_coerce_primitive(true);
            Ok(reader.build(Cursor::new(content))?.map(move |batch| fixup_json_read(batch?, &order, &name)))
        })
    }

    fn write_json_file(
        &self,
        path: &Url,
        rows: KernelResultIterator<'_, FilteredEngineData>,
        overwrite: bool,
    ) -> KernelResult<u64> {
        let content = Bytes::from(to_json_bytes(rows)?);
        self.put(path, content.clone(), overwrite).map(|()| content.len() as u64)
    }
}

impl ParquetHandler for Engine {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        self.batches(files, move |name, content| {
            let footer = ArrowReaderMetadata::load(&content, reader_options())?;
            let (order, columns) = parquet_read_plan(&schema, &footer)?;
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(content, footer);
            let reader =
                reader.with_projection(columns.unwrap_or_else(ProjectionMask::all)).with_batch_size(BATCH_ROWS);
            let schema = schema.clone();
            Ok(reader.build()?.map(move |batch| fixup_parquet_read(batch?, &order, None, Some(&name), Some(&schema))))
        })
    }

    fn write_parquet_file(
        &self,
        file: Url,
        batches: KernelResultIteratorStatic<Box<dyn EngineData>>,
    ) -> KernelResult<u64> {
        let mut writer = None;
        for batch in batches {
            let batch = RecordBatch::from(ArrowEngineData::try_from_engine_data(batch?)?);
            let options = writer_options()
                .with_properties(WriterProperties::builder().set_compression(Compression::SNAPPY).build());
            let begun = writer
                .take()
                .map_or_else(|| ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options), Ok);
            writer.insert(begun?).write(&batch)?;
        }
        let content = Bytes::from(writer.ok_or_else(|| KernelError::generic("it has no rows"))?.into_inner()?);
        self.put(&file, content.clone(), true).map(|()| content.len() as u64)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        let content = self.contents(std::slice::from_ref(file))?.pop().unwrap_or_default().1;
        let footer = ArrowReaderMetadata::load(&content, reader_options())?;
        Ok(ParquetFooter { schema: StructType::try_from_arrow(footer.schema().as_ref())?.into() })
    }
}
