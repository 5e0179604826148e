//! Results and gradients far from the scale of 1, and far from zero. No step on the way may lose what the result keeps.
//!
//! Other tests hold these functions to independent answers near 1. Each is homogeneous, so those give the rest.

use cltensor::optim::clip_grad_norm;
use cltensor::{DType, MatrixNorm, Quantile, Result, Tensor, value_and_grad};

use crate::common::random::Random;
use crate::numerics::{noise, read, relative_error, tensor};

type Function = fn(&Tensor) -> Result<Tensor>;

/// The result, and the gradient of a sum of it whose weights are about `weight`.
fn differentiated(function: Function, x: &Tensor, weight: f64) -> Result<[Vec<f64>; 2]> {
    let mut result = Vec::new();
    let (_, gradient) = value_and_grad(x, |x| {
        let y = function(x)?;
        result = read(&y)?;
        let weights = Vec::from_iter(noise(&mut Random(2), y.numel()).iter().map(|value| value * weight));
        (tensor(&weights, y.shape(), y.dtype())? * y).sum(..)
    })?;
    Ok([result, read(&gradient)?])
}

/// Holds a function of a [4, 4] matrix to `f(s x) = s^degree f(x)`, for `s` a power of two with these exponents.
fn check_degree(name: &str, degree: f64, function: Function, exponents: &[i32]) -> Result<()> {
    let values = noise(&mut Random(1), 16);
    let expected = differentiated(function, &tensor(&values, &[4, 4], DType::F32)?, 1.0)?;
    for &exponent in exponents {
        let scale = 2f64.powi(exponent);
        let x = tensor(&Vec::from_iter(values.iter().map(|value| value * scale)), &[4, 4], DType::F32)?;
        let got = differentiated(function, &x, 1.0)?;
        for (what, (got, expected), degree) in
            [("value", (&got[0], &expected[0]), degree), ("gradient", (&got[1], &expected[1]), degree - 1.0)]
        {
            if (f64::from(exponent) * degree).abs() < 120.0 {
                let unscaled = Vec::from_iter(got.iter().map(|value| value / scale.powf(degree)));
                let error = relative_error(&unscaled, expected);
                assert!(error < 2e-5, "{name}'s {what} at 2^{exponent} is off by {error}");
            }
        }
    }
    Ok(())
}

fn lstsq(x: &Tensor) -> Result<Tensor> {
    x.narrow(1, 0, 2)?.lstsq(&x.narrow(1, 2, 2)?, None)
}

fn symmetric(x: &Tensor) -> Result<Tensor> {
    Ok(x + x.t() + Tensor::eye(4, x.dtype(), x.device())? * x.abs().sum(..)?)
}

fn weights(x: &Tensor) -> Result<Tensor> {
    Ok(x.select(0, 0)?.abs().detach())
}

#[test]
fn homogeneous_functions_keep_their_degree_on_plain_rust() -> Result<()> {
    let functions: [(&str, f64, Function); 29] = [
        ("corrcoef", 0.0, Tensor::corrcoef),
        ("cov", 2.0, |x| x.cov(1, None, None)),
        ("weighted cov", 2.0, |x| x.cov(1, None, Some(&weights(x)?))),
        ("var", 2.0, |x| x.var(1, 1)),
        ("std", 1.0, |x| x.std(1, 1)),
        ("norm", 1.0, |x| x.norm(1, 2.0)),
        ("3-norm", 1.0, |x| x.norm(1, 3.0)),
        ("cdist", 1.0, |x| x.narrow(0, 0, 2)?.cdist(&x.narrow(0, 2, 2)?, 2.0)),
        ("quantile", 1.0, |x| x.quantile(0.4, 1, Quantile::Linear)),
        ("joint norm", 1.0, |x| clip_grad_norm(&mut x.unbind(0)?, 1.0)),
        ("lstsq", 0.0, lstsq),
        ("wide lstsq", 0.0, |x| x.narrow(0, 0, 2)?.lstsq(&x.narrow(0, 2, 2)?, None)),
        ("pinv", -1.0, |x| x.narrow(1, 0, 3)?.pinv(None)),
        ("solve", 0.0, |x| x.solve(&x.t())),
        ("inv", -1.0, Tensor::inv),
        ("det of 2", 2.0, |x| x.narrow(0, 0, 2)?.narrow(1, 0, 2)?.det()),
        ("det of 4", 4.0, Tensor::det),
        ("lu", 1.0, |x| Ok(x.lu()?.2)),
        ("q", 0.0, |x| Ok(x.qr()?.0)),
        ("r", 1.0, |x| Ok(x.qr()?.1)),
        ("cholesky", 0.5, |x| symmetric(x)?.cholesky()),
        ("eigenvalues", 1.0, |x| (x + x.t()).eigvalsh()),
        ("eigenvectors", 0.0, |x| Ok((x + x.t()).eigh()?.1.square())),
        ("singular vectors", 0.0, |x| Ok(x.narrow(1, 0, 3)?.svd()?.0.square())),
        ("nuclear norm", 1.0, |x| x.matrix_norm(MatrixNorm::Nuclear)),
        ("atan2", 0.0, |x| x.atan2(x.t() * 3)),
        ("hypot", 1.0, |x| x.hypot(x.t())),
        ("reciprocal", -1.0, |x| Ok(x.reciprocal())),
        ("rsqrt", -0.5, |x| Ok(x.abs().rsqrt())),
    ];
    let exponents = [-100, -66, -36, 36, 66, 80, 100];
    functions.into_iter().try_for_each(|(name, degree, function)| check_degree(name, degree, function, &exponents))
}

