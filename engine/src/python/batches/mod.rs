//! Arrow's batches in a stage of Python: from its inputs, through its shuffle, and into its files.

mod allocator;
mod arrays;
mod gather;
mod partitions;
mod pieces;
mod rebatch;
mod scatter;
mod shapes;
mod table;
mod unpickle;

pub(super) use gather::{Gatherer, Origins};
pub(super) use partitions::{Partitions, Sides, groups_of};
pub(super) use pieces::{answer, read_pieces, stored, write_piece};
pub(super) use rebatch::{Rebatcher, selected, slices};
pub(super) use scatter::Scatter;
pub(super) use shapes::Shapes;
pub(super) use table::{TableWriter, folder_name, target_of};
