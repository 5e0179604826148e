//! Every kernel that reads quantised weights, forced. `tests/products` holds the default ones to PyPI's gguf.

use super::super::check;
use super::super::choose::{Choice, quantized_gemv_configs};
use super::super::config::{Config, MICRO_KERNELS, TILED_HUGE, TILED_MEDIUM, TILED_SMALL};
use super::super::instructions::IntegerDot;
use super::super::variant::Variant;
use super::cards;
use crate::Quantization::{self, *};
use crate::backend::opencl::KernelStyle;
use crate::plan::Expression;
use crate::plan::gemm::Product;
use crate::quantization::{AffineFormat, WHOLE_ROW};
use crate::testing::ran_apart_or_skipped;
use crate::{Affine, Conv, DType, Device, DeviceInfo, DeviceKind, Result, Tensor, Weight};

pub(super) const WITH_FLOATS: Config = Config::GemvQuantized { is_gpu_style: true, dots: None };

pub(super) fn with_dots(dots: IntegerDot) -> Config {
    Config::GemvQuantized { is_gpu_style: true, dots: Some(dots) }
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
    let cases =
        [(with_dots(IntegerDot::Portable), [1, 3, 4352]), (TILED_SMALL, [5, 19, 256]), (Config::Direct, [5, 19, 256])];
    for (config, sizes @ [m, n, k]) in cases {
        let sample = Q5_K.sample(n * k / 256);
        let choice = choice(config, m, Q5_K, 1);
        let packed = Q5_K.pack(&sample, k).unwrap();
        let weights = Q5_K.weights(&sample);
        check::quantized::check_against(device.opencl().unwrap(), choice, None, sizes, &packed, &weights).unwrap();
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
fn a_lone_row_against_a_large_matrix_gets_the_dot_products_of_its_card() {
    let configs = |card: &DeviceInfo, sizes, format| {
        Vec::from_iter(quantized_gemv_configs(card, KernelStyle::Gpu, None, &Product::of_blocks(sizes, format)))
    };
    let offering =
        |extension: &str| DeviceInfo { extensions: vec![extension.into()], ..cards::gpu("any", "a card", 8) };
    let cards = [
        (cards::nvidia((6, 1)), Some(IntegerDot::Nvidia)),
        (cards::nvidia((6, 0)), None),
        (cards::amd("gfx1100", 48, 32), Some(IntegerDot::Amd)),
        (cards::amd("gfx1010", 20, 32), None),
        (offering("cl_arm_integer_dot_product_int8"), Some(IntegerDot::Arm)),
        (offering("cl_khr_integer_dot_product"), Some(IntegerDot::Khronos)),
    ];
    for (card, dots) in cards {
        assert_eq!(
            configs(&card, [1, 4096, 1024], Q4_K),
            Vec::from_iter(dots.map(with_dots).into_iter().chain([WITH_FLOATS]))
        );
        for (sizes, format) in [([1, 4095, 1024], Q4_K), ([2, 4096, 1024], Q4_K), ([1, 4096, 1024], IQ4_NL)] {
            assert_eq!(configs(&card, sizes, format), [WITH_FLOATS]);
        }
        assert_eq!(configs(&card, [17, 4096, 1024], Q4_K), []);
    }
}
