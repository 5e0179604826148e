//! The matrices that a factorisation works in.

use std::ops::{Bound, RangeBounds};

use crate::Result;
use crate::layout::{Layout, Shape};
use crate::ops::Binary;
use crate::plan::{Factor, Plan, Stage};
use crate::primitives::elementwise::RightOperand;
use crate::primitives::matmul::product;
use crate::primitives::{Factors, Tensor};

const CACHE_LINE: usize = 64;

/// A view `[batches, rows, columns]` of stored matrices that nothing else can see, so it is written without the gate.
/// Pending work must not outlive a write to what it reads.
#[derive(Clone)]
pub(super) struct WorkMatrix(pub Tensor);

/// The matrices along one batch axis, off the tapes.
pub(super) fn stacked(x: &Tensor) -> Tensor {
    let (batch, sizes) = x.shape().split_at(x.ndim() - 2);
    x.detach().reshape_unchecked(&[batch.iter().product(), sizes[0], sizes[1]])
}

/// A result with the batch axes of `like` again.
pub(super) fn unstacked(x: &Tensor, like: &Tensor) -> Tensor {
    x.reshape_unchecked(&like.shape()[..like.ndim() - 2].iter().chain(&x.shape()[1..]).copied().collect::<Shape>())
}

/// Whether each element's row stands in this relation to its column.
pub(super) fn where_row(relation: Binary, [rows, columns]: [usize; 2], like: &Tensor) -> Tensor {
    (&Tensor::positions(&[columns], like.device())).apply_to(&Tensor::positions(&[rows, 1], like.device()), relation)
}

impl WorkMatrix {
    /// A copy with contiguous columns.
    pub fn of(source: &Tensor) -> Result<WorkMatrix> {
        WorkMatrix::by_rows(&source.t()).map(|copy| copy.t())
    }

    /// A copy with contiguous rows. Long ones are an odd number of cache lines apart, so that they use every set of a cache.
    pub fn by_rows(source: &Tensor) -> Result<WorkMatrix> {
        let (&[batches, rows, columns], line) = (source.shape(), CACHE_LINE / source.dtype().size()) else {
            unreachable!("the matrices are stacked");
        };
        let pitch = if columns < 16 * line { columns } else { (columns.div_ceil(line) | 1) * line };
        let padded = Tensor::produce(&[batches, rows, pitch], source.dtype(), source.device(), |_| Ok(()))?;
        let sheet = WorkMatrix(padded).block(.., ..columns);
        sheet.assign(source).map(|()| sheet)
    }

    /// Zeros of another size, with contiguous columns.
    pub fn zeros(&self, rows: usize, columns: usize) -> Result<WorkMatrix> {
        WorkMatrix::of(&Tensor::zeros_unchecked(&[self.0.shape()[0], rows, columns], self.0.dtype(), self.0.device()))
    }

    pub fn identity(&self, rows: usize, columns: usize) -> Result<WorkMatrix> {
        let ones = where_row(Binary::Eq, [rows, columns], &self.0).cast(self.0.dtype());
        WorkMatrix::of(&ones.expand_unchecked(&[self.0.shape()[0], rows, columns]))
    }

    pub fn sizes(&self) -> [usize; 2] {
        [self.0.shape()[1], self.0.shape()[2]]
    }

    pub fn block(&self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> WorkMatrix {
        fn cut(layout: Layout, axis: usize, bounds: [Bound<&usize>; 2]) -> Layout {
            let [start, end] = bounds.map(|bound| match bound {
                Bound::Included(&place) | Bound::Excluded(&place) => Some(place),
                Bound::Unbounded => None,
            });
            let start = start.unwrap_or(0);
            let end = end.unwrap_or(layout.shape[axis]);
            layout.narrow(axis, start, end - start, 1)
        }
        let layout = cut(self.0.layout().clone(), 1, [rows.start_bound(), rows.end_bound()]);
        WorkMatrix(self.0.with_layout(cut(layout, 2, [columns.start_bound(), columns.end_bound()])))
    }

    pub fn t(&self) -> WorkMatrix {
        WorkMatrix(self.0.t())
    }

    pub fn assign(&self, value: &Tensor) -> Result<()> {
        if self.0.numel() == 0 { Ok(()) } else { value.write_into(self.0.stored()?) }
    }

    /// The product, with contiguous rows.
    pub fn matmul(&self, other: &WorkMatrix) -> Result<WorkMatrix> {
        product(&self.0, &other.0, 1.into()).map(WorkMatrix)
    }

    pub fn subtract_product(&self, a: &WorkMatrix, b: &WorkMatrix) -> Result<()> {
        let strides = &self.0.layout().strides;
        let [m, n] = self.sizes();
        if strides[1] < strides[2] {
            return self.t().subtract_product(&b.t(), &a.t());
        }
        let batch = self.0.shape()[..1].into();
        let sizes = [m, a.sizes()[1], n];
        let factors = Factors { a: &a.0, b: &b.0, batch, sizes, shape: self.0.shape().into() };
        self.assign(&factors.multiply(Some(&self.0), 1.into(), (-1).into())?)
    }
}

/// It does nothing if an operand is empty.
pub(super) fn run(stage: Stage, operands: &[&WorkMatrix]) -> Result<()> {
    if operands.iter().any(|operand| operand.0.numel() == 0) {
        return Ok(());
    }
    let stored = operands.iter().map(|operand| operand.0.stored()).collect::<Result<Vec<_>>>()?;
    operands[0].0.backend().run(&Plan::Factor(Factor { stage, operands: &stored }))
}

/// Where to cut columns that are too many for a `leaf`: about in half, at a multiple of it.
pub(super) fn half(columns: usize, leaf: usize) -> usize {
    (columns / 2).next_multiple_of(leaf)
}
