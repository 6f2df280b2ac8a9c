//! Every setting. A test keeps `docs/settings.md` equal to this table.

use std::marker::PhantomData;

use super::setting::{
    Allowed::{Number, OneOf, Word},
    Definition, Scope, Setting, Value,
};
use crate::{
    OutputMode, Priority,
    plan::{MAX_MAPS, MAX_REDUCES},
};

/// Each row has a type, a name, perhaps Hadoop 1's name, a scope, a default and a limit on its values, and a meaning.
macro_rules! settings {
    ($(
        $constant:ident: $type:ty = $name:literal $(or $old_name:literal)?,
        $(of $scope:ident,)? $(default $default:literal,)? $(only $allowed:expr,)? $meaning:literal;
    )+) => {
        $(
            #[doc = $meaning]
            pub const $constant: Setting<$type> = Setting {
                definition: Definition {
                    name: $name,
                    old_name: [$(Some($old_name),)? None][0],
                    allowed: [$($allowed,)? <$type>::ALLOWED][0],
                    scope: [$(Scope::$scope,)? Scope::Job][0],
                    default: concat!($($default)?),
                    meaning: $meaning,
                },
                value: PhantomData,
            };
        )+
        /// The whole table.
        pub const ALL: &[&Definition] = &[$(&$constant.definition),+];
    };
}

