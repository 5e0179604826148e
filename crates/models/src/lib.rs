//! Real networks on cltensor, and the files that they read.

pub mod classifier;
pub mod command;
pub mod idx;
pub mod language;
pub mod picture;
#[path = "vision/resnet.rs"]
pub mod resnet;
pub mod speech;
