//! What a folder is: partitions, tables of other engines, and lists of files.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use mayflow::{Emitter, MapReduce, Record, Result, testing::TestJob};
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
        r#"{"id":1,"later":null,"p":"a b/%"}"#,
        r#"{"id":2,"later":null,"p":null}"#,
        r#"{"id":3,"later":null,"p":"c"}"#,
        r#"{"id":5,"later":true,"p":"c"}"#,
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
    sandbox.refuses("-inputformat parquet -input lake/table", &["lacks version 2"]);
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
open(f'sidecars/_delta_log/{2:020}.checkpoint.uuid.json', 'w').write(''.join(head) + '\\n' + json.dumps({'sidecar': {'path': 'a.parquet'}}))",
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
    let start = r#"{"protocol":{"minReaderVersion":1}}
        {"metaData":{"schemaString":"{\"fields\":[]}"}}
        {"add":{"path":"data/a.parquet","size":1}}"#;
    let log = "_delta_log/00000000000000000000.json";
    for (table, (file, action, name)) in [
        (log, r#"{"add":{"path":"b","size":1,"deletionVector":{"cardinality":1}}}"#, "deletion vectors"),
        (log, r#"{"protocol":{"minReaderVersion":3,"readerFeatures":["catalogManaged"]}}"#, "catalogManaged"),
        (
            log,
            r#"{"metaData":{"schemaString":"","configuration":{"delta.columnMapping.mode":"name"}}}"#,
            "column mapping",
        ),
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
    sandbox.write("current", "3/data/a.parquet\n");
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
