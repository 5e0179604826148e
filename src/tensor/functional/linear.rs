//! Products with a matrix of weights.

use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::tensor::check::check_new;
use crate::tensor::weight::Matrix;
use crate::{DType, Tensor, Weight, primitives};

/// # Linear layers
impl Tensor {
    /// `self @ weight.T + bias`, in the dtype of `self`. The shapes are `[.., inputs]`, `[outputs, inputs]` and
    /// `[outputs]`.
    ///
    /// The operands may have any float dtypes. An f32 input reads f16 and bf16 weights directly, whether or not they
    /// are transposed in memory. For other pairs of dtypes, the weights are converted a few megabytes at a time.
    ///
    /// Quantised weights are read directly, except that for an f64 input they are dequantised a few megabytes at a
    /// time. A GPU may round the input of a large quantised weight to 8 bits; [the guide](crate::guides::quantised)
    /// gives the error.
    ///
    /// Quantised weights also take an input of i16, such as quantised activations less their zero point. The result is
    /// then f32. On an OpenCL CPU, that can use integer instructions.
    ///
    /// The product is lazy. The elementwise work that follows becomes the epilogue of its kernel:
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0], [1, 2], &Device::cpu())?;
    /// let weight = Tensor::from_vec(vec![1.0f32, 1.0, 1.0, -1.0], [2, 2], x.device())?.to_dtype(DType::BF16)?;
    /// let bias = Tensor::from_vec(vec![10.0f32, 0.0], [2], x.device())?;
    /// let y = x.linear(&weight, Some(&bias))?.relu() + &x;
    /// assert_eq!(y.to_vec::<f32>()?, [14.0, 2.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn linear(&self, weight: impl Into<Weight>, bias: Option<&Tensor>) -> Result<Tensor> {
        let op = "linear";
        let weight = weight.into();
        let is_integer = self.dtype() == DType::I16 && matches!(weight.0, Matrix::Quantized(_));
        let dtype = if is_integer { DType::F32 } else { self.dtype() };
        let input = Some(self).filter(|_| !is_integer);
        for (name, operand) in [("input", input), ("weight", Some(&weight.placeholder())), ("bias", bias)] {
            let Some(operand) = operand else { continue };
            self.same_device(op, operand)?;
            if !operand.dtype().is_float() {
                bail!(
                    DType,
                    op,
                    "the {name} must be a float, not {}; convert it with to_dtype, or use matmul",
                    operand.dtype()
                );
            }
        }
        let given = self.shape();
        let &[outputs, inputs] = weight.shape() else {
            bail!(Shape, op, "the weight must be a matrix [outputs, inputs], but its shape is {:?}", weight.shape());
        };
        if given.last() != Some(&inputs) {
            bail!(
                Shape,
                op,
                "the weight {:?} takes {inputs} inputs along the last axis, but the shape is {given:?}",
                weight.shape()
            );
        }
        if let Some(bias) = bias.filter(|bias| !matches!(bias.shape(), [] | [1]) && bias.shape() != [outputs]) {
            bail!(
                Shape,
                op,
                "the bias has the shape {:?}, but the weight {:?} needs [{outputs}]",
                bias.shape(),
                weight.shape()
            );
        }
        let shape: Shape = given[..given.len() - 1].iter().copied().chain([outputs]).collect();
        let bias = bias.map(|bias| bias.cast(dtype).expand_unchecked(&[outputs]));
        if check_new(op, &shape, dtype, self.device())? == 0 || inputs == 0 {
            return Ok(bias.map_or_else(
                || Tensor::zeros_unchecked(&shape, dtype, self.device()),
                |bias| bias.expand_unchecked(&shape),
            ));
        }
        match &weight.0 {
            Matrix::Dense(weight) => primitives::linear(self, weight, bias.as_ref(), &shape),
            Matrix::Split(weight) => weight.linear(self, bias.as_ref()),
            Matrix::Quantized(weight) if is_integer => weight.integer_linear(self, bias.as_ref(), &shape),
            Matrix::Quantized(weight) => weight.linear(self, bias.as_ref(), &shape),
            Matrix::Experts(_) => unreachable!("it has two axes"),
        }
    }
}
