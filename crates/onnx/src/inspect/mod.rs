//! What `cltensor onnx` does: it describes a model, makes inputs for it, times it and checks a device on it.
//!
//! ```no_run
//! use cltensor::Device;
//! use cltensor_onnx::Model;
//! use cltensor_onnx::inspect::{self, RandomInputs};
//!
//! let device = Device::best()?;
//! let model = Model::open("model.onnx", &device)?;
//! let inputs = RandomInputs::default().dim("batch_size", 8).generate(&model)?;
//! device.warm_up(|| model.run(inputs.clone()), |_| ())??;
//! println!("{:?}", inspect::time(&model, &inputs, Some(10))?.median);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod compare;
mod convert;
mod random;
mod summary;
mod timing;

use std::collections::BTreeMap;

use cltensor::Tensor;

pub use compare::{Comparison, Difference, compare};
pub use convert::convert_input;
pub use random::RandomInputs;
pub use summary::Summary;
pub use timing::{OperatorTime, Timing, time, time_by_operator};

/// A model's inputs or outputs, by name.
pub type Tensors = BTreeMap<String, Tensor>;
