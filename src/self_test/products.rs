//! Matrix products of each kind that has a kernel of its own.

use super::checker::{Checker, Tolerance};
use crate::{DType, Device, Result, Rng, Tensor};

/// Small whole numbers, whose sums are exact in any order. They are made on the host, so they cost no build.
pub(super) fn whole(shape: &[usize], dtype: DType, seed: u64, device: &Device) -> Result<Tensor> {
    Rng::new(seed).randint(shape, -3..4, &Device::cpu())?.to_dtype(dtype)?.to_device(device)
}

pub(super) fn all(checker: &mut Checker) {
    let large = checker.size(520, 20);
    let deep = checker.size(70_000, 200);
    let mut products = vec![
        ("large", DType::F32, [1, large, 2 * large, large], false),
        ("odd, transposed and batched", DType::F32, [3, 37, 21, 19], true),
        ("one row", DType::F32, [1, 1, large, 132], false),
        ("five rows, transposed", DType::F32, [1, 5, large, 132], true),
        ("deep", DType::F32, [1, 3, 5, deep], true),
        ("tiny batches", DType::F32, [large, 3, 4, 5], false),
        ("wrapping", DType::I8, [1, 18, 19, large], false),
    ];
    let others = checker.supported(&[DType::F16, DType::BF16, DType::F64]);
    products
        .extend(others.into_iter().map(|dtype| ("large", dtype, [1, large, large + 8, large], dtype == DType::BF16)));
    for (name, dtype, [batches, m, n, k], transposed) in products {
        let tolerance = checker.of_whole_product(dtype);
        checker.compare(&format!("{dtype} {batches} x [{m}, {k}] by [{k}, {n}]:"), |device| {
            let a = whole(&[batches, m, k], dtype, 1, device)?;
            let b = if transposed {
                whole(&[batches, n, k], dtype, 2, device)?.t()
            } else {
                whole(&[batches, k, n], dtype, 2, device)?
            };
            Ok(vec![(name.into(), tolerance, whole(&[n], dtype, 3, device)?.addmm(&a, &b, 2.0, -3.0)?)])
        });
    }

    for (rows, dtype) in [(1, DType::BF16), (large, DType::F16)] {
        checker.compare(&format!("[{rows}, 132] by {dtype} weights, with the work that follows:"), |device| {
            let x = whole(&[rows, 132], DType::F32, 1, device)?;
            let weight = whole(&[large + 1, 132], dtype, 2, device)?;
            let layer = x.linear(&weight, Some(&whole(&[large + 1], DType::F32, 3, device)?))?;
            let residual = whole(&[rows, large + 1], DType::F32, 4, device)?;
            Ok(vec![("linear".into(), Tolerance::Exact, layer.relu().try_add(&residual)?)])
        });
    }

    let matrix = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2], &checker.device);
    checker.expect("a known product", matrix.and_then(|x| x.matmul(&x)), &[7, 10, 15, 22], Tolerance::Exact);
}
