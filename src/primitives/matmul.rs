//! Matrix products that launch at once.

use super::Tensor;
use super::vjp::{InputGradients, Spec};
use super::vjp::{Track, Vjp};
use crate::layout::{Layout, Shape, broadcast_shapes};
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
        let &Factors { a, b, sizes: [m, k, n], .. } = self;
        let dtype = self.a.dtype();
        if k == 0 {
            return Ok(match addend {
                Some(addend) => addend.expand_unchecked(&self.shape).mul_unchecked(beta),
                None => Tensor::zeros_unchecked(&self.shape, dtype, a.device()),
            });
        }
        let result = Tensor::produce(&self.shape, dtype, a.device(), |out| {
            let is_row = a.ndim() == 1;
            let is_column = b.ndim() == 1;
            let a = a.stored()?;
            let b = b.stored()?;
            let addend = addend.map(Tensor::stored).transpose()?;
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
        })?;
        let tracks = [a.track(), b.track(), &addend.map_or_else(Track::default, |addend| addend.track.clone())];
        Ok(result.with_vjp(&tracks, |_| self.rule(addend.map(Tensor::spec), beta, alpha)))
    }

    fn rule(&self, addend: Option<Spec>, beta: Scalar, alpha: Scalar) -> impl Vjp<Tensor> + use<> {
        let &Factors { a, b, sizes: [m, k, n], .. } = self;
        let shapes = [a, b].map(|factor| Shape::from_slice(factor.shape()));
        let as_matrix =
            |factor: &Tensor, sizes| if factor.ndim() == 1 { factor.reshape_unchecked(sizes) } else { factor.clone() };
        // The gradient of B is that of a left factor too, in the transposed product.
        let (a, b) = (as_matrix(a, &[1, k]), as_matrix(b, &[k, 1]).t());
        let [left, right] = [&a, &b].map(|factor| factor.layout().clone());
        let a = a.saved_for(self.b);
        let b = b.saved_for(self.a);
        let matrices: Shape = self.batch.iter().copied().chain([m, n]).collect();
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            gradient.eval()?;
            if let Some(addend) = &addend {
                inputs.add(2, || Ok(gradient.sum_to(addend)?.mul_unchecked(beta)))?;
            }
            let gradient = gradient.reshape_unchecked(&matrices);
            if let Some(b) = &b {
                inputs.add(0, || Ok(of_factor(&left, &gradient, b, alpha)?.reshape_unchecked(&shapes[0])))?;
            }
            let Some(a) = &a else { return Ok(()) };
            inputs.add(1, || Ok(of_factor(&right, &gradient.t(), a, alpha)?.t().reshape_unchecked(&shapes[1])))
        }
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

/// `alpha * a * b`, where each has two axes or more.
pub(super) fn product(a: &Tensor, b: &Tensor, alpha: Scalar) -> Result<Tensor> {
    let (&[ref left @ .., m, k], &[ref right @ .., _, n]) = (a.shape(), b.shape()) else {
        unreachable!("the factors are matrices");
    };
    let batch = broadcast_shapes(left, right).expect("the batches broadcast");
    let shape = batch.iter().copied().chain([m, n]).collect();
    Factors { a, b, batch, sizes: [m, k, n], shape }.multiply(None, 0.into(), alpha)
}

/// `alpha * gradient * other`, summed over the batches that share a matrix of `factor`, and laid out as that is.
fn of_factor(factor: &Layout, gradient: &Tensor, other: &Tensor, alpha: Scalar) -> Result<Tensor> {
    let (&[.., m, k], &[.., row_stride, column_stride]) = (&factor.shape[..], &factor.strides[..]) else {
        unreachable!("the factors are matrices");
    };
    // Where all share one, the batches become part of the product's own sum.
    let (gradient, other) = match factor.numel() == m * k {
        true => {
            let depth = gradient.numel() / m;
            (gradient.t().reshape_unchecked(&[depth, m]).t(), other.reshape_unchecked(&[depth, k]))
        }
        false => (gradient.clone(), other.clone()),
    };
    let products = match row_stride.unsigned_abs() < column_stride.unsigned_abs() && m > 1 && k > 1 {
        true => product(&other.t(), &gradient.t(), alpha)?.t(),
        false => product(&gradient, &other, alpha)?,
    };
    products.sum_to(&Spec { shape: factor.shape.clone(), dtype: products.dtype() })
}
