//! The `s!` macro and what it builds.

use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use super::Position;
use super::axes::from_start;
use crate::error::{Result, bail};
use crate::layout::Layout;

/// One entry of [`s!`](crate::s): a position, which drops its axis, or a range with an optional step.
///
/// Build entries directly when their number is known only at run time:
///
/// ```
/// use cltensor::{DType, Device, Slice, Tensor};
///
/// let x = Tensor::zeros([4, 4, 4], DType::F32, &Device::cpu())?;
/// let every_other = vec![Slice::from(..).step(2); x.ndim()];
/// assert_eq!(x.slice(every_other)?.shape(), [2, 2, 2]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slice {
    selection: Selection,
    step: i128,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Selection {
    At(Position),
    Between(Position, Bound<Position>),
}

/// The entries for [`Tensor::slice`](crate::Tensor::slice) and [`Tensor::assign`](crate::Tensor::assign), one per axis.
///
/// An entry is a position, which drops its axis, or a range with an optional `;step`. Negative numbers count from the
/// end. A bound past the end is an error, and a range that ends before it starts is empty. A negative step takes the
/// same range from its end, as in `ndarray`: `1..4;-1` gives 3, 2, 1, which NumPy spells `3:0:-1`.
///
/// ```
/// use cltensor::{DType, Device, Tensor, s};
///
/// let x = Tensor::arange(0, 24, 1, DType::I32, &Device::cpu())?.reshape([2, 3, 4])?;
/// assert_eq!(x.slice(s![1, 1..-1, ..;2])?.to_vec::<i32>()?, [16, 18]);
/// assert_eq!(x.slice(s![0, 0, ..;-2])?.to_vec::<i32>()?, [3, 1]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[macro_export]
macro_rules! s {
    () => { [$crate::Slice::from(..); 0] };
    ($($entry:expr $(; $step:expr)?),+ $(,)?) => {{
        #[allow(clippy::reversed_empty_ranges)]
        let entries = [$($crate::Slice::from($entry)$(.step($step))?),+];
        entries
    }};
}

impl Slice {
    /// Takes every `step`-th element of this range, from its end if `step` is negative. The call that uses the entry
    /// refuses a step of 0.
    #[must_use]
    pub fn step(self, step: impl Into<Position>) -> Slice {
        Slice { step: step.into().0, ..self }
    }

    fn between<P: Into<Position> + Copy>(range: impl RangeBounds<P>) -> Slice {
        let start = if let Bound::Included(&start) = range.start_bound() { start.into() } else { Position(0) };
        Slice { selection: Selection::Between(start, range.end_bound().map(|&end| end.into())), step: 1 }
    }

    /// The part of `layout` that the entries pick.
    pub(crate) fn apply(op: &'static str, entries: &[Slice], layout: &Layout) -> Result<Layout> {
        if entries.len() > layout.shape.len() {
            bail!(Shape, op, "{} entries are too many for the shape {:?}", entries.len(), layout.shape);
        }
        let mut part = layout.clone();
        // From the last axis, so that dropping one does not renumber those still to come.
        for (axis, &Slice { selection, step }) in entries.iter().enumerate().rev() {
            let size = layout.shape[axis];
            part = match selection {
                Selection::At(_) if step != 1 => bail!(InvalidArgument, op, "a position cannot have the step {step}"),
                Selection::At(position) => part.select(axis, position.resolve(op, axis, size)?),
                _ if step == 0 => {
                    bail!(InvalidArgument, op, "the step 0 leads nowhere; use a positive or a negative one")
                }
                Selection::Between(start, end) => {
                    let bound = |Position(bound)| match from_start(bound, size, size + 1) {
                        Some(bound) => Ok(bound),
                        None => bail!(Index, op, "the bound {bound} is out of range for axis {axis}, of size {size}"),
                    };
                    let start = bound(start)?;
                    let end = match end {
                        Bound::Excluded(end) => bound(end)?,
                        Bound::Included(last) => last.resolve(op, axis, size)? + 1,
                        Bound::Unbounded => size,
                    };
                    let len = end.saturating_sub(start).div_ceil(step.unsigned_abs() as usize);
                    let first = if step < 0 && len > 0 { end - 1 } else { start };
                    part.narrow(axis, first, len, step as isize)
                }
            };
        }
        Ok(part)
    }
}

impl<P: Into<Position>> From<P> for Slice {
    fn from(position: P) -> Slice {
        Slice { selection: Selection::At(position.into()), step: 1 }
    }
}

impl From<RangeFull> for Slice {
    fn from(range: RangeFull) -> Slice {
        Slice::between::<Position>(range)
    }
}

macro_rules! from_ranges {
    ($($range:ident),*) => {$(
        impl<P: Into<Position> + Copy> From<$range<P>> for Slice {
            fn from(range: $range<P>) -> Slice {
                Slice::between(range)
            }
        }
    )*};
}
from_ranges!(Range, RangeFrom, RangeTo, RangeInclusive, RangeToInclusive);
