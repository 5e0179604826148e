//! The matrices that a factorisation works on in place, as LAPACK does.

use std::ops::{Bound, RangeBounds};

use crate::Result;
use crate::layout::{Layout, Shape};
use crate::ops::Binary;
use crate::plan::{Factor, Plan, Stage};
use crate::primitives::elementwise::RightOperand;
use crate::primitives::{Factors, Tensor};

const CACHE_LINE_BYTES: usize = 64;
/// Rows of fewer cache lines than this are not padded.
const MIN_PADDED_LINES: usize = 16;
/// A panel is not narrowed below this many columns. The launches between narrower ones would cost more than is gained.
const NARROWEST_LEAF: usize = 8;

/// A view `[batches, rows, columns]` of stored matrices that no user's tensor can see.
///
/// Unlike a `Tensor`, it has no copy-on-write: a write to a block shows through every other view. So pending work must
/// not outlive a write to what it reads.
#[derive(Clone)]
pub(super) struct WorkMatrix(pub Tensor);

impl WorkMatrix {
    /// A copy of `[batches, rows, columns]` with contiguous columns.
    pub fn column_major(source: &Tensor) -> Result<WorkMatrix> {
        Ok(WorkMatrix::row_major(&source.t())?.t())
    }

    /// A copy of `[batches, rows, columns]` with contiguous rows.
    pub fn row_major(source: &Tensor) -> Result<WorkMatrix> {
        let &[batches, rows, columns] = source.shape() else { unreachable!("there is one batch axis") };
        let copy = WorkMatrix::uninitialized([batches, rows, columns], source)?;
        copy.assign(source)?;
        Ok(copy)
    }

    /// Row-major, with the dtype and the device of `like`.
    fn uninitialized([batches, rows, columns]: [usize; 3], like: &Tensor) -> Result<WorkMatrix> {
        // Long rows are an odd number of cache lines apart, so that a column uses every set of a cache.
        let line = CACHE_LINE_BYTES / like.dtype().size();
        let row_stride = if columns < MIN_PADDED_LINES * line { columns } else { (columns.div_ceil(line) | 1) * line };
        let padded = Tensor::uninitialized(&[batches, rows, row_stride], like.dtype(), like.device())?;
        Ok(WorkMatrix(padded).block(.., ..columns))
    }

    /// Column-major, with this matrix's batches, dtype and device.
    pub fn new_uninitialized(&self, rows: usize, columns: usize) -> Result<WorkMatrix> {
        Ok(WorkMatrix::uninitialized([self.batches(), columns, rows], &self.0)?.t())
    }

    /// Column-major zeros, with this matrix's batches, dtype and device.
    pub fn new_zeros(&self, rows: usize, columns: usize) -> Result<WorkMatrix> {
        let shape = [self.batches(), rows, columns];
        WorkMatrix::column_major(&Tensor::zeros_unchecked(&shape, self.0.dtype(), self.0.device()))
    }

    /// A column-major identity, with this matrix's batches, dtype and device.
    pub fn new_eye(&self, rows: usize, columns: usize) -> Result<WorkMatrix> {
        let eye = compare_row_with_column(Binary::Eq, [rows, columns], &self.0).cast(self.0.dtype());
        WorkMatrix::column_major(&eye.expand_unchecked(&[self.batches(), rows, columns]))
    }

    pub fn batches(&self) -> usize {
        self.0.shape()[0]
    }

    pub fn rows(&self) -> usize {
        self.0.shape()[1]
    }

    pub fn columns(&self) -> usize {
        self.0.shape()[2]
    }

    /// Whether its kernels are in the GPU style.
    pub fn is_on_gpu(&self) -> bool {
        self.0.backend().work_items_to_fill().is_some()
    }

    /// The most columns that one kernel factors: `widest`, or fewer if a GPU can then hold the panel in local memory.
    /// A panel of `width` columns has `rows(width)` rows.
    pub fn leaf_width(&self, widest: usize, rows: impl Fn(usize) -> usize) -> usize {
        let local_memory = self.0.backend().info().local_memory;
        let fits = |&width: &usize| {
            Factor::bytes_in_local_memory([rows(width), width], self.0.dtype(), local_memory).is_some()
        };
        let mut widths = (0..=(widest / NARROWEST_LEAF).ilog2()).map(|halvings| widest >> halvings);
        widths.find(fits).filter(|_| self.is_on_gpu()).unwrap_or(widest)
    }

