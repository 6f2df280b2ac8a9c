//! A struct is filled straight from Parquet's columns, and only those that it names are read.

use std::{collections::BTreeMap, marker::PhantomData};

use chrono::{DateTime, NaiveDate, Utc};
use mayflow::{ClientOptions, Emitter, Job, MapReduce, ReadAs, Record, Result, blocking::JobClient};
use mayflow_tests::{sandbox::Sandbox, text::assert_says};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Writes each row as a `T` gets it. From the row `compares_from` on, its JSON must give the same.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Parse<T> {
    compares_from: u64,
    row: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + Serialize + 'static> MapReduce for Parse<T> {
    const NAME: &'static str = "parse";
    type Key = str;
    type Value = ();

    fn input_format(&self) -> ReadAs {
        ReadAs::parquet()
    }

    fn map(&mut self, record: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        let direct = serde_json::to_string(&record.parse::<T>()?)?;
        if record.offset() >= self.compares_from {
            assert_eq!(direct, serde_json::to_string(&serde_json::from_slice::<T>(record.bytes())?)?);
        }
        out.emit(&direct, &())
    }
}

fn parse<T: DeserializeOwned + Serialize + 'static>(sandbox: &Sandbox, compares_from: u64) -> Result<String, String> {
    let output = format!("out-{}", fastrand::u64(..));
    let job = Job::new(Parse::<T> { compares_from, row: PhantomData }).reducers(0);
    let client = JobClient::connect(ClientOptions::new().store(sandbox.path("store"))).unwrap();
    let job = client.submit(job.input(sandbox.path("in")).output(sandbox.path(&output))).unwrap();
    job.wait().map(|_| sandbox.text(&output)).map_err(|error| error.to_string())
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Even,
    Odd,
}

#[derive(Serialize, Deserialize)]
struct Everything {
    #[serde(rename = "n")]
    number: i32,
    #[serde(alias = "large")]
    huge: u64,
    share: Option<f64>,
    single: f64,
    #[serde(rename = "widened")]
    whole_as_float: f64,
    text: Option<String>,
    kind: Kind,
    flag: bool,
    price: String,
    day: NaiveDate,
    at: DateTime<Utc>,
    tags: Vec<Option<i8>>,
    point: BTreeMap<String, serde_json::Value>,
    #[serde(default)]
    absent: u8,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct OnlyNumber {
    n: i64,
}

#[derive(Serialize, Deserialize)]
struct Number {
    n: i64,
}

#[derive(Serialize, Deserialize)]
struct Unsigned {
    n: u8,
}

#[test]
fn a_struct_gets_what_it_would_from_the_rows_json() {
    let sandbox = Sandbox::default();
    sandbox.python(
        "import datetime as dt, decimal, pyarrow as pa, pyarrow.parquet
rows = [{'n': n - 3000, 'share': n / 7 if n % 3 else None, 'widened': n, 'text': f'\"é\\n{n}' if n % 5 else None,
         'kind': ['even', 'odd'][n % 2], 'flag': n % 2 == 0, 'price': decimal.Decimal(n - 3000).scaleb(-3),
         'day': dt.date(1, 1, 1) + dt.timedelta(n * 500), 'at': dt.datetime.fromtimestamp(n * 1e4 + n / 8, dt.timezone.utc),
         'tags': [1, None][:n % 3], 'point': {'x': n, 'y': 'z'}, 'unread': n} for n in range(7000)]
table = pa.Table.from_pylist(rows).append_column('large', pa.array([2**64 - 1 - n for n in range(7000)], pa.uint64()))
table = table.append_column('single', pa.array([n / 10 for n in range(7000)], pa.float32()))
pa.parquet.write_table(table, 'in', row_group_size=5000)",
    );
    // A column that is first wanted in the middle of a row group must catch up.
    let [all, late] = [0, 4500].map(|from| parse::<Everything>(&sandbox, from).unwrap());
    assert!(all == late && all.lines().count() == 7000);
    assert_says(&parse::<OnlyNumber>(&sandbox, 0).unwrap_err(), &["unknown field `share`"]);
    assert_says(&parse::<Unsigned>(&sandbox, 0).unwrap_err(), &["-3000", "u8"]);
}

#[test]
fn a_damaged_column_fails_only_a_job_that_reads_it() {
    let sandbox = Sandbox::default();
    sandbox.python(
        "import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({'n': [1, 2], 'other': ['a', 'b']}), 'in', use_dictionary=False)
with open('in', 'r+b') as file:
    file.seek(pq.read_metadata('in').row_group(0).column(1).data_page_offset)
    file.write(b'\\xff' * 16)",
    );
    assert_eq!(parse::<Number>(&sandbox, u64::MAX).unwrap(), "{\"n\":1}\n{\"n\":2}\n");
    assert_says(&parse::<Number>(&sandbox, 1).unwrap_err(), &["cannot read", "damaged"]);
}
