//! The header of a CSV file that joins a table. Its columns keep their places, since Athena and Spark go by those.

use std::collections::HashMap;

use mayflow_protocol::{Error, Result, table::Partition};

use crate::input::{letters_of, names_as_read};

/// Each of a file's columns, by its name.
pub(super) type Header = Vec<(String, Fill)>;

/// What a column has.
pub(super) enum Fill {
    /// That of each row which has this place.
    Cell(usize),
    /// The rows lack it, so it is its folder's value, or else empty.
    Text(String),
}

/// The value of `mayflow.output.table.columns` for a table that has this header. It is a line of CSV.
pub fn header_line(names: &[String]) -> String {
    Vec::from_iter(names.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\"")))).join(",")
}

/// The reverse.
pub(super) fn parse_header(line: &str) -> Result<Vec<String>> {
    let mut reader = csv::Reader::from_reader(line.as_bytes());
    let names = reader.headers().map_err(|error| Error::invalid(format!("{line:.100?} is no header: {error}")))?;
    Ok(names.iter().map(str::to_owned).collect())
}

/// For rows that have the columns `own`: those of the `table`, and then the new ones.
pub(super) fn header_of(own: &[&str], table: &[String], partition: &Partition) -> Result<Header> {
    let table = Vec::from_iter(table.iter().map(String::as_str));
    // A job that has read `User ID` has it as `user_id`. A header that cannot be read has no such names.
    let as_read = names_as_read(&table).unwrap_or_default();
    let mut new: HashMap<_, _> = own.iter().copied().zip(0..).collect();
    let mut cells: Vec<_> = table.iter().map(|name| new.remove(name)).collect();
    for (cell, name) in cells.iter_mut().zip(&as_read).filter(|(cell, _)| cell.is_none()) {
        *cell = new.remove(name.as_str());
    }
    let new = Vec::from_iter(own.iter().filter_map(|name| new.remove_entry(name)));
    let refuse = |fault: &str| {
        let (ours, theirs) = (format!("{own:?}"), format!("{table:?}"));
        Err(Error::invalid(format!(
            "the rows have the columns {ours:.500}, and the CSV files that they are added to have {theirs:.500}. {fault}. \
             Use the table's names and separator, or write to another folder"
        )))
    };
    if !table.is_empty() && new.len() == own.len() {
        return refuse("No name is in both");
    }
    let all = Vec::from_iter(table.iter().copied().chain(new.iter().map(|(name, _)| *name)));
    if !as_read.is_empty() && !names_as_read(&all).is_ok_and(|names| names.starts_with(&as_read)) {
        return refuse("A new name differs from another only in case or punctuation");
    }
    let of_folder = |name: &str| partition.iter().find(|(key, _)| letters_of(key) == letters_of(name))?.1.clone();
    let fill = |name, cell: Option<_>| cell.map_or_else(|| Fill::Text(of_folder(name).unwrap_or_default()), Fill::Cell);
    let cells = cells.into_iter().chain(new.iter().map(|(_, place)| Some(*place)));
    Ok(all.into_iter().zip(cells).map(|(name, cell)| (name.to_owned(), fill(name, cell))).collect())
}
