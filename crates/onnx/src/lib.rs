#![doc = include_str!("../README.md")]

mod element;
mod error;
mod file;
mod graph;
pub mod inspect;
mod model;
mod ops;
mod passes;
mod port;
mod run;
mod value;

pub use error::{Error, Result};
pub use model::{Metadata, Model, Options};
pub use port::{Dim, Port};
