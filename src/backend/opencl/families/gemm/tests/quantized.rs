//! Every kernel that reads quantised weights, forced. `tests/products` holds the default ones to PyPI's gguf.

use super::super::check;
use super::super::choose::Choice;
use super::super::config::*;
use super::super::instructions::{IntegerDot, MatrixUnit};
use super::super::variant::Variant;
use super::cards;
use super::matrix_units::with_units_for;
use super::selection::choose;
use crate::Quantization::{self, *};
use crate::backend::opencl::KernelStyle;
use crate::plan::Expression;
use crate::plan::gemm::Product;
use crate::quantization::{AffineFormat, Format, Sample, WHOLE_ROW};
use crate::testing::ran_apart_or_skipped;
use crate::{Affine, Conv, DType, Device, DeviceInfo, DeviceKind, Result, Tensor, Weight};

pub(super) const WITH_FLOATS: Config = Config::GemvQuantized { is_gpu_style: true };

pub(super) fn with_dots(dots: IntegerDot) -> Config {
    Config::GemvDots { dots }
}

pub(super) fn variant(config: Config, rows: usize, format: Quantization) -> Variant {
    Variant::new(config, [DType::F32, DType::U32], &Product::of_blocks([rows, 512, 512], format))
}

fn choice(config: Config, rows: usize, format: Quantization, splits: usize) -> Choice {
    Choice { variant: variant(config, rows, format), transposed: false, splits }
}

/// For a simulator, the kernels that the self-test does not pick.
pub(super) fn small_ones() {
    let device = Device::for_tests(KernelStyle::Gpu).unwrap();
    check_sizes(&device, with_dots(IntegerDot::Portable), DType::F32, Q5_K, &[[1, 3, 8448], [2, 4, 256]]);
    for config in [TILED_SMALL, Config::Direct, PACKED_SMALL, IntegerDot::Portable.small_config()] {
        check_sizes(&device, config, DType::F32, Q5_K, &[[5, 19, 256]]);
    }
}

/// The formats have every width of code and every kind of scale between them.
#[test]
fn integer_dot_products_round_to_the_nearest_step() {
    if ran_apart_or_skipped() {
        return;
    }
    let Some(device) = Device::for_tests_with(KernelStyle::Gpu, |_| ()) else { return };
    let runtime = device.opencl().unwrap();
    let config = with_dots(IntegerDot::of(device.info()).unwrap_or(IntegerDot::Portable));
    for format in [Q2_K, Q3_K, Q4_K, Q5_0, Q6_K, Q8_0] {
        check::check(runtime, choice(config, 1, format, 1), None).unwrap_or_else(|error| panic!("{format}: {error}"));
    }
}

#[test]
fn every_loader_reads_blocks() {
    if ran_apart_or_skipped() {
        return;
    }
    let Some(device) = Device::for_tests_with(KernelStyle::Gpu, |_| ()) else { return };
    let (rows, vectors) = MICRO_KERNELS[2];
    let panels = Config::Panels { rows, vectors, vector_bytes: 16 };
    let cases = [
        (TILED_HUGE, Q4_K, 1),
        (TILED_MEDIUM, Q6_K, 2),
        (TILED_SMALL, Q5_0, 2),
        (Config::Direct, Q3_K, 2),
        (Config::Direct, MXFP4, 1),
        (Config::Direct, Q8_0, 1),
        (Config::Direct, Q5_1, 1),
        (Config::Direct, IQ4_XS, 1),
        (panels, Q2_K, 2),
    ];
    for (config, format, splits) in cases.into_iter().filter(|case| case.0.suits(device.info(), DType::F32)) {
        let outcome = check::check(device.opencl().unwrap(), choice(config, 99, format, splits), None);
        outcome.unwrap_or_else(|error| panic!("{config} with {format}: {error}"));
    }
}

#[test]
fn every_kernel_reads_affine_weights() {
    if ran_apart_or_skipped() {
        return;
    }
    let Some(device) = Device::for_tests_with(KernelStyle::Gpu, |_| ()) else { return };
    let (rows, vectors) = MICRO_KERNELS[2];
    let panels = |vector_bytes| Config::Panels { rows, vectors, vector_bytes };
    let per_row = AffineFormat { bits: 8, block: WHOLE_ROW, float: DType::F32 };
    let blockwise = AffineFormat { bits: 4, block: 48, float: DType::F16 };
    // Each is a kernel, its rows, a format, and whether a is i16.
    let cases = [
        (TILED_SMALL, 99, per_row, true),
        (TILED_SMALL, 99, blockwise, false),
        (Config::Direct, 99, blockwise, true),
        (WITH_FLOATS, 4, per_row, true),
        (WITH_FLOATS, 1, blockwise, false),
        (panels(32), 99, AffineFormat { bits: 2, ..per_row }, true),
        (panels(16), 99, per_row, true),
    ];
    for (config, rows, format, has_integer_a) in
        cases.into_iter().filter(|case| case.0.suits(device.info(), DType::F32))
    {
        let product = Product { has_integer_a, ..Product::of_blocks([rows, 512, 512], format) };
        let variant = Variant::new(config, [DType::F32, DType::U32], &product);
        let choice = Choice { variant, transposed: false, splits: if rows > 4 { 2 } else { 1 } };
        let outcome = check::check(device.opencl().unwrap(), choice, None);
        outcome.unwrap_or_else(|error| panic!("{config} with {format}: {error}"));
    }
}

