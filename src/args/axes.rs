//! Axes and indices, which may count from the end.

use std::ops::RangeFull;

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, bail};

/// One axis, as `i32`, `isize` or `usize`. A negative one counts from the end.
///
/// ```
/// use cltensor::{DType, Device, Tensor};
///
/// let x = Tensor::zeros([2, 3, 4], DType::F32, &Device::cpu())?;
/// assert_eq!((x.size(0)?, x.size(-1)?), (2, 4));
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "dim")]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axis(i128);

/// An index along one axis, as `i32`, `isize` or `usize`. A negative index counts from the end.
///
/// ```
/// use cltensor::{DType, Device, Tensor};
///
/// let x = Tensor::arange(0, 5, 1, DType::I64, &Device::cpu())?;
/// assert_eq!(x.select(0, -1)?.item::<i64>()?, 4);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position(pub(super) i128);

/// What to reduce over: `1`, `-1`, `[0, 2]`, a slice or `Vec` of axes, or `..` for all. An empty list reduces nothing.
///
/// ```
/// use cltensor::{DType, Device, Tensor};
///
/// let x = Tensor::ones([2, 3, 4], DType::F32, &Device::cpu())?;
/// assert_eq!(x.sum([0, -1])?.shape(), [3]);
/// assert_eq!(x.sum(..)?.item::<f32>()?, 24.0);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Axes {
    /// `None` is every axis.
    list: Option<SmallVec<[Axis; 2]>>,
    pub(crate) keep: bool,
}

/// Keeps the reduced axes with size 1, so that the result broadcasts against the input: PyTorch's `keepdim=True`.
///
/// ```
/// use cltensor::{DType, Device, Tensor, keep};
///
/// let x = Tensor::ones([2, 3], DType::F32, &Device::cpu())?;
/// assert_eq!(x.sum(keep(-1))?.shape(), [2, 1]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("keepdim", "keepdims"))]
pub fn keep(axes: impl Into<Axes>) -> Axes {
    Axes { keep: true, ..axes.into() }
}

/// Adds `size` to a negative index. `None` if the result is not in `0..end`.
pub(super) fn from_start(index: i128, size: usize, end: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + size as i128 } else { index }).ok().filter(|&index| index < end)
}

impl Axis {
    /// This axis of `shape`, counted from the start.
    pub(crate) fn resolve(self, op: &'static str, shape: &[usize]) -> Result<usize> {
        self.resolve_among(op, shape, shape.len())
    }

    /// Like `resolve`, but a tensor with no axes passes as a vector, as in PyTorch.
    pub(crate) fn resolve_allowing_scalar(self, op: &'static str, shape: &[usize]) -> Result<usize> {
        self.resolve_among(op, shape, shape.len().max(1))
    }

    /// This axis as a number below `count`. `shape` is only for the message.
    pub(crate) fn resolve_among(self, op: &'static str, shape: &[usize], count: usize) -> Result<usize> {
        let Some(axis) = from_start(self.0, count, count) else {
            let allowed = if count == 0 { "it has no axes".into() } else { format!("use -{count} to {}", count - 1) };
            bail!(Shape, op, "axis {} is out of range for the shape {shape:?}: {allowed}", self.0);
        };
        Ok(axis)
    }
}

impl Position {
    pub(crate) fn resolve(self, op: &'static str, axis: usize, size: usize) -> Result<usize> {
        let Some(position) = from_start(self.0, size, size) else {
            bail!(Index, op, "index {} is out of range for axis {axis}, of size {size}", self.0);
        };
        Ok(position)
    }
}

impl Axes {
    /// Whether this is `..`, and not a list.
    pub(crate) fn is_all(&self) -> bool {
        self.list.is_none()
    }

    /// The axes in the order given, none twice. As in PyTorch, 0 and -1 are allowed where there are no axes.
    pub(crate) fn resolve(&self, op: &'static str, shape: &[usize]) -> Result<SmallVec<[usize; 4]>> {
        let Some(list) = &self.list else { return Ok((0..shape.len()).collect()) };
        let mut axes = SmallVec::new();
        for axis in list {
            let axis = axis.resolve_allowing_scalar(op, shape)?;
            if axes.contains(&axis) {
                let given: Vec<_> = list.iter().map(|axis| axis.0).collect();
                bail!(Shape, op, "the axes {given:?} name axis {axis} of the shape {shape:?} twice");
            }
            axes.push(axis);
        }
        axes.truncate(shape.len());
        Ok(axes)
    }
}

macro_rules! from_integers {
    ($($from:ty),*) => {$(
        impl From<$from> for Axis {
            fn from(axis: $from) -> Axis {
                Axis(axis as i128)
            }
        }

        impl From<$from> for Position {
            fn from(position: $from) -> Position {
                Position(position as i128)
            }
        }

        impl From<$from> for Axes {
            fn from(axis: $from) -> Axes {
                Axis::from(axis).into()
            }
        }
    )*};
}
from_integers!(i32, isize, usize);

impl From<Axis> for Axes {
    fn from(axis: Axis) -> Axes {
        Axes { list: Some(smallvec![axis]), keep: false }
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Axes {
        Axes { list: None, keep: false }
    }
}

impl<A: Into<Axis>> FromIterator<A> for Axes {
    fn from_iter<I: IntoIterator<Item = A>>(axes: I) -> Axes {
        Axes { list: Some(axes.into_iter().map(Into::into).collect()), keep: false }
    }
}

impl<A: Into<Axis>> From<Vec<A>> for Axes {
    fn from(axes: Vec<A>) -> Axes {
        axes.into_iter().collect()
    }
}

impl<A: Into<Axis>, const N: usize> From<[A; N]> for Axes {
    fn from(axes: [A; N]) -> Axes {
        axes.into_iter().collect()
    }
}

impl<A: Into<Axis> + Copy> From<&[A]> for Axes {
    fn from(axes: &[A]) -> Axes {
        axes.iter().copied().collect()
    }
}
