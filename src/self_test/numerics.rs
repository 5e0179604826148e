//! Fourier transforms and solvers, with each kernel that they have.

use super::checker::{Checker, Tolerance, sample};
use crate::primitives::linalg;
use crate::{Complex, DType, Device, Tensor};

pub(super) fn transforms(checker: &mut Checker) {
    // Every radix, a convolution, and on real hardware several passes.
    let shapes = [[9, 120, 1], [1, 112, 9], [2, 22, 1], [1, checker.size(40_000, 2), 1]];
    for dtype in checker.supported(&[DType::F32, DType::F64]) {
        for shape @ [_, length, _] in shapes {
            checker.compare(&format!("{dtype} {shape:?}:"), |device| {
                let z = Complex { re: sample(&shape, dtype, 1, device)?, im: sample(&shape, dtype, 2, device)? };
                let whole = z.fft(1)?;
                let half = z.re.rfft(1)?;
                let size = Tolerance::Beside((length as f64).sqrt());
                let results = [("fft", whole.re), ("fft", whole.im), ("rfft", half.re), ("rfft", half.im)];
                let results = results.map(|(name, result)| (name.into(), size, result));
                let inverse = ("irfft".into(), Tolerance::Beside((length as f64).sqrt().recip()), z.irfft(length, 1)?);
                Ok(results.into_iter().chain([inverse]).collect())
            });
        }
    }
}

/// The solvers are built from one template for f32 and f64, and each of their many programs costs a build.
pub(super) fn solvers(checker: &mut Checker) {
    // Large enough for divide and conquer.
    let n = checker.size(81, 5);
    let tall_rows = checker.size(3100, 2100);
    let dtype = DType::F32;
    // Its singular values lie between about 1 and 3, and it has to be pivoted.
    let matrices = |device: &Device| {
        let noise = sample(&[2, n, n], dtype, 3, &Device::cpu())? * (0.5 / (n as f64).sqrt());
        (noise + Tensor::eye(n, dtype, &Device::cpu())?.flip(0)? * 2).to_device(device)
    };
    let named = |name: &str, result: Tensor| (name.into(), Tolerance::Beside(4.0), result);
    checker.compare("", |device| {
        let a = matrices(device)?;
        let host = matrices(&Device::cpu())?;
        let positive = host.matmul(&host.t())?.to_device(device)?;
        let b = sample(&[n, 19], dtype, 4, device)?;
        // This panel does not fit in the local memory that the solvers take.
        let tall = sample(&[tall_rows, 3], dtype, 5, device)?;
        let [tall_lu, _] = linalg::lu(&tall)?;
        let (_, tall_r) = linalg::qr(&tall, false)?;
        let (q, r) = a.qr()?;
        let (values, vectors) = positive.eigh()?;
        let (u, s, vh) = a.svd()?;
        // Signs are arbitrary, so the vectors are multiplied out again, on the host.
        let on_host = |x: &Tensor| x.to_device(&Device::cpu());
        let joined = |u, s, vh| (on_host(u)? * on_host(s)?.unsqueeze(-2)?).matmul(&on_host(vh)?);
        Ok(vec![
            named("cholesky", positive.cholesky()?),
            named("solve", a.solve(&b)?),
            named("qr", on_host(&q)?.matmul(&on_host(&r)?)?),
            named("tall lu", tall_lu),
            ("tall qr".into(), Tolerance::Beside((tall_rows as f64).sqrt()), tall_r),
            named("eigenvalues", values.clone()),
            named("eigenvectors", joined(&vectors, &values, &vectors.t())?),
            named("singular values", s.clone()),
            named("singular vectors", joined(&u, &s, &vh)?),
        ])
    });
}
