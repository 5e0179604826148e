//! Winograd's kernels, forced, against plain loops in f64.

use super::super::check::check;
use super::super::choose::Choice;
use super::super::config::Config;
use super::super::defaults::cpu_config;
use super::super::variant::Variant;
use super::cards::{amd, gpu, nvidia};
use super::selection::choose;
use super::{launch, open};
use crate::DType::{F16, F32};
use crate::backend::opencl::KernelStyle;
use crate::layout::Layout;
use crate::plan::gemm::{Gemm, Product, Windowed};
use crate::plan::{Window, WindowAxis};
use crate::testing::{ran_apart_or_skipped, skip};
use crate::{Device, DeviceInfo, Rng};

#[derive(Debug, Clone, Copy)]
struct Layer {
    images: usize,
    height: usize,
    width: usize,
    channels: usize,
    outputs: usize,
    padding: usize,
}

const fn layer(images: usize, [height, width]: [usize; 2], [channels, outputs]: [usize; 2], padding: usize) -> Layer {
    Layer { images, height, width, channels, outputs, padding }
}

impl Layer {
    fn positions(self, size: usize) -> usize {
        size + 2 * self.padding - 2
    }

    fn product(self) -> Product {
        let Layer { images, height, width, channels, outputs, padding } = self;
        let axis = |size: usize, stride: usize| WindowAxis {
            size,
            stride: stride as isize,
            positions: self.positions(size),
            taps: 3,
            step: 1,
            dilation: 1,
            start: -(padding as isize),
        };
        let axes = [axis(height, width * channels), axis(width, channels)].into_iter().collect();
        let window = Window { images, image_stride: (height * width * channels) as isize, axes, channels };
        let a = Layout::contiguous(&[window.positions(), window.length()]);
        let b = Layout::contiguous(&[outputs, window.length()]).transpose(0, 1);
        let windowed = Windowed { window, sums_positions: false, is_depthwise: false };
        Product { windowed: Some(Box::new(windowed)), ..Product::new(&a, &b, None) }
    }

    /// A result, and the magnitude that `docs/gemm.md` bounds its error by.
    fn result(self, pixels: &[f32], weights: &[f32], index: usize) -> [f64; 2] {
        let Layer { height, width, channels, outputs, padding, .. } = self;
        let position = index / outputs;
        let line = position / self.positions(width);
        let mut sum = 0.0;
        let mut magnitude = 0.0;
        for channel in 0..channels {
            let mut sizes = [0.0; 2];
            for tap in 0..9 {
                let y = (line % self.positions(height) + tap / 3).wrapping_sub(padding);
                let x = (position % self.positions(width) + tap % 3).wrapping_sub(padding);
                let place = || ((line / self.positions(height) * height + y) * width + x) * channels + channel;
                let pixel = if y < height && x < width { f64::from(pixels[place()]) } else { 0.0 };
                let weight = f64::from(weights[(index % outputs * 9 + tap) * channels + channel]);
                sum += pixel * weight;
                sizes = [sizes[0] + pixel.abs(), sizes[1] + weight.abs()];
            }
            magnitude += sizes[0] * sizes[1];
        }
        [sum, magnitude]
    }
}

fn choice(device: &Device, style: KernelStyle, product: &Product) -> Choice {
    let config = match cpu_config(device.info()) {
        Config::Panels { rows, vectors, vector_bytes } if style == KernelStyle::Cpu => {
            Config::WinogradCpu { rows, vectors, vector_bytes }
        }
        _ => Config::WinogradGpu,
    };
    Choice::unsplit(Variant::new(config, [F32; 2], product))
}

