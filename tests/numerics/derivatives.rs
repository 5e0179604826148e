//! First and second derivatives in f64, beside finite differences. The rules are the same on every device.

use cltensor::{Complex, DType, Fft, FftNorm, MatrixNorm, Result, Tensor, Triangle, value_and_grad};

use crate::common::random::Random;
use crate::numerics::{noise, read, relative_error, tensor};

const STEP: f64 = 1e-5;

type Function = fn(&Tensor) -> Result<Vec<Tensor>>;

fn random(seed: u64, shape: &[usize]) -> Result<Tensor> {
    tensor(&noise(&mut Random(seed), shape.iter().product()), shape, DType::F64)
}

/// Along a random direction: the gradient beside the loss's change, and the gradient's gradient beside its own change.
fn check(name: &str, x: &Tensor, function: Function) -> Result<()> {
    let loss = |x: &Tensor| -> Result<Tensor> {
        let terms = (2..).zip(function(x)?).map(|(seed, y)| (&y * random(seed, y.shape())?).sin().sum(..));
        Tensor::stack(&terms.collect::<Result<Vec<_>>>()?, 0)?.sum(..)
    };
    let direction = random(1, x.shape())?;
    let (slope, curvature) = value_and_grad(x, |x| (value_and_grad(x, loss)?.1 * &direction).sum(..))?;
    let ahead = value_and_grad(&(x + &direction * STEP), loss)?;
    let behind = value_and_grad(&(x - &direction * STEP), loss)?;
    for (order, got, change) in [("first", slope, ahead.0 - behind.0), ("second", curvature, ahead.1 - behind.1)] {
        let error = relative_error(&read(&got)?, &read(&(change / (2.0 * STEP)))?);
        assert!(error < 1e-6, "the {order} derivative of {name} at {:?} is off by {error:.1e}", x.shape());
    }
    Ok(())
}

fn check_all(points: &[Tensor], functions: &[(&str, Function)]) -> Result<()> {
    points.iter().try_for_each(|x| functions.iter().try_for_each(|&(name, function)| check(name, x, function)))
}

#[test]
fn contractions_on_plain_rust() -> Result<()> {
    fn apart(x: &Tensor, p: f64) -> Result<Vec<Tensor>> {
        Ok(vec![x.cdist(&(x.select(0, 0)?.cos() * 1.5), p)?])
    }
    check_all(
        &[random(7, &[2, 3, 3])?],
        &[
            ("einsum", |x| Ok(vec![Tensor::einsum("bij,cjk,bkk->ic", &[x, x, x])?])),
            ("tensordot", |x| Ok(vec![x.tensordot(x, [0, 2], [0, 1])?])),
            ("trace, kron and cross", |x| Ok(vec![x.trace()?, x.kron(x)?, x.cross(&x.flip(1)?.exp(), -1)?])),
            ("cdist", |x| Ok([apart(x, 2.0)?, apart(x, 1.0)?, apart(x, 0.5)?, apart(x, 3.0)?].concat())),
        ],
    )?;
    check("cdist by a product", &random(7, &[2, 32, 16])?, |x| apart(x, 2.0))
}

#[test]
fn transforms_on_plain_rust() -> Result<()> {
    fn complex(x: &Tensor) -> Result<Complex> {
        Complex::new(x.clone(), x.square())
    }
    fn parts(z: Complex) -> Vec<Tensor> {
        vec![z.re, z.im]
    }
    check_all(
        &[random(7, &[3, 4])?, random(7, &[6, 17])?],
        &[
            ("fft", |x| complex(x)?.fft(0).map(parts)),
            ("ifftn", |x| complex(x)?.ifftn(Fft::default().lengths([5, 6]).norm(FftNorm::Ortho)).map(parts)),
            ("rfft", |x| x.rfft(1).map(parts)),
            ("one part of rfft", |x| Ok(vec![x.rfft(0)?.im])),
            ("rfftn", |x| x.rfftn(Fft::default().lengths([4, 7]).norm(FftNorm::Forward)).map(parts)),
            ("irfft", |x| Ok(vec![complex(x)?.irfft(6, 1)?, complex(x)?.irfft(9, 0)?])),
            ("irfftn", |x| Ok(vec![complex(x)?.irfftn(Fft::default())?])),
        ],
    )
}