settings! {
    JOB_NAME: Option<String> = "mapreduce.job.name" or "mapred.job.name",
        "The name in listings. By default, the job type's.";
    PRIORITY: Priority = "mapreduce.job.priority" or "mapred.job.priority", default "NORMAL",
        "`VERY_HIGH`, `HIGH`, `NORMAL`, `LOW` or `VERY_LOW`.";
    POOL: Option<String> = "mapreduce.job.queuename" or "mapred.job.queue.name",
        "The pool whose share of the slots the job uses. By default, one that is named after its submitter.";
    USER: Option<String> = "mapreduce.job.user.name",
        "Who submits the job. By default `$USER`. Through the API, a token's name overrides it.";
    SCRIPT: Option<String> = "mayflow.script", only Word,
        "What the jobs of one run of a script share, so that the pages show them together. Python sets it.";
    REDUCES: Option<u64> = "mapreduce.job.reduces" or "mapred.reduce.tasks", only Number(0, MAX_REDUCES),
        "How many reduces; 0 makes the job map-only. By default 1, unless `mayflow.reduces.auto` is set.";
    AUTO_REDUCES: bool = "mayflow.reduces.auto", default "false",
        "Choose the number of reduces from the input's size: one per 64 MiB up to 16, then one per GiB up to 10,000. The built-in jobs set it.";
    MAPS: Option<u64> = "mapreduce.job.maps" or "mapred.map.tasks", only Number(0, MAX_MAPS as u64),
        "A hint: the split size is the input's size divided by this. By default 8, or the embedded cluster's slots if those are more and may share the job's maps; 2 for a Streaming job under 16 MiB.";
    SPLIT_MIN: Option<u64> = "mapreduce.input.fileinputformat.split.minsize" or "mapred.min.split.size", of Both, only Number(0, u64::MAX),
        "The smallest split size, in bytes. By default 1 MiB, unless the hint or the largest size asks for less.";
    SPLIT_MAX: u64 = "mapreduce.input.fileinputformat.split.maxsize" or "mapred.max.split.size", default "134217728", only Number(1, u64::MAX),
        "The largest split size, in bytes.";
    PACK: bool = "mayflow.input.pack", of Input, default "true",
        "Let small files share a split. A Streaming job does so only if this is given.";
    RECORD_MAX: u64 = "mayflow.record.max.bytes", of Both, default "67108864", only Number(1, 1 << 30),
        "The longest input line, and the largest key and value together. A larger one fails the job.";
    SORT_MB: u64 = "mapreduce.task.io.sort.mb" or "io.sort.mb", default "256", only Number(1, 4000),
        "A task's memory budget for sorting, combining and merging, in MiB. A function with little memory lowers the default.";
    PARTITION_MAX: u64 = "mayflow.partition.max.bytes", default "134217728", only Number(1, 1 << 40),
        "The most that Python's `zip_partitions` and `map_groups` hold at once, decoded, unless one key has more.";
    SLOT_MB: Option<u64> = "mayflow.slot.memory.mb", only Number(1, 1 << 30),
        "The memory that a Python task may count on, in MiB. By default, its share of the function's or the machine's.";
    SORT_FACTOR: u64 = "mapreduce.task.io.sort.factor" or "io.sort.factor", default "128", only Number(2, 10_000),
        "The most sorted runs to merge at once. A small memory budget lowers it.";
    FSYNC: bool = "mayflow.local.fsync", default "true",
        "Sync local output to disk before writing `_SUCCESS`.";
    MAP_ATTEMPTS: u64 = "mapreduce.map.maxattempts" or "mapred.map.max.attempts", default "4", only Number(1, 100),
        "How many failed attempts fail a map.";
    REDUCE_ATTEMPTS: u64 = "mapreduce.reduce.maxattempts" or "mapred.reduce.max.attempts", default "4", only Number(1, 100),
        "How many failed attempts fail a reduce.";
    MAX_KILLS: u64 = "mayflow.task.maxkills", default "20", only Number(1, 500),
        "How many lost or killed attempts fail a task.";
    MAX_THROTTLES: u64 = "mayflow.task.maxthrottles", default "30", only Number(1, 500),
        "How many of a task's attempts may find the store throttling or out of reach before the job fails.";
    COMMIT_TIMEOUT: u64 = "mayflow.commit.timeout", default "3600000", only Number(0, u64::MAX),
        "Give up a commit that the output still refuses this many milliseconds after the last task ended.";
    MAP_FAILURES_PERCENT: u64 = "mapreduce.map.failures.maxpercent" or "mapred.max.map.failures.percent", default "0", only Number(0, 100),
        "The share of maps that may fail while the job succeeds without their input, and of files that it may set aside.";
    TASK_TIMEOUT: u64 = "mapreduce.task.timeout" or "mapred.task.timeout", default "600000", only Number(0, u64::MAX),
        "Fail an attempt that does not read, write, count or set its status for this many milliseconds; 0 never does.";
    TRACKER_FAILURES: u64 = "mapreduce.job.maxtaskfailures.per.tracker" or "mapred.max.tracker.failures", default "3", only Number(1, 1_000_000),
        "Avoid a worker on which this many of the job's attempts have failed.";
    MAP_SPECULATIVE: bool = "mapreduce.map.speculative" or "mapred.map.tasks.speculative.execution", default "true",
        "Give a straggling map a second attempt on another worker.";
    REDUCE_SPECULATIVE: bool = "mapreduce.reduce.speculative" or "mapred.reduce.tasks.speculative.execution", default "true",
        "The same, for a reduce.";
    MAP_LIMIT: u64 = "mapreduce.job.running.map.limit", default "0", only Number(0, u64::MAX),
        "The most maps to run at once, and so the most workers to start for them; 0 for no limit.";
    REDUCE_LIMIT: u64 = "mapreduce.job.running.reduce.limit", default "0", only Number(0, u64::MAX),
        "The same, for reduces.";
    HAND_BACK: Option<bool> = "mayflow.map.handback",
        "Let a map be [cut](inputs.md#tasks-that-may-be-cut) between any two records. By default only the built-in jobs, and Rust jobs that say so, allow it.";
    SHARE_MAPS: Option<bool> = "mayflow.map.share",
        "Let idle slots take over a slow map, which also lets it be cut. By default they do if it may be cut and the job has reduces.";
    REDUCE_HAND_BACK: Option<bool> = "mayflow.reduce.handback",
        "Let a reduce that outlasts a whole function be cut between any two keys. The default is as for a map.";
    INDEX_SEGMENTS: u64 = "mayflow.shuffle.index.segments", default "10000", only Number(0, u64::MAX),
        "Run index tasks when maps times reduces passes this.";
    MERGE_SEGMENTS: u64 = "mayflow.shuffle.merge.segments", default "100000", only Number(0, u64::MAX),
        "Run merge tasks when maps times reduces passes this, and segments average under 256 KiB.";

    INCREMENTAL: bool = "mayflow.incremental", default "false",
        "Keep the maps' outputs, and reuse them in later runs.";
    RESUME: bool = "mayflow.resume", default "false",
        "Another way to turn on `mayflow.incremental`.";
    INCREMENTAL_DAYS: u64 = "mayflow.incremental.days", default "30", only Number(1, 3650),
        "For how many days a kept output is reused.";
    BAD_RECORDS_MAX: u64 = "mayflow.bad.records.max", default "0", only Number(0, 1_000_000_000),
        "How many records the job may set aside before it fails.";
    ALL_RECORDS_BAD: Option<bool> = "mayflow.bad.records.all",
        "Whether the job may succeed though every record was set aside. By default it may, unless it is in Python or replaces files.";
    BAD_FILES_MAX: u64 = "mayflow.bad.files.max", default "0", only Number(0, 1_000_000_000),
        "How many files that are cut short or damaged the job may set aside before it fails.";
    SECRETS: String = "mayflow.secrets",
        "The [secrets](security.md#secrets) that workers read for tasks from Secrets Manager, SSM or a file, as `NAME=ARN,NAME=/path`.";
    WEBHOOK: Option<String> = "mayflow.webhook", of Output,
        "A URL to [call](command-line.md#webhooks) when the job ends.";
    BUDGET: Option<f64> = "mayflow.budget.usd",
        "Kill the job when its receipt passes this many dollars.";
    PRICE_GB_SECOND: f64 = "mayflow.price.gb.second", default "0.0000166667",
        "Dollars for a GB-second. The default prices are AWS's for us-east-1 and x86.";
    PRICE_READS: f64 = "mayflow.price.1000.reads", default "0.0004",
        "Dollars for 1,000 GET or HEAD requests.";
    PRICE_WRITES: f64 = "mayflow.price.1000.writes", default "0.005",
        "Dollars for 1,000 PUT, POST or LIST requests.";

    REQUESTER_PAYS: bool = "mayflow.s3.requester.pays" or "fs.s3a.requester.pays.enabled", default "false",
        "Agree to pay for reading inputs and side files in requester-pays buckets.";
    INPUT_FORMAT: String = "mayflow.input.format", of Input, default "text", only Word,
        "`text`, `keyvalue`, `nline`, `wholefile`, `jsonl`, `json`, `csv`, `warc`, `sequencefile`, `avro`, `parquet`, `delta` or `iceberg`.";
    INPUT_CODEC: Option<String> = "mayflow.input.codec", of Input, only Word,
        "How files are packed: a codec's name, `zip`, `tar`, `none` for their raw bytes, or `auto` to go by their first bytes. By default `auto`, except for `wholefile` and your own formats.";
    EXPANSION_MAX: u64 = "mayflow.input.expansion.max", of Input, default "10000", only Number(1, u64::MAX),
        "How many times its stored size a file may unpack to, once that is past 1 GiB.";
    PARTITION_FILTER: String = "mayflow.input.partitions", of Input,
        "The partitions to read, as `dt>=2026-01-05,region=eu`. By default, all.";
    INPUT_LIST: bool = "mayflow.input.list", of Input, default "false",
        "Whether each input is a list of the files to read: a path on each line, or an S3 Inventory's `manifest.json`.";
    INPUT_LIST_BASE: Option<String> = "mayflow.input.list.base", of Input,
        "Where a list's relative paths start. By default at its bucket's root or, for a local list, in its folder.";
    ONLY_NEW: bool = "mayflow.input.only.new", of Input, default "false",
        "Read [only the files](scheduling.md#only-new-files) that the output has not yet taken in. The mode must be `append`.";
    INPUT_VERSION: Option<String> = "mayflow.input.version", of Input,
        "The version of a Delta table to read, or the ID of an Iceberg table's snapshot. By default, the latest.";
    CATALOG: Option<String> = "mayflow.catalog", of Both,
        "The properties of the [Iceberg catalog](tables.md#catalogs) that has the job's tables, as a JSON object.";
    JSON_RECORDS: String = "mayflow.json.records", of Input,
        "The field of each `json` value that holds its records, such as CloudTrail's `Records`. Dots lead into nested objects.";
    RECORD_DELIMITER: String = "textinputformat.record.delimiter", of Input,
        "What ends a record of text, in place of LF, CRLF and CR.";
    KEY_VALUE_SEPARATOR: String = "mapreduce.input.keyvaluelinerecordreader.key.value.separator" or "key.value.separator.in.input.line", of Input, default "\t",
        "What ends the key in `keyvalue` input. As in Hadoop, only its first byte counts.";
    LINES_PER_MAP: u64 = "mapreduce.input.lineinputformat.linespermap" or "mapred.line.input.format.linespermap", of Input, default "1", only Number(1, u64::MAX),
        "How many lines of `nline` input each map gets.";
    INPUT_ENCODING: Option<String> = "mayflow.input.encoding", of Input,
        "The encoding of CSV or JSON input that is not UTF-8, such as `windows-1252`, or of text that is `utf-16`. Such a file is one split.";
    INPUT_COLUMNS: String = "mayflow.input.columns", of Input,
        "The Parquet columns to read, with commas between them. A file may lack one whose name ends in `?`. A JSON list takes any names. By default, all.";
    INPUT_FILTERS: String = "mayflow.input.filters", of Input,
        "The [filters](inputs.md#filters) that rows of Parquet must pass, as JSON.";
    INPUT_BATCHES: bool = "mayflow.input.batches", of Input, default "false",
        "Whether each record of Parquet is a batch of rows, for a Rust map.";
    INPUT_TABLE: Option<String> = "mayflow.input.table.columns", of Input,
        "The columns and types of all of a Parquet input's files, for batches and for Python. By default, planning reads every footer to find them.";
    INPUT_HEX: bool = "mayflow.input.hex", of Input, default "false",
        "Give a SequenceFile's `BytesWritable` as hexadecimal pairs, as Hadoop's `SequenceFileAsTextInputFormat` does.";
    CSV_SEPARATOR: String = "mayflow.csv.separator", of Input, default ",",
        "The byte between the fields of CSV input, `tab`, or `ctrl-a`, which is Hive's. Unless this is given, each file's header may show another.";
    CSV_QUOTE: String = "mayflow.csv.quote", of Input, default "\"",
        "The byte around a field of CSV input, or `none`.";
    CSV_ESCAPE: String = "mayflow.csv.escape", of Input,
        "The byte that makes a quote after it part of the field, such as the backslash that Spark writes.";
    CSV_KEEP_ALL: bool = "mayflow.csv.keep.all", of Input, default "false",
        "Keep the blank rows of CSV input, and those that repeat its header.";
    CSV_HEADER: bool = "mayflow.csv.header", of Input, default "true",
        "Whether each CSV input file names its columns in its first row.";
    CSV_SKIP_LINES: u64 = "mayflow.csv.skip.lines", of Input, default "0", only Number(0, 10_000),
        "How many lines stand above the first row of each CSV input file.";
    CSV_MULTILINE: bool = "mayflow.csv.multiline", of Input, default "true",
        "Whether a quoted CSV field may hold a line end.";

    OUTPUT_MODE: OutputMode = "mayflow.output.mode", of Output, default "create",
        "What to do if the output exists: `create` refuses the job, and `overwrite`, `replace-partitions` and `append` write in place.";
    OUTPUT_PARTITIONS: String = "mayflow.output.partitions", of Output,
        "Exactly the partitions that `replace-partitions` replaces, as `dt=2026-01-05`. A record outside them fails the job.";
    OUTPUT_ENCRYPTION: Option<String> = "mayflow.output.encryption", only OneOf(&["AES256", "aws:kms", "aws:kms:dsse"]),
        "The encryption that each write of the output asks S3 for: `AES256`, `aws:kms` or `aws:kms:dsse`. By default it is the bucket's own.";
    OUTPUT_KMS_KEY: Option<String> = "mayflow.output.kms.key",
        "The KMS key that S3 encrypts the output with.";
    OUTPUT_CHECKSUMS: bool = "mayflow.output.checksums", default "false",
        "Send a SHA-256 checksum with each write of the output, as Object Lock demands.";
    OUTPUT_FORMAT: String = "mayflow.output.format", of Output, default "text", only Word,
        "`text`, `jsonl`, `csv`, `sequencefile`, `parquet`, `delta` or `iceberg`.";
    OUTPUT_SEPARATOR: String = "mapreduce.output.textoutputformat.separator" or "mapred.textoutputformat.separator", of Output, default "\t",
        "What stands between the key and the value in text output.";
    OUTPUT_CSV_SEPARATOR: String = "mayflow.output.csv.separator", of Output, default ",",
        "The same as `mayflow.csv.separator`, for output.";
    OUTPUT_COLUMNS: Option<String> = "mayflow.output.columns", of Output,
        "The columns of JSON Lines, CSV or Parquet output, as `word,count:int`. See the [types](outputs.md#column-types).";
    OUTPUT_TABLE: Option<String> = "mayflow.output.table.columns", of Output,
        "The columns of the Parquet or CSV table that a job adds to. By default, planning reads them from its files.";
    OUTPUT_FOLDER: Option<String> = "mayflow.output.folder", of Output,
        "Put each value in the folder `NAME=KEY/`, where this gives the name.";
    PARTITION_BY: String = "mayflow.output.partition.by", of Output,
        "The columns that partition a new Delta or Iceberg table, with commas between them or as a JSON list.";
    TABLE_LOCATION: Option<String> = "mayflow.output.table.location", of Output,
        "The folder of a new Iceberg table. By default, its catalog chooses.";
    OUTPUT_LAZY: bool = "mayflow.output.lazy", of Output, default "false",
        "Write no empty parts.";
    COMPRESS: bool = "mapreduce.output.fileoutputformat.compress" or "mapred.output.compress", of Output, default "false",
        "Compress the output.";
    COMPRESS_CODEC: String = "mapreduce.output.fileoutputformat.compress.codec" or "mapred.output.compression.codec", of Output, default "deflate",
        "`gzip`, `bzip2`, `zstd` or `deflate`, or Hadoop's class for one of them.";
    COMPRESS_TYPE: String = "mapreduce.output.fileoutputformat.compress.type" or "mapred.output.compression.type", of Output, default "RECORD", only OneOf(&["NONE", "RECORD", "BLOCK"]),
        "What a compressed SequenceFile compresses: `NONE`, `RECORD` or `BLOCK`.";
    ARCHIVE_MAX: u64 = "mayflow.archive.max.bytes", of Both, default "4294967296", only Number(1, u64::MAX),
        "The most that an archive of side files may unpack to, or an input that must be unpacked to disk.";

    MAP_INPUT_SEPARATOR: String = "stream.map.input.field.separator", default "\t",
        "Streaming: what stands between the key and the value that a mapper gets.";
    IGNORE_KEY: Option<bool> = "stream.map.input.ignoreKey",
        "Streaming: give the mapper only values. By default true, except for `keyvalue`, `nline` and `sequencefile` input.";
    MAP_OUTPUT_SEPARATOR: String = "stream.map.output.field.separator", default "\t",
        "Streaming: what separates the fields of a mapper's lines.";
    MAP_KEY_FIELDS: u64 = "stream.num.map.output.key.fields", default "1", only Number(0, 1_000_000),
        "Streaming: how many of those fields are the key.";
    REDUCE_INPUT_SEPARATOR: String = "stream.reduce.input.field.separator", default "\t",
        "Streaming: what stands between the key and the value that a reducer or a combiner gets.";
    REDUCE_OUTPUT_SEPARATOR: String = "stream.reduce.output.field.separator", default "\t",
        "Streaming: what separates the fields of a reducer's or a combiner's lines.";
    REDUCE_KEY_FIELDS: u64 = "stream.num.reduce.output.key.fields", default "1", only Number(0, 1_000_000),
        "Streaming: how many of those fields are the key.";
    EXIT_IS_FAILURE: bool = "stream.non.zero.exit.is.failure", default "true",
        "Streaming: fail an attempt whose command exits with a status other than 0.";
    REPORTER_PREFIX: String = "stream.stderr.reporter.prefix", default "reporter:",
        "Streaming: how a line of standard error that sets a counter or the status starts.";
    PARTITIONER: Option<String> = "mapreduce.job.partitioner.class" or "mapred.partitioner.class",
        "Streaming: Hadoop's `HashPartitioner` or `KeyFieldBasedPartitioner`.";
    COMPARATOR: Option<String> = "mapreduce.job.output.key.comparator.class" or "mapred.output.key.comparator.class",
        "Streaming: Hadoop's `KeyFieldBasedComparator`.";
    KEY_FIELD_SEPARATOR: String = "mapreduce.map.output.key.field.separator" or "map.output.key.field.separator", default "\t",
        "Streaming: what separates the fields inside a key, for those two classes.";
    PARTITIONER_OPTIONS: String = "mapreduce.partition.keypartitioner.options" or "mapred.text.key.partitioner.options",
        "Streaming: the fields that choose a key's reduce, such as `-k1,2`.";
    PARTITION_FIELDS: Option<u64> = "num.key.fields.for.partition", only Number(0, 1_000_000),
        "Streaming: N means `-k1,N`, and overrides those options.";
    COMPARATOR_OPTIONS: String = "mapreduce.partition.keycomparator.options" or "mapred.text.key.comparator.options",
        "Streaming: the fields that order keys, such as `-k1,1 -k2,2nr`.";
}
