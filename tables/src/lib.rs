//! Tables: finding the files that hold a job's records, and adding files to Delta and Iceberg.
//!
//! Each input becomes a [`Snapshot`], whatever kind of table it is. This crate reads no file of records. Where it must
//! read a list, its caller [decodes](Decode) that.
//!
//! It is internal and its API changes freely. Applications use the `mayflow` crate.

// Without a format, nothing makes a `Version`.
#![cfg_attr(not(all(feature = "delta", feature = "iceberg")), allow(unused))]

mod aside;
mod conditions;
mod deletes;
#[cfg(feature = "delta")]
mod delta;
mod destination;
mod find;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "iceberg")]
mod iceberg_types;
mod layout;
mod list;
mod listing;
mod local;
mod logged;
mod open;
mod output;
mod partition;
mod partitioning;
mod pattern;
mod reader;
mod schema;
mod sink;
mod snapshot;
mod survey;
mod taken;
mod value;
mod version;

pub use deletes::{Marked, mark_rows};
pub use destination::{Destination, open_output};
pub use find::{Finder, Source};
pub use layout::Layout;
pub use listing::find_files;
pub use partition::{DEFAULT_PARTITION, Filter, name_of_partition, partition_in, partition_of};
pub use partitioning::{PartitionColumn, partition_by};
pub use reader::{Decode, Format};
pub use schema::{TableColumn, TableSchema, find_inside, leaves_of, parts_of};
pub use snapshot::Snapshot;
pub use taken::{TAKEN_NOTE, Taken, note_sources, source_of};
pub use value::Value;
pub use version::{Change, Draft, Opener, Scannable, Scope, Version, Wanted, has_changed, key_note, run_note};
