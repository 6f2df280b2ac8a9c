//! How results are shown: as JSON, or as text that people read.

use std::time::{Duration, SystemTime};

use indicatif::HumanCount;
use mayflow_command::{print, print_json};
use mayflow_protocol::Result;

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    pub(crate) fn print<T: serde::Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json { print_json(value) } else { print(as_text(value)) }
    }
}

/// Such as `1 task` and `2 tasks`.
pub(crate) fn count(amount: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(amount), if amount == 1 { "" } else { "s" })
}

/// Such as `1,234,567`.
pub(crate) fn number(amount: impl Into<i128>) -> String {
    let amount = amount.into();
    format!("{}{}", if amount < 0 { "-" } else { "" }, HumanCount(amount.unsigned_abs() as u64))
}

/// What a running attempt is doing. Only its input can be measured, and a command may be given all of that at once.
pub(crate) fn activity(progress: f32, status: &str) -> String {
    let share = if progress < 1.0 { format!("{}%", (progress * 100.0) as u32) } else { "all".to_owned() };
    let given = format!("given {share} of its input");
    if status.is_empty() { given } else { format!("{given}: {status}") }
}

pub(crate) fn time(time_ms: u64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(time_ms)).to_string()
}

pub(crate) fn duration(ms: u64) -> String {
    match ms / 1000 {
        0 => format!("{ms} ms"),
        1..60 => format!("{:.1} s", ms as f64 / 1000.0),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} B"),
        power => {
            format!("{:.1} {}iB", bytes as f64 / 1024f64.powi(power as i32), char::from(b"KMGTPE"[power as usize - 1]))
        }
    }
}

/// Rows in columns as wide as their widest cell.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .enumerate()
            .map(|(at, (cell, width))| if at + 1 < N { format!("{cell:width$}") } else { cell.clone() });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
