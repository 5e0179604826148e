//! The checks of the kernels that only select or move elements: max pools, transposing and multi-tensor copies, and
//! the expansion of quantised weights.

use bytemuck::cast_slice;

use super::{Side, Tolerance, compare, judge, once, small_numbers};
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::layout::Layout;
use crate::plan::{Expand, Fused, Input, Map, Maps, MaxPool, Packed, Plan, Rows, Strided, Unpool, Window, WindowAxis};
use crate::quantization::{Format, SLICE, Sample};
use crate::{DType, Result};

/// A window over two dense images. Each axis is given as its size, its taps, its step and its dilation.
fn window(channels: usize, axes: [[usize; 4]; 2]) -> Window {
    let mut window = Window { images: 2, image_stride: channels as isize, axes: Default::default(), channels };
    for [size, taps, step, dilation] in axes.into_iter().rev() {
        let positions = (size + 1 - (taps - 1) * dilation) / step + 1;
        let stride = window.image_stride;
        window.axes.insert(0, WindowAxis { size, stride, positions, taps, step, dilation, start: -1 });
        window.image_stride *= size as isize;
    }
    window
}

/// The program that takes `width` channels at a time, forwards and backwards. The second window is large enough to be
/// shared out and joined.
pub(crate) fn max_pool(runtime: &Runtime, dtype: DType, width: usize) -> Result<()> {
    let check = |axes| {
        let window = &window(3 * width, axes);
        let images = [window.pixels(), window.channels];
        let pooled = [window.positions(), window.channels];
        let digits = small_numbers(2 * images[0] * images[1], 0);
        let pixels = Vec::from_iter(digits.chunks(2).map(|digits| 9.0 * digits[0] + digits[1]));
        compare(runtime, "max_pool", Tolerance::EXACT, |side| {
            let input = side.array(&pixels, &images, dtype)?;
            let largest = side.blank(&pooled, dtype)?;
            let winners = side.blank(&pooled, DType::I32)?;
            let pool =
                MaxPool { window, input: input.strided(), values: &largest.buffer, winners: Some(&winners.buffer) };
            side.run(Plan::MaxPool(pool))?;
            let given = side.numbers(&pooled, dtype, 1)?;
            let gradient = side.blank(&images, dtype)?;
            let unpool =
                Unpool { window, dtype, values: &given.buffer, winners: &winners.buffer, output: &gradient.buffer };
            side.run(Plan::Unpool(unpool))?;
            side.read(&[&largest, &winners, &gradient])
        })
    };
    let windows = [[[7, 3, 2, 1], [9, 2, 1, 2]], [[17, 17, 2, 1], [18, 19, 1, 1]]];
    once(runtime, "max_pool", (dtype, width), || windows.into_iter().try_for_each(check))
}

/// The copy through a square tile, which takes matrices of at least `least` elements.
pub(crate) fn transpose(runtime: &Runtime, dtype: DType, least: usize) -> Result<()> {
    const ROWS: usize = 131;
    let columns = least.div_ceil(ROWS);
    once(runtime, "transpose", dtype, || {
        compare(runtime, "transpose", Tolerance::EXACT, |side| {
            let copy = side.blank(&[ROWS, columns], dtype)?;
            let source = side.numbers(&[columns, ROWS], dtype, 0)?.transposed();
            source.as_fused(|fused| side.run(Plan::Map(Map { fused, outputs: &[copy.strided()] })))?;
            side.read(&[&copy])
        })
    })
}

/// Multi-tensor apply, by copies into one array. The parts end inside a vector and a tile, and one is broadcast.
pub(crate) fn multi_tensor(runtime: &Runtime) -> Result<()> {
    const LENGTHS: [usize; 4] = [3, 2050, 1, 37];
    let copy_parts = |side: &Side<'_>| {
        let total = LENGTHS.iter().sum();
        let source = side.numbers(&[total], DType::F32, 0)?;
        let joined = side.blank(&[total], DType::F32)?;
        let whole = Layout::contiguous(&[total]);
        let mut start = 0;
        let mut read = Vec::new();
        let mut written = Vec::new();
        for (len, stride) in LENGTHS.into_iter().zip([1, 1, 1, 0]) {
            read.push(whole.clone().narrow(0, total - start - len, len, stride));
            written.push([Strided { layout: whole.clone().narrow(0, start, len, 1), ..joined.strided() }]);
            start += len;
        }
        // The second is read with its axes reversed.
        read[1] = Layout { offset: read[1].offset, ..Layout::contiguous(&[5, 10, 41]).permute(&[2, 1, 0]) };
        written[1][0].layout = Layout { offset: LENGTHS[0], ..Layout::contiguous(&[41, 10, 5]) };
        let input = |layout| [Input { buffer: Some(&source.buffer), dtype: DType::F32, layout }];
        let inputs = Vec::from_iter(read.iter().map(input));
        source.as_fused(|copy| {
            let members = Vec::from_iter(inputs.iter().zip(&written).map(|(inputs, outputs)| Map {
                fused: Fused { shape: &inputs[0].layout.shape, inputs, ..copy },
                outputs,
            }));
            side.run(Plan::Maps(Maps { members: &members }))
        })?;
        side.read(&[&joined])
    };
    once(runtime, "multi-tensor apply", (), || compare(runtime, "multi-tensor apply", Tolerance::EXACT, copy_parts))
}

/// A whole panel of rows and a narrow one, of several blocks. The answer does not pass through the packed form.
pub(crate) fn expand(runtime: &Runtime, format: Format) -> Result<()> {
    const ROWS: usize = 21;
    const COLUMNS: usize = 768;
    once(runtime, "quantised weights", format, || {
        let side = Side { backend: runtime, is_device: true };
        let Sample { packed, weights: expected } = format.sample([ROWS, COLUMNS])?;
        let buffer = &runtime.upload(cast_slice(&packed))?;
        let part = Packed { buffer, format, first: 0, rows: ROWS, columns: COLUMNS };
        let weights = side.blank(&[ROWS, COLUMNS], DType::F32)?;
        let slices = 0..COLUMNS / SLICE;
        side.run(Plan::Expand(Expand { part, rows: Rows::From(0), count: ROWS, slices, output: &weights.buffer }))?;
        let pairs = side.read(&[&weights])?.into_iter().zip(expected);
        judge(runtime, "quantised weights", pairs.map(|(result, weight)| result == f64::from(weight)))
    })
}
