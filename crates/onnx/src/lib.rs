//! Runs ONNX models on any OpenCL device, or in plain Rust.
//!
//! ```no_run
//! use cltensor::{DType, Device, Tensor};
//! use cltensor_onnx::Model;
//!
//! let device = Device::best()?;
//! let model = Model::open("resnet50.onnx", &device)?;
//! let image = Tensor::zeros([1, 3, 224, 224], DType::F32, &device)?;
//! let outputs = model.run([("pixel_values", image)])?;
//! println!("class {}", outputs["logits"].argmax(-1)?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