/// `spoil` may change the pixels and the weights, which are normal numbers.
fn compare(device: &Device, style: KernelStyle, layer: Layer, spoil: fn(&mut [f32], &mut [f32])) {
    let Layer { images, height, width, channels, outputs, .. } = layer;
    let mut rng = Rng::new(1);
    let mut normal = |count: usize| rng.normal([count], F32, &Device::cpu()).unwrap().to_vec::<f32>().unwrap();
    let mut pixels = normal(images * height * width * channels);
    let mut weights = normal(outputs * 9 * channels);
    spoil(&mut pixels, &mut weights);

    let product = layer.product();
    let backend = device.backend();
    let upload = |values: &[f32]| backend.upload(bytemuck::cast_slice(values)).unwrap();
    // The last is a guard.
    let mut results = vec![-7.0f32; product.results() + 1];
    let gemm = Gemm {
        dtype: F32,
        product,
        a: &upload(&pixels),
        b: &upload(&weights),
        addend: None,
        out: &upload(&results),
        alpha: 1.into(),
        beta: 0.into(),
        b_dtype: F32,
        epilogue: None,
        second_output: None,
    };
    launch::run(device.opencl().unwrap(), &gemm, choice(device, style, &gemm.product)).unwrap();
    backend.download(gemm.out, 0, bytemuck::cast_slice_mut(&mut results)).unwrap();
    assert_eq!(results.pop(), Some(-7.0));
    for (index, got) in results.into_iter().map(f64::from).enumerate() {
        let [sum, magnitude] = layer.result(&pixels, &weights, index);
        let bound = (channels + 12) as f64 * magnitude / f64::from(1 << 22);
        let is_right =
            if sum.is_finite() { (got - sum).abs() <= bound } else { got == sum || (got.is_nan() && sum.is_nan()) };
        assert!(is_right, "{style:?}, {layer:?}: result {index} is {got}, not {sum}");
    }
}

fn with_special_values(pixels: &mut [f32], weights: &mut [f32]) {
    let count = pixels.len();
    pixels[count / 7] = f32::INFINITY;
    pixels[count / 2] = f32::NAN;
    pixels[count - 1] = f32::NEG_INFINITY;
    weights[weights.len() / 2] = f32::INFINITY;
}

/// Sums of two pixels overflow, and no product does.
fn near_overflow(pixels: &mut [f32], weights: &mut [f32]) {
    pixels.iter_mut().for_each(|pixel| *pixel = 2e38f32.copysign(*pixel));
    weights.iter_mut().for_each(|weight| *weight *= 1e-6);
}

#[test]
fn both_kernels_keep_the_error_bound_and_the_plain_methods_special_values() {
    if ran_apart_or_skipped() {
        return;
    }
    for style in [KernelStyle::Gpu, KernelStyle::Cpu] {
        let Some(device) = open(style) else { return };
        let any = choice(&device, style, &layer(1, [3, 3], [16, 16], 0).product());
        if !any.variant.config.suits(device.info(), F32)
            || (style == KernelStyle::Cpu && device.info().local_memory < 256 << 10)
        {
            skip(&format!("{device} has too little local memory for Winograd's {style:?} kernel"));
            continue;
        }
        // Around the edges of the patches, their tiles, the outputs and the stretches of channels.
        let layers = [
            layer(1, [3, 3], [16, 1], 0),
            layer(1, [1, 1], [16, 17], 1),
            layer(2, [8, 8], [64, 32], 1),
            layer(3, [5, 23], [80, 33], 0),
            layer(1, [7, 4], [144, 131], 2),
            layer(1, [2, 62], [32, 31], 1),
            layer(1, [2, 3], [16, 4], 5),
        ];
        layers.into_iter().for_each(|layer| compare(&device, style, layer, |_, _| ()));
        compare(&device, style, layer(2, [6, 7], [80, 21], 1), with_special_values);
        compare(&device, style, layer(1, [4, 5], [16, 5], 1), near_overflow);
        check(device.opencl().unwrap(), any, None).unwrap();
    }
}

pub(super) fn small_one(style: KernelStyle) {
    let roomy = |info: &mut DeviceInfo| info.local_memory = info.local_memory.max(256 << 10);
    let device = Device::for_tests_with(style, roomy).unwrap();
    compare(&device, style, layer(1, [3, 3], [16, 5], 1), |pixels, _| pixels[0] = f32::INFINITY);
}

#[test]
fn a_gpu_takes_it_for_wide_f32_layers_that_fill_the_card() {
    let takes =
        |card: DeviceInfo, dtype, layer: Layer| choose(&card, dtype, &layer.product()).variant.config.is_winograd();
    let wide = layer(32, [56, 56], [64, 64], 1);
    assert!(takes(nvidia((9, 0)), F32, wide) && takes(amd("gfx1100", 48, 32), F32, wide));
    assert!(!takes(nvidia((9, 0)), F16, wide) && !takes(gpu("ARM", "Mali-G610", 4), F32, wide));
    for other in [Layer { channels: 60, ..wide }, Layer { outputs: 16, ..wide }, layer(1, [7, 7], [512, 512], 1)] {
        assert!(!takes(nvidia((9, 0)), F32, other), "{other:?}");
    }
}
