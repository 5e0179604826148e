//! Solutions by their residuals, and determinants, ranks and least squares on matrices that are built from the answer.

use cltensor::{DType, MatrixNorm, Result, Tensor, Triangle};

use crate::common::random::Random;
use crate::numerics::matrices::{Batch, Form, Kind, Matrix, batches, composed, lower_half, norm, orthonormal, uniform};
use crate::numerics::{dtypes, epsilon, is_emulated, read, relative_error, tensor};

/// Solves for right-hand sides that the whole batch shares.
fn check_solution(batch: &Batch, what: &str, solve: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<()> {
    let [n, _] = batch.shape();
    // Never the shape of a batch of vectors.
    let columns = [1, 4, 19, 4, 41][n % 5];
    let b = uniform(&mut Random(1), n, columns);
    let solutions = solve(&tensor(b.as_slice().unwrap(), &[n, columns], batch.dtype)?)?;
    for (entry, (a, x)) in batch.matrices.iter().zip(batch.download(&solutions, &[n, columns])?).enumerate() {
        batch.require_small(entry, &format!("A X - B of {what}"), a.dot(&x) - &b, norm(a) * norm(&x));
    }
    Ok(())
}

#[test]
fn general_systems_leave_small_residuals() -> Result<()> {
    for batch in batches(&Kind::REGULAR[..6], Form::General, false) {
        let [n, _] = batch.shape();
        let input = batch.upload(Matrix::clone)?;
        check_solution(&batch, "solve", |b| input.solve(b))?;
        check_solution(&batch, "lu_factor", |b| input.lu_factor()?.solve(b))?;
        for (entry, (a, x)) in batch.matrices.iter().zip(batch.download(&input.inv()?, &[n, n])?).enumerate() {
            batch.require_small(entry, "A inv(A) - I", a.dot(&x) - Matrix::eye(n), norm(a) * norm(&x));
        }
    }
    Ok(())
}

#[test]
fn positive_systems_leave_small_residuals() -> Result<()> {
    batches(Kind::REGULAR, Form::Positive, false).try_for_each(|batch| {
        check_solution(&batch, "cholesky_solve", |b| batch.upload(lower_half)?.cholesky()?.cholesky_solve(b))
    })
}

#[test]
fn triangular_systems_read_their_triangle_alone() -> Result<()> {
    for (turn, mut batch) in batches(&Kind::REGULAR[..3], Form::Positive, false).enumerate() {
        let triangle =
            [Triangle::Lower, Triangle::UnitUpper, Triangle::Upper, Triangle::UnitLower][(turn + turn / 4) % 4];
        let is_upper = matches!(triangle, Triangle::Upper | Triangle::UnitUpper);
        let is_unit = matches!(triangle, Triangle::UnitLower | Triangle::UnitUpper);
        let masked = |a: &Matrix, outside: f64, unit: f64| {
            Matrix::from_shape_fn(a.dim(), |(row, column)| match row == column {
                true if is_unit => unit,
                false if (row < column) != is_upper => outside,
                _ => a[[row, column]],
            })
        };
        let input = batch.upload(|a| masked(a, f64::NAN, f64::NAN))?;
        batch.matrices.iter_mut().for_each(|a| *a = masked(a, 0.0, 1.0));
        check_solution(&batch, &format!("{triangle:?}"), |b| input.solve_triangular(b, triangle))?;
    }
    Ok(())
}

fn upload(a: &Matrix, dtype: DType) -> Result<Tensor> {
    tensor(&Vec::from_iter(a.iter().copied()), a.shape(), dtype)
}

fn sizes() -> impl Iterator<Item = (usize, DType)> {
    let sizes = [1, 2, 6, 17, 35, 70, 131].into_iter().filter(|&size| size < 40 || !is_emulated());
    sizes.flat_map(|size| dtypes().into_iter().map(move |dtype| (size, dtype)))
}

#[test]
fn determinants_have_the_sign_of_the_exchanges_and_a_logarithm_beyond_the_range() -> Result<()> {
    for (n, dtype) in sizes() {
        let q = orthonormal(&mut Random(1), n, n);
        let values = Vec::from_iter((0..n).map(|at| [1.5, -0.75, 0.875][at % 3]));
        // Reversing the rows exchanges n / 2 pairs.
        let a = composed(&q, &values, &q).slice(ndarray::s![..;-1, ..]).to_owned();
        let expected = values.iter().product::<f64>() * if n / 2 % 2 == 1 { -1.0 } else { 1.0 };
        let allowed = 30.0 * n as f64 * epsilon(dtype);
        assert!(relative_error(&read(&upload(&a, dtype)?.det()?)?, &[expected]) < allowed, "{n} in {dtype}");
        for scale in [1.0, 2f64.powi(80), 2f64.powi(-80)] {
            let (sign, log) = upload(&(&a * scale), dtype)?.slogdet()?;
            let exact = expected.abs().ln() + n as f64 * scale.ln();
            assert_eq!(read(&sign)?, [expected.signum()], "{n} in {dtype}");
            assert!(
                (read(&log)?[0] - exact).abs() < allowed * (1.0 + scale.ln().abs()),
                "{n} in {dtype}, times {scale:e}"
            );
        }
    }
    Ok(())
}

#[test]
fn least_squares_ranks_and_norms_follow_the_singular_values() -> Result<()> {
    let mut random = Random(1);
    for (size, dtype) in sizes() {
        let half = size.div_ceil(2);
        for (m, n, rank) in
            [(size + 9, size, size), (size, size + 9, size), (size + 9, size, half), (size + 7, size + 9, half)]
        {
            let u = orthonormal(&mut random, m, rank);
            let v = orthonormal(&mut random, n, rank);
            let b = uniform(&mut random, m, 2);
            let scale = random.pick(&[1.0, 2f64.powi(70), 2f64.powi(-70)]);
            let values = Vec::from_iter((0..rank).map(|at| scale * (1.0 - 0.75 * at as f64 / rank as f64)));
            let inverse = composed(&v, &Vec::from_iter(values.iter().map(|value| value.recip())), &u);
            let a = upload(&composed(&u, &values, &v), dtype)?;
            let title = format!("{dtype} {m} x {n} of rank {rank}, times {scale:e}");
            let check = |what: &str, got: Tensor, expected: &[f64]| {
                let error = relative_error(&read(&got)?, expected);
                assert!(error < 30.0 * m.max(n) as f64 * epsilon(dtype), "{what} of {title} is off by {error:.1e}");
                Ok(()) as Result<()>
            };
            let flat = |a: &Matrix| Vec::from_iter(a.iter().copied());
            assert_eq!(a.matrix_rank(None)?.item::<i64>()?, rank as i64, "{title}");
            let above = values.iter().filter(|&&value| value > 0.577 * scale).count();
            assert_eq!(a.matrix_rank(Some(0.577))?.item::<i64>()?, above as i64, "{title}");
            check("pinv", a.pinv(None)?, &flat(&inverse))?;
            check("lstsq", a.lstsq(&upload(&b, dtype)?, None)?, &flat(&inverse.dot(&b)))?;
            check("the 2-norm", a.matrix_norm(MatrixNorm::P(2.0))?, &values[..1])?;
            check("the nuclear norm", a.matrix_norm(MatrixNorm::Nuclear)?, &[values.iter().sum()])?;
        }
    }
    Ok(())
}
