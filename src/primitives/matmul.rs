//! Matrix products that launch at once.

use super::Tensor;
use crate::layout::{Layout, Shape};
use crate::ops::Binary;
use crate::plan::Plan;
use crate::plan::gemm::{Gemm, Product};
use crate::{Result, Scalar};

/// Two tensors that can be multiplied.
pub(crate) struct Factors<'a> {
    pub a: &'a Tensor,
    pub b: &'a Tensor,
    pub batch: Shape,
    /// m, k and n, where a vector counts as a matrix.
    pub sizes: [usize; 3],
    /// The result's.
    pub shape: Shape,
}

impl Factors<'_> {
    /// `alpha * a * b + beta * addend`, where the addend broadcasts to the result.
    pub fn multiply(&self, addend: Option<&Tensor>, beta: Scalar, alpha: Scalar) -> Result<Tensor> {
        let (&Factors { a, b, sizes: [m, k, n], .. }, dtype) = (self, self.a.dtype());
        if k == 0 {
            return Ok(match addend {
                Some(addend) => addend.broadcast(&self.shape).with_scalar(Binary::Mul, beta),
                None => Tensor::constant(&self.shape, 0.into(), dtype, a.device()),
            });
        }
        Tensor::produce(&self.shape, dtype, a.device(), |out| {
            let (is_row, is_column) = (a.ndim() == 1, b.ndim() == 1);
            let (a, b, addend) = (a.stored()?, b.stored()?, addend.map(Tensor::stored).transpose()?);
            let addend_layout = addend.as_ref().map(|addend| addend.layout.broadcast_to(&self.shape));
            let product = Product::new(
                &self.as_matrices(a.layout, [m, k], [is_row, false]),
                &self.as_matrices(b.layout, [k, n], [false, is_column]),
                addend_layout.map(|layout| self.as_matrices(layout, [m, n], [is_row, is_column])).as_ref(),
            );
            let addend = addend.map(|addend| addend.buffer);
            self.a.backend().run(&Plan::Gemm(Gemm {
                dtype,
                product,
                a: a.buffer,
                b: b.buffer,
                addend,
                out,
                alpha,
                beta,
                b_dtype: dtype,
                epilogue: None,
            }))
        })
    }

    /// Gives a layout the axis of rows or columns that it `lacks`, and all the batch axes.
    fn as_matrices(&self, mut layout: Layout, sizes: [usize; 2], lacks: [bool; 2]) -> Layout {
        for from_end in [0, 1].into_iter().filter(|from_end| lacks[1 - from_end]) {
            let axis = layout.shape.len() - from_end;
            layout = layout.insert_axis(axis, 1, 0);
        }
        layout.broadcast_to(&self.batch.iter().copied().chain(sizes).collect::<Shape>())
    }
}
