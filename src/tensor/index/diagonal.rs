//! The diagonals of matrices, and the triangles on either side of them.

use crate::Tensor;
use crate::error::{Result, bail};
use crate::ops::Binary;

/// # Diagonals and triangles
impl Tensor {
    /// A view of a diagonal of the last two axes, which it replaces with one. A positive `offset` is above the main
    /// diagonal.
    #[doc(alias = "diag")]
    pub fn diagonal(&self, offset: isize) -> Result<Tensor> {
        let &[.., height, width] = self.shape() else {
            bail!(Shape, "diagonal", "needs two axes or more, but the shape is {:?}", self.shape());
        };
        let rows = self.ndim() - 2;
        let columns = self.ndim() - 1;
        let top = offset.min(0).unsigned_abs();
        let left = offset.max(0).unsigned_abs();
        let len = height.saturating_sub(top).min(width.saturating_sub(left));
        Ok(self.viewed(|layout| {
            let mut square = layout.narrow(rows, top, len, 1).narrow(columns, left, len, 1);
            square.strides[rows] += square.strides[columns];
            square.select(columns, 0)
        }))
    }

    /// Keeps the elements on and below a diagonal of the last two axes, and zeroes the rest. A positive `offset` is
    /// above the main diagonal. It is lazy, and fuses like an elementwise operation.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3, 4], [2, 2], &Device::cpu())?;
    /// assert_eq!(x.tril(0)?.to_vec::<i32>()?, [1, 0, 3, 4]);
    /// assert_eq!(x.triu(1)?.to_vec::<i32>()?, [0, 2, 0, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn tril(&self, offset: isize) -> Result<Tensor> {
        self.triangle("tril", Binary::Le, offset)
    }

    /// Like [`tril`](Self::tril), but keeps the elements on and above the diagonal.
    pub fn triu(&self, offset: isize) -> Result<Tensor> {
        self.triangle("triu", Binary::Ge, offset)
    }

    /// Keeps the elements for which the comparison `keeps(column, row + offset)` is true.
    fn triangle(&self, op: &'static str, keeps: Binary, offset: isize) -> Result<Tensor> {
        let &[.., height, width] = self.shape() else {
            bail!(Shape, op, "needs two axes or more, but the shape is {:?}", self.shape());
        };
        let offset = offset.clamp(-(height as isize), width as isize) as i64;
        let diagonal = Tensor::positions(&[height, 1], self.device()).try_add(offset)?;
        let columns = Tensor::positions(&[width], self.device());
        // `false` promotes to any dtype, whereas 0 would turn bools into integers.
        Tensor::binary(keeps, columns.into(), diagonal.into())?.where_cond(self, false)
    }
}
