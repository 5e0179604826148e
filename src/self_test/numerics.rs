//! Fourier transforms and solvers, with each kernel that they have.

use super::checker::{Checker, Tolerance, sample};
use crate::{Complex, DType};

pub(super) fn transforms(checker: &mut Checker) {
    // Every radix, a convolution, and on real hardware several passes.
    let shapes = [[9, 120, 1], [1, 112, 9], [2, 22, 1], [1, checker.size(40_000, 2), 1]];
    for dtype in checker.supported(&[DType::F32, DType::F64]) {
        for shape @ [_, length, _] in shapes {
            checker.compare(&format!("{dtype} {shape:?}:"), |device| {
                let z = Complex { re: sample(&shape, dtype, 1, device)?, im: sample(&shape, dtype, 2, device)? };
                let (whole, half, size) = (z.fft(1)?, z.re.rfft(1)?, Tolerance::Beside((length as f64).sqrt()));
                let results = [("fft", whole.re), ("fft", whole.im), ("rfft", half.re), ("rfft", half.im)];
                let results = results.map(|(name, result)| (name.into(), size, result));
                let inverse = ("irfft".into(), Tolerance::Beside((length as f64).sqrt().recip()), z.irfft(length, 1)?);
                Ok(results.into_iter().chain([inverse]).collect())
            });
        }
    }
}
