//! Every setting. A test keeps `docs/settings.md` equal to this table.

use super::{
    Kind::{Flag, Number, OneOf, Text},
    Setting,
};
use crate::{
    spec::{MAX_MAPS, MAX_REDUCES},
    status::Priority,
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
    MAPS: "mapreduce.job.maps" or "mapred.map.tasks", Number(1, MAX_MAPS as u64), "",
        "A hint: the split size is the input's size divided by this. By default 8, or the embedded cluster's slots if those are more and the job has reduces.";
    SPLIT_MIN: "mapreduce.input.fileinputformat.split.minsize" or "mapred.min.split.size", Number(0, u64::MAX), "",
        "The smallest split size, in bytes. By default 1 MiB, unless the hint or the largest size asks for less.";
    SPLIT_MAX: "mapreduce.input.fileinputformat.split.maxsize" or "mapred.max.split.size", Number(1, u64::MAX), "134217728",
        "The largest split size, in bytes.";
    PACK: "mayflow.input.pack", Flag, "true",
        "Let small files share a split.";
    RECORD_MAX: "mayflow.record.max.bytes", Number(1, 1 << 30), "67108864",
        "The longest input line, and the largest key and value together. A larger one fails the job.";
    SORT_MB: "mapreduce.task.io.sort.mb" or "io.sort.mb", Number(1, 4000), "256",
        "A task's memory budget for sorting, combining and merging, in MiB.";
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
}
