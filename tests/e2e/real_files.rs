//! CSV and JSON as spreadsheets and Windows save them.

use mayflow::{Emitter, MapReduce, Record, Result, testing::TestJob};
use mayflow_tests::{sandbox::Sandbox, text::assert_says};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Prices;

#[derive(Deserialize)]
struct Row {
    café: String,
    unit_price: u32,
}

impl MapReduce for Prices {
    const NAME: &'static str = "prices";
    type Key = str;
    type Value = u32;

    fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        record.parse().and_then(|row: Row| out.emit(&row.café, &row.unit_price))
    }
}

const CSV: &str = "café,unit_price\nZoë,3\n\"a,\nb\",4\n";
const JSON: &str = "{\"café\":\"Zoë\",\"unit_price\":3}\n{\"café\":\"a,\\nb\",\"unit_price\":4}\n";

fn read(format: &str, file: impl Into<Vec<u8>>, setting: Option<(&str, &str)>) -> Result<String, String> {
    let job = setting.into_iter().fold(TestJob::new(Prices), |job, (name, value)| job.set(name, value));
    job.set("mayflow.input.format", format)
        .input("file", file)
        .run()
        .map(|run| run.lines().join("\n"))
        .map_err(|error| error.to_string())
}

fn clean() -> Result<String, String> {
    Ok("Zoë\t3\na,\nb\t4".to_owned())
}

