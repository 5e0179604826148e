//! The plan of a reduction.

use smallvec::SmallVec;

use super::Fused;
use crate::DType;
use crate::buffer::Buffer;
use crate::layout::Layout;

/// Floats are accumulated in the type they are computed in. Integer sums and products are given u64.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Reduction {
    /// A float sum is divided by the plan's divisor.
    Sum,
    Prod,
    Max,
    Min,
    /// The row-major position of the first maximum, among the reduced axes. NaN counts as a maximum, and as a minimum.
    ArgMax,
    ArgMin,
    /// `(Σx² - (Σx)² / n) / divisor`. Given deviations from a rounded mean, the second term corrects that rounding.
    Variance,
    /// `sqrt(Σx²)`, with the values scaled as [`SquaringRange`] says.
    Norm,
}

/// How to keep the squares of floats, and of their differences, within their type: multiply those below `small` by
/// `scale`, and divide those above `large` by it. `kernels/reduce/state.cl` has the same powers of two.
pub(crate) struct SquaringRange {
    pub small: f64,
    pub large: f64,
    pub scale: f64,
}

impl SquaringRange {
    /// In f32, a scaled magnitude lies between 2^-65 and 2^48. The exponents of f64 reach eight times as far.
    pub const fn of(dtype: DType) -> SquaringRange {
        const fn power(f32_exponent: i64, dtype: DType) -> f64 {
            let exponent = if matches!(dtype, DType::F64) { 8 * f32_exponent } else { f32_exponent };
            f64::from_bits(((1023 + exponent) as u64) << 52)
        }
        SquaringRange { small: power(-36, dtype), large: power(48, dtype), scale: power(84, dtype) }
    }
}

/// Reduces the one result of an expression over some axes, into a contiguous output.
pub(crate) struct Reduce<'a> {
    pub fused: Fused<'a>,
    pub reduction: Reduction,
    /// For each axis, whether it is reduced.
    pub reduced: &'a [bool],
    pub divisor: f64,
    pub output: &'a Buffer,
    pub dtype: DType,
}

impl Reduce<'_> {
    /// Where each element of the expression ends up in the output: the stride of a reduced axis is zero.
    pub fn output_layout(&self) -> Layout {
        let kept = self.fused.shape.iter().zip(self.reduced).map(|(&size, &reduced)| if reduced { 1 } else { size });
        Layout::contiguous(&kept.collect::<SmallVec<[_; 4]>>()).broadcast_to(self.fused.shape)
    }

    /// The axes of more than one element, from the largest stride to the smallest.
    ///
    /// An argmax or argmin over several axes keeps the axes in order, since it counts positions in row-major order.
    pub fn axes_by_stride(&self) -> SmallVec<[usize; 4]> {
        let mut axes: SmallVec<[_; 4]> = (0..self.reduced.len()).filter(|&axis| self.fused.shape[axis] > 1).collect();
        let counts_positions = matches!(self.reduction, Reduction::ArgMax | Reduction::ArgMin);
        if !counts_positions || axes.iter().filter(|&&axis| self.reduced[axis]).count() == 1 {
            let stride =
                |axis: usize| self.fused.inputs.iter().map(move |input| input.layout.strides[axis].unsigned_abs());
            axes.sort_by_key(|&axis| std::cmp::Reverse(stride(axis).max()));
        }
        axes
    }
}
