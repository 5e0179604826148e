//! `OrtSession`: a loaded model, with its inputs and outputs as the C API describes them.

mod identity;
pub mod load;

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::iter;
use std::sync::Arc;

use cltensor::{DType, Device, Tensor};
use cltensor_onnx::{Metadata, Model};
use ort::sys::{OrtMemoryInfo, OrtSession, OrtTypeInfo};

use crate::allocator::Allocator;
use crate::boundary::{Handle, Out, calls, write_array};
use crate::error::{Error, Result};
use crate::memory_info;
use crate::type_info::{TensorType, TypeInfo};

/// An input or output of a session. The word is `ort`'s.
struct Outlet {
    name: String,
    tensor_type: TensorType,
}

enum Graph {
    Model(Box<Model>),
    /// The graph with which `ort` copies a tensor.
    Identity,
}

struct Loaded {
    graph: Graph,
    inputs: Vec<Outlet>,
    outputs: Vec<Outlet>,
}

/// A clone shares the model, so that a run on another thread keeps it alive.
#[derive(Clone)]
pub struct Session(Arc<Loaded>);

impl Handle for Session {
    type Opaque = OrtSession;
}

impl Session {
    pub fn metadata(&self) -> Metadata {
        match &self.0.graph {
            Graph::Model(model) => model.metadata().clone(),
            Graph::Identity => Metadata::default(),
        }
    }

    /// Where to keep an input that many runs will read.
    pub fn device_for(&self, dtype: DType) -> Device {
        match &self.0.graph {
            // Integers may be sizes, which the model reads on the host.
            Graph::Model(model) if dtype.is_float() => model.device().clone(),
            _ => Device::cpu(),
        }
    }

    pub fn check_input_name(&self, name: &str) -> Result<()> {
        check_name("input", name, &self.0.inputs)
    }

    pub fn check_output_name(&self, name: &str) -> Result<()> {
        check_name("output", name, &self.0.outputs)
    }

    /// Gives every output, on the device.
    pub fn run(&self, inputs: Vec<(String, Tensor)>) -> Result<BTreeMap<String, Tensor>> {
        for (name, tensor) in &inputs {
            self.check_fixed_axes(name, tensor.shape())?;
        }
        match &self.0.graph {
            Graph::Model(model) => Ok(model.run(inputs)?),
            Graph::Identity => identity::run(inputs),
        }
    }

    /// Checks the named axes that the session's options have fixed. The model checks the rest.
    fn check_fixed_axes(&self, name: &str, shape: &[usize]) -> Result<()> {
        let Some(Outlet { tensor_type, .. }) = self.0.inputs.iter().find(|input| input.name == name) else {
            return Ok(());
        };
        for ((symbol, &fixed), &given) in tensor_type.symbols.iter().zip(&tensor_type.sizes).zip(shape) {
            if !symbol.is_empty() && usize::try_from(fixed).is_ok_and(|fixed| fixed != given) {
                return Err(Error::invalid(format_args!(
                    "the input {name:?} has the shape {shape:?}, but its axis {symbol:?} was fixed at {fixed}"
                )));
            }
        }
        Ok(())
    }
}

fn check_name(kind: &str, name: &str, outlets: &[Outlet]) -> Result<()> {
    if outlets.iter().any(|outlet| outlet.name == name) {
        return Ok(());
    }
    let names: Vec<_> = outlets.iter().map(|outlet| &outlet.name).collect();
    Err(Error::invalid(format_args!("the model has no {kind} {name:?}; it has {names:?}")))
}

fn nth(outlets: &[Outlet], index: usize) -> Result<&Outlet> {
    let count = outlets.len();
    outlets.get(index).ok_or_else(|| Error::invalid(format_args!("the index {index} is not less than {count}")))
}

calls!(
    fn ReleaseSession(_session: Box<Session>) {}

    fn SessionGetInputCount(session: &Session, out: Out<usize>) -> Result<()> {
        out.set(session.0.inputs.len());
        Ok(())
    }

    fn SessionGetOutputCount(session: &Session, out: Out<usize>) -> Result<()> {
        out.set(session.0.outputs.len());
        Ok(())
    }

    fn SessionGetOverridableInitializerCount(_session: &Session, out: Out<usize>) -> Result<()> {
        // The model treats every initialiser as a constant.
        out.set(0);
        Ok(())
    }

    fn SessionGetInputName(session: &Session, index: usize, allocator: Allocator, out: Out<*mut c_char>) -> Result<()> {
        out.set(allocator.string(&nth(&session.0.inputs, index)?.name)?);
        Ok(())
    }

    fn SessionGetOutputName(
        session: &Session,
        index: usize,
        allocator: Allocator,
        out: Out<*mut c_char>,
    ) -> Result<()> {
        out.set(allocator.string(&nth(&session.0.outputs, index)?.name)?);
        Ok(())
    }

    fn SessionGetInputTypeInfo(session: &Session, index: usize, out: Out<*mut OrtTypeInfo>) -> Result<()> {
        out.set(TypeInfo(nth(&session.0.inputs, index)?.tensor_type.clone()).into_raw());
        Ok(())
    }

    fn SessionGetOutputTypeInfo(session: &Session, index: usize, out: Out<*mut OrtTypeInfo>) -> Result<()> {
        out.set(TypeInfo(nth(&session.0.outputs, index)?.tensor_type.clone()).into_raw());
        Ok(())
    }

    fn SessionGetMemoryInfoForInputs(_session: &Session, out: *mut *const OrtMemoryInfo, room: usize) -> Result<()> {
        // SAFETY: by the contract, the array has this room.
        unsafe { write_array(out, room, iter::repeat(memory_info::SESSION_INPUTS.as_raw())) }
    }

    fn SessionGetMemoryInfoForOutputs(_session: &Session, out: *mut *const OrtMemoryInfo, room: usize) -> Result<()> {
        // SAFETY: by the contract, the array has this room.
        unsafe { write_array(out, room, iter::repeat(memory_info::HOST.as_raw())) }
    }
);