/// A spreadsheet keeps LF inside a field, whatever ends its rows.
fn with_line_ends(text: &str, end: &str) -> String {
    text.replace('\n', end).replace(&format!("a,{end}b"), "a,\nb")
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn unmarked_big_endian(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_result() {
    for (format, text) in [("csv", CSV), ("jsonl", JSON), ("json", JSON)] {
        for file in [
            text.to_owned(),
            format!("\u{feff}{text}"),
            with_line_ends(text, "\r\n"),
            with_line_ends(text, "\r"),
            format!("\n{text}\n \n"),
            text.trim_end().into(),
        ] {
            assert_eq!(read(format, file.clone(), None), clean(), "{file:?}");
        }
        assert_eq!(read(format, utf16(text), None), clean());
    }
    for file in [
        CSV.replace("café,unit_price", " CAFE\u{301} , Unit Price"),
        CSV.replace("café,unit_price", "\u{feff}\"Café\",\"UnitPrice\""),
        "unit-price,note,café,,\n3,,Zoë,,\n,,,,\n4,x,\"a,\nb\",,\n".to_owned(),
        CSV.replace("3\n", "3\n\u{feff}café,unit_price\n"),
        "café,unit_price,Tax ($),Tax (%),#\nZoë,3,1,2,3\n\"a,\nb\",4,1,2,3\n".to_owned(),
        "café;unit_price\nZoë;3\n\"a,\nb\";4\n".to_owned(),
        "café\tunit_price\nZoë\t3\n\"a,\nb\"\t4\n".to_owned(),
        "café|unit_price|a, b, c\nZoë|3|x\n\"a,\nb\"|4|y\n".to_owned(),
        "café, unit_price\nZoë, 3\n\"a,\nb\", 4\n".to_owned(),
        ",unit_price,café\n0,3,Zoë\n1,4, \"a,\nb\"\n".to_owned(),
        format!("{CSV}\x1A"),
        "sep=;\ncafé;unit_price\nZoë;3\n\"a,\nb\";4\n".to_owned(),
    ] {
        assert_eq!(read("csv", file.clone(), None), clean(), "{file:?}");
    }
}

#[test]
fn an_ambiguous_file_names_the_setting_that_then_fixes_it() {
    let latin1 = |text: &str| text.chars().map(|letter| letter as u8).collect::<Vec<_>>();
    for (format, file, setting, value) in [
        ("csv", CSV.replace(',', "\x01").replace("a\x01", "a,").into(), "mayflow.csv.separator", "ctrl-a"),
        ("csv", "café,unit_price,x\nZoë,3,\"\\\"\"\n\"a,\nb\",4,\n".into(), "mayflow.csv.escape", "\\"),
        ("csv", format!("Prices\n\n{CSV}").into(), "mayflow.csv.skip.lines", "1"),
        ("csv", "Who,,What\nnote,café,unit_price\n,Zoë,3\n,\"a,\nb\",4\n".into(), "mayflow.csv.skip.lines", "1"),
        ("csv", format!("Prices,2026\n{CSV}").into(), "mayflow.csv.skip.lines", "1"),
        ("csv", CSV.split_once('\n').unwrap().1.into(), "mayflow.csv.header", "false"),
        ("jsonl", utf16(JSON)[2..].into(), "mayflow.input.encoding", "utf-16le"),
        ("csv", unmarked_big_endian(CSV), "mayflow.input.encoding", "utf-16be"),
        ("csv", latin1(CSV), "mayflow.input.encoding", "windows-1252"),
        ("jsonl", latin1(JSON), "mayflow.input.encoding", "windows-1252"),
    ] {
        let error = read(format, file.clone(), None).unwrap_err();
        assert!(error.contains(setting) && error.contains("/input/file"), "{error}");
        assert_eq!(read(format, file, Some((setting, value))), clean(), "{setting}");
    }
}

#[test]
fn nothing_is_misread_silently() {
    for (format, file, words) in [
        ("csv", "café,unit_price\na,1,2\n", "3 fields, but the header has 2"),
        ("csv", "café,unit_price\n\"a,1\nb,2\n", "open quote"),
        ("csv", "unit_price,café\n1,\"x\n2,y\n3,\"z\n", "runs on into later lines"),
        ("csv", "unit_price,café\n1,\"x\"y\n", "text follows a closing quote"),
        ("csv", "Prices\ncafé;unit_price\na;1\n", "seems to be a title"),
        ("csv", "café,x,y\tunit_price\na,b,c\t1\n", "it cannot be told"),
        ("jsonl", "{}{}", "mayflow.input.format to json"),
        ("csv", "café,x;unit_price\na,b;1\n", "it cannot be told"),
        ("csv", "café,Café,unit_price\na,b,1\n", "two columns are named"),
        ("csv", "café,unit_price\na,1.5\n", "column unit_price"),
        ("csv", "café,,unit_price\nname,note,price\n", "a header of two rows"),
        ("csv", "café,cost\na,1\n", "missing field `unit_price`"),
        ("jsonl", "[\n{}\n]\n", "one JSON document"),
        ("json", "[{\"café\":\"a\",\"unit_price\":1},", "cut short"),
        ("json", "{\"café\":\"a\n{\"café\":\"b\"}", "a string with no end"),
        ("json", "some text", "not valid JSON at offset 0"),
    ] {
        let error = read(format, file, None).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn the_wrong_byte_order_is_an_error() {
    for (format, text) in [("csv", CSV), ("jsonl", JSON)] {
        let error = read(format, unmarked_big_endian(text), Some(("mayflow.input.encoding", "utf-16"))).unwrap_err();
        assert!(error.contains("utf-16be"), "{error}");
    }
}

#[test]
fn csv_keeps_what_is_inside_quotes_and_counts_what_it_drops() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "a,b\r\n\"x\r\ny\rz\",1\r\n\r\n,\r\na,b\r\n");
    let said = sandbox.run("streaming -input in -inputformat csv -mapper cat -reducer NONE -output out").ok();
    assert_says(&said.stderr, &["BLANK_ROWS=2", "REPEATED_HEADERS=1"]);
    let [first, blank, header] = [r#"{"a":"x\r\ny\rz","b":"1"}"#, r#"{"a":"","b":""}"#, r#"{"a":"a","b":"b"}"#];
    assert_eq!(sandbox.text("out").trim_end(), first);
    assert_eq!(
        sandbox.records("-input in -inputformat csv -D mayflow.csv.keep.all=true"),
        [first, blank, blank, header]
    );
}

#[test]
fn the_logs_of_cloudfront_and_iis_name_their_own_columns() {
    let sandbox = Sandbox::default();
    sandbox.write("in/a", "#Version: 1.0\n#Fields: date cs(User-Agent)\n2026-01-05\t\"a b\n");
    sandbox.write("in/b", "#Software: IIS\r\n#Fields: date s-ip\r\nx y\r\n#Date: now\r\n#Fields: s-ip\r\nz\r\n");
    let rows = [r#"{"date":"2026-01-05","cs_user_agent":"\"a b"}"#, r#"{"date":"x","s_ip":"y"}"#, r#"{"s_ip":"z"}"#];
    assert_eq!(sandbox.records("-input in -inputformat csv"), rows);
}

#[test]
fn pythons_nan_reaches_a_struct_and_a_command() {
    let sandbox = Sandbox::default();
    let line = r#"{"café":"NaN","unit_price":3,"share":-Infinity}"#;
    sandbox.write("in", line);
    for format in ["json", "jsonl"] {
        assert_eq!(read(format, line, None).unwrap(), "NaN\t3");
        assert_eq!(sandbox.records(&format!("-input in -inputformat {format}")), [line]);
    }
}

#[test]
fn an_array_of_any_size_is_read_a_record_at_a_time() {
    let sandbox = Sandbox::default();
    let array = vec![r#"{"id":1}"#; 100_000].join(",");
    sandbox.write("in", format!(r#"{{"skipped":[{array}],"Records":[{array}]}}{{"Records":null}}"#));
    let flags = "-input in -inputformat json -D mayflow.record.max.bytes=100";
    assert_eq!(sandbox.records(&format!("{flags} -D mayflow.json.records=Records")).len(), 100_000);
    sandbox.write("dotted", r#"{"@odata.count":1,"@odata.value":[1]}"#);
    assert_eq!(sandbox.records("-input dotted -inputformat json -D mayflow.json.records=@odata.value"), ["1"]);
    sandbox.refuses(flags, &["longer than 100 bytes", "mayflow.json.records"]);
    sandbox.refuses(&format!("{flags} -D mayflow.json.records=records"), &["has no field \"records\""]);
}
