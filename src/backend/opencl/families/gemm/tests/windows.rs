//! Every kernel that reads a window, forced, against a convolution that is composed of padding, views and products.

use super::super::check::check;
use super::super::choose::Choice;
use super::super::config::*;
use super::super::defaults::Rated;
use super::super::instructions::MatrixUnit;
use super::super::variant::Variant;
use super::super::{Knowledge, has_inexact_sums};
use super::cards::window_variant;
use super::matrix_units::{UNITS, with_units_for};
use super::{launching, open, whole};
use crate::DType::{self, BF16, F16, F32, F64};
use crate::backend::opencl::KernelStyle;
use crate::sync::lock;
use crate::testing::ran_apart_or_skipped;
use crate::{Conv, Device, Edge, INFER, Result, Tensor, s, value_and_grad};

/// Images `[count, channels, height, width]`, the outputs, the groups, and the kernel's width. It is 2 high.
type Sizes = ([usize; 4], usize, usize, usize);

const OPTIONS: ([usize; 2], [usize; 2], [usize; 2]) = ([2, 1], [1, 2], [2, 1]);

fn composed(x: &Tensor, weight: &Tensor, groups: usize) -> Result<Tensor> {
    let (stride, padding, dilation) = OPTIONS;
    let [outputs, inputs, height, width] = weight.dims()?;
    let padded = x.pad_with(&padding.map(|amount| [amount as isize; 2]), Edge::Constant(0.into()))?;
    let windows = padded.unfold(2, (height - 1) * dilation[0] + 1, stride[0])?.unfold(
        3,
        (width - 1) * dilation[1] + 1,
        stride[1],
    )?;
    let windows = windows.slice(s![.., .., .., .., ..;dilation[0], ..;dilation[1]])?.permute([0, 1, 4, 5, 2, 3])?;
    let [count, _, _, _, rows, columns] = windows.dims()?;
    let lines = windows.reshape([count, groups, inputs * height * width, rows * columns])?;
    weight.reshape([groups, outputs / groups, INFER])?.matmul(&lines)?.reshape([count, outputs, rows, columns])
}

/// Compares a convolution, and the gradient of its weight. All sums are whole, and exact but on matrix units.
fn compare(device: &Device, name: &str, dtype: DType, (shape, outputs, groups, width): Sizes, is_fused: bool) {
    let x = whole(&shape, 1);
    let weight = whole(&[outputs, shape[1] / groups, 2, width], 2);
    let bias = whole(&[outputs], 3);
    let plain = composed(&x, &weight, groups).unwrap();
    let given = whole(plain.shape(), 4);
    let rounded = |exact: Tensor| exact.to_dtype(dtype).unwrap();
    let of_weight = value_and_grad(&weight, |weight| (composed(&x, weight, groups)? * &given).sum(..)).unwrap().1;
    let plain = rounded(plain + bias.reshape([outputs, 1, 1]).unwrap());
    let expected = [if is_fused { (plain + rounded(given.clone())).relu() } else { plain }, rounded(of_weight)];

    // Made on the host with their channels last, so that nothing else is built.
    let upload = |host: &Tensor| {
        host.permute([0, 2, 3, 1])?.to_dtype(dtype)?.contiguous().to_device(device)?.permute([0, 3, 1, 2])
    };
    let [x, mut weight, given] = [&x, &weight, &given].map(|host| upload(host).unwrap());
    let bias = rounded(bias).to_device(device).unwrap();
    let options = Conv::default().groups(groups);
    let options = options.stride(OPTIONS.0).padding(OPTIONS.1).dilation(OPTIONS.2);
    let result = launching(device, &["conv", name], || {
        let result = x.conv2d(&weight, Some(&bias), options.clone())?;
        let result = if is_fused { (result + &given).relu() } else { result };
        result.eval().map(|()| result)
    });
    let of_weight = launching(device, &["conv weights", name], || {
        let tape = crate::primitives::Tape::watching(&mut [&mut weight]);
        Ok(tape.backward(x.conv2d(&weight, None, options)?.track(), given)?.remove(0).unwrap())
    });
    let slack = if name != "depthwise" && has_inexact_sums(device.opencl().unwrap(), dtype) { 0.01 } else { 0.0 };
    for (what, got, expected) in [("result", result, &expected[0]), ("gradient", of_weight, &expected[1])] {
        let values = |x: &Tensor| x.permute([0, 2, 3, 1])?.to_device(&Device::cpu())?.to_dtype(F64)?.to_vec::<f64>();
        let pairs = values(&got).unwrap().into_iter().zip(values(expected).unwrap());
        let wrong = pairs.map(|(got, exact)| (got - exact).abs() <= slack).position(|is_right| !is_right);
        assert_eq!(wrong, None, "{name}, {dtype}, {shape:?} to {outputs} in {groups} groups, {width} wide: the {what}");
    }
}

