//! Convolutions as matrix products with a window for one operand. Nothing here is on a tape.

use smallvec::smallvec;

use super::super::linear::pending_product;
use super::super::nhwc::Slide;
use super::super::{Tensor, cat, pad};
use super::ConvGeometry;
use crate::Result;
use crate::layout::{Layout, Shape};
use crate::plan::gemm::{BatchAxis, Matrix, Product, Windowed};
use crate::plan::{MOST_POSITIONS, Window, Wrap};

/// Depthwise kernels work on vectors of channels. With fewer than this, they are given neighbouring positions instead.
const FEW_CHANNELS: usize = 4;
const LANES: usize = 32;
/// Matrix units read this many halves at a time.
const PIECE: usize = 8;

fn channels(tensor: &Tensor) -> usize {
    tensor.shape()[tensor.ndim() - 1]
}

fn matrix(tensor: &Tensor, row: usize, column: usize) -> Matrix {
    Matrix { offset: tensor.layout().offset as isize, row: row as isize, column: column as isize }
}

fn contiguous(tensor: &Tensor) -> Tensor {
    if tensor.layout().is_contiguous() { tensor.clone() } else { tensor.pending_copy(tensor.dtype()) }
}

/// The images have contiguous rows.
pub(super) fn forward(
    images: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    sliding: &ConvGeometry,
    positions: &[usize],
) -> Result<Tensor> {
    let outputs = weight.shape()[0];
    let groups = sliding.groups;
    if channels(weight) == 1 && (groups > 1 || outputs == 1) {
        return depthwise(&repeated(images, outputs), weight, bias, &sliding.slides, positions);
    }
    let images = filled_up(images, groups)?;
    let weight = contiguous(&filled_up(weight, groups)?);
    let window = images.window(&sliding.slides, weight.spatial(), positions, channels(&weight));
    let m = window.positions();
    let n = outputs / groups;
    let k = window.length();
    let bias_stride = bias.map_or(0, |bias| bias.layout().strides[0]);
    let addend = bias.map_or_else(Matrix::default, |bias| Matrix { column: bias_stride, ..matrix(bias, 0, 0) });
    let plain = images.layout().reshape(&[images.numel() / channels(&images), channels(&images)]);
    let product = match plain.filter(|_| window.is_trivial() && groups == 1) {
        Some(rows) => {
            let weights = weight.layout().reshape(&[n, k]).expect("it is contiguous").transpose(0, 1);
            Product::new(&rows, &weights, bias.map(|bias| bias.layout().broadcast_to(&[m, n])).as_ref())
        }
        None => {
            let out = Matrix { offset: 0, row: outputs as isize, column: 1 };
            let strides = [window.channels as isize, (n * k) as isize, n as isize * bias_stride, n as isize];
            let matrices = [matrix(&images, 0, 0), matrix(&weight, 1, k), addend, out];
            windowed([m, n, k], matrices, BatchAxis { size: groups, strides }, window, [false, false])
        }
    };
    Ok(pending_product([&images, &weight], bias, product, &images.shape_of_images(positions, outputs)))
}

/// The gradient of weights with so many taps. The images have contiguous rows.
pub(super) fn of_weights(images: &Tensor, results: &Tensor, sliding: &ConvGeometry, taps: &[usize]) -> Result<Tensor> {
    let outputs = channels(results);
    let groups = sliding.groups;
    let results = contiguous(results);
    let inputs = channels(images) / groups;
    let shape = |inputs: usize| -> Shape { [outputs].iter().chain(taps).chain([&inputs]).copied().collect() };
    let gradient = if inputs == 1 && (groups > 1 || outputs == 1) {
        let images = repeated(images, outputs);
        let window = images.window(&sliding.slides, taps, results.spatial(), 1);
        let sizes = [window.taps(), outputs, window.positions()];
        let out = Matrix { offset: 0, row: outputs as isize, column: 1 };
        let matrices = [matrix(&images, 0, 0), matrix(&results, outputs, 1), Matrix::default(), out];
        let product = windowed(sizes, matrices, ONE_GROUP, window, [true, true]);
        pending_product([&images, &results], None, product, &sizes[..2]).t().reshape_unchecked(&shape(1))
    } else {
        let images = filled_up(images, groups)?;
        let window = images.window(&sliding.slides, taps, results.spatial(), channels(&images) / groups);
        let m = outputs / groups;
        let n = window.length();
        let k = window.positions();
        let shape = shape(window.channels);
        let plain = images.layout().reshape(&[images.numel() / channels(&images), channels(&images)]);
        let product = match plain.filter(|_| window.is_trivial() && groups == 1) {
            Some(rows) => Product::new(&results.reshape_unchecked(&[k, m]).t().layout().clone(), &rows, None),
            None => {
                let out = Matrix { offset: 0, row: n as isize, column: 1 };
                let strides = [m, window.channels, 0, m * n].map(|stride| stride as isize);
                let matrices = [matrix(&results, 1, outputs), matrix(&images, 0, 0), Matrix::default(), out];
                windowed([m, n, k], matrices, BatchAxis { size: groups, strides }, window, [true, false])
            }
        };
        pending_product([&results, &images], None, product, &shape).narrow_unchecked(shape.len() - 1, 0, inputs)
    };
    // No epilogue could follow its groups, which lie one after another.
    gradient.eval().map(|()| gradient)
}

