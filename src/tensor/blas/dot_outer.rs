//! The inner and the outer product of two vectors.

use crate::Tensor;
use crate::error::{Result, bail};
use crate::tensor::check::{check_factors, check_new, promote};

/// # Products of vectors
impl Tensor {
    /// The dot product of two vectors of one length and dtype, as a tensor with no axes.
    ///
    /// It is as accurate as [`sum`](Tensor::sum), and pending work on the operands fuses into its kernel.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let v = Tensor::from_vec(vec![1, 2, 3], [3], &Device::cpu())?;
    /// assert_eq!(v.dot(&v)?.item::<i32>()?, 14);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("inner", "vecdot"))]
    pub fn dot(&self, other: &Tensor) -> Result<Tensor> {
        check_factors("dot", self, other)?;
        let left = self.shape();
        let right = other.shape();
        if left.len() != 1 || left != right {
            bail!(Shape, "dot", "needs two vectors of one length, not {left:?} and {right:?}; for matrices use matmul");
        }
        let wide = if self.dtype().is_float() { self.dtype().computed_in() } else { self.dtype() };
        let products = self.to_dtype(wide)?.try_mul(other.to_dtype(wide)?)?;
        products.sum(..)?.to_dtype(self.dtype())
    }

    /// The outer product of two vectors: `result[i][j] = self[i] * other[j]`. It promotes and fuses as `*` does.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let v = Tensor::from_vec(vec![1, 2, 3], [3], &Device::cpu())?;
    /// let table = v.narrow(0, 0, 2)?.outer(&v)?;
    /// assert_eq!((table.shape(), table.to_vec::<i32>()?), (&[2, 3][..], vec![1, 2, 3, 2, 4, 6]));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("ger", "addr"))]
    pub fn outer(&self, other: &Tensor) -> Result<Tensor> {
        self.same_device("outer", other)?;
        let left = self.shape();
        let right = other.shape();
        let (&[rows], &[columns]) = (left, right) else {
            bail!(Shape, "outer", "needs two vectors, not {left:?} and {right:?}; flatten them first");
        };
        let dtype = promote("outer", self.dtype(), other.dtype())?;
        check_new("outer", &[rows, columns], dtype, self.device())?;
        self.unsqueeze(1)?.try_mul(other)
    }
}
