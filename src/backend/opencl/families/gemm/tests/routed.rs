//! Every kind of kernel as a grouped GEMM, forced. `tests/products` holds plain Rust, their witness, to plain loops.

use super::super::check::check;
use super::super::choose::Choice;
use super::super::config::*;
use super::super::instructions::{IntegerDot, MatrixUnit};
use super::super::variant::Variant;
use super::matrix_units::{UNITS, with_units_for};
use super::quantized::{WITH_FLOATS, with_dots};
use super::{cards, open};
use crate::DType::{self, BF16, F16, F32, U32};
use crate::Quantization::{self, Q4_K, Q6_K};
use crate::backend::opencl::KernelStyle;
use crate::plan::gemm::Product;
use crate::testing::ran_apart_or_skipped;
use crate::{Device, Result};

/// For so many rows of each expert.
pub(super) fn variant(config: Config, dtype: DType, rows: usize, format: Option<Quantization>) -> Variant {
    let sizes = [rows, 512, 512];
    let unrouted = match format {
        Some(format) => Variant::new(config, [dtype, U32], &Product::of_blocks(sizes, format)),
        None => cards::variant(config, [dtype; 2], sizes, [false, true]),
    };
    Variant { is_routed: true, ..unrouted }
}

fn force(device: &Device, config: Config, dtype: DType, rows: usize, format: Option<Quantization>) {
    if config.suits(device.info(), dtype) {
        let choice = Choice { variant: variant(config, dtype, rows, format), transposed: false, splits: 1 };
        let outcome: Result<()> = check(device.opencl().unwrap(), choice, None);
        outcome.unwrap_or_else(|error| panic!("{config} in {dtype}, {format:?}: {error}"));
    }
}

/// For a simulator.
pub(super) fn small_ones() {
    let device = Device::for_tests(KernelStyle::Gpu).unwrap();
    force(&device, Config::GemvGpu, F32, 1, None);
    force(&device, with_dots(IntegerDot::Portable), F32, 1, Some(Q4_K));
}

#[test]
fn the_kernels_of_a_decoding_step_take_routes() {
    let Some(device) = open(KernelStyle::Gpu) else { return };
    if ran_apart_or_skipped() {
        return;
    }
    force(&device, Config::GemvGpu, F16, 1, None);
    force(&device, WITH_FLOATS, F32, 4, Some(Q6_K));
    force(&device, with_dots(IntegerDot::of(device.info()).unwrap_or(IntegerDot::Portable)), F32, 1, Some(Q4_K));
}

#[test]
#[ignore = "takes minutes; .ci/matrix-units runs it"]
fn every_tiled_kernel_takes_routes() {
    crate::testing::child::in_shares(2, |share| {
        let device = open(KernelStyle::Gpu).unwrap();
        let format = [None, Some(Q4_K)][share];
        let tiled_dots = format.map(|_| IntegerDot::Portable.small_config());
        for config in [TILED_LARGE, TILED_SMALL, Config::Direct].into_iter().chain(tiled_dots) {
            force(&device, config, F32, 99, format);
        }
        let waves = [UNITS[share], UNITS[3 + share]].map(MatrixUnit::small_config);
        for config in waves.into_iter().chain([[WGMMA_SMALL, MMA_SMALL][share]]) {
            force(&with_units_for(config, BF16).unwrap(), config, BF16, 99, format);
        }
    });
}
