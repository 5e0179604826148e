//! Tensors in NumPy's `.npy` and `.npz` files, in safetensors files, and in GGUF models.
//!
//! The functions read or write a whole file. [`Safetensors`], [`Npz`] and [`Gguf`] list what a file holds, and read one
//! tensor of it. Each format is a Cargo feature of its name, and all are on by default.
//!
//! - Every header is checked against the file's length before anything is allocated for the data.
//! - Tensors pass through host memory one at a time, in both directions.
//! - A write goes to a temporary file beside its destination, which it replaces only once it is complete.
//!
//! Whatever is wrong with a file is an [`Error::File`](crate::Error::File).

// A reader opens an `InputFile`, turns its header into an `Entry` and a `Place` for each tensor, and keeps those in a
// `Catalog`. With some formats turned off, parts of that shared code go unused.
#![cfg_attr(not(all(feature = "gguf", feature = "npz", feature = "safetensors")), allow(dead_code))]

mod catalog;
#[cfg(feature = "safetensors")]
mod checkpoint;
#[cfg(any(feature = "npy", feature = "safetensors"))]
mod disk;
mod entry;
mod float8;
mod format;
#[cfg(feature = "gguf")]
mod gguf;
mod input_file;
mod job;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npz")]
mod npz;
#[cfg(feature = "safetensors")]
mod safetensors;

#[cfg(feature = "safetensors")]
pub use self::safetensors::{Safetensors, read_safetensors, write_safetensors};
#[cfg(feature = "safetensors")]
pub use checkpoint::Checkpoint;
pub use entry::Entry;
#[cfg(feature = "gguf")]
pub use gguf::{Gguf, GgufArray, GgufValue};
#[cfg(feature = "npy")]
pub use npy::{NumpyArray, read_npy, read_npy_complex, write_npy, write_npy_complex};
#[cfg(feature = "npz")]
pub use npz::{Npz, read_npz, write_npz, write_npz_complex};
