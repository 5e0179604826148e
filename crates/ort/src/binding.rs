//! `OrtIoBinding`: inputs and outputs that are given once, for many runs.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::Mutex;

use cltensor::Tensor;
use ort::sys::{OrtIoBinding, OrtValue};

use crate::allocator::Allocator;
use crate::boundary::{Handle, NonConst, Out, calls, lock};
use crate::error::{Error, Result};
use crate::memory_info::MemoryInfo;
use crate::run::{Request, Wanted};
use crate::run_options::RunOptions;
use crate::session::Session;
use crate::value::Value;

#[derive(Default)]
struct Bound {
    /// Copies, made when each was bound, as `ort` documents.
    inputs: BTreeMap<String, Tensor>,
    /// In the order in which their names were first bound.
    outputs: Vec<Wanted>,
    /// The outputs of the last run, unless it failed or the outputs have been bound again.
    results: Option<Vec<Value>>,
}

struct Binding {
    session: Session,
    bound: Mutex<Bound>,
}

impl Handle for Binding {
    type Opaque = OrtIoBinding;
}

impl Binding {
    fn bind_output(&self, name: &CStr, destination: Option<Value>) -> Result<()> {
        let name = name.to_string_lossy().into_owned();
        self.session.check_output_name(&name)?;
        let mut bound = lock(&self.bound);
        bound.results = None;
        match bound.outputs.iter_mut().find(|output| output.name == name) {
            Some(output) => output.destination = destination,
            None => bound.outputs.push(Wanted { name, destination }),
        }
        Ok(())
    }
}

calls!(
    fn CreateIoBinding(session: NonConst<Session>, out: Out<*mut OrtIoBinding>) -> Result<()> {
        out.set(Binding { session: session.clone(), bound: Mutex::default() }.into_raw());
        Ok(())
    }

    fn ReleaseIoBinding(_binding: Box<Binding>) {}

    fn BindInput(binding: NonConst<Binding>, name: &CStr, value: &Value) -> Result<()> {
        let name = name.to_string_lossy().into_owned();
        binding.session.check_input_name(&name)?;
        let tensor = value.upload(&binding.session.device_for(value.dtype()))?;
        lock(&binding.bound).inputs.insert(name, tensor);
        Ok(())
    }

    fn BindOutput(binding: NonConst<Binding>, name: &CStr, value: &Value) -> Result<()> {
        binding.bind_output(name, Some(value.clone()))
    }

    fn BindOutputToDevice(binding: NonConst<Binding>, name: &CStr, _host: &MemoryInfo) -> Result<()> {
        binding.bind_output(name, None)
    }

    fn ClearBoundInputs(binding: NonConst<Binding>) {
        lock(&binding.bound).inputs.clear();
    }

    fn ClearBoundOutputs(binding: NonConst<Binding>) {
        let mut bound = lock(&binding.bound);
        bound.results = None;
        bound.outputs.clear();
    }

    fn RunWithBinding(session: NonConst<Session>, options: Option<&RunOptions>, binding: &Binding) -> Result<()> {
        let mut bound = lock(&binding.bound);
        bound.results = None;
        // The binding may have been made for another session.
        bound.outputs.iter().try_for_each(|output| session.check_output_name(&output.name))?;
        let request = Request {
            session: session.clone(),
            options: options.cloned().unwrap_or_default(),
            inputs: bound.inputs.clone().into_iter().collect(),
            outputs: bound.outputs.clone(),
        };
        // SAFETY: by the contract, nothing else uses the outputs during the call.
        bound.results = Some(unsafe { request.run() }?);
        Ok(())
    }

    fn GetBoundOutputValues(
        binding: &Binding,
        allocator: Allocator,
        values: Out<*mut *mut OrtValue>,
        count: Out<usize>,
    ) -> Result<()> {
        let bound = lock(&binding.bound);
        let results = bound.results.as_ref().ok_or_else(|| Error::invalid("the binding has not been run"))?;
        values.set(allocator.array(results.iter().map(|value| value.clone().into_raw()))?);
        count.set(results.len());
        Ok(())
    }
);