#[test]
fn affine_weights_and_integer_convolutions_pass_their_checks_on_first_use() -> Result<()> {
    if ran_apart_or_skipped() {
        return Ok(());
    }
    let Some(device) = Device::for_tests_with(KernelStyle::Gpu, |info| info.kind = DeviceKind::Gpu) else {
        return Ok(());
    };
    let full = |shape: &[usize], value: i32, dtype| Tensor::full(shape, value, dtype, &device);
    let levels = full(&[2, 40], -3, DType::I8)?;
    let weight = Weight::from_levels(&levels, &full(&[], 2, DType::F32)?, None, Affine::new(4).block_len(16), &device)?;
    assert_eq!(weight.to_tensor(DType::F32)?.to_vec::<f32>()?, [-6.0; 80]);
    let image = full(&[4, 4, 4], -5, DType::I32)?;
    let sums = image.conv2d(&full(&[2, 4, 3, 3], 7, DType::I32)?, None, Conv::default())?;
    assert_eq!(sums.to_vec::<i32>()?, [-1260; 8]);
    Ok(())
}

#[test]
fn one_wrong_bit_fails_the_check() {
    let Some(device) = Device::for_tests_with(KernelStyle::Gpu, |info| info.kind = DeviceKind::Gpu) else { return };
    let runtime = device.opencl().unwrap();
    let sample = Q4_K.sample(21 * 3);
    let mut packed = Q4_K.pack(&sample, 768).unwrap();
    packed[0] ^= 8;
    for (config, rows) in [(WITH_FLOATS, 4), (with_dots(IntegerDot::Portable), 1)] {
        let choice = choice(config, rows, Q4_K, 1);
        check::once(runtime, choice, None).unwrap();
        assert!(runtime.checked().contains(&(choice.variant, false, None::<Expression>)));
        let outcome =
            check::quantized::check_against(runtime, choice, None, [rows, 21, 768], &packed, &Q4_K.weights(&sample));
        assert!(outcome.unwrap_err().to_string().contains("results of its check wrong"));
    }
}

#[test]
fn large_weights_get_the_matrix_units_or_the_dot_products_of_their_card() {
    use DType::{F16, F32};
    let config = |card: &DeviceInfo, dtype, sizes, format| {
        choose(card, dtype, &Product::of_blocks(sizes, format)).variant.config
    };
    let offering = |vendor: &str, extension: &str| DeviceInfo {
        extensions: vec![extension.into()],
        ..cards::gpu(vendor, "a card", 8)
    };
    // Each with its dot products, and what many rows of f16 get if not those.
    let cards = [
        (cards::nvidia((6, 1)), Some(IntegerDot::Nvidia), None),
        (cards::nvidia((6, 0)), None, Some(TILED_HUGE)),
        (cards::nvidia((8, 9)), Some(IntegerDot::Nvidia), Some(MMA_LARGE)),
        (cards::amd("gfx1100", 48, 32), Some(IntegerDot::Amd), Some(MatrixUnit::Rdna3.large_config())),
        (cards::amd("gfx1030", 40, 32), Some(IntegerDot::Amd), None),
        (cards::amd("gfx1010", 20, 32), None, Some(TILED_LARGE)),
        (offering("Mali", "cl_arm_integer_dot_product_int8"), Some(IntegerDot::Arm), None),
        (offering("any", "cl_khr_integer_dot_product"), Some(IntegerDot::Khronos), None),
    ];
    for (card, dots, for_halves) in cards {
        for rows in [1, 16] {
            assert_eq!(config(&card, F32, [rows, 4096, 1024], Q4_K), dots.map_or(WITH_FLOATS, with_dots));
        }
        assert_eq!(config(&card, F32, [17, 4096, 1024], Q4_K).has_integer_dots(), dots.is_some());
        let got = config(&card, F16, [4096; 3], Q4_K);
        assert_eq!(Some(got).filter(|config| !config.has_integer_dots()), for_halves);
        for rows in [1, 512] {
            assert!(!config(&card, F32, [rows, 4095, 1024], Q4_K).has_integer_dots());
            assert!(!config(&card, F32, [rows, 4096, 1024], IQ4_NL).has_integer_dots());
        }
    }
}

