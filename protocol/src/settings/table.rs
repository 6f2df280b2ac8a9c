//! Every setting. A test keeps `docs/settings.md` equal to this table.

use super::{
    Kind::{Decimal, Flag, Number, OneOf, Text},
    Setting,
};
use crate::{
    Priority,
    plan::{MAX_MAPS, MAX_REDUCES},
};

macro_rules! settings {
    ($($constant:ident: $name:literal $(or $old_name:literal)?, $kind:expr, $default:literal, $meaning:literal;)+) => {
        $(
            #[doc = $meaning]
            pub const $constant: Setting = Setting {
                name: $name,
                old_name: [$(Some($old_name),)? None][0],
                kind: $kind,
                default: $default,
                meaning: $meaning,
            };
        )+
        /// The whole table.
        pub const ALL: &[&Setting] = &[$(&$constant),+];
    };
}

settings! {
    JOB_NAME: "mapreduce.job.name" or "mapred.job.name", Text, "",
        "The name in listings. By default, the job type's.";
    PRIORITY: "mapreduce.job.priority" or "mapred.job.priority", OneOf(&Priority::NAMES), "NORMAL",
        "`VERY_HIGH`, `HIGH`, `NORMAL`, `LOW` or `VERY_LOW`.";
    REDUCES: "mapreduce.job.reduces" or "mapred.reduce.tasks", Number(0, MAX_REDUCES), "",
        "How many reduces; 0 makes the job map-only. By default 1, unless `mayflow.reduces.auto` is set.";
    AUTO_REDUCES: "mayflow.reduces.auto", Flag, "false",
        "Choose the number of reduces from the input's size: one per 64 MiB up to 16, then one per GiB up to 10,000. The built-in jobs set it.";
    MAPS: "mapreduce.job.maps" or "mapred.map.tasks", Number(0, MAX_MAPS as u64), "",
        "A hint: the split size is the input's size divided by this. By default 8, or the embedded cluster's slots if those are more and the job has reduces; 2 for a Streaming job under 16 MiB.";
    SPLIT_MIN: "mapreduce.input.fileinputformat.split.minsize" or "mapred.min.split.size", Number(0, u64::MAX), "",
        "The smallest split size, in bytes. By default 1 MiB, unless the hint or the largest size asks for less.";
    SPLIT_MAX: "mapreduce.input.fileinputformat.split.maxsize" or "mapred.max.split.size", Number(1, u64::MAX), "134217728",
        "The largest split size, in bytes.";
    PACK: "mayflow.input.pack", Flag, "true",
        "Let small files share a split.";
    RECORD_MAX: "mayflow.record.max.bytes", Number(1, 1 << 30), "67108864",
        "The longest input line, and the largest key and value together. A larger one fails the job.";
    SORT_MB: "mapreduce.task.io.sort.mb" or "io.sort.mb", Number(1, 4000), "256",
        "A task's memory budget for sorting, combining and merging, in MiB. A function with little memory lowers the default.";
    SORT_FACTOR: "mapreduce.task.io.sort.factor" or "io.sort.factor", Number(2, 10_000), "128",
        "The most sorted runs to merge at once. A small memory budget lowers it.";
    FSYNC: "mayflow.local.fsync", Flag, "true",
        "Sync local output to disk before writing `_SUCCESS`.";
    MAP_ATTEMPTS: "mapreduce.map.maxattempts" or "mapred.map.max.attempts", Number(1, 100), "4",
        "How many failed attempts fail a map.";
    REDUCE_ATTEMPTS: "mapreduce.reduce.maxattempts" or "mapred.reduce.max.attempts", Number(1, 100), "4",
        "How many failed attempts fail a reduce.";
    MAX_KILLS: "mayflow.task.maxkills", Number(1, 500), "20",
        "How many lost or killed attempts fail a task.";
    MAX_THROTTLES: "mayflow.task.maxthrottles", Number(1, 500), "30",
        "How many of a task's attempts may find the store throttling or out of reach before the job fails.";
    COMMIT_TIMEOUT: "mayflow.commit.timeout", Number(0, u64::MAX), "3600000",
        "Give up a commit that the output still refuses this many milliseconds after the last task ended.";
    MAP_FAILURES_PERCENT: "mapreduce.map.failures.maxpercent" or "mapred.max.map.failures.percent", Number(0, 100), "0",
        "The share of maps that may fail while the job succeeds without their input.";
    TASK_TIMEOUT: "mapreduce.task.timeout" or "mapred.task.timeout", Number(0, u64::MAX), "600000",
        "Fail an attempt that does not read, write, count or set its status for this many milliseconds; 0 never does.";
    TRACKER_FAILURES: "mapreduce.job.maxtaskfailures.per.tracker" or "mapred.max.tracker.failures", Number(1, 1_000_000), "3",
        "Avoid a worker on which this many of the job's attempts have failed.";
    MAP_SPECULATIVE: "mapreduce.map.speculative" or "mapred.map.tasks.speculative.execution", Flag, "true",
        "Give a straggling map a second attempt on another worker.";
    REDUCE_SPECULATIVE: "mapreduce.reduce.speculative" or "mapred.reduce.tasks.speculative.execution", Flag, "true",
        "The same, for a reduce.";
    MAP_LIMIT: "mapreduce.job.running.map.limit", Number(0, u64::MAX), "0",
        "The most maps to run at once, and so the most workers to start for them; 0 for no limit.";
    REDUCE_LIMIT: "mapreduce.job.running.reduce.limit", Number(0, u64::MAX), "0",
        "The same, for reduces.";
    HAND_BACK: "mayflow.map.handback", Flag, "true",
        "Let a map that nears its function's time limit leave the rest of its split to another.";
    INDEX_SEGMENTS: "mayflow.shuffle.index.segments", Number(0, u64::MAX), "10000",
        "Run index tasks when maps times reduces passes this.";
    MERGE_SEGMENTS: "mayflow.shuffle.merge.segments", Number(0, u64::MAX), "100000",
        "Run merge tasks when maps times reduces passes this, and segments average under 256 KiB.";

    INCREMENTAL: "mayflow.incremental", Flag, "false",
        "Keep the maps' outputs, and reuse them in later runs.";
    INCREMENTAL_DAYS: "mayflow.incremental.days", Number(1, 3650), "30",
        "For how many days a kept output is reused.";
    BAD_RECORDS_MAX: "mayflow.bad.records.max", Number(0, 1_000_000_000), "0",
        "How many records the job may set aside before it fails.";
    BUDGET: "mayflow.budget.usd", Decimal, "",
        "Kill the job when its receipt passes this many dollars.";
    PRICE_GB_SECOND: "mayflow.price.gb.second", Decimal, "0.0000166667",
        "Dollars for a GB-second. The default prices are AWS's for us-east-1 and x86.";
    PRICE_READS: "mayflow.price.1000.reads", Decimal, "0.0004",
        "Dollars for 1,000 GET or HEAD requests.";
    PRICE_WRITES: "mayflow.price.1000.writes", Decimal, "0.005",
        "Dollars for 1,000 PUT, POST or LIST requests.";

    REQUESTER_PAYS: "mayflow.s3.requester.pays" or "fs.s3a.requester.pays.enabled", Flag, "false",
        "Agree to pay for reading inputs and side files in requester-pays buckets.";
    INPUT_FORMAT: "mayflow.input.format", OneOf(&["text", "keyvalue", "nline", "wholefile", "jsonl", "csv", "sequencefile", "parquet"]), "text",
        "`text`, `keyvalue`, `nline`, `wholefile`, `jsonl`, `csv`, `sequencefile` or `parquet`.";
    RECORD_DELIMITER: "textinputformat.record.delimiter", Text, "",
        "What ends a record of text, in place of LF, CRLF and CR.";
    KEY_VALUE_SEPARATOR: "mapreduce.input.keyvaluelinerecordreader.key.value.separator" or "key.value.separator.in.input.line", Text, "\t",
        "What ends the key in `keyvalue` input. As in Hadoop, only its first byte counts.";
    LINES_PER_MAP: "mapreduce.input.lineinputformat.linespermap" or "mapred.line.input.format.linespermap", Number(1, u64::MAX), "1",
        "How many lines of `nline` input each map gets.";
    INPUT_ENCODING: "mayflow.input.encoding", Text, "",
        "The encoding of CSV or JSON Lines input that is not UTF-8, such as `utf-16` or `windows-1252`. Such a file is one split.";
    INPUT_COLUMNS: "mayflow.input.columns", Text, "",
        "The Parquet columns to read, with commas between them. A file may lack one whose name ends in `?`. By default, all.";
    INPUT_HEX: "mayflow.input.hex", Flag, "false",
        "Give a SequenceFile's `BytesWritable` as hexadecimal pairs, as Hadoop's `SequenceFileAsTextInputFormat` does.";
    CSV_SEPARATOR: "mayflow.csv.separator", Text, ",",
        "The byte between the fields of CSV input, `tab`, or `ctrl-a`, which is Hive's.";
    CSV_HEADER: "mayflow.csv.header", Flag, "true",
        "Whether each CSV input file names its columns in its first row.";
    CSV_SKIP_LINES: "mayflow.csv.skip.lines", Number(0, 10_000), "0",
        "How many lines stand above the first row of each CSV input file.";
    CSV_MULTILINE: "mayflow.csv.multiline", Flag, "true",
        "Whether a quoted CSV field may hold a line end. Only if not can a file be split.";

    OUTPUT_FORMAT: "mayflow.output.format", OneOf(&["text", "jsonl", "csv", "sequencefile", "parquet"]), "text",
        "`text`, `jsonl`, `csv`, `sequencefile` or `parquet`.";
    OUTPUT_SEPARATOR: "mapreduce.output.textoutputformat.separator" or "mapred.textoutputformat.separator", Text, "\t",
        "What stands between the key and the value in text output.";
    OUTPUT_CSV_SEPARATOR: "mayflow.output.csv.separator", Text, ",",
        "The same as `mayflow.csv.separator`, for output.";
    OUTPUT_COLUMNS: "mayflow.output.columns", Text, "",
        "The columns of JSON Lines, CSV or Parquet output, as `word,count:int`. Types are `string` (the default), `int`, `double` and `bool`.";
    OUTPUT_FOLDER: "mayflow.output.folder", Text, "",
        "Put each value in the folder `NAME=KEY/`, where this gives the name.";
    OUTPUT_LAZY: "mayflow.output.lazy", Flag, "false",
        "Write no empty parts.";
    COMPRESS: "mapreduce.output.fileoutputformat.compress" or "mapred.output.compress", Flag, "false",
        "Compress the output.";
    COMPRESS_CODEC: "mapreduce.output.fileoutputformat.compress.codec" or "mapred.output.compression.codec", Text, "deflate",
        "`gzip`, `bzip2`, `zstd` or `deflate`, or Hadoop's class for one of them.";
    COMPRESS_TYPE: "mapreduce.output.fileoutputformat.compress.type" or "mapred.output.compression.type", OneOf(&["NONE", "RECORD", "BLOCK"]), "RECORD",
        "What a compressed SequenceFile compresses: `NONE`, `RECORD` or `BLOCK`.";
    ARCHIVE_MAX: "mayflow.archive.max.bytes", Number(1, u64::MAX), "4294967296",
        "The most that one archive may unpack to.";

    MAP_INPUT_SEPARATOR: "stream.map.input.field.separator", Text, "\t",
        "Streaming: what stands between the key and the value that a mapper gets.";
    IGNORE_KEY: "stream.map.input.ignoreKey", Flag, "",
        "Streaming: give the mapper only values. By default true, except for `keyvalue`, `nline` and `sequencefile` input.";
    MAP_OUTPUT_SEPARATOR: "stream.map.output.field.separator", Text, "\t",
        "Streaming: what separates the fields of a mapper's lines.";
    MAP_KEY_FIELDS: "stream.num.map.output.key.fields", Number(0, 1_000_000), "1",
        "Streaming: how many of those fields are the key.";
    REDUCE_INPUT_SEPARATOR: "stream.reduce.input.field.separator", Text, "\t",
        "Streaming: what stands between the key and the value that a reducer or a combiner gets.";
    REDUCE_OUTPUT_SEPARATOR: "stream.reduce.output.field.separator", Text, "\t",
        "Streaming: what separates the fields of a reducer's or a combiner's lines.";
    REDUCE_KEY_FIELDS: "stream.num.reduce.output.key.fields", Number(0, 1_000_000), "1",
        "Streaming: how many of those fields are the key.";
    EXIT_IS_FAILURE: "stream.non.zero.exit.is.failure", Flag, "true",
        "Streaming: fail an attempt whose command exits with a status other than 0.";
    REPORTER_PREFIX: "stream.stderr.reporter.prefix", Text, "reporter:",
        "Streaming: how a line of standard error that sets a counter or the status starts.";
    PARTITIONER: "mapreduce.job.partitioner.class" or "mapred.partitioner.class", Text, "",
        "Streaming: Hadoop's `HashPartitioner` or `KeyFieldBasedPartitioner`.";
    COMPARATOR: "mapreduce.job.output.key.comparator.class" or "mapred.output.key.comparator.class", Text, "",
        "Streaming: Hadoop's `KeyFieldBasedComparator`.";
    KEY_FIELD_SEPARATOR: "mapreduce.map.output.key.field.separator" or "map.output.key.field.separator", Text, "\t",
        "Streaming: what separates the fields inside a key, for those two classes.";
    PARTITIONER_OPTIONS: "mapreduce.partition.keypartitioner.options" or "mapred.text.key.partitioner.options", Text, "",
        "Streaming: the fields that choose a key's reduce, such as `-k1,2`.";
    PARTITION_FIELDS: "num.key.fields.for.partition", Number(0, 1_000_000), "",
        "Streaming: N means `-k1,N`, and overrides those options.";
    COMPARATOR_OPTIONS: "mapreduce.partition.keycomparator.options" or "mapred.text.key.comparator.options", Text, "",
        "Streaming: the fields that order keys, such as `-k1,1 -k2,2nr`.";
}
