//! Every row of the table of elementwise operations, and every conversion.

use super::checker::{Checker, Named, Tolerance};
use crate::ops::{Binary, Bound, Row, Unary};
use crate::{DType, Device, Order, Result, Rng, Tensor};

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

/// Floats of every size: a sixth each of the whole range, of 2^-30 to 2^30, of the activations' tails, near 1, and
/// two of ordinary ones. `least` is the exponent of the smallest.
fn magnitudes(count: usize, dtype: DType, least: f64, rng: &mut Rng) -> Result<Tensor> {
    let greatest = match dtype {
        DType::F16 => 15.9,
        DType::F64 => 1023.9,
        _ => 127.9,
    };
    let draws = rng.uniform([2 * count], DType::F64, &Device::cpu())?.to_vec::<f64>()?;
    let value = |(index, draw): (usize, &[f64])| {
        let size = match index % 6 {
            0 => (least + (greatest - least) * draw[0]).exp2(),
            1 => (60.0 * draw[0] - 30.0).exp2(),
            2 => 120.0 * draw[0] * draw[0],
            3 => 1.0 - (-24.0 * draw[0]).exp2(),
            _ => 4.0 * draw[0],
        };
        size.copysign(draw[1] - 0.5)
    };
    Ok(Tensor::from_vec(draws.chunks(2).enumerate().map(value).collect(), [count], &Device::cpu())?.cast(dtype))
}

/// Every pair of a dtype's edge cases, and for floats `others` pairs of every size, on the host. They are shuffled,
/// because a driver's vector functions can let one lane spoil another.
fn operands(dtype: DType, others: usize, denormals: bool) -> Result<[Tensor; 2]> {
    let edges = edges(dtype, &Device::cpu())?;
    let mut rng = Rng::new(9);
    let square = [edges.numel(); 2];
    let [mut x, mut y] = [edges.unsqueeze(1)?.expand(square)?.flatten(), edges.expand(square)?.flatten()];
    if dtype.is_float() {
        let least = match dtype {
            DType::F16 => -24.0,
            DType::F64 => -1074.0,
            // Without denormals, even a difference between operands must not be one.
            _ if !denormals => -100.0,
            _ => -149.0,
        };
        x = Tensor::cat(&[&x, &magnitudes(others, dtype, least, &mut rng)?], 0)?;
        let places = shuffled(others, &mut rng)?;
        y = Tensor::cat(&[&y, &magnitudes(others, dtype, least, &mut rng)?.index_select(0, &places)?], 0)?;
    }
    let places = shuffled(x.numel(), &mut rng)?;
    Ok([x.index_select(0, &places)?, y.index_select(0, &places)?])
}

fn shuffled(count: usize, rng: &mut Rng) -> Result<Tensor> {
    Ok(rng.uniform([count], DType::F64, &Device::cpu())?.sort(0, Order::Ascending)?.1)
}

/// Checks each operation that is defined on `dtype` itself.
fn every_operation(checker: &mut Checker, dtype: DType) {
    let info = checker.device.info();
    let operands = operands(dtype, checker.size(1500, 60), info.denormals);
    let exact_division = info.exact_division || dtype == DType::F64;
    // The device and the witness may each be off by the bound, in opposite directions.
    let tolerance = |row: &Row| match row.bound {
        Bound::Cancelling(ulps) => Tolerance::UlpsBeside(2.0 * ulps, Bound::CANCELLING_TERMS),
        bound => Tolerance::Ulps(2.0 * bound.ulps(exact_division)),
    };
    let applies = |row: &Row| row.rule.dtypes(dtype).0 == dtype && row.rule.check("", dtype).is_ok();
    checker.compare(dtype.name(), |device| {
        let [x, y] = operands.clone()?;
        let x = x.to_device(device)?;
        let y = y.to_device(device)?;
        let mut results: Vec<Named> = Vec::new();
        for &op in Unary::ALL.iter().filter(|op| applies(op.row())) {
            results.push((op.row().name().into(), tolerance(op.row()), x.unary(op)));
        }
        for &op in Binary::ALL.iter().filter(|op| applies(op.row())) {
            results.push((op.row().name().into(), tolerance(op.row()), Tensor::binary(op, (&x).into(), (&y).into())?));
        }
        results.push(("where".into(), Tolerance::Exact, x.lt(&y)?.where_cond(&x, 1)?));
        Ok(results)
    });
}

pub(super) fn floats(checker: &mut Checker) {
    for dtype in checker.supported(&[DType::F32, DType::F64, DType::F16, DType::BF16]) {
        every_operation(checker, dtype);
    }
    // 1 + 2^-12 squared is 1 + 2^-11 + 2^-24. A fused multiply-add would keep the last term.
    let x = Tensor::from_vec(vec![1.0 + 2f32.powi(-12)], [1], &checker.device);
    let unfused = x.and_then(|x| x.try_mul(&x)?.try_sub(1.0 + 2f64.powi(-11)));
    checker.expect("each operation rounds", unfused, &[0.0], Tolerance::Exact);
}

pub(super) fn integers(checker: &mut Checker) {
    // The four types that integers are computed in, and each way of narrowing them.
    for dtype in [DType::I32, DType::U32, DType::I64, DType::U64, DType::I8, DType::U16, DType::Bool] {
        every_operation(checker, dtype);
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
