//! One small product for each path of each portable kernel, for a simulator that logs races and bad reads.
//! `.ci/drivers` runs these on Oclgrind.

use super::super::method::*;
use super::cases::{Case, Lay::*};
use crate::backend::opencl::KernelStyle;
use crate::{DType, Device};

fn run(general: &[Method], for_few_rows: Method) {
    let device = Device::for_tests(KernelStyle::Gpu).unwrap();
    let force = |method, splits, case| super::force(&device, method, splits, &case);
    let case = |sizes, lays| Case::new(DType::F32, sizes, lays);
    for &method in general {
        force(method, 1, case([36, 44, 20], [Rows, Rows]).adding(Rows));
        force(method, 1, case([8, 4, 4], [Columns, Columns]));
        force(method, 2, case([7, 9, 19], [OddColumns, Reversed]).adding(OddRows));
    }
    // Narrow weights and an expression, whose last piece is cut short.
    let narrow = |m| case([m, 13, 24], [Rows, Columns]).with_b(DType::BF16).adding(Repeated);
    super::epilogues::force_fused(&device, general[general.len().saturating_sub(2)], false, 1, &narrow(7));
    super::epilogues::force_fused(&device, for_few_rows, false, 2, &narrow(1));
    for lays in [[Rows, Rows], [Rows, Columns], [OddRows, OddRows], [OddColumns, OddColumns]] {
        force(for_few_rows, 1, case([1, 20, 37], lays).adding(Rows));
        force(for_few_rows, 2, case([9, 12, 35], lays).batched(&[2]));
    }
}

#[test]
#[ignore = "adds nothing unless it runs under Oclgrind"]
fn gpu_kernels() {
    run(&[TILED_HUGE, TILED_LARGE, TILED_TALL, TILED_MEDIUM, TILED_SMALL, Method::Direct], Method::Rows);
    super::blocks::small_ones();
    super::windows::small_ones(KernelStyle::Gpu);
    super::attention::small_ones(KernelStyle::Gpu);
}

#[test]
#[ignore = "adds nothing unless it runs under Oclgrind"]
fn cpu_kernels() {
    run(&[Method::Panels { rows: 6, vectors: 2, vector_bytes: 16 }], Method::Streams { vector_bytes: 16 });
    super::windows::small_ones(KernelStyle::Cpu);
    super::attention::small_ones(KernelStyle::Cpu);
}