#[test]
fn the_kernels_under_them_keep_it_too() -> Result<()> {
    check_degree("corrcoef", 0.0, Tensor::corrcoef, &[-66, 66])?;
    check_degree("det", 4.0, Tensor::det, &[-36, 36])?;
    check_degree("q", 0.0, |x| Ok(x.qr()?.0), &[-80, 80])
}

#[track_caller]
fn assert_each_near(got: &[f64], expected: &[f64]) {
    let is_near = |(got, expected): (&f64, &f64)| (got - expected).abs() <= 1e-5 * expected.abs();
    assert!(got.len() == expected.len() && got.iter().zip(expected).all(is_near), "{got:?}, not {expected:?}");
}

#[test]
fn a_gradient_in_range_survives_a_value_or_a_square_out_of_it_on_plain_rust() -> Result<()> {
    for [a, b, c] in [[1e-20, 1e-20, 1e-10], [1e15, 1e15, 1e15], [1e-25, 1e25, 1.0]] {
        let matrix = tensor(&[a, 0.0, 0.0, 0.0, b, 0.0, 0.0, 0.0, c], &[3, 3], DType::F32)?;
        let cofactors = value_and_grad(&matrix, Tensor::det)?.1.diagonal(0)?;
        assert_each_near(&read(&cofactors)?, &[b * c, a * c, a * b]);
    }
    let slope = |x: f64, function: Function| read(&value_and_grad(&tensor(&[x], &[], DType::F32)?, function)?.1);
    assert_each_near(&slope(1e30, |x| Ok(x.asinh()))?, &[1e-30]);
    assert_each_near(&slope(1e30, |x| Ok(x.acosh()))?, &[1e-30]);
    assert_each_near(&slope(1e25, |x| Ok(x.reciprocal() * 1e25))?, &[-1e-25]);
    assert_each_near(&slope(1e30, |x| Ok(x.rsqrt() * 1e15))?, &[-0.5e-30]);
    // The sum of the squares overflows, but their mean does not.
    let alternating = Vec::from_iter((0..1000).map(|place| [1e19, -1e19][place % 2]));
    assert_each_near(&read(&tensor(&alternating, &[1000], DType::F32)?.cov(0, None, None)?)?, &[1e38]);
    Ok(())
}

const NORMS: [(&str, Function); 3] = [
    ("group_norm", |x| x.group_norm(2, None, None, 1e-5)),
    ("batch_norm_training", |x| x.batch_norm_training(None, None, None, 0.1, 1e-5)),
    ("layer_norm", |x| x.layer_norm(None, None, 1e-5)),
];

#[test]
fn the_norms_of_a_constant_are_zero() -> Result<()> {
    for ((name, norm), constant) in NORMS.into_iter().flat_map(|norm| [54321.9, -7e9, 0.1].map(|value| (norm, value))) {
        let x = tensor(&[constant; 3 * 6 * 35], &[3, 6, 35], DType::F32)?;
        assert!(read(&norm(&x)?)?.iter().all(|value| value.abs() < 1e-6), "{name} of {constant}");
    }
    Ok(())
}

#[test]
fn a_norm_whose_squares_overflow_gives_nan_and_not_zeros() -> Result<()> {
    let values = Vec::from_iter(noise(&mut Random(5), 3 * 6 * 35).iter().map(|value| value * 1e20));
    for (name, norm) in NORMS {
        assert!(read(&norm(&tensor(&values, &[3, 6, 35], DType::F32)?)?)?.iter().all(|value| value.is_nan()), "{name}");
    }
    Ok(())
}

#[test]
fn functions_of_deviations_ignore_a_large_mean_on_plain_rust() -> Result<()> {
    let others: [(&str, Function); 6] = [
        ("var", |x| x.var(-1, 1)),
        ("std", |x| x.std(-1, 1)),
        ("cov", |x| x.select(0, 0)?.cov(1, None, None)),
        ("weighted cov", |x| x.select(0, 0)?.cov(1, None, Some(&tensor(&[0.3; 35], &[35], DType::F32)?))),
        ("corrcoef", |x| x.select(0, 0)?.corrcoef()),
        ("logsumexp less its first term", |x| Ok(x.logsumexp(-1)? - x.logsumexp(-1)?.detach())),
    ];
    // Steps of 2^-8, which is the spacing of f32 at 54,321.
    let steps = Vec::from_iter(noise(&mut Random(3), 3 * 6 * 35).iter().map(|value| (value * 4.0).round() / 256.0));
    for (name, function) in NORMS.into_iter().chain(others) {
        let [expected, got] = [0.0, 54321.0].map(|mean| {
            let values = Vec::from_iter(steps.iter().map(|step| step + mean));
            differentiated(function, &tensor(&values, &[3, 6, 35], DType::F32).unwrap(), 1.0).unwrap()
        });
        for (got, expected) in got.iter().zip(&expected) {
            let error = relative_error(got, expected);
            assert!(error < 1e-5, "{name} is off by {error}");
        }
    }
    Ok(())
}

#[test]
fn one_outlier_anywhere_costs_a_norm_no_accuracy_on_plain_rust() -> Result<()> {
    let count = 4096;
    for (place, (name, norm)) in
        [0, count / 4, count / 2, 3 * count / 4].into_iter().flat_map(|place| NORMS.map(|norm| (place, norm)))
    {
        let mut values = noise(&mut Random(4), 2 * count);
        values[place] = 1e6;
        let [got, expected] =
            [DType::F32, DType::F64].map(|dtype| tensor(&values, &[1, 2, count], dtype).and_then(|x| read(&norm(&x)?)));
        let got = got?;
        let expected = expected?;
        assert!(
            got.iter().zip(&expected).all(|(got, exact)| (got - exact).abs() < 1e-6 * (1.0 + exact.abs())),
            "{name}"
        );
    }
    Ok(())
}
