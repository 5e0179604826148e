//! What an operator sees: one node's inputs and attributes.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use cltensor::{Device, Operand, Scalar, Tensor};

use crate::graph::{Attributes, Node};
use crate::ops::may_exceed;
use crate::value::{MAX_LIST, Value, floats_of, ints_of, scalar_of};

/// A node that may take more steps, such as a `Gather` of many rows from a small table, is not tried on the host.
const MAX_HOST_WORK: u64 = 1 << 14;

/// It dereferences to the node's attributes: `call.int("axis", 0)`.
pub(crate) struct Call<'a> {
    pub node: &'a Node,
    inputs: Vec<Value>,
    model_device: &'a Device,
    /// The host, while the node runs there.
    host: Option<Device>,
}

impl<'a> Call<'a> {
    pub(super) fn new(node: &'a Node, inputs: Vec<Value>, model_device: &'a Device) -> Call<'a> {
        Call { node, inputs, model_device, host: None }
    }

    /// Moves the call to the host if its inputs are all there and its work is light, and says whether it did.
    pub(super) fn move_to_host(&mut self) -> bool {
        let is_on_host = |value: &Value| matches!(value, Value::Host(_) | Value::Absent);
        let has_weight = self.get("weight").is_some();
        let is_light = || !may_exceed(self.node.operator, &self.inputs, MAX_HOST_WORK);
        if !has_weight && self.inputs.iter().take(self.node.operator.data_inputs).all(is_on_host) && is_light() {
            self.host = Some(Device::cpu());
        }
        self.host.is_some()
    }

    /// Whether the model's device can hold the inputs. An f64 constant that it cannot is still folded, on the host.
    pub(super) fn fits_device(&self) -> bool {
        self.inputs.iter().flat_map(Value::tensors).all(|input| self.model_device.supports(input.dtype()))
    }

    pub(super) fn move_to_device(&mut self) {
        self.host = None;
    }

    /// Where the node runs, and so where it makes new tensors.
    pub fn device(&self) -> &Device {
        self.host.as_ref().unwrap_or(self.model_device)
    }

    pub fn opset(&self) -> i64 {
        self.node.opset
    }

    /// Whether the node names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node.output(output).is_some()
    }

    pub fn has(&self, input: usize) -> bool {
        !matches!(self.value(input), Value::Absent)
    }

    pub fn value(&self, index: usize) -> &Value {
        self.inputs.get(index).unwrap_or(&Value::Absent)
    }

    /// Takes an input away, so that nothing else holds it if this is its last use.
    pub fn take(&mut self, index: usize) -> Value {
        self.inputs.get_mut(index).map_or(Value::Absent, |value| std::mem::replace(value, Value::Absent))
    }

    pub fn into_inputs(self) -> Vec<Value> {
        self.inputs
    }

    /// A required input, on the call's device.
    pub fn input(&self, index: usize) -> Result<&Tensor> {
        let value = self.value(index);
        let tensor = if self.host.is_some() { value.tensor() } else { value.on(self.model_device) };
        tensor.with_context(|| format!("input {index}"))
    }

    /// An input of arithmetic with `other`. One number on the host is a scalar, which takes no step of a fused kernel.
    pub fn operand(&self, index: usize, other: &Tensor) -> Result<Operand> {
        match self.value(index).number() {
            Some((scalar, tensor)) if tensor.dtype() == other.dtype() && tensor.ndim() <= other.ndim() => {
                Ok(scalar.into())
            }
            _ => Ok(self.input(index)?.into()),
        }
    }

    pub fn optional(&self, index: usize) -> Result<Option<&Tensor>> {
        self.has(index).then(|| self.input(index)).transpose()
    }

    /// Every input of a variadic operator. There is at least one.
    pub fn inputs(&self) -> Result<Vec<&Tensor>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// An input where it is, for its shape or dtype.
    pub fn peek(&self, index: usize) -> Result<&Tensor> {
        self.value(index).tensor().with_context(|| format!("input {index}"))
    }

    /// An input, if it is on the host. Reading it needs no wait, and no gradient flows to it.
    pub fn on_host(&self, index: usize) -> Option<&Tensor> {
        let value = self.value(index);
        matches!(value, Value::Host(_)).then(|| value.tensor().ok())?
    }

    /// Reads an input that is an argument, such as a shape. If that is on the device, the host waits for it.
    fn read<T>(&self, index: usize, read: fn(&Tensor) -> Result<T>) -> Result<T> {
        let tensor = self.peek(index)?;
        ensure!(tensor.numel() <= MAX_LIST, "input {index} is a list of more than {MAX_LIST} numbers");
        read(tensor).with_context(|| format!("input {index}"))
    }

    pub fn read_ints(&self, index: usize) -> Result<Vec<i64>> {
        self.read(index, ints_of)
    }

    pub fn read_floats(&self, index: usize) -> Result<Vec<f64>> {
        self.read(index, floats_of)
    }

    pub fn read_scalar(&self, index: usize) -> Result<Scalar> {
        self.read(index, scalar_of)
    }

    pub fn read_int(&self, index: usize) -> Result<i64> {
        only(index, &self.read_ints(index)?)
    }

    pub fn read_float(&self, index: usize) -> Result<f64> {
        only(index, &self.read_floats(index)?)
    }

    /// A list that is an input in later opsets, and the attribute `name` in earlier ones.
    pub fn input_or_attribute(&self, index: usize, name: &str) -> Result<Option<Vec<i64>>> {
        if self.has(index) { self.read_ints(index).map(Some) } else { Ok(self.ints(name)?.map(<[i64]>::to_vec)) }
    }
}

fn only<T: Copy>(index: usize, numbers: &[T]) -> Result<T> {
    ensure!(numbers.len() == 1, "input {index} must be one number, not {}", numbers.len());
    Ok(numbers[0])
}

impl Deref for Call<'_> {
    type Target = Attributes;

    fn deref(&self) -> &Attributes {
        &self.node.attributes
    }
}
