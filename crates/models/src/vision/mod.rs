//! Image classification with ResNet.
//!
//! ```no_run
//! use cltensor::Device;
//! use cltensor_models::vision::{Classifier, read_picture};
//!
//! let mut classifier = Classifier::open("timm/resnet18.a1_in1k", &Device::best()?)?;
//! for prediction in classifier.classify(&read_picture("cat.jpg")?, 5)? {
//!     println!("{:.2} {}", prediction.probability, prediction.label);
//! }
//! # Ok::<(), cltensor_models::Error>(())
//! ```

mod classifier;
mod config;
mod picture;
mod preprocessor;
pub mod resnet;
#[cfg(test)]
mod tests;

pub use classifier::{Classifier, Prediction};
pub use picture::{decode_picture, read_picture};
