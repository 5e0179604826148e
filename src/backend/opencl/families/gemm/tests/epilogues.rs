//! Narrow weights and fused expressions, in every kernel.

use std::slice::from_ref;

use half::{bf16, f16};

use super::super::config::*;
use super::super::defaults::{rates, vector_bytes};
use super::super::instructions::MatrixUnit;
use super::super::{Knowledge, run};
use super::cases::Lay::{self, *};
use super::cases::{Case, Input, decode};
use super::matrix_units::with_units_for;
use super::{Key, can_run, choice, launch, layout, open, open_with, results_of};
use crate::DType::{self, BF16, Bool, F16, F32, F64, I8};
use crate::backend::opencl::{KernelStyle, ProgramSource};
use crate::ops::{Binary, Op, Unary};
use crate::plan::gemm::{BatchAxis, Gemm, Product, SecondOutput};
use crate::plan::{self, Action, Expression, Fused, Step};
use crate::sync::lock;
use crate::testing::ran_apart_or_skipped;
use crate::{Device, Result, Scalar};

const SCALARS: [f64; 2] = [0.75, -1.5];

/// `where(mask, relu(product * scale + residual) * 0.75, whole + -1.5)`. A multiply-add would round it otherwise, and
/// `relu` spoils a sum that is not yet whole.
fn expression(dtype: DType) -> Expression {
    let binary = |op, x, y| Action::Apply(Op::Binary(op), [x, y, x]);
    let steps = [
        (Action::Load(0), F16),
        (Action::Apply(Op::Cast, [0; 3]), dtype),
        (Action::Product, dtype),
        (binary(Binary::Mul, 2, 1), dtype),
        (Action::Load(1), dtype),
        (binary(Binary::Add, 3, 4), dtype),
        (Action::Apply(Op::Unary(Unary::Relu), [5; 3]), dtype),
        (Action::Scalar(0), dtype),
        (binary(Binary::Mul, 6, 7), dtype),
        (Action::Load(2), I8),
        (Action::Apply(Op::Cast, [9; 3]), dtype),
        (Action::Scalar(1), dtype),
        (binary(Binary::Add, 10, 11), dtype),
        (Action::Load(3), Bool),
        (Action::Apply(Op::Select, [13, 8, 12]), dtype),
    ];
    Expression {
        steps: steps.into_iter().map(|(action, dtype)| Step { action, dtype }).collect(),
        results: from_ref(&14).into(),
    }
}

/// The steps of [`expression`] that give the product, and `product * scale + residual`.
const PRODUCT: u8 = 2;
const SUM: u8 = 5;

/// The same on the host, from the product as it would have been stored. It gives the sum, and then the result.
fn evaluate(dtype: DType, product: f64, [scale, residual, whole, mask]: [u64; 4]) -> [f64; 2] {
    let round = |value: f64| match dtype {
        F16 => f16::from_f32(value as f32).to_f64(),
        BF16 => bf16::from_f32(value as f32).to_f64(),
        F32 => f64::from(value as f32),
        _ => value,
    };
    let sum = round(round(product * round(f64::from_bits(scale))) + f64::from_bits(residual));
    [sum, round(if mask != 0 { sum.max(0.0) * SCALARS[0] } else { f64::from(whole as i8) + SCALARS[1] })]
}

