//! The [`Tensor`] handle, and the few operations that all others are composed from, a file for each.
//!
//! A primitive trusts its arguments, which `tensor` has checked. It works out its result's shape, and then makes a
//! pending node or runs a plan. It may call other primitives, and nothing above them. Its gradient rule stands beside
//! it, and `tape` runs those.

mod accumulate;
mod attention;
mod compact;
mod conditioning;
mod convolve;
mod elementwise;
mod fourier;
mod gather;
mod handle;
mod images;
mod join;
pub(crate) mod linalg;
mod lineage;
mod linear;
mod marks;
mod matmul;
mod max_pool;
mod normalize;
mod pad;
mod picks;
mod quantized;
mod reduce;
mod running;
mod scan;
mod scatter;
mod slopes;
mod sort;
mod standardize;
mod storage;
mod tape;
mod totals;
mod transfer;
mod view;
mod write;

pub(crate) use attention::{AttentionOperands, attend};
pub(crate) use compact::true_positions;
pub(crate) use conditioning::{finite_or_nan, power_of_two, unit};
pub(crate) use convolve::{Sliding, convolve, convolve_back};
pub(crate) use elementwise::{Input, apply};
pub(crate) use fourier::Transform;
pub(crate) use gather::gather;
pub use handle::Tensor;
pub(crate) use images::{Slide, Slides};
pub(crate) use join::{join, join_columns, repeat, stack};
pub(crate) use lineage::Lineage;
pub(crate) use linear::linear;
pub(crate) use marks::Role;
pub(crate) use matmul::Factors;
pub(crate) use max_pool::max_pool;
pub(crate) use normalize::normalize;
pub(crate) use pad::pad;
pub(crate) use picks::Picks;
pub(crate) use quantized::{MOST_QUANTIZED_COLUMNS, Quantized};
pub(crate) use reduce::{Over, reduce};
pub(crate) use running::{StateUpdate, WatchedState};
pub(crate) use scan::{running_maximum, scan};
pub(crate) use scatter::{scatter, scatter_to_positions};
pub(crate) use sort::first_in_order;
pub(crate) use standardize::{Among, standardize};
pub use storage::eval;
pub(crate) use tape::Tape;
pub(crate) use transfer::{download, transfer, upload};
pub(crate) use write::assign;
