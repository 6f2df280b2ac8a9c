//! What a folder is: partitions, tables of other engines, and lists of files.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use mayflow::{Emitter, MapReduce, Record, Result, testing::TestJob};
use mayflow_io::fs::FileSystem;
use mayflow_tests::{
    proxy::{Fault, Proxy},
    sandbox::{Sandbox, s3_endpoint},
    text::assert_says,
};
use serde::{Deserialize, Serialize};

/// The same row in a file of each format that has columns.
const ROWS: &str = "
import fastavro, pyarrow as pa, pyarrow.parquet
open('csv', 'w').write('N,Day\\n1,own\\n')
pa.parquet.write_table(pa.table({'n': [1], 'day': ['own']}), 'parquet')
with open('avro', 'wb') as file:
    fields = [{'name': 'n', 'type': 'int'}, {'name': 'day', 'type': 'string'}]
    fastavro.writer(file, {'type': 'record', 'name': 'row', 'fields': fields}, [{'n': 1, 'day': 'own'}])
";
const FOLDERS: &str = "day=folder/_zone=a%2Fb c/year=2026/gone=__HIVE_DEFAULT_PARTITION__";

#[test]
fn partition_folders_are_columns_of_a_commands_rows() {
    let sandbox = Sandbox::default();
    sandbox.python(ROWS);
    for (format, n) in [("csv", r#""1""#), ("parquet", "1"), ("avro", "1")] {
        sandbox.write(&format!("{format}s/{FOLDERS}/file"), sandbox.read(format));
        let row = format!(r#"{{"n":{n},"day":"own","_zone":"a/b c","year":"2026","gone":null}}"#);
        assert_eq!(sandbox.records(&format!("-input {format}s -inputformat {format}")), [row]);
    }
    let only_year = "-input parquets -inputformat parquet -D mayflow.input.columns=year";
    assert_eq!(sandbox.records(only_year), [r#"{"year":"2026"}"#]);
}

#[test]
fn partition_folders_reach_the_types_that_take_them_and_break_no_other() {
    #[derive(Serialize, Deserialize)]
    struct Describe;

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        n: u8,
        day: String,
    }

    #[derive(Deserialize)]
    struct Wide<'a> {
        n: u8,
        _zone: &'a str,
        year: u16,
        gone: Option<String>,
    }

    impl MapReduce for Describe {
        const NAME: &'static str = "describe";
        type Key = str;
        type Value = ();

        fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
            let Strict { n, day } = record.parse()?;
            let wide: Wide<'_> = record.parse()?;
            let names: BTreeMap<String, serde::de::IgnoredAny> = record.parse()?;
            if record.file().ends_with("csv") {
                assert_eq!(record.parse::<Vec<&str>>()?, ["1", "own"]);
                assert_eq!(record.parse::<(u8, &str)>()?, (1, "own"));
            }
            assert_eq!((record.partition("day"), record.partitions().count()), (Some("folder"), 4));
            out.emit(format!("{n} {day} {:?} {}", (wide.n, wide._zone, wide.year, wide.gone), names.len()), &())
        }
    }

    let sandbox = Sandbox::default();
    sandbox.python(ROWS);
    for format in ["csv", "parquet", "avro"] {
        let job = TestJob::new(Describe).set("mayflow.input.format", format);
        let run = job.input(&format!("{FOLDERS}/{format}"), sandbox.read(format)).run().unwrap();
        assert_eq!(run.lines(), [r#"1 own (1, "a/b c", 2026, None) 5"#], "{format}");
    }
}

#[test]
fn a_filter_keeps_other_partitions_from_being_listed() {
    let mut sandbox = Sandbox::default();
    let input = sandbox.s3("in");
    for (day, hour) in [(1, 9), (2, 9), (2, 10), (3, 10)] {
        sandbox.write(&format!("{input}/day={day}/hour={hour}/log"), format!("{day} {hour}\n"));
    }
    let proxy = Proxy::start(&s3_endpoint());
    sandbox.env.insert("MAYFLOW_S3_ENDPOINT", proxy.endpoint());
    let seen = Arc::new(Mutex::new(String::new()));
    let log = seen.clone();
    proxy.set(move |request| {
        let is_shallow = !request.contains("list-type") || request.contains("delimiter") || request.contains("hour%3D");
        *log.lock().unwrap() += if is_shallow { request } else { "a whole listing" };
        Fault::None
    });
    let with = |filter: &str| format!("-input {input} -D 'mayflow.input.partitions={filter}'");
    assert_eq!(sandbox.records(&with("day>=2,hour>9")), ["2 10", "3 10"]);
    let seen = seen.lock().unwrap().replace("%3D", "=");
    assert!(["day=1", "hour=9", "a whole listing"].iter().all(|words| !seen.contains(words)), "{seen}");
    sandbox.refuses(&with("dya=2"), &["is in no folder dya="]);
    sandbox.refuses(&with("day=4"), &["no file of", "day=4"]);
}

#[test]
fn markers_are_no_input_and_a_folder_of_nothing_else_is_refused() {
    let sandbox = Sandbox::default();
    for input in ["in".to_owned(), sandbox.s3("in")] {
        for name in ["day_$folder$", "day/log._COPYING_", "_hidden"] {
            sandbox.write(&format!("{input}/{name}"), "no\n");
        }
        sandbox.refuses(&format!("-input {input}"), &["every file", "skipped"]);
        sandbox.write(&format!("{input}/day/log"), "yes\n");
        assert_eq!(sandbox.records(&format!("-input {input}")), ["yes"]);
    }
    sandbox.run("streaming -input in -output nothing -mapper true -lazyOutput").ok();
    assert_eq!(sandbox.records("-input nothing"), [""; 0]);
}

#[test]
fn a_delta_table_reads_as_its_current_snapshot() {
    let sandbox = Sandbox::default();
    sandbox.python(
        "import deltalake, glob, os, pyarrow as pa
def write(rows, **options):
    deltalake.write_deltalake('lake/table', pa.Table.from_pylist(rows), partition_by=['p'], **options)
write([{'id': 0, 'p': 'old'}])
write([{'id': 1, 'p': 'a b/%'}, {'id': 2, 'p': None}, {'id': 3, 'p': 'c'}, {'id': 4, 'p': 'c'}], mode='overwrite')
deltalake.DeltaTable('lake/table').create_checkpoint()
os.remove(sorted(glob.glob('lake/table/_delta_log/*.json'))[0])
deltalake.DeltaTable('lake/table').delete('id = 4')
write([{'id': 5, 'p': 'c', 'later': True}], mode='append', schema_mode='merge')",
    );
    sandbox.run(&format!("fs put lake {}", sandbox.s3("lake"))).ok();
    let rows = [
        r#"{"id":1,"p":"a b/%","later":null}"#,
        r#"{"id":2,"p":null,"later":null}"#,
        r#"{"id":3,"p":"c","later":null}"#,
        r#"{"id":5,"p":"c","later":true}"#,
    ];
    for lake in ["lake".to_owned(), sandbox.s3("lake")] {
        for (input, rows) in [
            ("/table", &rows[..]),
            ("", &rows),
            ("/table/*/*.parquet", &rows),
            ("/table/p=c", &rows[2..]),
            ("/table -D mayflow.input.partitions=p=c", &rows[2..]),
        ] {
            let mut read = sandbox.records(&format!("-inputformat parquet -input {lake}{}", input.replace('*', "\\*")));
            read.sort();
            assert_eq!(read, rows, "{lake}{input}");
        }
    }
    sandbox.shell("tar czf lake.tgz lake").ok();
    sandbox.refuses("-inputformat parquet -input lake.tgz", &["the Delta table", "inside an archive"]);
    sandbox.shell("rm lake/table/_delta_log/*2.json").ok();
    sandbox.refuses("-inputformat parquet -input lake/table", &["the Delta table", "2"]);
}

/// Sends the sandbox's requests through a proxy, which makes `change` just before the first that has `words`.
fn change_before(
    mut sandbox: Sandbox,
    words: &'static str,
    change: impl FnOnce(&Sandbox) + Send + 'static,
) -> (Arc<Sandbox>, Proxy) {
    let proxy = Proxy::start(&s3_endpoint());
    sandbox.env.insert("MAYFLOW_S3_ENDPOINT", proxy.endpoint());
    let sandbox = Arc::new(sandbox);
    let shared = Arc::downgrade(&sandbox);
    let mut change = Some(change);
    proxy.set(move |request| {
        if let Some(change) = change.take_if(|_| request.contains(words)) {
            change(&shared.upgrade().unwrap());
        }
        Fault::None
    });
    (sandbox, proxy)
}

/// Copies the files of a local folder to the sandbox's table on S3.
fn put_in_table(sandbox: &Sandbox, folder: &str) {
    for name in sandbox.list(folder) {
        sandbox.write(&sandbox.s3(&format!("table/{name}")), sandbox.read(&format!("{folder}/{name}")));
    }
}

/// `old` is a Delta table, and `new` is the same after its one partition was overwritten.
const TWO_VERSIONS: &str = "import deltalake, pyarrow as pa, shutil
deltalake.write_deltalake('old', pa.table({'id': [1], 'p': ['a']}), partition_by=['p'])
shutil.copytree('old', 'new')
deltalake.write_deltalake('new', pa.table({'id': [2], 'p': ['a']}), mode='overwrite')";

#[test]
fn a_part_of_a_delta_table_is_whole_if_a_commit_follows_its_listing() {
    for part in ["p=a", "*/*.parquet"] {
        let sandbox = Sandbox::default();
        sandbox.python(TWO_VERSIONS);
        put_in_table(&sandbox, "old");
        let (sandbox, _proxy) = change_before(sandbox, "_delta_log", |sandbox| {
            let added = sandbox.list("new").into_iter().filter(|name| !sandbox.list("old").contains(name));
            added.for_each(|name| {
                sandbox.write(&sandbox.s3(&format!("table/{name}")), sandbox.read(&format!("new/{name}")))
            });
        });
        let rows = sandbox.records(&format!("-inputformat parquet -input '{}/{part}'", sandbox.s3("table")));
        assert_eq!(rows, [r#"{"id":2,"p":"a"}"#], "{part}");
    }
}

#[test]
fn a_log_that_is_denied_is_not_taken_for_no_table() {
    let mut sandbox = Sandbox::default();
    sandbox.python(TWO_VERSIONS);
    put_in_table(&sandbox, "new");
    sandbox.run(&format!("fs put old/p=a {}", sandbox.s3("plain/p=a"))).ok();
    let proxy = Proxy::start(&s3_endpoint());
    sandbox.env.insert("MAYFLOW_S3_ENDPOINT", proxy.endpoint());
    let input = |folder: &str| format!("-inputformat parquet -input {}/p=a", sandbox.s3(folder));
    let allow_only = |folder: &'static str| {
        proxy.set(move |request| {
            let request = request.replace("%2F", "/").replace("%3D", "=");
            if request.contains(folder) { Fault::None } else { Fault::Deny }
        });
    };

    proxy.deny(&[&["_delta_log"]]);
    sandbox.refuses(&input("table"), &["table/_delta_log", "access denied"]);
    assert_eq!(sandbox.records(&input("plain")).len(), 1);
    allow_only("/table/p=a");
    sandbox.refuses(&input("table"), &["may be a table", "access denied"]);
    allow_only("/plain/");
    assert_eq!(sandbox.records(&input("plain")).len(), 1);
}

/// Writes `rows`, each a day and a value, to the folders of their days. Each value goes to one of two parts.
fn write_days(sandbox: &Sandbox, output: &str, mode: &str, rows: &str) {
    for (file, rows) in ["a", "b"].map(|file| (file, rows.replace('\n', &format!("{file}\n")))) {
        sandbox.write(&format!("in/{file}"), rows);
    }
    let flags = format!("-D mayflow.output.folder=dt -D mapreduce.job.maps=1 -mode {mode} -mapper cat -reducer NONE");
    sandbox.run(&format!("streaming {flags} -input in -output {output}")).ok();
}

#[test]
fn a_commit_that_ends_just_after_the_listing_leaves_no_old_file_in_it() {
    let sandbox = Sandbox::default();
    write_days(&sandbox, "old", "create", "1\told\n");
    write_days(&sandbox, "new", "overwrite", "1\tnew\n");
    put_in_table(&sandbox, "new");
    put_in_table(&sandbox, "old");
    let (sandbox, _proxy) = change_before(sandbox, "table/_COMMITTING", |sandbox| {
        sandbox.write(&sandbox.s3("table/_SUCCESS"), sandbox.read("new/_SUCCESS"));
        for name in sandbox.parts("old").keys() {
            let replaced = sandbox.locate(&sandbox.s3(&format!("table/{name}")));
            sandbox.runtime.block_on(sandbox.storage.delete(&replaced)).unwrap();
        }
    });
    assert_eq!(sandbox.records(&format!("-input {}", sandbox.s3("table/dt=1"))), ["newa", "newb"]);
}

#[test]
fn an_output_may_lose_a_whole_partition_but_no_other_part() {
    let sandbox = Sandbox::default();
    for output in ["out".to_owned(), sandbox.s3("out")] {
        let input = |part: &str| format!("-input '{output}{part}'");
        write_days(&sandbox, &output, "create", "1\t1\n2\t2\n3\t3\n");
        sandbox.run(&format!("fs rm -r {output}/dt=1")).ok();
        sandbox.write(&format!("{output}/dt=4/by-hand"), "4\n");
        assert_eq!(sandbox.records(&input("")), ["2a", "2b", "3a", "3b", "4"]);
        assert_eq!(sandbox.records(&input("/*/part-00001")), ["2b", "3b"]);

        sandbox.run(&format!("fs rm {output}/dt=2/part-00001")).ok();
        for part in ["", "/dt=2", "/*/part-00001"] {
            sandbox.refuses(&input(part), &["has lost", "dt=2/part-00001"]);
        }
        sandbox.run(&format!("fs cat {output}")).fails_with(&["has lost"]);
        assert_eq!(sandbox.records(&input("/dt=3")), ["3a", "3b"]);
        assert_eq!(sandbox.records(&format!("{} -D mayflow.input.partitions=dt=3", input(""))), ["3a", "3b"]);

        // A job of its own now speaks for that partition.
        sandbox.run(&format!("fs rm -r {output}/dt=2")).ok();
        sandbox.run(&format!("streaming -mapper 'cut -f 2' -reducer 'head -1' -input in -output {output}/dt=2")).ok();
        assert_eq!(sandbox.records(&input("")), ["1a", "3a", "3b", "4"]);
        sandbox.run(&format!("fs rm {output}/dt=2/part-00000")).ok();
        sandbox.refuses(&input(""), &["has lost", "dt=2/part-00000"]);
        sandbox.run(&format!("fs rm {output}/_SUCCESS {output}/dt=2/_SUCCESS")).ok();
        assert_eq!(sandbox.records(&input("")), ["3a", "3b", "4"]);
    }
    write_days(&sandbox, "emptied", "create", "1\t1\n2\t2\n");
    sandbox.shell("rm emptied/dt=1/*").ok();
    sandbox.refuses("-input emptied", &["has lost", "dt=1/part-00000"]);
}

#[test]
fn a_part_of_another_size_than_its_job_wrote_is_refused() {
    let sandbox = Sandbox::default();
    for output in ["out".to_owned(), sandbox.s3("out")] {
        write_days(&sandbox, &output, "create", "1\t1\n");
        write_days(&sandbox, &output, "append", "2\t2\n");
        sandbox.write(&format!("{output}/dt=1/part-00000"), "1");
        for part in ["", "/dt=1", "/*/part-00000"] {
            sandbox.refuses(&format!("-input '{output}{part}'"), &["dt=1/part-00000 has 1 bytes", "`sizes`"]);
        }
        assert_eq!(sandbox.records(&format!("-input {output}/dt=2")), ["2a", "2b"]);

        // As an earlier release wrote it.
        let file = format!("{output}/_SUCCESS");
        let mut marker: serde_json::Value = serde_json::from_slice(&sandbox.read(&file)).unwrap();
        marker.as_object_mut().unwrap().remove("sizes").unwrap();
        sandbox.write(&file, marker.to_string());
        assert_eq!(sandbox.records(&format!("-input {output}")), ["1", "1b", "2a", "2b"]);
    }
}

#[test]
fn a_file_with_a_jobs_tag_counts_only_if_some_marker_names_it() {
    let sandbox = Sandbox::default();
    let append_inside = || sandbox.run("streaming -mapper cat -mode append -input in/a -output t/dt=1").ok();
    write_days(&sandbox, "t", "create", "1\t1\n");
    append_inside();
    write_days(&sandbox, "t", "append", "1\t2\n");
    assert_eq!(sandbox.records("-input t").len(), 5);
    append_inside();
    assert_eq!(sandbox.records("-input t").len(), 6);

    sandbox.write("t/dt=1/part-00000-00000000000000ab", "given up\n");
    for input in ["t", "t/dt=1", "'t/*/part-*'"] {
        sandbox.refuses(&format!("-input {input}"), &["part-00000-00000000000000ab", "given up", "Delete it"]);
    }
    sandbox.shell("mv t/dt=1/part-00000-00000000000000ab t/dt=1/wanted").ok();
    assert_eq!(sandbox.records("-input t").len(), 7);
}

#[test]
fn a_link_to_a_partition_reads_as_that_partition_does() {
    let sandbox = Sandbox::default();
    write_days(&sandbox, "t", "create", "1\t1\n2\t2\n");
    sandbox.shell("ln -s t/dt=1 latest; mkdir links; ln -s ../t/dt=1 links/day=7").ok();
    sandbox.write("t/_COMMITTING", "job_202601010000_0001 00000000000000ab\n");
    sandbox.write("t/dt=1/part-00000-00000000000000ab", "uncommitted\n");
    let inputs = ["latest", "'latest/part-*'", "links", "'links/*/part*'", "links -D mayflow.input.partitions=day=7"];
    for input in inputs {
        assert_eq!(sandbox.records(&format!("-input {input}")), ["1a", "1b"], "{input}");
    }
    assert_eq!(sandbox.records("-input 'latest/*1'"), ["1b"]);
    sandbox.run("streaming -input latest -mapper 'printenv map_input_file' -output names").ok();
    assert_says(&sandbox.text("names"), &["/latest/part-00000"]);
    sandbox.run("fs rm t/dt=1/part-00001").ok();
    for input in inputs {
        sandbox.refuses(&format!("-input {input}"), &["has lost", "dt=1/part-00001"]);
    }
}

#[test]
fn a_sinks_log_decides_from_before_its_first_batch_whatever_its_files_are_called() {
    let sandbox = Sandbox::default();
    for file in ["a", "retried"] {
        sandbox.write(&format!("lake/sink/dt=1/{file}"), format!("{file}\n"));
    }
    sandbox.shell("mkdir lake/sink/_spark_metadata; ln -s dt=1 lake/sink/latest").ok();
    for input in ["lake", "lake/sink", "lake/sink/dt=1", "'lake/sink/*/*'"] {
        assert_eq!(sandbox.records(&format!("-input {input}")), [""; 0], "{input}");
    }

    sandbox.write("lake/sink/_spark_metadata/0", "v1\n{\"path\":\"file:/sink/dt=1/a\",\"action\":\"add\"}");
    for input in ["lake/sink", "lake/sink/latest"] {
        assert_eq!(sandbox.records(&format!("-input {input}")), ["a"], "{input}");
    }
    sandbox.shell("rm lake/sink/latest").ok();
    sandbox.run(&format!("fs put lake/sink {}", sandbox.s3("sink"))).ok();
    for sink in ["lake/sink".to_owned(), sandbox.s3("sink")] {
        for part in ["/dt=1", "/dt=1/*", "/*/*", "/dt=*", "/**"] {
            assert_eq!(sandbox.records(&format!("-input '{sink}{part}'")), ["a"], "{sink}{part}");
        }
        let create = format!("streaming -mapper cat -input {sink}/dt=1 -output {sink}/dt=9");
        sandbox.run(&create).fails_with(&["the streaming sink", "a folder of its own"]);
    }
}

#[test]
fn a_streaming_sink_reads_as_the_files_that_its_log_names() {
    let sandbox = Sandbox::default();
    let name = |day: u32, file: &str| format!("dt={day}/part-00000-5b3d6c1e-0f1a-4c7e-9d2b-{file:0>12}.c000.txt");
    for (day, file) in [(1, "a"), (1, "retried"), (1, "b"), (2, "c"), (2, "unfinished")] {
        sandbox.write(&format!("sink/{}", name(day, file)), format!("{file}\n"));
    }
    let entry = |(day, file): &(u32, &str)| {
        format!(
            "\n{}",
            serde_json::json!({"path": format!("s3a://elsewhere/sink/{}", name(*day, file)), "action": "add"})
        )
    };
    for (batch, files) in
        [("8", &[(1, "a")][..]), ("9.compact", &[(1, "a"), (1, "b")]), ("10", &[]), ("11", &[(2, "c")])]
    {
        sandbox.write(
            &format!("sink/_spark_metadata/{batch}"),
            format!("v1{}", String::from_iter(files.iter().map(entry))),
        );
    }
    sandbox.run(&format!("fs put sink {}", sandbox.s3("sink"))).ok();
    for sink in ["sink".to_owned(), sandbox.s3("sink")] {
        for (part, rows) in [("", &["a", "b", "c"][..]), ("/dt=1", &["a", "b"]), ("/*/part-*", &["a", "b", "c"])] {
            assert_eq!(sandbox.records(&format!("-input '{sink}{part}'")), rows, "{sink}{part}");
        }
    }
    sandbox.run("streaming -mapper cat -mode append -input sink/dt=1 -output sink").fails_with(&["the streaming sink"]);
    sandbox.run("fs rm sink/_spark_metadata/10").ok();
    sandbox.refuses("-input sink", &["lacks batch 10"]);
}

#[test]
fn a_delta_checkpoint_may_have_parts_or_sidecars() {
    let sandbox = Sandbox::default();
    sandbox.python(
        "import deltalake, json, os, pyarrow as pa, pyarrow.parquet as pq, shutil
for id, mode in [(0, 'error'), (1, 'overwrite'), (2, 'append')]:
    deltalake.write_deltalake('parts', pa.table({'id': [id]}), mode=mode)
deltalake.DeltaTable('parts').create_checkpoint()
log = f'parts/_delta_log/{2:020}'
checkpoint = pq.read_table(f'{log}.checkpoint.parquet')
head = [line for line in open(f'parts/_delta_log/{0:020}.json') if '\"add\"' not in line]
shutil.rmtree('parts/_delta_log')
shutil.copytree('parts', 'sidecars')
os.makedirs('parts/_delta_log')
pq.write_table(checkpoint[:2], f'{log}.checkpoint.{1:010}.{2:010}.parquet')
pq.write_table(checkpoint[2:], f'{log}.checkpoint.{2:010}.{2:010}.parquet')
pq.write_table(checkpoint[:1], f'{log}.checkpoint.{1:010}.{3:010}.parquet')
os.makedirs('sidecars/_delta_log/_sidecars')
pq.write_table(checkpoint.select(['add', 'remove']), 'sidecars/_delta_log/_sidecars/a.parquet')
open(f'sidecars/_delta_log/{2:020}.checkpoint.3a0d65cd-4056-49b8-937b-95f9e3ee90e5.json', 'w').write(''.join(head) + '\\n' + json.dumps({'sidecar': {'path': 'a.parquet', 'modificationTime': 0, 'sizeInBytes': os.path.getsize('sidecars/_delta_log/_sidecars/a.parquet')}}))",
    );
    for table in ["parts", "sidecars"] {
        let mut rows = sandbox.records(&format!("-inputformat parquet -input {table}"));
        rows.sort();
        assert_eq!(rows, [r#"{"id":1}"#, r#"{"id":2}"#], "{table}");
    }
}

#[test]
fn a_table_that_cannot_be_read_rightly_is_refused_by_name() {
    let sandbox = Sandbox::default();
    sandbox.python(ROWS);
    let start = r#"{"metaData":{"id":"t","format":{"provider":"parquet","options":{}},"partitionColumns":[],"configuration":{},"schemaString":"{\"type\":\"struct\",\"fields\":[{\"name\":\"a\",\"type\":\"long\",\"nullable\":true,\"metadata\":{}}]}"}}"#;
    let protocol = r#"{"protocol":{"minReaderVersion":3,"minWriterVersion":7,"readerFeatures":["teleport"],"writerFeatures":["teleport"]}}"#;
    for (table, (file, action, name)) in [
        ("_delta_log/00000000000000000000.json", protocol, "teleport"),
        ("metadata/v1.metadata.json", "", "the Iceberg table"),
        (".hoodie/hoodie.properties", "", "the Hudi table"),
    ]
    .into_iter()
    .enumerate()
    {
        sandbox.write(&format!("{table}/data/a.parquet"), sandbox.read("parquet"));
        sandbox.write(&format!("{table}/{file}"), format!("{start}\n{action}"));
        for input in [format!("{table}"), format!("{table}/data")] {
            sandbox.refuses(&format!("-inputformat parquet -input {input}"), &[name]);
        }
    }
    sandbox.write("current", "1/data/a.parquet\n");
    assert_eq!(sandbox.records("-inputformat parquet -input current -D mayflow.input.list=true").len(), 1);
}

#[test]
fn a_list_or_an_inventory_names_the_input() {
    let sandbox = Sandbox::default();
    let bucket = sandbox.new_bucket();
    let on_s3 = |key: &str| format!("s3://{bucket}/{key}");
    for key in ["crawl/a", "crawl/b c+", "crawl/unlisted"] {
        sandbox.write(&on_s3(key), format!("{key}\n"));
    }
    let row = |key: &str, flags: &str| format!("\"{bucket}\",\"crawl/{key}\",{flags}\n");
    let rows = [
        ("a", "true,false"),
        ("b+c%2B", "true,false"),
        ("", "true,false"),
        ("gone", "true,true"),
        ("gone", "false,false"),
    ];
    sandbox.write("rows", rows.map(|(key, flags)| row(key, flags)).concat());
    sandbox.write("paths", "crawl/a\r\n\ncrawl/b c+\ncrawl/a\n");
    sandbox.shell("gzip -k paths rows").ok();
    sandbox.write(&on_s3("lists/paths.gz"), sandbox.read("paths.gz"));
    sandbox.write(&on_s3("lists/1.csv.gz"), sandbox.read("rows.gz"));
    let manifest = serde_json::json!({
        "destinationBucket": format!("arn:aws:s3:::{bucket}"),
        "fileFormat": "CSV",
        "fileSchema": "Bucket, Key, IsLatest, IsDeleteMarker",
        "files": [{"key": "lists/1.csv.gz"}],
    });
    sandbox.write("manifest.json", format!("{manifest:#}"));
    for input in
        [on_s3("lists/paths.gz"), format!("paths -D mayflow.input.list.base={}", on_s3("")), "manifest.json".into()]
    {
        assert_eq!(sandbox.records(&format!("-D mayflow.input.list=true -input {input}")), ["crawl/a", "crawl/b c+"]);
    }
    sandbox.python(&format!(
        "import pyarrow as pa, pyarrow.parquet as pq; pq.write_table(pa.table({{'bucket': ['{bucket}'], 'key': ['crawl/b c+']}}), 'part')"
    ));
    sandbox.write(&on_s3("lists/1.parquet"), sandbox.read("part"));
    sandbox.write("manifest.json", manifest.to_string().replace("CSV", "Parquet").replace("csv.gz", "parquet"));
    assert_eq!(sandbox.records("-D mayflow.input.list=true -input manifest.json"), ["crawl/b c+"]);
    sandbox.refuses("-D mayflow.input.list=true -input paths", &["crawl/a does not exist"]);
}

#[test]
fn streaming_packs_small_files_when_it_is_asked_to_and_advises_it() {
    let sandbox = Sandbox::default();
    (0..120).for_each(|file| sandbox.write(&format!("in/{file:03}"), if file == 77 { "bad\n" } else { "1\n" }));
    let job = "streaming -input in -reducer NONE -mapper \"awk '/bad/ { exit 1 } 1'\" -D mayflow.bad.records.max=1";
    let said = sandbox.run(&format!("{job} -output plain -dry-run")).ok();
    assert_says(&(said.stdout + &said.stderr), &["120 map", "-D mayflow.input.pack=true"]);
    for (output, flags) in [
        ("set", "-D mayflow.input.pack=true"),
        ("named", "-inputformat org.apache.hadoop.mapred.lib.CombineTextInputFormat"),
    ] {
        let said = sandbox.run(&format!("{job} -output {output} {flags}")).ok();
        assert!(
            said.stderr.contains("TOTAL_LAUNCHED_MAPS=2\n") && !said.stderr.contains("small files"),
            "{}",
            said.stderr
        );
        assert_eq!(sandbox.text(output), "1\t\n".repeat(119));
        assert_says(&sandbox.run(&format!("fs cat {output}/_bad_records")).ok().stdout, &["/in/077"]);
    }
}