/// Has `run` compute a case with the epilogue switched off and then on. The first must be right, and the second must
/// be exactly the expression of the first. So must each second output.
#[track_caller]
fn check_fused(device: &Device, case: &Case, residual: Lay, run: impl Fn(&Gemm<'_>, bool) -> Result<()>) {
    let dtype = case.dtype;
    let [m, n, _] = case.sizes;
    let kinds = [(F16, Repeated), (dtype, residual), (I8, RepeatedColumn), (Bool, OddRows)];
    let extras = kinds.map(|(dtype, lay)| Input::new(dtype, lay, &[], [m, n], 7));
    let buffers = extras.each_ref().map(|extra| device.backend().upload(&extra.bytes).unwrap());
    let layouts = extras.each_ref().map(layout);
    let inputs =
        [0, 1, 2, 3].map(|i| plan::Input { buffer: Some(&buffers[i]), dtype: kinds[i].0, layout: &layouts[i] });
    let scalars = SCALARS.map(|scalar| Scalar::from(scalar).to_word(dtype));
    let fused = Fused { expression: &expression(dtype), shape: &[m, n], inputs: &inputs, scalars: &scalars };
    let epilogue = Some(&fused);

    let operands = case.inputs();
    let [plain, fused] =
        [false, true].map(|on| results_of(device, case, &operands, |gemm| run(&Gemm { epilogue, ..gemm.clone() }, on)));
    case.judge(&operands, &plain);
    let extras = extras.each_ref().map(Input::words);
    let numbers =
        |bytes: &[u8]| Vec::from_iter(bytes.chunks(dtype.size()).map(|bytes| f64::from_bits(decode(dtype, bytes))));
    let products = numbers(&plain);
    let on_host = |(place, &product)| evaluate(dtype, product, extras.each_ref().map(|words: &Vec<u64>| words[place]));
    let (sums, results): (Vec<_>, Vec<_>) = products.iter().enumerate().map(on_host).map(<(_, _)>::from).unzip();
    assert_eq!(numbers(&fused), results, "{case:?}");

    for (step, expected) in [(PRODUCT, products), (SUM, sums)] {
        let mut second = vec![0xFF; plain.len()];
        let buffer = &device.backend().upload(&second).unwrap();
        let second_output = Some(SecondOutput { step, buffer });
        let first =
            results_of(device, case, &operands, |gemm| run(&Gemm { epilogue, second_output, ..gemm.clone() }, true));
        device.backend().download(buffer, 0, &mut second).unwrap();
        assert_eq!(numbers(&first), results, "{case:?}");
        assert_eq!(numbers(&second), expected, "{case:?}: step {step}");
    }
}

#[track_caller]
pub(super) fn force_fused(device: &Device, config: Config, transposed: bool, splits: usize, case: &Case) {
    for residual in [Rows, Reversed].into_iter().filter(|_| can_run(device, config, case)) {
        check_fused(device, case, residual, |gemm, applies| {
            let run = if applies { launch::run } else { launch::run_for_check };
            run(device.opencl().unwrap(), gemm, choice(config, gemm, transposed, splits))
        });
    }
}

#[test]
fn the_cpu_kernels_take_narrow_weights_and_an_expression() {
    let Some(device) = open(KernelStyle::Cpu).filter(|_| !ran_apart_or_skipped()) else { return };
    let panels = rates(device.info(), KernelStyle::Cpu, F32)[0].config;
    // Deep enough for several blocks of k, of which only the last may go through the expression.
    for lays in [[Rows, Columns], [Columns, OddRows]] {
        force_fused(&device, panels, false, 1, &Case::new(F32, [19, 45, 530], lays).with_b(BF16).adding(Repeated));
    }
    let gemv = Config::GemvCpu { vector_bytes: vector_bytes(device.info()) };
    force_fused(&device, gemv, false, 1, &Case::new(F32, [3, 45, 77], [Rows, Columns]).with_b(BF16).adding(Repeated));
    force_fused(&device, gemv, true, 1, &Case::new(F32, [45, 3, 77], [Columns, Rows]).with_b(F16).adding(Repeated));
}

#[test]
fn the_gpu_kernels_take_narrow_weights_and_an_expression() {
    let small_groups = |info: &mut crate::DeviceInfo| info.max_group_size = info.max_group_size.min(64);
    let Some(device) = open_with(KernelStyle::Gpu, small_groups).filter(|_| !ran_apart_or_skipped()) else { return };
    force_fused(
        &device,
        TILED_SMALL,
        false,
        1,
        &Case::new(F32, [37, 43, 52], [Rows, Columns]).with_b(F16).adding(Repeated),
    );
    force_fused(&device, Config::GemvGpu, false, 1, &Case::new(F32, [1, 70, 77], [Rows, Columns]).with_b(BF16));
    // The join applies it.
    force_fused(&device, Config::Direct, true, 3, &Case::new(BF16, [9, 14, 77], [Rows, Rows]).adding(Repeated));
}

#[test]
#[ignore = "builds many programs; .ci/matrix-units runs it"]
fn every_other_kernel_takes_them_too() {
    let cpu = open(KernelStyle::Cpu).unwrap();
    let gpu = open(KernelStyle::Gpu).unwrap();
    let panels = rates(cpu.info(), KernelStyle::Cpu, F32)[0].config;
    let gemv = Config::GemvCpu { vector_bytes: vector_bytes(cpu.info()) };
    for dtype in [F16, F64] {
        force_fused(&cpu, panels, false, 1, &Case::new(dtype, [19, 45, 530], [Rows, Columns]).adding(Repeated));
    }
    let narrow = |sizes, lays| Case::new(F32, sizes, lays).with_b(F16).adding(Repeated);
    force_fused(&cpu, gemv, false, 1, &narrow([3, 45, 77], [Rows, Rows]));
    force_fused(&cpu, gemv, false, 2, &narrow([3, 45, 77], [Rows, Rows]));
    force_fused(&gpu, Config::Direct, false, 1, &narrow([9, 14, 77], [Rows, Columns]));
    force_fused(&gpu, Config::GemvGpu, false, 1, &narrow([4, 72, 77], [Rows, Rows]));
    force_fused(&gpu, Config::GemvGpu, true, 1, &narrow([72, 4, 77], [Rows, Columns]));
    force_fused(&gpu, TILED_LARGE, false, 1, &narrow([131, 133, 21], [OddRows, OddRows]));
    for config in [MMA_SMALL, WGMMA_SMALL, MatrixUnit::Cdna.small_config()] {
        let device = with_units_for(config, BF16).unwrap();
        force_fused(&device, config, false, 1, &Case::new(BF16, [70, 75, 40], [Rows, Columns]).adding(Repeated));
    }
}

/// The launches of a small fused product that the device runs as it sees fit.
fn launches_of_fused(device: &Device, before_each: impl Fn(&Gemm<'_>)) -> u64 {
    let runtime = device.opencl().unwrap();
    let launches = std::cell::Cell::new(0);
    // Twice, since the first use may check a kernel.
    for _ in 0..2 {
        check_fused(device, &Case::new(F32, [19, 45, 30], [Rows, Rows]).with_b(BF16), Columns, |gemm, applies| {
            before_each(gemm);
            let before = device.stats().launches;
            run(runtime, &Gemm { epilogue: gemm.epilogue.filter(|_| applies), ..gemm.clone() })?;
            launches.set(device.stats().launches - before);
            Ok(())
        });
    }
    launches.get()
}

#[test]
fn an_expression_runs_apart_only_where_it_cannot_be_fused() {
    let Some(device) = open(KernelStyle::Cpu).filter(|_| !ran_apart_or_skipped()) else { return };
    assert_eq!(launches_of_fused(&device, |_| ()), 1);

    let meagre = open_with(KernelStyle::Cpu, |info| info.max_parameter_size = 256).unwrap();
    assert_eq!(launches_of_fused(&meagre, |_| ()), 2);

    let spoilt = open(KernelStyle::Cpu).unwrap();
    let runtime = spoilt.opencl().unwrap();
    let spoil = |gemm: &Gemm<'_>| {
        let variant = choice(rates(spoilt.info(), KernelStyle::Cpu, F32)[0].config, gemm, false, 1).variant;
        let key = Key::Gemm(variant, Some(expression(F32)));
        runtime.program(&key, || ProgramSource::new("spoilt", "kernel void other() {}".into())).unwrap();
    };
    assert_eq!(launches_of_fused(&spoilt, spoil), 2);
    let knowledge = runtime.notes::<Knowledge>();
    assert!(knowledge.refused.contains(&expression(F32)) && lock(&knowledge.failed).is_empty());
}

#[test]
fn a_product_that_is_run_in_parts_applies_its_expression_once() {
    let Some(meagre) =
        open_with(KernelStyle::Cpu, |info| info.max_parameter_size = 256).filter(|_| !ran_apart_or_skipped())
    else {
        return;
    };
    check_fused(&meagre, &Case::new(F32, [72, 45, 30], [Rows, Rows]).with_b(BF16), Columns, |gemm, applies| {
        // Its rows become three batch axes, which is more than a kernel takes.
        let rows = gemm.product.matrices.map(|matrix| matrix.row);
        let axis = |count: isize| BatchAxis { size: 2, strides: [count * rows[0], 0, 0, count * rows[3]] };
        let product = Product { m: 9, batch: [36, 18, 9].map(axis).into_iter().collect(), ..gemm.product.clone() };
        run(meagre.opencl().unwrap(), &Gemm { product, epilogue: gemm.epilogue.filter(|_| applies), ..gemm.clone() })
    });
}
