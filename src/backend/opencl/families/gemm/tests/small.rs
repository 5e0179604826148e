//! One small product for each path of each portable kernel, for a simulator that logs races and bad reads.

use super::super::config::*;
use super::cases::{Case, Lay::*};
use crate::backend::opencl::KernelStyle;
use crate::{DType, Device};

fn force_each(general: &[Config], gemv: Config) {
    let device = Device::for_tests(KernelStyle::Gpu).unwrap();
    let force = |config, splits, case| super::force(&device, config, splits, &case);
    let case = |sizes, lays| Case::new(DType::F32, sizes, lays);
    for &config in general {
        force(config, 1, case([36, 44, 20], [Rows, Rows]).adding(Rows));
        force(config, 1, case([8, 4, 4], [Columns, Columns]));
        force(config, 2, case([7, 9, 19], [OddColumns, Reversed]).adding(OddRows));
    }
    // Narrow weights and an expression, whose last piece is cut short.
    let narrow = |m| case([m, 13, 24], [Rows, Columns]).with_b(DType::BF16).adding(Repeated);
    super::epilogues::force_fused(&device, general[general.len().saturating_sub(2)], false, 1, &narrow(7));
    super::epilogues::force_fused(&device, gemv, false, 2, &narrow(1));
    for lays in [[Rows, Rows], [Rows, Columns], [OddRows, OddRows], [OddColumns, OddColumns]] {
        force(gemv, 1, case([1, 20, 37], lays).adding(Rows));
        force(gemv, 2, case([9, 12, 35], lays).batched(&[2]));
    }
}

pub(crate) fn run(style: KernelStyle) {
    match style {
        KernelStyle::Gpu => {
            force_each(
                &[TILED_HUGE, TILED_LARGE, TILED_TALL, TILED_MEDIUM, TILED_SMALL, Config::Direct],
                Config::GemvGpu,
            );
            super::packed::small_ones();
            super::quantized::small_ones();
            super::routed::small_ones();
        }
        KernelStyle::Cpu => {
            force_each(
                &[Config::Panels { rows: 6, vectors: 2, vector_bytes: 16 }],
                Config::GemvCpu { vector_bytes: 16 },
            );
        }
    }
    super::windows::small_ones(style);
    super::winograd::small_one(style);
}