const ONE_GROUP: BatchAxis = BatchAxis { size: 1, strides: [0; 4] };

fn windowed(
    [m, n, k]: [usize; 3],
    matrices: [Matrix; 4],
    groups: BatchAxis,
    window: Window,
    [sums_positions, is_depthwise]: [bool; 2],
) -> Product {
    let batch = if groups.size > 1 { smallvec![groups] } else { smallvec![] };
    Product {
        m,
        n,
        k,
        matrices,
        batch,
        windowed: Some(Box::new(Windowed { window, sums_positions, is_depthwise })),
        blocks: None,
    }
}

/// Each channel has a filter of its own.
fn depthwise(
    images: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    slides: &[Slide],
    positions: &[usize],
) -> Result<Tensor> {
    let count = channels(images);
    let last = slides.len() - 1;
    let shape = images.shape_of_images(positions, count);
    let by_positions = count < FEW_CHANNELS && slides[last].step == 1 && slides[last].before >= 0;
    if !by_positions || positions[last] < 2 * LANES || shape.iter().product::<usize>() > MOST_POSITIONS {
        let window = images.window(slides, weight.spatial(), positions, 1);
        return Ok(by_columns(images, weight, bias, window, &shape));
    }
    let of_channel = |channel: usize| {
        let one = |tensor: &Tensor| tensor.narrow_unchecked(0, channel, 1);
        along_positions(
            &images.narrow_unchecked(last + 2, channel, 1),
            &one(weight),
            bias.map(one).as_ref(),
            slides,
            positions,
        )
    };
    let mut parts = (0..count).map(of_channel).collect::<Result<Vec<_>>>()?;
    if count == 1 { Ok(parts.remove(0)) } else { cat(&Vec::from_iter(&parts), last + 2, &shape, images.dtype()) }
}

/// One channel, whose neighbouring positions pass for channels. Their padding is stored, since they share one test.
fn along_positions(
    image: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    slides: &[Slide],
    positions: &[usize],
) -> Result<Tensor> {
    let last = slides.len() - 1;
    let mut slides = slides.to_vec();
    let mut runs = positions.to_vec();
    let Slide { dilation, before, .. } = slides[last];
    runs[last] = positions[last].div_ceil(LANES);
    slides[last] = Slide { step: LANES, dilation, before: 0 };
    let mut shape = Shape::from_slice(image.shape());
    let mut starts = vec![0; image.ndim()];
    let needed = runs[last] * LANES + (weight.spatial()[last] - 1) * dilation;
    (shape[last + 1], starts[last + 1]) = (needed.max(shape[last + 1] + before.unsigned_abs()), before);
    let padded = contiguous(&pad(image, &starts, &shape, Wrap::Nearest, Some(0.into()))?);

    let window = padded.window(&slides, weight.spatial(), &runs, 1);
    runs[last] *= LANES;
    let weight = weight.expand_unchecked(&[&[LANES], &weight.shape()[1..]].concat());
    let bias = bias.map(|bias| bias.expand_unchecked(&[LANES]));
    let result = by_columns(&padded, &weight, bias.as_ref(), window, &image.shape_of_images(&runs, 1));
    Ok(result.narrow_unchecked(last + 1, 0, positions[last]))
}

/// The depthwise product, with a column for each filter.
fn by_columns(images: &Tensor, weight: &Tensor, bias: Option<&Tensor>, window: Window, shape: &[usize]) -> Tensor {
    let m = window.positions();
    let n = weight.shape()[0];
    let k = window.taps();
    let weight = contiguous(&weight.movedim_unchecked(0, weight.ndim() - 1));
    let addend =
        bias.map_or_else(Matrix::default, |bias| Matrix { column: bias.layout().strides[0], ..matrix(bias, 0, 0) });
    let matrices =
        [matrix(images, 0, 0), matrix(&weight, n, 1), addend, Matrix { offset: 0, row: n as isize, column: 1 }];
    pending_product([images, &weight], bias, windowed([m, n, k], matrices, ONE_GROUP, window, [false, true]), shape)
}

/// Repeats each channel, so that there are `count`.
fn repeated(images: &Tensor, count: usize) -> Tensor {
    if channels(images) == count {
        return images.clone();
    }
    let copies = images.viewed(|layout| layout.insert_axis(images.ndim(), count / channels(images), 0));
    copies
        .pending_copy(images.dtype())
        .with_layout(Layout::contiguous(&images.shape_of_images(images.spatial(), count)))
}

/// Adds channels of zeros where that lets a GPU's matrix units read them.
fn filled_up(tensor: &Tensor, groups: usize) -> Result<Tensor> {
    let mut shape = Shape::from_slice(tensor.shape());
    if groups == 1 && tensor.dtype().size() == 2 && tensor.backend().work_items_to_fill().is_some() {
        shape[tensor.ndim() - 1] = channels(tensor).next_multiple_of(PIECE);
    }
    pad(tensor, &vec![0; shape.len()], &shape, Wrap::Nearest, Some(0.into()))
}