/// Random, with a diagonal that keeps the singular values apart and away from zero.
fn regular(shape: [usize; 3]) -> Result<Tensor> {
    let [count, rows, columns] = shape;
    let entry = |at: usize| if at / columns % rows == at % columns { 1.0 + (at % columns) as f64 } else { 0.0 };
    Ok(random(7, &shape)? * 0.3 + tensor(&Vec::from_iter((0..count * rows * columns).map(entry)), &shape, DType::F64)?)
}

#[test]
fn square_solvers_on_plain_rust() -> Result<()> {
    fn gram(x: &Tensor) -> Result<Tensor> {
        x.matmul(&x.transpose(-2, -1)?)
    }
    fn sides(x: &Tensor) -> Result<Tensor> {
        Ok(x.select(0, 0)?.narrow(1, 0, 2)?.cos())
    }
    check_all(
        &[regular([2, 3, 3])?, regular([1, 4, 4])?],
        &[
            ("cholesky", |x| Ok(vec![gram(x)?.cholesky()?])),
            ("cholesky_solve", |x| Ok(vec![x.tril(0)?.cholesky_solve(&sides(x)?)?])),
            ("solve_triangular", |x| {
                let triangles = [Triangle::Lower, Triangle::Upper, Triangle::UnitLower, Triangle::UnitUpper];
                triangles.into_iter().map(|triangle| x.solve_triangular(&sides(x)?, triangle)).collect()
            }),
            ("solve", |x| Ok(vec![x.flip(1)?.solve(&sides(x)?)?, x.solve(&sides(x)?.select(1, 0)?)?])),
            ("lu_factor", |x| Ok(vec![x.flip(1)?.lu_factor()?.solve(&sides(x)?)?])),
            ("inv", |x| Ok(vec![x.flip(1)?.inv()?])),
            ("det", |x| Ok(vec![x.flip(1)?.det()? * 0.1])),
            ("slogdet", |x| Ok(vec![x.flip(1)?.slogdet()?.1])),
            ("matrix_power", |x| Ok(vec![(x * 0.3).matrix_power(5)?, x.matrix_power(-2)?])),
            ("eigh", |x| gram(x)?.eigh().map(|(values, vectors)| vec![values, vectors.square()])),
            ("eigvalsh", |x| Ok(vec![gram(x)?.eigvalsh()?])),
        ],
    )
}

#[test]
fn rectangular_solvers_on_plain_rust() -> Result<()> {
    check_all(
        &[regular([2, 3, 3])?, regular([2, 5, 3])?, regular([1, 2, 4])?],
        &[
            ("lu", |x| x.flip(1)?.lu().map(|(_, l, u)| vec![l, u])),
            ("qr", |x| x.qr().map(|(q, r)| vec![q.square(), r.square()])),
            ("svd", |x| x.svd().map(|(u, s, vh)| vec![u.square(), s, vh.square()])),
            ("svdvals", |x| Ok(vec![x.svdvals()?])),
            ("pinv", |x| Ok(vec![x.pinv(None)?])),
            ("lstsq", |x| Ok(vec![x.lstsq(&x.cos(), None)?])),
            ("matrix_norm", |x| {
                let norms = [MatrixNorm::Frobenius, MatrixNorm::Nuclear, MatrixNorm::P(-2.0), MatrixNorm::P(1.0)];
                norms.into_iter().map(|norm| x.matrix_norm(norm)).collect()
            }),
        ],
    )
}

#[test]
fn on_plain_rust_a_badly_scaled_singular_matrix_has_its_cofactors_for_a_gradient() -> Result<()> {
    let a = tensor(&[1e7, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0], &[3, 3], DType::F32)?;
    let gradient = read(&value_and_grad(&a, Tensor::det)?.1)?;
    assert!(relative_error(&gradient, &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1e7]) < 1e-6, "{gradient:?}");
    Ok(())
}

#[test]
fn on_plain_rust_a_matrix_that_a_batch_shares_has_one_gradient() -> Result<()> {
    let n = 100;
    let count = 500;
    let device = crate::common::own(&cltensor::Device::cpu());
    let a = Tensor::eye(n, DType::F32, &device)?;
    let b = Tensor::ones([count, n, 1], DType::F32, &device)?;
    let (_, gradient) = value_and_grad(&a, |a| a.solve(&b)?.sum(..)).unwrap();
    assert!(device.stats().peak_bytes < (count * n * n) as u64, "it stored a matrix for each right-hand side");
    assert_eq!(read(&gradient).unwrap(), vec![-(count as f64); n * n]);
    Ok(())
}
