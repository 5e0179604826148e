//! The operations along an axis, at lengths that take one pass and several.

use super::checker::{Checker, Tolerance, sample};
use crate::{DType, Device, Order, Tensor, s};

pub(super) fn softmax_and_norms(checker: &mut Checker) {
    for shape in [[5, 37], [2, checker.size(16_901, 260)]] {
        checker.compare(&format!("{shape:?}:"), |device| {
            let of = |shape: &[usize], dtype| sample(shape, dtype, 1, device);
            let x = of(&shape, DType::F32)?;
            let weight = of(&shape[1..], DType::F32)?;
            Ok(vec![
                ("softmax".into(), Tolerance::Relative, x.softmax(1)?),
                ("softmax of pending work".into(), Tolerance::Relative, (&x * &weight).softmax(1)?),
                ("f16 log_softmax".into(), Tolerance::Relative, of(&shape, DType::F16)?.log_softmax(1)?),
                ("layer_norm".into(), Tolerance::Beside(1.0), x.layer_norm(Some(&weight), Some(&weight), 1e-5)?),
                ("bf16 rms_norm".into(), Tolerance::Relative, of(&shape, DType::BF16)?.rms_norm(None, 1e-5)?),
            ])
        });
    }
    let masked = Tensor::from_vec(vec![1e3, f32::NEG_INFINITY, 1e3], [3], &checker.device).and_then(|x| x.softmax(0));
    checker.expect("softmax does not overflow", masked, &[0.5, 0.0, 0.5], Tolerance::Relative);
}

pub(super) fn scans_and_sorts(checker: &mut Checker) {
    for [rows, length] in [[9, 37], [1, checker.size(70_001, 4_200)]] {
        checker.compare(&format!("[{rows}, {length}]:"), |device| {
            let mut host = (sample(&[rows, length], DType::F32, 2, &Device::cpu())? * 8.0).round(); // many ties
            let x = host.to_device(device)?;
            let columns = [length / 8, 5];
            let odd = sample(&columns, DType::I64, 3, &Device::cpu())? * 2 + 1;
            host.assign(s![0, 17..19], f32::NAN)?;
            let awkward = host.to_device(device)?;
            let sorted = awkward.sort(1, Order::Ascending)?;
            let best = awkward.topk(5, 1, Order::Descending)?;
            let results = [
                ("cumsum", x.cumsum(1)?),
                ("i64 cumprod", odd.to_device(device)?.cumprod(0)?),
                ("cummax indices", awkward.cummax(1)?.1),
                ("sort values", sorted.0),
                ("sort indices", sorted.1),
                ("topk values", best.0),
                ("topk indices", best.1),
                ("topk of pending work", (&awkward * -2.0).topk(5, 1, Order::Descending)?.1),
            ];
            Ok(results.map(|(name, result)| (name.into(), Tolerance::Exact, result)).into())
        });
    }
    // The running results stay in range, while two terms in a row may come to more than any f32.
    let huge = 2f32.powi(127);
    let length = checker.size(40_000, 200);
    let on_device =
        |period: [f32; 4], checker: &Checker| Tensor::from_vec(period.repeat(length / 4), [length], &checker.device);
    let sums = on_device([-huge, huge, huge, -huge], checker).and_then(|x| x.cumsum(0));
    checker.expect("cumsum does not overflow", sums, &[-huge, 0.0, huge, 0.0].repeat(length / 4), Tolerance::Exact);
    let large = 2f32.powi(100);
    let small = 2f32.powi(-100);
    let products = on_device([small, large, large, small], checker).and_then(|x| x.cumprod(0));
    checker.expect(
        "cumprod does not overflow",
        products,
        &[small, 1.0, large, 1.0].repeat(length / 4),
        Tolerance::Exact,
    );
}