/// Sizes on both sides of a tile's edges in m, n and k, in whole pieces of `piece` channels.
fn around_the_edges(device: &Device, config: Config, dtype: DType, piece: usize, is_fused: bool) {
    lock(&device.opencl().unwrap().notes::<Knowledge>().rates).insert(dtype, [Rated { config, rate: 1.0 }].into());
    let Tile { m, n, k } = config.tile().unwrap_or(tile(24, 32, 64));
    let channels = |count: usize| if piece == 1 { count | 1 } else { count.next_multiple_of(piece) };
    let sizes = [
        ([1, channels(1), 1, m - 3], n - piece, 1, 3),
        ([1, channels(k / 2), 1, m - 3], n, 1, 2),
        ([3, channels(k + 1), 4, m / 4], n + piece, 1, 3),
        ([2, 2 * channels(3), 2, 5], 2 * piece.max(3), 2, 1),
    ];
    sizes.into_iter().for_each(|sizes| compare(device, &config.to_string(), dtype, sizes, is_fused));
}

fn depthwise(device: &Device, dtype: DType, channels: &[usize], is_fused: bool) {
    for &channels in channels {
        compare(device, "depthwise", dtype, ([2, channels, 5, 7], channels, channels, 3), is_fused);
    }
}

const PANELS: Config = Config::Panels { rows: 6, vectors: 2, vector_bytes: 16 };

#[test]
fn the_kernels_of_each_style_convolve() {
    let (Some(gpu), Some(cpu)) = (open(KernelStyle::Gpu), open(KernelStyle::Cpu)) else { return };
    if ran_apart_or_skipped() {
        return;
    }
    around_the_edges(&gpu, TILED_SMALL, F32, 4, false);
    depthwise(&gpu, F32, &[8, 132], false);
    [1, 4].into_iter().for_each(|piece| around_the_edges(&cpu, PANELS, F32, piece, true));
    depthwise(&cpu, F32, &[5, 45, 300], false);
    // Lines of several groups of positions, and filters of more taps than the kernel takes at a time.
    for (width, taps) in [(8, 3), (9, 3), (21, 5), (83, 70)] {
        compare(&cpu, "depthwise", F32, ([2, 37, 3, width], 37, 37, taps), true);
    }
}

#[test]
#[ignore = "takes minutes; .ci/matrix-units runs it"]
fn every_configuration_convolves() {
    let mut jobs = vec![(TILED_HUGE, F32, 4), (TILED_LARGE, F16, 1), (TILED_TALL, F32, 4), (TILED_MEDIUM, F64, 1)];
    jobs.extend([(PACKED_LARGE, F32, 4), (PACKED_SMALL, F16, 1), (MatrixUnit::Dot2.large_config(), F16, 8)]);
    jobs.extend([(Config::Direct, F32, 4), (Config::Direct, BF16, 1)]);
    jobs.extend(
        MICRO_KERNELS[..2].iter().map(|&(rows, vectors)| (Config::Panels { rows, vectors, vector_bytes: 64 }, BF16, 1)),
    );
    jobs.extend([(MMA_LARGE, F16, 8), (MMA_SMALL, BF16, 8), (MMA_F64_LARGE, F64, 2), (MMA_F64_SMALL, F64, 2)]);
    jobs.extend([(WGMMA_LARGE, BF16, 8), (WGMMA_SMALL, F16, 8)]);
    jobs.extend(UNITS.into_iter().flat_map(MatrixUnit::configs).map(|config| (config, F16, 8)));
    crate::testing::child::in_shares(2, |share| {
        for &(config, dtype, piece) in jobs.iter().skip(share).step_by(2) {
            let style = if config.group_size() == Some(1) { KernelStyle::Cpu } else { KernelStyle::Gpu };
            let device = if config.uses_matrix_units() { with_units_for(config, dtype) } else { open(style) };
            // On a GPU, halves get whole pieces of channels unless they are grouped.
            device
                .iter()
                .filter(|device| device.supports(dtype))
                .for_each(|device| around_the_edges(device, config, dtype, piece, false));
        }
        let device = open([KernelStyle::Gpu, KernelStyle::Cpu][share]).unwrap();
        depthwise(&device, F16, &[7], true);
        // The check that a GPU makes on first use. Three channels of four taps have wide loads of the weights alone.
        let mixed = Variant { pieces: [1, 4], ..window_variant(TILED_SMALL, F32, 1 + share, 7, false) };
        check(device.opencl().unwrap(), Choice { variant: mixed, transposed: false, splits: 2 }, None).unwrap();
        for config in [
            [TILED_SMALL, PACKED_LARGE, Config::Depthwise { vector_bytes: None }],
            [Config::Direct, PACKED_SMALL, PANELS],
        ][share]
        {
            for sums_positions in [false, true] {
                let variant = window_variant(config, F32, [3, 1][share], [8, 7][share], sums_positions);
                check(device.opencl().unwrap(), Choice { variant, transposed: false, splits: 2 - share }, None)
                    .unwrap();
            }
        }
    });
}

/// One small convolution for each path of each portable kernel, for Oclgrind.
pub(super) fn small_ones(style: KernelStyle) {
    let device = Device::for_tests(style).unwrap();
    for &config in if style == KernelStyle::Gpu { &[TILED_SMALL, PACKED_SMALL, Config::Direct][..] } else { &[PANELS] }
    {
        lock(&device.opencl().unwrap().notes::<Knowledge>().rates).insert(F32, [Rated { config, rate: 1.0 }].into());
        for channels in [3, 4] {
            compare(&device, &config.to_string(), F32, ([2, channels, 2, 3], 4 + channels, 1, 3), channels == 3);
        }
    }
    depthwise(&device, F32, &[5, 20], false);
}
