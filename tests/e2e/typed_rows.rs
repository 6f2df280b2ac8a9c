//! Values keep their types and their meaning, on the way in and on the way out.

use chrono::{DateTime, NaiveDate, Utc};
use mayflow::{
    ClientOptions, Emitter, Job, Json, MapReduce, OutputMode, ReadAs, Record, Result, WriteAs, blocking::JobClient,
    testing::TestJob,
};
use mayflow_tests::{sandbox::Sandbox, text::assert_says};
use serde::{Deserialize, Serialize};

#[test]
fn parquet_and_avro_give_the_same_json_for_the_same_values() {
    let sandbox = Sandbox::default();
    sandbox.python(
        "import datetime as dt, decimal, fastavro, pyarrow as pa, pyarrow.parquet
row = {'at': dt.datetime(9999, 1, 5, 10, 0, 0, 123456, dt.timezone.utc), 'day': dt.date(1969, 12, 31), 'raw': b'\\xff',
       'price': decimal.Decimal('-0.05'), 'x': float('nan'), 'nested': [{'b': 1, 'a': None}]}
pa.parquet.write_table(pa.Table.from_pylist([row]), 'parquet')
pa.parquet.write_table(pa.Table.from_pylist([row]), 'int96', use_deprecated_int96_timestamps=True)
pa.parquet.write_table(pa.table({'x': pa.array([float('nan'), 0.5]).cast(pa.float16())}), 'half')
logical = lambda base, name, **more: {'type': base, 'logicalType': name, **more}
fields = lambda **kinds: [{'name': name, 'type': kind} for name, kind in kinds.items()]
item = {'type': 'record', 'name': 'item', 'fields': fields(b='int', a=['null', 'item'])}
schema = fields(at=logical('long', 'timestamp-micros'), day=logical('int', 'date'), raw='bytes',
                price=['null', logical('bytes', 'decimal', precision=2, scale=2)], x='double', nested={'type': 'array', 'items': item})
for codec in ['null', 'deflate', 'snappy', 'bzip2', 'xz']:
    with open(codec, 'wb') as file:
        fastavro.writer(file, {'type': 'record', 'name': 'row', 'namespace': 'x.y', 'fields': schema}, [row], codec=codec)",
    );
    let row = r#"{"at":"9999-01-05 10:00:00.123456 +00:00","day":"1969-12-31","raw":"/w==","price":"-0.05","x":"NaN","nested":[{"a":null,"b":1}]}"#;
    assert_eq!(sandbox.records("-inputformat parquet -input parquet,int96"), [row; 2]);
    assert_eq!(sandbox.records("-inputformat avro -input null,deflate,snappy,bzip2,xz"), [row; 5]);
    assert_eq!(sandbox.records("-inputformat parquet -input half"), [r#"{"x":"NaN"}"#, r#"{"x":0.5}"#]);
}

#[test]
fn avro_is_read_whatever_its_names() {
    let sandbox = Sandbox::default();
    sandbox.python(
        "import fastavro
fields = [{'name': 'user-id', 'type': {'type': 'string', 'logicalType': 'uuid'}}, {'name': 'a.größe', 'type': ['null', '1st']}]
with open('in', 'wb') as file:
    schema = {'type': 'record', 'name': '1st', 'namespace': 'my-db.public', 'fields': fields}
    fastavro.writer(file, schema, [{'user-id': '', 'a.größe': {'user-id': 'x', 'a.größe': None}}])",
    );
    assert_eq!(
        sandbox.records("-inputformat avro -input in"),
        [r#"{"user-id":"","a.größe":{"a.größe":null,"user-id":"x"}}"#]
    );
}

#[derive(Serialize, Deserialize)]
struct Order {
    at: DateTime<Utc>,
    day: Option<NaiveDate>,
    price: String,
    raw: Vec<u8>,
    share: f64,
    lines: Vec<Line>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    count: u32,
    tags: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct CopyOrders;

impl MapReduce for CopyOrders {
    const NAME: &'static str = "copy";
    type Key = str;
    type Value = ();

    fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        out.write_to(&mayflow::Target::named("orders"), &Json(record.parse::<Order>()?), &())
    }

    fn output_format(&self) -> WriteAs {
        WriteAs::parquet_of::<Order>().retype("price:decimal(9,2)")
    }
}

#[test]
fn duckdb_and_pyarrow_read_back_the_types_and_values_of_a_rust_row() {
    let sandbox = Sandbox::default();
    let orders = r#"{"at":"2026-01-05T11:00:00.000001+01:00","day":"2026-01-05","price":"1.5","raw":[255],"share":NaN,"lines":[{"count":1,"tags":["a"]},{"count":2}]}
        {"at":"1969-12-31T23:59:59Z","price":"-7","raw":[],"share":0.5,"lines":[]}"#;
    let parts = TestJob::new(CopyOrders).reducers(0).input("in", orders).run().unwrap().parts;
    sandbox.write("out.parquet", parts["orders/part-m-00000.parquet"].clone());
    let read = sandbox.python(
        "import duckdb, pyarrow.parquet
table = pyarrow.parquet.read_table('out.parquet')
print(*table.schema.types, sep='|')
duck = duckdb.sql(\"FROM 'out.parquet'\")
print(*duck.types, sep='|')
rows = [tuple(row.values()) for row in table.to_pylist()]
plain = lambda rows: [[value.timestamp() if hasattr(value, 'timestamp') else str(value) for value in row] for row in rows]
assert plain(rows) == plain(duck.fetchall())
for row in rows:
    print(*row, sep='|')",
    );
    let expected = [
        "timestamp[us, tz=UTC]|date32[day]|decimal128(9, 2)|binary|double|list<element: struct<count: int64, tags: list<element: string>>>",
        "TIMESTAMP WITH TIME ZONE|DATE|DECIMAL(9,2)|BLOB|DOUBLE|STRUCT(count BIGINT, tags VARCHAR[])[]",
        r"2026-01-05 10:00:00.000001+00:00|2026-01-05|1.50|b'\xff'|nan|[{'count': 1, 'tags': ['a']}, {'count': 2, 'tags': None}]",
        "1969-12-31 23:59:59+00:00|None|-7.00|b''|0.5|[]",
    ];
    assert_eq!(read.lines().collect::<Vec<_>>(), expected);
}

#[derive(Serialize, Deserialize)]
struct Visit {
    day: NaiveDate,
    count: i64,
}

#[derive(Serialize, Deserialize)]
struct Doubled;

impl MapReduce for Doubled {
    const NAME: &'static str = "doubled";
    type Key = str;
    type Value = ();

    fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        let Visit { day, count } = record.parse()?;
        out.emit(serde_json::to_string(&Visit { day, count: count * 2 })?.as_str(), &())
    }

    fn output_format(&self) -> WriteAs {
        WriteAs::delta().columns_of::<Visit>().partition_by(&["day"])
    }
}

#[test]
fn rust_takes_new_files_into_a_delta_table_and_replaces_a_partition_of_it() {
    let sandbox = Sandbox::default();
    let client = JobClient::connect(ClientOptions::default().store(sandbox.path("store")).local()).unwrap();
    let run = |job: Job| client.submit(job.output(sandbox.path("table")).reducers(0)).unwrap().wait().unwrap();
    for day in ["2026-01-05", "2026-01-06"] {
        sandbox.write(&format!("in/{day}"), format!(r#"{{"day":"{day}","count":1}}"#));
        run(Job::new(Doubled).input_as(sandbox.path("in"), ReadAs::json_lines().only_new()).mode(OutputMode::Append));
    }
    let of_day = ReadAs::delta().filter("day", "=", "2026-01-05");
    let status = run(Job::new(Doubled).input_as(sandbox.path("table"), of_day).replace_partitions("day=2026-01-05"));
    assert_eq!(status.replaced[0].to_string(), "day=2026-01-05: 1 rows before, 1 after");
    let read = "import deltalake; print(deltalake.DeltaTable('table').to_pyarrow_table().sort_by('day').to_pydict())";
    let expected = "{'day': [datetime.date(2026, 1, 5), datetime.date(2026, 1, 6)], 'count': [4, 2]}";
    assert_eq!(sandbox.python(read).trim(), expected);
}

#[test]
fn every_type_goes_through_every_format_unchanged() {
    let sandbox = Sandbox::default();
    let row = r#"{"at":"2026-01-05T10:00:00.000001Z","day":"2026-01-05","price":"1.50","raw":"/w==","s":{"tags":["a",null]}}"#;
    sandbox.write("jsonl", row);
    let columns =
        "-D 'mayflow.output.columns=at:timestamp,day:date,price:decimal(3,2),raw:binary,s:struct<tags:list<string>>'";
    for (from, to, format) in [("jsonl", "csv", "csv"), ("csv", "parquet", "parquet"), ("parquet", "out", "jsonl")] {
        let job = format!("-input {from} -inputformat {from} -output {to} -outputformat {format}");
        sandbox.run(&format!("streaming {job} {columns} -mapper cat")).ok();
    }
    assert_eq!(sandbox.text("out").trim(), row);
}

#[test]
fn a_row_that_does_not_fit_is_an_error() {
    let sandbox = Sandbox::default();
    for (format, columns, line, words) in [
        ("jsonl", "", r#"{"x": NaN}"#, "JSON has no NaN"),
        ("jsonl", "x:double", r#"{"x": -Infinity}"#, "JSON has no -inf"),
        ("jsonl", "", " {\"x\":\tNaN}", "JSON has no NaN"),
        ("parquet", "x:double", "1e999", "does not fit the type double"),
        ("parquet", "x:int", "1.5", "does not fit the type int"),
        ("jsonl", "x:double", "nan", "JSON has no NaN"),
        ("jsonl", "", "{'x': 1}", "not valid JSON"),
        ("csv", "x", r#"{"x": 1"#, "not valid JSON"),
        ("parquet", "x:int", r#"{"x": NaN}"#, "does not fit the type int"),
        ("parquet", "x:decimal(4,2)", "0.125", "does not fit the type decimal(4,2)"),
        ("parquet", "x:timestamp", "1767607200", "does not fit the type timestamp"),
        ("parquet", "x:list<date>", r#"["2026-02-30"]"#, "does not fit the type date"),
        ("parquet", "x:struct<a>", r#"{"x": {"b": 1}}"#, "has the field \"b\""),
    ] {
        sandbox.write("in", line);
        let columns = if columns.is_empty() { String::new() } else { format!("-D 'mayflow.output.columns={columns}'") };
        sandbox.refuses(&format!("-input in -outputformat {format} {columns}"), &[words]);
    }
}

#[test]
fn a_type_that_holds_itself_has_no_columns() {
    #[derive(Serialize, Deserialize)]
    struct Tree {
        branches: Vec<Tree>,
    }

    impl MapReduce for Tree {
        const NAME: &'static str = "tree";
        type Key = str;
        type Value = ();

        fn map(&mut self, _: Record<'_>, _: &mut Emitter<Self>) -> Result<()> {
            Ok(())
        }

        fn output_format(&self) -> WriteAs {
            WriteAs::parquet_of::<Self>()
        }
    }

    let error = TestJob::new(Tree { branches: Vec::new() }).run().unwrap_err();
    assert_says(&error.to_string(), &["holds itself", "WriteAs::columns"]);
}

#[test]
fn mayflows_own_csv_reads_back_whole() {
    let sandbox = Sandbox::default();
    let values = ["", " ", "a", "b", "x;y", "x\r\ny\r", " \"", "#Fields: x", "\u{feff}a"];
    let pairs = values.iter().flat_map(|a| values.map(|b| serde_json::json!({"a": a, "b": b}).to_string()));
    let singles = values.iter().rev().skip(4).map(|a| serde_json::json!({"a": a}).to_string());
    for (columns, rows) in [("a,b", pairs.collect::<Vec<_>>()), ("a", singles.collect())] {
        sandbox.write("in", rows.join("\n"));
        let output = columns.len();
        let job = format!("streaming -input in -mapper cat -reducer NONE -output {output} -outputformat csv");
        sandbox.run(&format!("{job} -D mayflow.output.columns={columns}")).ok();
        assert_eq!(sandbox.records(&format!("-input {output} -inputformat csv")), rows);
    }
}
