//! Integer powers of matrices.

use crate::error::{Result, bail};
use crate::{DType, Tensor};

/// # Matrix powers
impl Tensor {
    /// Square matrices to an integer power. A negative exponent inverts them first, and needs floats.
    pub fn matrix_power(&self, exponent: i64) -> Result<Tensor> {
        let op = "matrix_power";
        if !matches!(self.shape(), [.., rows, columns] if rows == columns) {
            bail!(Shape, op, "needs square matrices, but the shape is {:?}", self.shape());
        }
        if self.dtype() == DType::Bool {
            bail!(DType, op, "cannot multiply bool tensors; convert them with to_dtype");
        }
        let Some(bits) = exponent.unsigned_abs().checked_ilog2() else { return self.identities() };
        let wide = if self.dtype().is_float() { self.widened() } else { self.clone() };
        let base = if exponent < 0 { wide.inverse(op)? } else { wide };
        let power = (0..bits).rev().try_fold(base.clone(), |power, bit| {
            let square = power.matmul(&power)?;
            if exponent.unsigned_abs() >> bit & 1 == 1 { square.matmul(&base) } else { Ok(square) }
        });
        Ok(power?.cast(self.dtype()))
    }
}
