//! Choosing between two operands by a mask.

use super::operands::{common_shape, result_dtype};
use crate::error::Result;
use crate::ops::Op;
use crate::primitives::apply;
use crate::{DType, Operand, Tensor};

/// # Choosing by a mask
impl Tensor {
    /// `if_true` where this tensor of bools is true, and `if_false` elsewhere. All three broadcast.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![-2.0f32, 3.0], [2], &Device::cpu())?;
    /// assert_eq!(x.gt(0)?.where_cond(&x, &x * 0.5)?.to_vec::<f32>()?, [-1.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "where")]
    pub fn where_cond(&self, if_true: impl Into<Operand>, if_false: impl Into<Operand>) -> Result<Tensor> {
        let if_true = if_true.into();
        let if_false = if_false.into();
        let dtype = result_dtype("where_cond", [&if_true, &if_false])?;
        self.choose("where_cond", if_true, if_false, dtype)
    }

    /// This tensor with `value`, converted to its dtype, wherever `mask` is true.
    ///
    /// In f16 a fill such as -1e9 becomes `-inf`, and the softmax of a row of those is NaN.
    /// [`f16::MIN`](crate::f16::MIN) stays finite.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, f32::NAN], [2], &Device::cpu())?;
    /// assert_eq!(x.masked_fill(&x.isnan(), 0)?.to_vec::<f32>()?, [1.0, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "masked_fill_")]
    pub fn masked_fill(&self, mask: &Tensor, value: impl Into<Operand>) -> Result<Tensor> {
        mask.choose("masked_fill", value.into(), self.into(), self.dtype())
    }

    #[inline(never)]
    fn choose(&self, op: &'static str, if_true: Operand, if_false: Operand, dtype: DType) -> Result<Tensor> {
        self.check_mask(op)?;
        let (shape, device) = common_shape(op, [&self.into(), &if_true, &if_false])?;
        let if_true = if_true.argument(op, dtype, dtype)?;
        let if_false = if_false.argument(op, dtype, dtype)?;
        Ok(apply(Op::Select, [self.into(), if_true, if_false], &shape, dtype, &device))
    }
}
