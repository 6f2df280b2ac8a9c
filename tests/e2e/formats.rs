//! Formats and codecs, in and out.

use mayflow::{
    ClientOptions, Emitter, Job, Json, MapReduce, ReadAs, Record, Result, Target, WriteAs, blocking::JobClient,
    testing::TestJob,
};
use mayflow_tests::{
    process::Said,
    sandbox::{Sandbox, s3_endpoint},
    text::{assert_says, random_text, sorted_lines},
};
use serde::{Deserialize, Serialize};

/// Writes each record with its key, if it has one.
#[derive(Serialize, Deserialize)]
struct Echo;

impl MapReduce for Echo {
    const NAME: &'static str = "echo";
    type Key = [u8];
    type Value = ();

    fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        out.emit(&record.key().into_iter().chain([record.bytes()]).collect::<Vec<_>>().join(&b'\t')[..], &())
    }
}

fn duckdb(sandbox: &Sandbox, sql: &str) -> String {
    let script = "import duckdb, sys; print(duckdb.connect(config={'autoinstall_known_extensions': False}).execute(sys.argv[1]).fetchall())";
    Said::by(&mut sandbox.command("data-python", &["-c", script, sql])).ok().stdout.trim().to_owned()
}

/// Reads `file` at several seeded split sizes.
fn assert_read_once(sandbox: &Sandbox, file: &str, format: ReadAs, expected: &str) {
    let client =
        JobClient::connect(ClientOptions::new().store(sandbox.path("store")).s3_endpoint(s3_endpoint())).unwrap();
    let size = sandbox.read(file).len();
    let mut random = fastrand::Rng::with_seed(expected.len() as u64);
    for maps in [1, random.usize(2..8), random.usize(8..30), random.usize(30..90)] {
        let output = format!("{file}-{maps}");
        let split_bytes = size / maps;
        let job = Job::new(Echo).input_as(sandbox.path(file), format.clone()).output(sandbox.path(&output)).reducers(0);
        let job = job.set("mapred.max.split.size", split_bytes).set("mayflow.local.fsync", false);
        let status = client.submit(job).unwrap().wait().unwrap();
        assert!(status.maps.total as usize >= maps, "{file} was not split");
        assert!(sandbox.text(&output) == expected, "{file} in splits of {split_bytes}");
    }
}

#[test]
fn every_text_format_yields_each_record_once_at_any_split_size() {
    let sandbox = Sandbox::default();
    let text = random_text(1, 40);
    let each = |form: &dyn Fn(&str) -> String| text.lines().map(form).collect::<String>();
    let json = each(&|line| format!("{{\"a\":\"{line}\"}}\n"));
    let rows = each(&|line| format!("\"{line}\",\"x,y\"\n"));
    let csv = ReadAs::csv().set("mayflow.csv.multiline", false).set("mayflow.csv.skip.lines", 1);
    for (file, format, content, expected) in [
        (
            "delimited",
            ReadAs::text().set("textinputformat.record.delimiter", "</>"),
            text.replace('\n', "</>"),
            text.clone(),
        ),
        (
            "keyed",
            ReadAs::key_value(),
            each(&|line| format!("key\t{line}\r\n")),
            each(&|line| format!("key\t{line}\n")),
        ),
        ("json", ReadAs::json_lines(), json.replace('\n', "\r\n\r\n"), json.clone()),
        ("csv", csv, format!("A title that is longer than a split{}\na,b\n{rows}", " ".repeat(200)), rows.clone()),
    ] {
        sandbox.write(file, content);
        assert_read_once(&sandbox, file, format, &expected);
    }
}

#[test]
fn every_kind_of_sequence_file_yields_each_record_once_at_any_split_size() {
    let sandbox = Sandbox::default();
    let text: String = (0..700).map(|key| format!("{key:04}\t{}\n", random_text(key, 50).replace('\n', ""))).collect();
    sandbox.write("in", text.clone());
    for kind in ["NONE", "RECORD", "BLOCK"] {
        let compress = format!(
            "-D mapred.output.compress=true -D mapred.output.compression.codec=zstd -D mapred.output.compression.type={kind}"
        );
        sandbox
            .run(&format!("streaming {compress} -input in -output {kind} -mapper cat -outputformat sequencefile"))
            .ok();
        assert_read_once(&sandbox, &format!("{kind}/part-00000"), ReadAs::sequence_file(), &text);
    }
}

