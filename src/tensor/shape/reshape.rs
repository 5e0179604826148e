//! The same elements in the same order, under another shape or in other storage.

use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::{Axis, INFER, Tensor};

/// # Reshaping
/// Reshaping, transposing, broadcasting, splitting and slicing give views, which share their source's storage. A view
/// is a value like any other tensor: a write to it is copy-on-write, and leaves its source alone.
///
/// ```
/// # use cltensor::{DType, Device, Tensor};
/// let x = Tensor::arange(0, 6, 1, DType::I32, &Device::cpu())?.reshape([2, 3])?;
/// assert_eq!(x.t().flatten().to_vec::<i32>()?, [0, 3, 1, 4, 2, 5]);
/// assert_eq!(x.narrow(1, 1, 2)?.flip(0)?.to_vec::<i32>()?, [4, 5, 1, 2]);
/// assert_eq!(x.unsqueeze(0)?.expand([4, 2, 3])?.permute([2, 0, 1])?.shape(), [3, 4, 2]);
/// assert_eq!(x.diagonal(1)?.to_vec::<i32>()?, [1, 5]);
/// # Ok::<(), cltensor::Error>(())
/// ```
impl Tensor {
    /// The same elements in the same order under another shape, of which one size may be [`INFER`].
    /// It copies only where the strides require it.
    #[doc(alias("view", "view_as", "reshape_as", "unflatten"))]
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let asked = shape.as_ref();
        let mut shape: Shape = asked.iter().map(|&size| if size == INFER { 1 } else { size }).collect();
        let known = check_shape("reshape", &shape)?;
        let count = self.numel();
        let mut inferred = (0..asked.len()).filter(|&axis| asked[axis] == INFER);
        let problem = match (inferred.next(), inferred.next()) {
            (None, _) if known == count => return Ok(self.reshape_unchecked(&shape)),
            (Some(axis), None) if known > 0 && count.is_multiple_of(known) => {
                shape[axis] = count / known;
                return Ok(self.reshape_unchecked(&shape));
            }
            (None, _) => format!("it has {count} elements, not {known}"),
            (Some(_), None) => format!("no single size times {known} gives its {count} elements"),
            (Some(_), Some(_)) => "only one size can be inferred".into(),
        };
        bail!(Shape, "reshape", "cannot view {:?} as {}: {problem}", self.shape(), format_shape(asked))
    }

    /// All elements as a vector, in row-major order. It copies only where the strides require it.
    #[doc(alias = "ravel")]
    pub fn flatten(&self) -> Tensor {
        self.reshape_unchecked(&[self.numel()])
    }

    /// Drops an axis if its size is 1, and otherwise changes nothing.
    pub fn squeeze(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().resolve_allowing_scalar("squeeze", self.shape())?;
        Ok(if self.shape().get(axis) == Some(&1) { self.select_unchecked(axis, 0) } else { self.unchanged() })
    }

    /// Inserts an axis of size 1, so that it becomes axis `axis` of the result.
    #[doc(alias("expand_dims", "newaxis"))]
    pub fn unsqueeze(&self, axis: impl Into<Axis>) -> Result<Tensor> {
        let axis = axis.into().resolve_among("unsqueeze", self.shape(), self.ndim() + 1)?;
        let view = self.unsqueeze_unchecked(axis);
        check_shape("unsqueeze", view.shape()).map(|_| view)
    }
}

/// A shape as the caller wrote it.
pub(super) fn format_shape(shape: &[usize]) -> String {
    format!("{shape:?}").replace(&INFER.to_string(), "INFER")
}
