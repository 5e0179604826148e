//! A model's inputs and outputs.

use std::fmt;

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Tensor};

use crate::element::ElementType;
use crate::error::{Escaped, Quoted};
use crate::file::proto::{Dimension, ValueInfoProto};

/// An input or output: its name, its dtype and its axes.
///
/// It prints as `"input_ids": i64 [batch, 128]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Port {
    name: String,
    dtype: DType,
    shape: Option<Vec<Dim>>,
}

/// The size of one axis of a [`Port`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Dim {
    /// An input must have this size.
    Fixed(usize),
    /// Any size. The name says what it counts, such as `batch_size`.
    Named(String),
    /// Any size.
    Unknown,
}

impl Port {
    /// The name that [`Model::run`](crate::Model::run) knows it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its axes, unless the file does not say how many there are.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    /// The error says what the port needs.
    pub(crate) fn new(info: &ValueInfoProto) -> Result<Port> {
        let kind = info.r#type.as_ref().context("type inference, since the file declares no type")?;
        let tensor = kind.tensor_type.as_ref().context("a type other than a tensor")?;
        ensure!(tensor.elem_type != 0, "type inference, since the file declares no type");
        let dtype = ElementType(tensor.elem_type.into()).dtype()?;
        let shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(Dim::new).collect());
        Ok(Port { name: info.name.clone(), dtype, shape })
    }

    /// Axes of one name may differ in size. Exporters reuse names loosely, and ONNX Runtime allows it.
    pub(crate) fn accepts(&self, tensor: &Tensor) -> bool {
        let fits = |(dim, &size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if *fixed != size);
        let has_shape = |dims: &[Dim]| dims.len() == tensor.ndim() && dims.iter().zip(tensor.shape()).all(fits);
        tensor.dtype() == self.dtype && self.shape().is_none_or(has_shape)
    }
}

impl Dim {
    fn new(dimension: &Dimension) -> Dim {
        // Some exporters write an unknown size as -1, or name it "?".
        match (dimension.dim_value.map(usize::try_from), dimension.dim_param.as_str()) {
            (Some(Ok(size)), _) => Dim::Fixed(size),
            (_, "" | "?") => Dim::Unknown,
            (_, name) => Dim::Named(name.into()),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(size) => size.fmt(f),
            Dim::Named(name) => Escaped(name).fmt(f),
            Dim::Unknown => f.write_str("?"),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} ", Quoted(&self.name), self.dtype)?;
        match self.shape() {
            Some(dims) => write!(f, "[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", ")),
            None => f.write_str("of any shape"),
        }
    }
}
