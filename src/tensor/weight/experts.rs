//! Weights with three axes: a matrix for each expert of a mixture.

use super::{Matrix, first_of_one_kind};
use crate::error::{Result, bail};
use crate::layout::check_shape;
use crate::primitives::{Experts, Quantized};
use crate::tensor::check::promote;
use crate::{Tensor, Weight};

impl Weight {
    /// Stacks matrices of one shape, device and format into `[experts, outputs, inputs]`, for
    /// [`Tensor::expert_linear`].
    ///
    /// Quantised weights pass through the host. A stack that exceeds the device's largest buffer is kept in several,
    /// but each matrix must fit one.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Quantization, Tensor, Weight};
    /// let expert = Weight::quantize(&Tensor::ones([16, 64], DType::F32, &Device::cpu())?, Quantization::Q4_0)?;
    /// assert_eq!(Weight::stack(&[&expert, &expert, &expert])?.shape(), [3, 16, 64]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn stack(weights: &[&Weight]) -> Result<Weight> {
        let op = "Weight::stack";
        let first = first_of_one_kind(op, weights)?;
        if let Some(other) = weights.iter().find(|weight| weight.shape() != first.shape()) {
            bail!(Shape, op, "needs matrices of one shape, not {:?} and {:?}", first.shape(), other.shape());
        }
        let &[outputs @ (1..), inputs @ (1..)] = first.shape() else {
            bail!(Shape, op, "needs matrices that are not empty, but their shape is {:?}", first.shape());
        };
        let shape = [weights.len(), outputs, inputs];
        check_shape(op, &shape)?;
        if let Some(format) = first.format() {
            let pack = |expert: usize| match &weights[expert].0 {
                Matrix::Quantized(matrix) => Quantized::repack(&[matrix], 0..outputs),
                _ => unreachable!("it is a quantised matrix"),
            };
            return Ok(Weight(Matrix::Experts(Experts::quantized(format, shape, first.device(), pack)?)));
        }

        let mut dtypes = weights.iter().filter_map(|weight| weight.dtype());
        let dtype = dtypes.try_fold(first.parts()[0].dtype(), |dtype, other| promote(op, dtype, other))?;
        let stack = |weights: &[&Weight]| {
            let matrices = weights.iter().map(|weight| weight.to_tensor(dtype));
            Tensor::stack(&matrices.collect::<Result<Vec<_>>>()?, 0)
        };
        let per_part = Experts::per_part(outputs * inputs * dtype.size(), first.device());
        Ok(Weight::from_expert_parts(shape, weights.chunks(per_part).map(stack).collect::<Result<_>>()?))
    }

    /// From floats of one dtype, each with some consecutive experts.
    pub(crate) fn from_expert_parts(shape: [usize; 3], mut parts: Vec<Tensor>) -> Weight {
        Weight(match parts.len() {
            1 => Matrix::Dense(parts.remove(0)),
            _ => Matrix::Experts(Experts { shape, format: None, parts }),
        })
    }

    /// It has three axes, and none is empty.
    pub(crate) fn as_experts(&self, shape: [usize; 3]) -> Experts {
        Experts { shape, format: self.format(), parts: self.parts().to_vec() }
    }
}
