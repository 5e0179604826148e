//! Matrices that a solver cannot take.

use std::time::{Duration, Instant};

use cltensor::{DType, Error, MatrixNorm, Result, Tensor, Triangle};

use crate::numerics::matrices::{Batch, Form, Kind, Matrix};
use crate::numerics::{is_emulated, read, relative_error};

type Method = fn(&Tensor) -> Result<Tensor>;

fn sizes() -> &'static [usize] {
    if is_emulated() { &[3, 35] } else { &[1, 3, 20, 70, 140] }
}

/// `[2, 3]` positive definite matrices, of which `spoil` changes entry `[1, 0]`.
fn spoiled(size: usize, spoil: impl Fn(&mut Matrix)) -> Result<Tensor> {
    let mut batch = Batch::new(&[Kind::Random; 6], Form::Positive, [size; 2], DType::F32);
    spoil(&mut batch.matrices[3]);
    batch.upload(Matrix::clone)?.reshape([2, 3, size, size])
}

#[track_caller]
fn assert_refused(result: Result<Tensor>, method: &str, entry: Option<&str>) {
    let Err(Error::Numerical { op, detail, .. }) = &result else { panic!("{method} gave {result:?}") };
    assert_eq!(*op, method, "{detail}");
    assert!(
        entry.map_or(!detail.contains("batch"), |entry| detail.contains(&format!("batch entry {entry}"))),
        "{detail}"
    );
}

fn ones_for(a: &Tensor) -> Result<Tensor> {
    Tensor::ones([a.size(-1)?, 2], a.dtype(), a.device())
}

#[test]
fn cholesky_names_the_entry_that_is_not_positive_definite() -> Result<()> {
    for (size, place) in sizes().iter().flat_map(|&size| [(size, 0), (size, size - 1)]) {
        for value in [0.0, -1.0, f64::NAN] {
            let a = spoiled(size, |a| a[[place, place]] = value)?;
            assert_refused(a.cholesky(), "cholesky", Some("[1, 0]"));
            assert_refused(a.select(0, 1)?.select(0, 0)?.cholesky(), "cholesky", None);
            a.select(0, 0)?.cholesky()?.eval()?;
        }
    }
    Ok(())
}

#[test]
fn solve_and_inv_name_the_singular_entry_which_the_rest_accept() -> Result<()> {
    for (size, place) in sizes().iter().flat_map(|&size| [(size, 0), (size, size - 1)]) {
        let a = spoiled(size, |a| a.column_mut(place).fill(0.0))?;
        assert_refused(a.solve(&ones_for(&a)?), "solve", Some("[1, 0]"));
        assert_refused(a.inv(), "inv", Some("[1, 0]"));
        assert_refused(a.select(0, 1)?.select(0, 0)?.inv(), "inv", None);
        let (sign, log) = a.slogdet()?;
        assert_eq!(read(&sign)?, [1.0, 1.0, 1.0, 0.0, 1.0, 1.0]);
        assert_eq!((read(&log)?[3], read(&a.det()?)?[3]), (f64::NEG_INFINITY, 0.0));
    }
    Ok(())
}

#[test]
fn the_iterative_solvers_refuse_what_is_not_finite_at_once() -> Result<()> {
    let methods: [(&str, Method); 8] = [
        ("eigh", |a| Ok(a.eigh()?.0)),
        ("eigvalsh", Tensor::eigvalsh),
        ("svd", |a| Ok(a.svd()?.1)),
        ("svdvals", Tensor::svdvals),
        ("pinv", |a| a.pinv(None)),
        ("matrix_rank", |a| a.matrix_rank(None)),
        ("matrix_norm", |a| a.matrix_norm(MatrixNorm::Nuclear)),
        ("lstsq", |a| a.lstsq(&ones_for(a)?, None)),
    ];
    for (&size, (name, method)) in sizes().iter().flat_map(|size| methods.map(|method| (size, method))) {
        for value in [f64::NAN, f64::NEG_INFINITY] {
            let a = spoiled(size, |a| a[[size - 1, size / 2]] = value)?;
            let started = Instant::now();
            assert_refused(method(&a), name, Some("[1, 0]"));
            // Long enough for the builds on a busy machine.
            assert!(started.elapsed() < Duration::from_secs(120), "{name} at {size}");
        }
    }
    Ok(())
}

#[test]
fn the_direct_solvers_keep_a_nan_in_its_own_entry() -> Result<()> {
    let methods: [(&str, Method); 5] = [
        ("lu", |a| Ok(a.lu()?.2)),
        ("qr", |a| Ok(a.qr()?.1)),
        ("slogdet", |a| Ok(a.slogdet()?.1)),
        ("solve_triangular", |a| a.solve_triangular(&ones_for(a)?, Triangle::Lower)),
        ("inv", Tensor::inv),
    ];
    for (&size, (name, method)) in sizes().iter().flat_map(|size| methods.map(|method| (size, method))) {
        let clean = read(&method(&spoiled(size, |_| ())?)?)?;
        let got = match method(&spoiled(size, |a| a[[size - 1, size / 2]] = f64::NAN)?) {
            Ok(result) => read(&result)?,
            refused if name == "inv" => {
                assert_refused(refused, name, Some("[1, 0]"));
                continue;
            }
            Err(error) => return Err(error),
        };
        for (entry, (got, clean)) in got.chunks(got.len() / 6).zip(clean.chunks(got.len() / 6)).enumerate() {
            let is_right = if entry == 3 { got.iter().any(|x| x.is_nan()) } else { relative_error(got, clean) < 1e-6 };
            assert!(is_right, "entry {entry} of {name} at {size}");
        }
    }
    Ok(())
}
