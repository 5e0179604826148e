//! Tensors in NumPy's `.npy` and `.npz` files, and in safetensors files.
//!
//! The functions read or write a whole file. [`Safetensors`] and [`Npz`] list what a file holds, and read one tensor
//! of it. Each format is a Cargo feature of its name, and all three are on by default.
//!
//! - Every header is checked against the file's length before anything is allocated for the data.
//! - Tensors pass through host memory one at a time, in both directions.
//! - A write goes to a temporary file beside its destination, which it replaces only once it is complete.
//!
//! Whatever is wrong with a file is an [`Error::File`](crate::Error::File).

// A reader opens a `Source`, turns its header into an `Entry` and a `Place` for each tensor, and keeps those in a
// `Catalog`. No one format uses all that they share.
#![cfg_attr(not(all(feature = "npz", feature = "safetensors")), allow(dead_code))]

mod catalog;
#[cfg(feature = "safetensors")]
mod checkpoint;
mod disk;
mod entry;
mod float8;
mod format;
mod job;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npz")]
mod npz;
#[cfg(feature = "safetensors")]
mod safetensors;
mod source;
mod temporary;

#[cfg(feature = "safetensors")]
pub use self::safetensors::{Safetensors, read_safetensors, write_safetensors};
#[cfg(feature = "safetensors")]
pub use checkpoint::Checkpoint;
pub use entry::Entry;
#[cfg(feature = "npy")]
pub use npy::{read_npy, write_npy};
#[cfg(feature = "npz")]
pub use npz::{Npz, read_npz, write_npz};
