//! Convolutions and pools, as values. The conformance cases have their gradients.

use super::array::{Array, Cell, Sum, about, exactly, for_each_index};
use super::{Script, Value};
use cltensor::{Conv, DType, Pool, Result, Tensor};

/// How a window slides along one axis.
#[derive(Debug, Clone, Copy)]
struct Slide {
    taps: usize,
    stride: usize,
    dilation: usize,
    padding: usize,
}

impl Slide {
    fn span(self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// Where a tap lies at a position, unless that is outside the size.
    fn pixel(self, position: usize, tap: usize, size: usize) -> Option<usize> {
        (position * self.stride + tap * self.dilation).checked_sub(self.padding).filter(|&pixel| pixel < size)
    }
}

fn each(slides: &[Slide], number: fn(&Slide) -> usize) -> Vec<usize> {
    slides.iter().map(number).collect()
}

impl Script<'_> {
    /// Floats `[images, channels, ..]` with one to three spatial axes that are not empty, and perhaps no axis of images.
    /// Also gives them with that axis.
    pub(super) fn images(&mut self, may_lack_batch: bool) -> Result<(Value, Array)> {
        let mut x = self.input(3, DType::is_float)?;
        if x.shape.len() > 5
            || x.shape[usize::from(!may_lack_batch)..].contains(&0)
            || x.cells.len() > 600
            || self.random.one_in(3)
        {
            let front = [self.random.pick(&[0, 1, 1, 2, 2, 3]), self.random.pick(&[1, 2, 3, 4, 8, 9])];
            let sizes = self.random.pick::<&[usize]>(&[&[7], &[70], &[1, 5], &[6, 5], &[3, 2, 4]]);
            x = self.fresh(&[&front, sizes].concat(), x.dtype)?;
        }
        let lacks_batch = may_lack_batch && x.shape.len() < 5 && x.shape[0] > 0 && self.random.one_in(4);
        let batch = x.reshaped(&[&[1][..usize::from(lacks_batch)], &x.shape].concat());
        Ok((x, batch))
    }

    fn slide(&mut self, size: usize, may_dilate: bool) -> Slide {
        let taps = self.random.pick(&[1, 2, 3, 3, 4]);
        let stride = self.random.pick(&[1, 1, 1, 2, 2, 3]);
        let dilation = if may_dilate { self.random.pick(&[1, 1, 2]) } else { 1 };
        let slide = Slide { taps, stride, dilation, padding: self.random.below(taps / 2 + 1) };
        if slide.span() > size + 2 * slide.padding { Slide { taps: 1, padding: 0, ..slide } } else { slide }
    }
}

/// The result for a batch, as that of `x`.
fn like(x: &Value, result: Array) -> Array {
    result.reshaped(&result.shape[result.shape.len() - x.shape.len()..])
}

type Convolution = fn(&Tensor, &Tensor, Option<&Tensor>, Conv) -> Result<Tensor>;