/// Checks a configuration at these sizes, each of which gets the variant that suits it.
fn check_sizes(device: &Device, config: Config, dtype: DType, format: impl Into<Format>, sizes: &[[usize; 3]]) {
    let format = format.into();
    for (number, &sizes @ [_, n, k]) in sizes.iter().enumerate() {
        let variant = Variant::new(config, [dtype, DType::U32], &Product::of_blocks(sizes, format));
        let choice =
            Choice { variant, transposed: false, splits: if config.tile().is_some() { 1 + number % 2 } else { 1 } };
        let Sample { packed, weights } = format.sample([n, k]).unwrap();
        check::quantized::check_against(device.opencl().unwrap(), choice, None, sizes, &packed, &weights)
            .unwrap_or_else(|error| panic!("{config}, {dtype} with {format} at {sizes:?}: {error}"));
    }
}

/// Around the edges of a tile, with columns in multiples of `step`. Where a format allows, k ends inside a tile.
fn edges(config: Config, format: impl Into<Format>, step: usize) -> [[usize; 3]; 3] {
    let Tile { m, n, .. } = config.tile().unwrap();
    let block = Some(format.into().packing().block).filter(|&block| block == 256).unwrap_or(32);
    [[m, n - step, block], [m + 1, n + step, 3 * block], [m - 1, step, 5 * block]]
}

#[test]
fn integer_dot_products_and_register_tiles_are_right_at_their_edges() {
    use DType::{BF16, F16, F32};
    if ran_apart_or_skipped() {
        return;
    }
    let Some(device) = Device::for_tests_with(KernelStyle::Gpu, |_| ()) else { return };
    let dots = IntegerDot::of(device.info()).unwrap_or(IntegerDot::Portable);
    let cases = [
        (dots.large_config(), F16, Q4_K, 4),
        (dots.large_config(), F32, Q5_0, 1),
        (dots.small_config(), BF16, Q6_K, 2),
        (dots.small_config(), F32, Q8_0, 1),
        (PACKED_LARGE, F16, Q4_K, 4),
        (PACKED_LARGE, F32, Q3_K, 1),
        (PACKED_SMALL, F32, IQ4_NL, 1),
    ];
    for (config, dtype, format, step) in cases.into_iter().filter(|case| case.0.suits(device.info(), case.1)) {
        check_sizes(&device, config, dtype, format, &edges(config, format, step));
    }
    // The GEMV's work tiles are widest where there are many columns for each core.
    let wide = 4 * 128 * device.info().cores();
    check_sizes(
        &device,
        with_dots(dots),
        F16,
        Q4_0,
        &[[1, 4, 32], [1, 20, 8224], [1, wide / 4 + 4, 96], [1, wide + 4, 64]],
    );
    check_sizes(&device, with_dots(dots), F32, Q2_K, &[[2, 1, 256], [7, 35, 2304]]);
    check_sizes(&device, WITH_FLOATS, BF16, IQ4_XS, &[[3, 19, 256]]);
}

/// The formats have every width of code and every kind of scale between them.
#[test]
#[ignore = "takes minutes; .ci/matrix-units runs it"]
fn matrix_units_read_quantised_weights() {
    use DType::{BF16, F16};
    let blockwise = AffineFormat { bits: 4, block: 48, float: DType::F32 };
    let cases: [(_, _, Format); 10] = [
        (MMA_LARGE, F16, Q5_0.into()),
        (MMA_SMALL, BF16, Q2_K.into()),
        (WGMMA_LARGE, F16, Q8_0.into()),
        (WGMMA_SMALL, BF16, Q5_1.into()),
        (MatrixUnit::Rdna3.large_config(), F16, Q4_K.into()),
        (MatrixUnit::Rdna4.small_config(), BF16, Q3_K.into()),
        (MatrixUnit::Cdna.small_config(), F16, IQ4_NL.into()),
        (MatrixUnit::Xmx { lanes: 8 }.large_config(), F16, Q6_K.into()),
        (MatrixUnit::Xmx { lanes: 16 }.small_config(), BF16, blockwise.into()),
        (MatrixUnit::Dot2.small_config(), F16, MXFP4.into()),
    ];
    crate::testing::child::in_shares(2, |share| {
        for &(config, dtype, format) in cases.iter().skip(share).step_by(2) {
            let Some(device) = with_units_for(config, dtype) else { continue };
            check_sizes(&device, config, dtype, format, &edges(config, format, 1));
        }
    });
}
