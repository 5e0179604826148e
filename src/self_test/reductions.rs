//! Every reduction, in both directions, in one pass and in two.

use super::checker::{Checker, Tolerance, sample};
use crate::{DType, Tensor, s};

pub(super) fn all(checker: &mut Checker) {
    let long = checker.size(70_001, 1_100);
    for (shape, axis) in [([5, 37], 1), ([37, 21], 0), ([2, long], 1), ([long / 16, 19], 0)] {
        checker.compare(&format!("axis {axis} of {shape:?}:"), |device| {
            let host = sample(&shape, DType::F32, 1, &crate::Device::cpu())?;
            let mut awkward = host.round(); // many ties
            awkward.assign(s![1, 17..19], f32::NAN)?;
            let x = host.to_device(device)?;
            let awkward = awkward.to_device(device)?;
            let near_one = (host * 1e-4 + 1.0).narrow(axis, 0, 37)?.to_device(device)?;
            Ok(vec![
                ("sum".into(), Tolerance::Beside((shape[axis] as f64).sqrt()), x.sum(axis)?),
                ("mean".into(), Tolerance::Beside(1.0), x.mean(axis)?),
                ("prod".into(), Tolerance::Relative, near_one.prod(axis)?),
                ("var".into(), Tolerance::Relative, x.var(axis, 1)?),
                ("max".into(), Tolerance::Exact, awkward.max(axis)?),
                ("argmin".into(), Tolerance::Exact, awkward.argmin(axis)?),
            ])
        });
    }
    let doubles = checker.supported(&[DType::F64]);
    checker.compare("other dtypes:", |device| {
        let of = |dtype| sample(&[3, long], dtype, 2, device);
        let mut results = vec![
            ("u8 sum".into(), Tolerance::Exact, of(DType::U8)?.sum(1)?),
            ("i64 argmax".into(), Tolerance::Exact, of(DType::I64)?.argmax(..)?),
            ("f16 min".into(), Tolerance::Exact, of(DType::F16)?.min(1)?),
            ("bool all".into(), Tolerance::Exact, of(DType::Bool)?.t().all(1)?),
        ];
        for &dtype in &doubles {
            results.push(("f64 norm".into(), Tolerance::Relative, of(dtype)?.norm(.., 2.0)?));
        }
        Ok(results)
    });
    checker.compare("composed:", |device| {
        let x = sample(&[5, 37], DType::F32, 3, device)?;
        let first = x.select(0, 0)?;
        let second = x.select(0, 1)?;
        let close = [first.allclose(&first, 0.0, 0.0)?, first.allclose(&second, 0.0, 0.0)?];
        Ok(vec![
            ("std".into(), Tolerance::Relative, x.std(1, 0)?),
            ("logsumexp".into(), Tolerance::Relative, x.logsumexp(1)?),
            ("any".into(), Tolerance::Exact, x.gt(2.0)?.any(1)?),
            ("dot".into(), Tolerance::Beside(6.0), first.dot(&second)?),
            ("outer".into(), Tolerance::Exact, first.outer(&second)?),
            ("allclose".into(), Tolerance::Exact, Tensor::from_slice(&close, [2], device)?),
        ])
    });
    let count = checker.size(1 << 22, 1 << 11);
    let tenths = Tensor::from_vec(vec![0.1f32; count], [count], &checker.device).and_then(|x| x.sum(..));
    checker.expect("a long sum does not drift", tenths, &[count as f64 * 0.1], Tolerance::Relative);
    let row = |values: [f32; 3], checker: &Checker| Tensor::from_slice(&values, [1, 3], &checker.device);
    let deviation = row([1e20, 3e20, 5e20], checker).and_then(|x| x.std(1, 1));
    checker.expect("std does not overflow", deviation, &[2e20], Tolerance::Relative);
    let product = row([1e30, 1e-30, 1e30], checker).and_then(|x| x.prod(1));
    checker.expect("prod does not overflow", product, &[1e30], Tolerance::Relative);
}
