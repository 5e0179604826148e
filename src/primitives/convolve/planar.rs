//! The 1x1 convolution of NCHW images, which needs no NHWC copy: each image is a transposed operand of a GEMM.

use super::ConvGeometry;
use crate::Result;
use crate::layout::Layout;
use crate::plan::gemm::Product;
use crate::primitives::Tensor;
use crate::primitives::linear::pending_product;
use crate::primitives::weight_order::{Reuse, contiguous_weight};

/// Each image reads all the weights, so with fewer pixels one product of a copy is faster.
const MIN_PIXELS: usize = 512;

/// The images as `[images, pixels, channels]`, if the convolution should read them where they lie.
pub(super) fn layout(images: &Tensor, weight: &Tensor, geometry: &ConvGeometry, positions: &[usize]) -> Option<Layout> {
    let count = images.shape()[0];
    let pixels = images.spatial().iter().product();
    // Pending work would fuse into the copy, and the gradient of the weights needs one anyway.
    let copy_is_a_loss = !images.has_contiguous_rows() && !images.view.node.is_pending() && !weight.is_tracked();
    // A batch of products has no epilogue, so the work after it takes one more pass over the result.
    let result_is_cheap = count == 1 || weight.shape()[0] <= images.channels();
    let is_pointwise = || images.window(&geometry.slides, weight.spatial(), positions, 1).is_trivial();
    let suits = images.dtype().is_float() && geometry.groups == 1 && pixels >= MIN_PIXELS;
    if !(copy_is_a_loss && result_is_cheap && suits && is_pointwise()) {
        return None;
    }
    images.layout().reshape(&[count, pixels, images.channels()]).filter(|layout| layout.strides[1] == 1)
}

/// `planes` is the images' [`layout`].
pub(super) fn forward(
    images: &Tensor,
    planes: &Layout,
    weight: &Tensor,
    bias: Option<&Tensor>,
    reuse: Reuse,
) -> Result<Tensor> {
    let [count, m, k] = [0, 1, 2].map(|axis| planes.shape[axis]);
    let n = weight.shape()[0];
    let weight = contiguous_weight(weight, 0, reuse)?;
    let matrix = weight.layout().reshape(&[n, k]).expect("it is contiguous").transpose(0, 1);
    let addend = bias.map(|bias| bias.layout().broadcast_to(&[count, m, n]));
    let product = Product::new(planes, &matrix.broadcast_to(&[count, k, n]), addend.as_ref());
    let result = pending_product([images, &weight], bias, product, &images.nhwc_shape(images.spatial(), n));
    if count > 1 {
        result.eval()?;
    }
    Ok(result)
}