#[test]
fn duckdbs_parquet_yields_each_row_once_at_any_split_size() {
    let sandbox = Sandbox::default();
    duckdb(
        &sandbox,
        "COPY (SELECT range AS id, md5(range::VARCHAR) AS unused, [range] AS list FROM range(10000)) TO 'in' (FORMAT parquet, ROW_GROUP_SIZE 2048)",
    );
    let expected: String = (0..10_000).map(|id| format!("{{\"id\":{id},\"list\":[{id}]}}\n")).collect();
    assert_read_once(&sandbox, "in", ReadAs::parquet().set("mayflow.input.columns", "id,list"), &expected);
    sandbox
        .run("streaming -D mayflow.input.columns=idd -inputformat parquet -input in -output out -mapper cat")
        .fails_with(&["no column \"idd\""]);
}

#[test]
fn parquet_values_keep_their_meaning() {
    let sandbox = Sandbox::default();
    let columns = "-5::DECIMAL(9,0) AS a, 0.1::FLOAT AS b, 'nan'::DOUBLE AS c, '550e8400-e29b-41d4-a716-446655440000'::UUID AS d, INTERVAL 1 DAY AS e";
    duckdb(&sandbox, &format!("COPY (SELECT {columns}) TO 'in' (FORMAT parquet)"));
    let job = "streaming -input in -inputformat parquet -outputformat jsonl -reducer NONE";
    sandbox.run(&format!("{job} -output all")).fails_with(&["intervals", "mayflow.input.columns"]);
    sandbox.run(&format!("{job} -output out -D mayflow.input.columns=a,b,c,d")).ok();
    assert_eq!(
        sandbox.text("out").trim(),
        r#"{"a":"-5","b":0.1,"c":"NaN","d":"550e8400-e29b-41d4-a716-446655440000"}"#
    );
}

#[test]
fn a_command_gets_only_valid_json_lines() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "{\"a\":1,\t\"b\":2}\n{\"a\":\n");
    let job = "streaming -input in -inputformat jsonl -mapper cat -outputformat jsonl";
    sandbox.run(&format!("{job} -output strict")).fails_with(&["offset 15", "not the JSON"]);
    sandbox.run(&format!("{job} -output out -D mayflow.bad.records.max=1")).ok();
    assert_eq!(sandbox.text("out"), "{\"a\":1, \"b\":2}\n");
}

#[test]
fn only_the_parquet_columns_that_a_type_uses_are_read() {
    #[derive(Serialize, Deserialize)]
    struct Ids;

    #[derive(Deserialize)]
    struct Row {
        id: u64,
        added_later: Option<u64>,
    }

    impl MapReduce for Ids {
        const NAME: &'static str = "ids";
        type Key = u64;
        type Value = ();

        fn input_format(&self) -> ReadAs {
            ReadAs::parquet().columns_of::<Row>()
        }

        fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
            record.parse().and_then(|row: Row| out.emit(row.id + row.added_later.unwrap_or(0), &()))
        }
    }

    let sandbox = Sandbox::default();
    duckdb(&sandbox, "COPY (SELECT md5(range::VARCHAR) AS unused, range AS id FROM range(3)) TO 'in' (FORMAT parquet)");
    let mut file = sandbox.read("in");
    file[4..40].fill(0xFF);
    assert!(TestJob::new(Echo).set("mayflow.input.format", "parquet").input("in", file.clone()).run().is_err());
    assert_eq!(TestJob::new(Ids).input("in", file).run().unwrap().lines(), ["0", "1", "2"]);
}

#[test]
fn duckdb_reads_the_parquet_csv_and_json_lines() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "é,\"x\"\t7\t0.5\ttrue\nb\t\t2\tfalse\n");
    for format in ["parquet", "csv", "jsonl"] {
        let columns = "-D mayflow.output.columns=word,count:int,share:double,seen:bool";
        sandbox.run(&format!("streaming {columns} -input in -output {format} -mapper cat -outputformat {format}")).ok();
        let rows = duckdb(&sandbox, &format!("SELECT word, count, share, seen FROM '{format}/*.{format}'"));
        assert_eq!(rows, "[('b', None, 2.0, False), ('é,\"x\"', 7, 0.5, True)]", "{format}");
    }
    sandbox
        .run("streaming -D mayflow.output.columns=a,b -input in -output out -mapper cat -outputformat csv")
        .fails_with(&["has 4 fields", "mayflow.output.columns"]);
}