pub fn convolution(script: &mut Script<'_>) -> Result<Value> {
    let (x, batch) = script.images(true)?;
    let is_transposed = script.random.one_in(2);
    let (&[images, channels], sizes) = batch.shape.split_first_chunk().unwrap();
    let groups = script.random.pick(&[1, 1, channels, if channels % 2 == 0 { 2 } else { 1 }]);
    let inputs = channels / groups;
    let outputs = if channels > 16 { 1 } else { script.random.pick(&[1, 1, 2, 3, 8]) };
    let slides = Vec::from_iter(sizes.iter().map(|&size| script.slide(size, true)));
    let slides = Vec::from_iter(slides.into_iter().zip(sizes).map(|(slide, size)| match is_transposed {
        true if (size - 1) * slide.stride + slide.span() <= 2 * slide.padding => Slide { padding: 0, ..slide },
        _ => slide,
    }));
    let extra =
        Vec::from_iter(slides.iter().map(|slide| if is_transposed { script.random.below(slide.stride) } else { 0 }));
    let taps = each(&slides, |slide| slide.taps);
    let sides = if is_transposed { [channels, outputs] } else { [groups * outputs, inputs] };
    // PyTorch's kernels differ in whether padding times an infinite weight is NaN.
    let weight = script.arrange(&[&sides, &taps[..]].concat(), x.dtype, None, &|script| script.number(DType::F32))?;
    let bias = script.random.one_in(2).then(|| script.fresh(&[groups * outputs], x.dtype)).transpose()?;

    let results = Vec::from_iter((0..sizes.len()).map(|axis| match (slides[axis], is_transposed) {
        (slide, true) => (sizes[axis] - 1) * slide.stride + slide.span() + extra[axis] - 2 * slide.padding,
        (slide, false) => (sizes[axis] + 2 * slide.padding - slide.span()) / slide.stride + 1,
    }));
    let cell = |index: &[usize]| {
        let mut sum = Sum::of(bias.as_ref().map(|bias| bias.at(&index[1..2])));
        let group = index[1] / outputs;
        for_each_index(&taps, |tap| {
            let pixel = |axis: usize| match (slides[axis], index[axis + 2]) {
                (slide, at) if is_transposed => {
                    (0..sizes[axis]).find(|&from| slide.pixel(from, tap[axis], results[axis]) == Some(at))
                }
                (slide, at) => slide.pixel(at, tap[axis], sizes[axis]),
            };
            let Some(pixel) = (0..sizes.len()).map(pixel).collect::<Option<Vec<_>>>() else { return };
            for channel in group * inputs..(group + 1) * inputs {
                let sides = if is_transposed { [channel, index[1] % outputs] } else { [index[1], channel % inputs] };
                sum = sum
                    .plus(batch.at(&[&[index[0], channel], &pixel[..]].concat()), weight.at(&[&sides, tap].concat()));
            }
        });
        // With a stride, the bias of a transposed convolution is added to a result that has been rounded.
        match (sum.cell(x.dtype), &bias) {
            (Cell { value, slack }, Some(_)) if is_transposed && x.dtype.size() == 2 && value.is_finite() => {
                Cell { value, slack: slack + 2.0 * about(sum.magnitude, 0.0, x.dtype).slack }
            }
            (cell, _) => cell,
        }
    };
    let expected = like(&x, Array::from_fn(&[&[images, groups * outputs], &results[..]].concat(), x.dtype, cell));
    let options =
        Conv::default().stride(each(&slides, |slide| slide.stride)).padding(each(&slides, |slide| slide.padding));
    let options = options.dilation(each(&slides, |slide| slide.dilation)).output_padding(extra).groups(groups);
    let methods: [(_, Convolution); 6] = [
        ("conv1d", Tensor::conv1d),
        ("conv2d", Tensor::conv2d),
        ("conv3d", Tensor::conv3d),
        ("conv_transpose1d", Tensor::conv_transpose1d),
        ("conv_transpose2d", Tensor::conv_transpose2d),
        ("conv_transpose3d", Tensor::conv_transpose3d),
    ];
    let (name, method) = methods[sizes.len() - 1 + 3 * usize::from(is_transposed)];
    let operands = Vec::from_iter([&x, &weight].into_iter().chain(&bias));
    script.call(name, &operands, options.clone(), expected, || {
        method(&x.tensor, &weight.tensor, bias.as_ref().map(|bias| &bias.tensor), options)
    })
}

type Pooling = fn(&Tensor, Pool) -> Result<Tensor>;

