//! Typed columns. The types are Arrow's, and a row is a view of a batch.
//!
//! A [`Datum`] is one value outside a batch. [`fit`] gives it a column's type, and never changes it in silence. Without
//! the feature `parquet` there are no batches, and only that much is left, for CSV and JSON Lines.

#[cfg(feature = "parquet")]
mod build;
#[cfg(feature = "parquet")]
mod conform;
mod datum;
#[cfg(feature = "parquet")]
pub(crate) mod filter;
mod fit;
mod grammar;
#[cfg(feature = "parquet")]
pub mod ipc;
#[cfg(feature = "parquet")]
pub mod keys;
#[cfg(feature = "parquet")]
pub(crate) mod logged;
#[cfg(feature = "parquet")]
pub mod table;
mod text;
#[cfg(feature = "parquet")]
mod unify;
#[cfg(feature = "parquet")]
mod view;

pub use arrow_schema::Fields;
#[cfg(feature = "parquet")]
pub(crate) use {build::cast, unify::portable};
#[cfg(feature = "parquet")]
pub use {
    build::{Cells, Typing, array_of, batch_of},
    conform::{conform, conform_batch, logical_bytes},
    unify::{Union, check_conflicts, plain, retyped, unify, without_views},
    view::{datum_at, datum_in, row_at},
};
pub use {
    datum::Datum,
    fit::{Fit, fit, from_text, in_column},
    grammar::{MAX_DEPTH, field, list_of, map_of, parse_columns, type_name, utc_micros, write_columns},
    text::{Style, Written},
};
