//! Every row of the table of elementwise operations, and every conversion.

use super::checker::{Checker, Named, Tolerance};
use crate::ops::{Binary, Row, Unary};
use crate::{DType, Device, Result, Tensor};

const FLOATS: [f64; 19] = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    1.5,
    2.5,
    -2.5,
    1e-3,
    0.3,
    3.7,
    -7.25,
    20.0,
    -20.0,
    300.5,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// A dtype's edge cases. Their number is odd, so that vectors have a tail.
fn edges(dtype: DType, device: &Device) -> Result<Tensor> {
    let host = if dtype.is_float() {
        Tensor::from_slice(&FLOATS, [FLOATS.len()], &Device::cpu())?
    } else {
        let (min, max) = dtype.integer_range().into_inner();
        let values =
            [0, 1, -1, 2, -2, 3, 5, -7, 31, 100, -100, 257, 70_000, 1 << 40, min, min + 1, max / 2, max - 1, max];
        Tensor::from_slice(&values.map(|value| value as i64), [values.len()], &Device::cpu())?
    };
    host.cast(dtype).to_device(device)
}

fn tolerance(row: &Row) -> Tolerance {
    match row.name() {
        "gelu" | "gelu_tanh" => Tolerance::Beside(1.0),
        _ if row.cost < 8 => Tolerance::Exact,
        _ => Tolerance::Relative,
    }
}

/// Each operation that is defined on `dtype` itself, over every pair of its edge cases.
fn every_operation(dtype: DType, device: &Device) -> Result<Vec<Named>> {
    let y = edges(dtype, device)?;
    let x = y.unsqueeze(1)?.expand([y.numel(); 2])?;
    let applies = |row: &Row| row.rule.dtypes(dtype).0 == dtype && row.rule.check("", dtype).is_ok();
    let mut results = Vec::new();
    for &op in Unary::ALL.iter().filter(|op| applies(op.row())) {
        results.push((op.row().name().into(), tolerance(op.row()), x.unary(op)));
    }
    for &op in Binary::ALL.iter().filter(|op| applies(op.row())) {
        results.push((op.row().name().into(), tolerance(op.row()), Tensor::binary(op, (&x).into(), (&y).into())?));
    }
    results.push(("where".into(), Tolerance::Exact, x.lt(&y)?.where_cond(&x, 1)?));
    Ok(results)
}

pub(super) fn floats(checker: &mut Checker) {
    for dtype in checker.supported(&[DType::F32, DType::F64, DType::F16, DType::BF16]) {
        checker.compare(dtype.name(), |device| every_operation(dtype, device));
    }
    // 1 + 2^-12 squared is 1 + 2^-11 + 2^-24. A fused multiply-add would keep the last term.
    let x = Tensor::from_vec(vec![1.0 + 2f32.powi(-12)], [1], &checker.device);
    let unfused = x.and_then(|x| x.try_mul(&x)?.try_sub(1.0 + 2f64.powi(-11)));
    checker.expect("each operation rounds", unfused, &[0.0], Tolerance::Exact);
}

pub(super) fn integers(checker: &mut Checker) {
    // The four types that integers are computed in, and each way of narrowing them.
    for dtype in [DType::I32, DType::U32, DType::I64, DType::U64, DType::I8, DType::U16, DType::Bool] {
        checker.compare(dtype.name(), |device| every_operation(dtype, device));
    }
    let x = Tensor::from_vec(vec![7, i32::MIN, -7, 7, 0, -1, 2, -2], [2, 4], &checker.device);
    let quotients = x.and_then(|x| x.select(0, 0)?.floor_divide(x.select(0, 1)?));
    checker.expect("division at the edges", quotients, &[0, i32::MIN, -4, -4], Tolerance::Exact);
}

pub(super) fn conversions(checker: &mut Checker) {
    let dtypes = checker.supported(DType::ALL);
    checker.compare("from", |device| {
        let mut results = Vec::new();
        // Narrow integers are computed in i32, so one target shows that they load.
        for &from in &dtypes {
            let mut x = edges(from, &Device::cpu())?;
            if from.is_float() {
                let limits = [
                    127.9,
                    255.9,
                    32_768.0,
                    65_519.0,
                    2f64.powi(31),
                    -2f64.powi(31),
                    2f64.powi(32),
                    2f64.powi(63),
                    2f64.powi(64),
                ];
                x.assign(crate::s![1..10], Tensor::from_slice(&limits, [9], &Device::cpu())?)?;
            }
            let x = x.to_device(device)?;
            let targets = if from == from.computed_in() { &dtypes[..] } else { &[DType::F32] };
            results.extend(targets.iter().map(|&to| (format!("{from} to {to}"), Tolerance::Exact, x.cast(to))));
        }
        Ok(results)
    });
}
