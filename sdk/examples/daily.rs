//! Totals a spreadsheet's orders by product, into a folder of JSON Lines for each day: `daily IN OUT`.

use mayflow::{Emitter, MapReduce, Output, ReadAs, Record, Result, Target, Values, WriteAs};

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Daily;

/// A header such as `Day,Product,Unit Price` fills these.
#[derive(serde::Deserialize)]
struct Order<'a> {
    day: &'a str,
    product: &'a str,
    unit_price: f64,
}

impl MapReduce for Daily {
    const NAME: &'static str = "daily";
    type Key = (String, String);
    type Value = f64;

    fn input_format(&self) -> ReadAs {
        ReadAs::csv()
    }

    fn map(&mut self, row: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        let order: Order<'_> = row.parse()?;
        out.emit((order.day, order.product), &order.unit_price)
    }

    fn output_format(&self) -> WriteAs {
        WriteAs::json_lines().columns("product,total:double").set("mayflow.output.lazy", true)
    }

    fn reduce(&mut self, (day, product): &Self::Key, prices: Values<'_, Self>, out: &mut Output) -> Result<()> {
        out.write_to(&Target::folder("dt", day), product, &prices.sum::<f64>())
    }
}

fn main() -> std::process::ExitCode {
    mayflow::main::<Daily>()
}