pub fn pool(script: &mut Script<'_>) -> Result<Value> {
    let (x, batch) = script.images(true)?;
    let kind = script.random.below(3);
    let sizes = &batch.shape[2..];
    let is_mean = kind == 2;
    let slides = Vec::from_iter(sizes.iter().map(|&size| script.slide(size, !is_mean)));
    let overhangs = script.random.one_in(2);
    let counts_padding = !is_mean || script.random.one_in(2);
    let positions = slides.iter().zip(sizes).map(|(slide, size)| {
        let fits = |start: usize| start + slide.span() <= size + 2 * slide.padding;
        let hangs = |start: usize| {
            overhangs && start < size + slide.padding && start + slide.span() < size + 2 * slide.padding + slide.stride
        };
        (0..)
            .step_by(slide.stride)
            .take_while(|&start| (fits(start) && (!overhangs || start < size + slide.padding)) || hangs(start))
            .count()
    });
    let shape = Vec::from_iter(batch.shape[..2].iter().copied().chain(positions));
    let cell = |index: &[usize]| {
        let mut under = Vec::new();
        let mut count = 0.0;
        for_each_index(&each(&slides, |slide| slide.taps), |tap| {
            let along = || slides.iter().zip(sizes).zip(index[2..].iter().zip(tap));
            let pixel: Option<Vec<_>> =
                along().map(|((slide, &size), (&at, &tap))| slide.pixel(at, tap, size)).collect();
            let is_padded =
                along().all(|((slide, size), (at, tap))| at * slide.stride + tap < size + 2 * slide.padding);
            count += f64::from(pixel.is_some() || (counts_padding && is_padded));
            let number =
                |pixel: &[usize]| pixel.iter().zip(sizes).fold(0, |number, (at, size)| number * size + at) as f64;
            under.extend(pixel.map(|pixel| (batch.at(&[&index[..2], &pixel].concat()), number(&pixel))));
        });
        let sum = Sum::of(under.iter().map(|pixel| pixel.0));
        let winner =
            under.into_iter().reduce(|best, next| if next.0 > best.0 || next.0.is_nan() { next } else { best });
        let (largest, place) = winner.unwrap_or((f64::NEG_INFINITY, -1.0));
        [exactly(largest), exactly(place), about(sum.floats / count, sum.error(), x.dtype)][kind]
    };
    let expected = like(&x, Array::from_fn(&shape, if kind == 1 { DType::I64 } else { x.dtype }, cell));
    let options = Pool::new(each(&slides, |slide| slide.taps)).stride(each(&slides, |slide| slide.stride));
    let options = options.padding(each(&slides, |slide| slide.padding)).dilation(each(&slides, |slide| slide.dilation));
    let options = options.ceil_mode(overhangs).count_include_pad(counts_padding);
    let methods: [(_, Pooling); 9] = [
        ("max_pool1d", Tensor::max_pool1d),
        ("max_pool2d", Tensor::max_pool2d),
        ("max_pool3d", Tensor::max_pool3d),
        ("max_pool1d_with_indices", |x, options| Ok(x.max_pool1d_with_indices(options)?.1)),
        ("max_pool2d_with_indices", |x, options| Ok(x.max_pool2d_with_indices(options)?.1)),
        ("max_pool3d_with_indices", |x, options| Ok(x.max_pool3d_with_indices(options)?.1)),
        ("avg_pool1d", Tensor::avg_pool1d),
        ("avg_pool2d", Tensor::avg_pool2d),
        ("avg_pool3d", Tensor::avg_pool3d),
    ];
    let (name, method) = methods[3 * kind + sizes.len() - 1];
    script.call(name, &[&x], options.clone(), expected, || method(&x.tensor, options))
}

pub fn adaptive_pool(script: &mut Script<'_>) -> Result<Value> {
    let (x, batch) = script.images(true)?;
    let old = &batch.shape[2..];
    let method = [Tensor::adaptive_avg_pool1d, Tensor::adaptive_avg_pool2d, Tensor::adaptive_avg_pool3d];
    let new = Vec::from_iter(old.iter().map(|_| script.random.pick(&[1, 1, 2, 3, 6])));
    let cell = |index: &[usize]| {
        let mut under = Vec::new();
        for_each_index(old, |pixel| {
            let overlaps = |axis: usize| {
                pixel[axis] * new[axis] < (index[axis + 2] + 1) * old[axis]
                    && index[axis + 2] * old[axis] < (pixel[axis] + 1) * new[axis]
            };
            under.extend((0..old.len()).all(overlaps).then(|| batch.at(&[&index[..2], pixel].concat())));
        });
        let sum = Sum::of(under.iter().copied());
        about(sum.floats / under.len() as f64, 2.0 * sum.error() / under.len() as f64, x.dtype)
    };
    let expected = like(&x, Array::from_fn(&[&batch.shape[..2], &new].concat(), x.dtype, cell));
    script.call(&format!("adaptive_avg_pool{}d", old.len()), &[&x], &new, expected, || {
        method[old.len() - 1](&x.tensor, new.clone())
    })
}
