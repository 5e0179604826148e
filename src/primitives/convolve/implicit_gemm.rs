//! Convolutions as implicit GEMMs: one operand is the im2col matrix of the images, which is not stored here.
//!
//! That matrix is a [`Window`]. It has a row for each position, and a column for each tap and input channel.

use smallvec::smallvec;

use super::ConvGeometry;
use crate::Result;
use crate::layout::{Layout, Shape};
use crate::plan::gemm::{BatchAxis, Matrix, Product, Windowed};
use crate::plan::{Window, Wrap};
use crate::primitives::linear::pending_product;
use crate::primitives::weight_order::{Reuse, contiguous_weight};
use crate::primitives::{Tensor, pad};

/// A GPU's matrix units read this many halves at a time.
const CHANNEL_ALIGNMENT: usize = 8;

/// For each group, `im2col(images) @ weight.T + bias`. It is pending. The images have contiguous rows.
pub(super) fn forward(
    images: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    geometry: &ConvGeometry,
    positions: &[usize],
    reuse: Reuse,
) -> Result<Tensor> {
    let outputs = weight.shape()[0];
    let groups = geometry.groups;
    let images = align_channels(images, groups)?;
    let weight = contiguous_weight(weight, images.channels() / groups - weight.channels(), reuse)?;
    let window = images.window(&geometry.slides, weight.spatial(), positions, weight.channels());
    let m = window.positions();
    let n = outputs / groups;
    let k = window.length();
    let product = match pointwise_matrix(&images, &window, groups) {
        Some(pixels) => {
            let weight = weight.layout().reshape(&[n, k]).expect("it is contiguous").transpose(0, 1);
            Product::new(&pixels, &weight, bias.map(|bias| bias.layout().broadcast_to(&[m, n])).as_ref())
        }
        None => {
            let addend = bias_matrix(bias);
            let matrices = [matrix(&images, 0, 0), matrix(&weight, 1, k), addend, row_major(outputs)];
            let strides = [window.channels as isize, (n * k) as isize, n as isize * addend.column, n as isize];
            let windowed = Windowed { window, sums_positions: false, is_depthwise: false };
            windowed_product([m, n, k], matrices, BatchAxis { size: groups, strides }, windowed)
        }
    };
    Ok(pending_product([&images, &weight], bias, product, &images.nhwc_shape(positions, outputs)))
}

/// For each group, `result_gradient.T @ im2col(images)`. The images have contiguous rows.
pub(super) fn weight_gradient(
    images: &Tensor,
    result_gradient: &Tensor,
    geometry: &ConvGeometry,
    taps: &[usize],
) -> Result<Tensor> {
    let outputs = result_gradient.channels();
    let groups = geometry.groups;
    let inputs = images.channels() / groups;
    let result_gradient = pending_contiguous(result_gradient);
    let images = align_channels(images, groups)?;
    let window = images.window(&geometry.slides, taps, result_gradient.spatial(), images.channels() / groups);
    let m = outputs / groups;
    let n = window.length();
    let k = window.positions();
    let aligned_shape = weight_shape(outputs, taps, window.channels);
    let product = match pointwise_matrix(&images, &window, groups) {
        Some(pixels) => Product::new(result_gradient.reshape_unchecked(&[k, m]).t().layout(), &pixels, None),
        None => {
            let matrices =
                [matrix(&result_gradient, 1, outputs), matrix(&images, 0, 0), Matrix::default(), row_major(n)];
            let strides = [m, window.channels, 0, m * n].map(|stride| stride as isize);
            let windowed = Windowed { window, sums_positions: true, is_depthwise: false };
            windowed_product([m, n, k], matrices, BatchAxis { size: groups, strides }, windowed)
        }
    };
    let aligned = pending_product([&result_gradient, &images], None, product, &aligned_shape);
    drop(images);
    // It is launched at once. Its groups lie one after another, and an epilogue needs them side by side.
    aligned.eval()?;
    Ok(aligned.narrow_unchecked(aligned_shape.len() - 1, 0, inputs))
}

/// For a 1x1 convolution, the im2col matrix is the images themselves. This gives its layout, if their strides allow
/// one.
fn pointwise_matrix(images: &Tensor, window: &Window, groups: usize) -> Option<Layout> {
    if !window.is_trivial() || groups != 1 {
        return None;
    }
    images.layout().reshape(&[images.numel() / images.channels(), images.channels()])
}

/// Adds channels of zeros where that lets a GPU's matrix units read the tensor.
fn align_channels(tensor: &Tensor, groups: usize) -> Result<Tensor> {
    let mut shape = Shape::from_slice(tensor.shape());
    if groups == 1 && tensor.dtype().size() == 2 && tensor.backend().work_items_to_fill().is_some() {
        shape[tensor.ndim() - 1] = tensor.channels().next_multiple_of(CHANNEL_ALIGNMENT);
    }
    pad(tensor, &vec![0; shape.len()], &shape, Wrap::Nearest, Some(0.into()))
}

/// The GEMM of `[m, k]` by `[k, n]`. `matrices` are a, b, the addend and the result, and each group is a batch.
pub(super) fn windowed_product(
    [m, n, k]: [usize; 3],
    matrices: [Matrix; 4],
    groups: BatchAxis,
    windowed: Windowed,
) -> Product {
    let batch = if groups.size > 1 { smallvec![groups] } else { smallvec![] };
    Product { windowed: Some(Box::new(windowed)), ..Product::of_matrices([m, n, k], matrices, batch) }
}

/// A matrix that starts where the tensor does. For the images, only that offset counts: the window has their strides.
pub(super) fn matrix(tensor: &Tensor, row_stride: usize, column_stride: usize) -> Matrix {
    Matrix { offset: tensor.layout().offset as isize, row: row_stride as isize, column: column_stride as isize }
}

pub(super) fn row_major(columns: usize) -> Matrix {
    Matrix { offset: 0, row: columns as isize, column: 1 }
}

/// The bias, as the same row for every position.
pub(super) fn bias_matrix(bias: Option<&Tensor>) -> Matrix {
    bias.map_or_else(Matrix::default, |bias| Matrix { column: bias.layout().strides[0], ..matrix(bias, 0, 0) })
}

pub(super) fn weight_shape(outputs: usize, taps: &[usize], inputs: usize) -> Shape {
    [outputs].iter().chain(taps).chain([&inputs]).copied().collect()
}

/// `contiguous`, with a copy that is not launched yet.
pub(super) fn pending_contiguous(tensor: &Tensor) -> Tensor {
    if tensor.layout().is_contiguous() { tensor.clone() } else { tensor.pending_copy(tensor.dtype()) }
}
