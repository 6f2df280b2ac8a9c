//! CSV and JSON Lines as spreadsheets and Windows save them.

use mayflow::{Emitter, MapReduce, Record, Result, testing::TestJob};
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

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn unmarked_big_endian(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_result() {
    for (format, text) in [("csv", CSV), ("jsonl", JSON)] {
        for file in [
            text.to_owned(),
            format!("\u{feff}{text}"),
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            format!("\n{text}\n \n"),
            text.trim_end().into(),
        ] {
            assert_eq!(read(format, file.clone(), None), clean(), "{file:?}");
        }
    }
    for file in [
        CSV.replace("café,unit_price", " CAFE\u{301} , Unit Price"),
        CSV.replace("café,unit_price", "\u{feff}\"Café\",\"UnitPrice\""),
        "unit-price,note,café,,\n3,,Zoë,,\n,,,,\n4,x,\"a,\nb\",,\n".to_owned(),
        CSV.replace("3\n", "3\n\u{feff}café,unit_price\n"),
        "café,unit_price,Tax ($),Tax (%),#\nZoë,3,1,2,3\n\"a,\nb\",4,1,2,3\n".to_owned(),
        "sep=;\ncafé;unit_price\nZoë;3\n\"a,\nb\";4\n".to_owned(),
    ] {
        assert_eq!(read("csv", file.clone(), None), clean(), "{file:?}");
    }
}

#[test]
fn an_ambiguous_file_names_the_setting_that_then_fixes_it() {
    let latin1 = |text: &str| text.chars().map(|letter| letter as u8).collect::<Vec<_>>();
    for (format, file, setting, value) in [
        ("csv", "café;unit_price\nZoë;3\n\"a,\nb\";4\n".into(), "mayflow.csv.separator", ";"),
        ("csv", "café\tunit_price\nZoë\t3\n\"a,\nb\"\t4\n".into(), "mayflow.csv.separator", "tab"),
        ("csv", format!("Prices\n\n{CSV}").into(), "mayflow.csv.skip.lines", "1"),
        ("csv", format!("Prices,2026\n{CSV}").into(), "mayflow.csv.skip.lines", "1"),
        ("csv", CSV.split_once('\n').unwrap().1.into(), "mayflow.csv.header", "false"),
        ("csv", utf16(CSV), "mayflow.input.encoding", "utf-16"),
        ("jsonl", utf16(JSON), "mayflow.input.encoding", "utf-16"),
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
        ("csv", "unit_price,café\n1,\"x\n2,y\n3,\"z\n", "text follows a closing quote"),
        ("csv", "Prices\ncafé;unit_price\na;1\n", "seems to be a title"),
        ("csv", "café\x01unit_price\n", "ctrl-a"),
        ("csv", "café,Café,unit_price\na,b,1\n", "two columns are named"),
        ("csv", "café,unit_price\na,1.5\n", "column unit_price"),
        ("csv", "café,cost\na,1\n", "missing field `unit_price`"),
        ("jsonl", "[\n{}\n]\n", "one JSON document"),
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