    /// A view of a rectangle. The ranges are half-open.
    pub fn block(&self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> WorkMatrix {
        let layout = narrow_to(self.0.layout().clone(), 1, rows.start_bound(), rows.end_bound());
        let layout = narrow_to(layout, 2, columns.start_bound(), columns.end_bound());
        WorkMatrix(self.0.with_layout(layout))
    }

    pub fn t(&self) -> WorkMatrix {
        WorkMatrix(self.0.t())
    }

    pub fn assign(&self, value: &Tensor) -> Result<()> {
        if self.0.numel() == 0 { Ok(()) } else { value.write_into(self.0.stored()?) }
    }

    pub fn clear(&self) -> Result<()> {
        self.assign(&Tensor::zeros_unchecked(self.0.shape(), self.0.dtype(), self.0.device()))
    }

    /// The result is row-major.
    pub fn matmul(&self, other: &WorkMatrix) -> Result<WorkMatrix> {
        self.0.matmul_unchecked(&other.0).map(WorkMatrix)
    }

    /// `self -= a @ b`.
    pub fn sub_matmul(&self, a: &WorkMatrix, b: &WorkMatrix) -> Result<()> {
        // A GEMM's result is row-major. For a column-major matrix, the transposed product is copied back in order.
        let strides = &self.0.layout().strides;
        if strides[1] < strides[2] {
            return self.t().sub_matmul(&b.t(), &a.t());
        }
        let batch = Shape::from_slice(&[self.batches()]);
        let sizes = [self.rows(), a.columns(), self.columns()];
        let factors = Factors { a: &a.0, b: &b.0, batch, sizes, shape: self.0.shape().into() };
        self.assign(&factors.addmm(Some(&self.0), 1.into(), (-1).into())?)
    }
}

fn narrow_to(layout: Layout, axis: usize, start: Bound<&usize>, end: Bound<&usize>) -> Layout {
    let index_or = |bound, unbounded: usize| match bound {
        Bound::Included(&index) | Bound::Excluded(&index) => index,
        Bound::Unbounded => unbounded,
    };
    let start = index_or(start, 0);
    let end = index_or(end, layout.shape[axis]);
    layout.narrow(axis, start, end - start, 1)
}

/// Runs one kernel of a factorisation. It does nothing if an operand is empty.
pub(super) fn run_stage(stage: Stage, operands: &[&WorkMatrix]) -> Result<()> {
    if operands.iter().any(|operand| operand.0.numel() == 0) {
        return Ok(());
    }
    let stored = operands.iter().map(|operand| operand.0.stored()).collect::<Result<Vec<_>>>()?;
    operands[0].0.backend().run(&Plan::Factor(Factor { stage, operands: &stored }))
}

/// Where to split more columns than one kernel takes, which is `leaf`: about in half, at a multiple of `leaf`.
pub(super) fn split_point(columns: usize, leaf: usize) -> usize {
    (columns / 2).next_multiple_of(leaf)
}

/// The matrices along one batch axis, on no tape.
pub(super) fn flatten_batch(matrices: &Tensor) -> Tensor {
    let &[ref batch @ .., rows, columns] = matrices.shape() else { unreachable!("they are matrices") };
    matrices.detach().reshape_unchecked(&[batch.iter().product(), rows, columns])
}

/// Gives a result that has one batch axis the batch axes of the matrices in `like`.
pub(super) fn unflatten_batch(result: &Tensor, like: &Tensor) -> Tensor {
    let shape: Shape = batch_shape(like).iter().chain(&result.shape()[1..]).copied().collect();
    result.reshape_unchecked(&shape)
}

pub(super) fn batch_shape(matrices: &Tensor) -> &[usize] {
    &matrices.shape()[..matrices.ndim() - 2]
}

/// A pending mask on the device of `like`. For example, `Binary::Ge` gives the lower triangle.
pub(super) fn compare_row_with_column(comparison: Binary, [rows, columns]: [usize; 2], like: &Tensor) -> Tensor {
    let row = Tensor::positions(&[rows, 1], like.device());
    let column = Tensor::positions(&[columns], like.device());
    column.apply_to(&row, comparison)
}
