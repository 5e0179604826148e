//! `matmul` and `addmm`: batched GEMMs that launch at once.

use super::Tensor;
use super::vjp::{InputGradients, Spec, Vjp, track_of};
use crate::layout::{Layout, Shape, broadcast_shapes};
use crate::plan::Plan;
use crate::plan::gemm::{Gemm, Product};
use crate::{Result, Scalar};

/// Two tensors of one dtype that can be multiplied. A vector counts as a row if it is `a`, and as a column if it is
/// `b`.
pub(crate) struct Factors<'a> {
    pub a: &'a Tensor,
    pub b: &'a Tensor,
    /// The shape that their batch axes broadcast to.
    pub batch: Shape,
    /// `[m, k, n]`, for matrices of `[m, k]` and `[k, n]`.
    pub sizes: [usize; 3],
    /// The shape of the result, which lacks the axis that a vector lacks.
    pub shape: Shape,
}

impl Factors<'_> {
    /// `beta * addend + alpha * a @ b`, where the addend broadcasts to the result.
    pub fn addmm(&self, addend: Option<&Tensor>, beta: Scalar, alpha: Scalar) -> Result<Tensor> {
        let &Factors { a, b, sizes: [m, k, n], .. } = self;
        let dtype = a.dtype();
        if k == 0 {
            return Ok(match addend {
                Some(addend) => addend.expand_unchecked(&self.shape).mul_unchecked(beta),
                None => Tensor::zeros_unchecked(&self.shape, dtype, a.device()),
            });
        }
        let backend = a.backend();
        let result = Tensor::produce(&self.shape, dtype, a.device(), |out| {
            let lacks_rows = a.ndim() == 1;
            let lacks_columns = b.ndim() == 1;
            // The caller's own handles would keep these buffers, even after a convolution has rearranged one.
            let [a, b] = [a, b].map(Tensor::detach);
            let a = a.stored()?;
            let b = b.stored()?;
            let addend = addend.map(|addend| addend.stored_as(&self.shape)).transpose()?;
            let a_layout = self.as_matrices(a.layout, [m, k], lacks_rows, false);
            let b_layout = self.as_matrices(b.layout, [k, n], false, lacks_columns);
            let addend_buffer = addend.as_ref().map(|addend| addend.buffer);
            let addend_layout = addend.map(|addend| self.as_matrices(addend.layout, [m, n], lacks_rows, lacks_columns));
            backend.run(&Plan::Gemm(Gemm {
                dtype,
                product: Product::new(&a_layout, &b_layout, addend_layout.as_ref()),
                a: a.buffer,
                b: b.buffer,
                addend: addend_buffer,
                out,
                alpha,
                beta,
                b_dtype: dtype,
                epilogue: None,
                second_output: None,
            }))
        })?;
        let tracks = [a.track(), b.track(), &track_of(addend)];
        Ok(result.with_vjp(&tracks, |_| self.vjp(addend.map(Tensor::spec), beta, alpha)))
    }

    /// The layout as `[batch.., rows, columns]`, with an axis of size 1 for each that a vector lacks.
    fn as_matrices(&self, mut layout: Layout, sizes: [usize; 2], lacks_rows: bool, lacks_columns: bool) -> Layout {
        if lacks_columns {
            let last = layout.shape.len();
            layout = layout.insert_axis(last, 1, 0);
        }
        if lacks_rows {
            let before_last = layout.shape.len() - 1;
            layout = layout.insert_axis(before_last, 1, 0);
        }
        layout.broadcast_to(&self.with_batch(sizes))
    }

    fn with_batch(&self, sizes: [usize; 2]) -> Shape {
        self.batch.iter().copied().chain(sizes).collect()
    }

    /// The gradient of `a` is `gradient @ b.T`. As `(a @ b).T` is `b.T @ a.T`, that of `b.T` is `gradient.T @ a`.
    fn vjp(&self, addend: Option<Spec>, beta: Scalar, alpha: Scalar) -> impl Vjp<Tensor> + use<> {
        let [m, k, n] = self.sizes;
        let a_shape = Shape::from_slice(self.a.shape());
        let b_shape = Shape::from_slice(self.b.shape());
        let result_shape = self.with_batch([m, n]);
        let as_matrix = |factor: &Tensor, sizes: [usize; 2]| {
            if factor.ndim() == 1 { factor.reshape_unchecked(&sizes) } else { factor.clone() }
        };
        let a = as_matrix(self.a, [1, k]);
        let b_t = as_matrix(self.b, [k, 1]).t();
        let a_layout = a.layout().clone();
        let b_t_layout = b_t.layout().clone();
        let saved_a = a.saved_for(self.b);
        let saved_b_t = b_t.saved_for(self.a);
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            gradient.eval()?;
            if let Some(addend) = &addend {
                inputs.add(2, || Ok(gradient.sum_to(addend)?.mul_unchecked(beta)))?;
            }
            let gradient = gradient.reshape_unchecked(&result_shape);
            if let Some(b_t) = &saved_b_t {
                inputs.add(0, || Ok(factor_gradient(&a_layout, &gradient, b_t, alpha)?.reshape_unchecked(&a_shape)))?;
            }
            if let Some(a) = &saved_a {
                inputs.add(1, || {
                    Ok(factor_gradient(&b_t_layout, &gradient.t(), a, alpha)?.t().reshape_unchecked(&b_shape))
                })?;
            }
            Ok(())
        }
    }
}

impl Tensor {
    /// Both tensors have two axes or more.
    pub(super) fn matmul_unchecked(&self, other: &Tensor) -> Result<Tensor> {
        scaled_matmul(self, other, 1.into())
    }
}

/// `alpha * a @ b`, where each has two axes or more.
pub(super) fn scaled_matmul(a: &Tensor, b: &Tensor, alpha: Scalar) -> Result<Tensor> {
    let &[ref a_batch @ .., m, k] = a.shape() else { unreachable!("a is a matrix") };
    let &[ref b_batch @ .., _, n] = b.shape() else { unreachable!("b is a matrix") };
    let batch = broadcast_shapes(a_batch, b_batch).expect("the batches broadcast");
    let shape = batch.iter().copied().chain([m, n]).collect();
    Factors { a, b, batch, sizes: [m, k, n], shape }.addmm(None, 0.into(), alpha)
}

/// The gradient of a left factor with this layout: `alpha * gradient @ other`, summed over the batches that share a
/// matrix.
fn factor_gradient(factor: &Layout, gradient: &Tensor, other: &Tensor, alpha: Scalar) -> Result<Tensor> {
    let &[.., m, k] = &factor.shape[..] else { unreachable!("the factor is a matrix") };
    let &[.., row_stride, column_stride] = &factor.strides[..] else { unreachable!("the factor is a matrix") };

    // Where all the batches share one matrix, they become part of the GEMM's own sum.
    let (gradient, other) = if factor.numel() == m * k {
        let depth = gradient.numel() / m;
        let gradient = gradient.t().reshape_unchecked(&[depth, m]).t();
        (gradient, other.reshape_unchecked(&[depth, k]))
    } else {
        (gradient.clone(), other.clone())
    };

    // A column-major factor gets a column-major gradient, so that an optimiser reads the two in the same order.
    let is_column_major = row_stride.unsigned_abs() < column_stride.unsigned_abs() && m > 1 && k > 1;
    let products = if is_column_major {
        scaled_matmul(&other.t(), &gradient.t(), alpha)?.t()
    } else {
        scaled_matmul(&gradient, &other, alpha)?
    };
    products.sum_to(&Spec { shape: factor.shape.clone(), dtype: products.dtype() })
}