#[test]
fn a_damaged_binary_file_gives_an_error_and_no_crash() {
    let sandbox = Sandbox::default();
    sandbox.write("in", random_text(2, 20));
    let block = "sequencefile -D mapred.output.compress=true -D mapred.output.compression.type=BLOCK";
    for (output, (format, flags)) in
        [("sequencefile", "sequencefile"), ("sequencefile", block), ("parquet", "parquet")].into_iter().enumerate()
    {
        sandbox.run(&format!("streaming -input in -output {output} -mapper cat -outputformat {flags}")).ok();
        let whole = sandbox.parts(&output.to_string()).pop_first().unwrap().1;
        let mut random = fastrand::Rng::with_seed(3);
        let read =
            |file: &[u8]| TestJob::new(Echo).reducers(0).set("mayflow.input.format", format).input("file", file).run();
        assert_eq!(read(&whole).unwrap().lines().len(), 20);
        assert!(read(&whole[..whole.len() - 5]).unwrap_err().to_string().contains("/input/file"));
        let damage = |_: &u32| {
            let mut file = whole.clone();
            let at = random.usize(..whole.len() - 4);
            file[at..at + 4].copy_from_slice(
                &[[0x7F, 0xFF, 0xFF, 0xFF], [0xFF, 0xFF, 0xFF, 0x07], [0x8C, 0x7F, 0xFF, 0xFF]][random.usize(..3)],
            );
            read(&file).inspect_err(|error| assert!(!error.to_string().contains("panicked"), "{error}")).is_err()
        };
        assert!((0..300).filter(damage).count() > 20, "{flags}");
    }
}

#[test]
fn every_codec_reads_its_own_streams_end_to_end_and_refuses_one_cut_short() {
    let text = random_text(4, 300);
    for (codec, extension) in [("gzip", "gz"), ("bzip2", "bz2"), ("zstd", "zst"), ("deflate", "deflate")] {
        let compress = TestJob::new(Echo)
            .reducers(0)
            .set("mapred.output.compress", true)
            .set("mapred.output.compression.codec", codec);
        let name = format!("part-m-00000.{extension}");
        let stream = compress.input("in", text.clone()).run().unwrap().parts.remove(&name).unwrap();
        let read = |file: &[u8]| TestJob::new(Echo).reducers(0).input(&name, file).run();
        assert!(read(&stream.repeat(2)).unwrap().lines().iter().eq(text.repeat(2).lines()), "{codec}");
        let error = read(&stream.repeat(2)[..stream.len() * 2 - 3]).unwrap_err().to_string();
        assert!(error.contains(&name) && error.contains("cut short"), "{error}");
    }
}

#[test]
fn each_input_has_its_own_format() {
    let sandbox = Sandbox::default();
    for (name, content) in [("plain", "a\n"), ("table", "Unit Price\n\"b\nc\"\n"), ("whole", "d")] {
        sandbox.write(name, content);
    }
    sandbox.run("streaming -input plain -inputAs csv=table -inputAs wholefile=whole -output out -mapper cat").ok();
    assert_eq!(sorted_lines(&sandbox.text("out")), "a\t\nd\t\n{\"unit_price\":\"b\\nc\"}\t\n");
}

#[test]
fn folders_by_key_stay_inside_the_output_on_disk_and_on_s3() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "2026-01-05\ta\n../../escape\tb\n\tc\né %2F*\td\n2026-01-05\te\n");
    for output in ["out".to_owned(), sandbox.s3("out")] {
        sandbox.run(&format!("streaming -D mayflow.output.folder=dt -input in -output {output} -mapper cat")).ok();
        let folders = ["dt=..%2F..%2Fescape", "dt=2026-01-05", "dt=__HIVE_DEFAULT_PARTITION__", "dt=é %252F%2A"];
        assert_eq!(
            sandbox.parts(&output).into_keys().collect::<Vec<_>>(),
            folders.map(|folder| format!("{folder}/part-00000"))
        );
        assert_eq!(sandbox.text(&output), "b\na\ne\nc\nd\n");
    }
}

#[test]
fn named_outputs_have_their_own_formats_and_outnumber_the_open_files() {
    #[derive(Serialize, Deserialize)]
    struct Scatter;

    impl MapReduce for Scatter {
        const NAME: &'static str = "scatter";
        type Key = str;
        type Value = ();

        fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
            let audit = Target::named("audit").format(WriteAs::csv().columns("offset"));
            out.write_to(&audit, &Json(serde_json::json!({"offset": record.offset()})), &())?;
            out.write_to(&Target::folder("key", record.bytes()), &(), &1)
        }
    }

    let input: String = (0..100).map(|line| format!("{:02}\n", line % 50)).collect();
    let parts = TestJob::new(Scatter).input("in", input).run().unwrap().parts;
    assert!(parts["audit/part-m-00000.csv"].starts_with(b"offset\n0\n3\n"));
    assert_eq!(
        parts
            .iter()
            .filter(|(name, _)| name.starts_with("key=07/"))
            .flat_map(|(_, part)| part.clone())
            .collect::<Vec<_>>(),
        b"1\n1\n"
    );
}

#[test]
fn what_is_left_of_an_archive_is_not_read_as_lines_but_may_be_one_record() {
    let read = |format| TestJob::new(Echo).set("mayflow.input.format", format).input("logs.zip", "PK").run();
    assert_says(&read("text").unwrap_err().to_string(), &["logs.zip", "cut short"]);
    assert_eq!(read("wholefile").unwrap().lines(), ["PK"]);
}
