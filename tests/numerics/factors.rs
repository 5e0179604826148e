//! Each factorisation has the promised form, and multiplies out to its matrix.

use cltensor::Result;

use crate::numerics::matrices::{Batch, Form, Kind, Matrix, batches, composed, lower_half, norm};
use crate::numerics::{dtypes, is_emulated};

fn is_upper(a: &Matrix) -> bool {
    a.indexed_iter().all(|((row, column), &value)| row <= column || value == 0.0)
}

fn is_lower(a: &Matrix) -> bool {
    is_upper(&a.t().to_owned())
}

fn check_cholesky(batch: Batch) -> Result<()> {
    let factors = batch.download(&batch.upload(lower_half)?.cholesky()?, &batch.shape())?;
    for (entry, (a, l)) in batch.matrices.iter().zip(&factors).enumerate() {
        batch.require(entry, "L is lower, with a positive diagonal", is_lower(l) && l.diag().iter().all(|&x| x > 0.0));
        batch.require_small(entry, "L Lᵀ - A", l.dot(&l.t()) - a, norm(a));
    }
    Ok(())
}

fn check_lu(batch: Batch) -> Result<()> {
    let [m, n] = batch.shape();
    let (p, l, u) = batch.upload(Matrix::clone)?.lu()?;
    let p = batch.download(&p, &[m, m])?;
    let l = batch.download(&l, &[m, m.min(n)])?;
    let u = batch.download(&u, &[m.min(n), n])?;
    for (entry, a) in batch.matrices.iter().enumerate() {
        let p = &p[entry];
        let l = &l[entry];
        let u = &u[entry];
        batch.require(entry, "P permutes", p.iter().all(|&x| x == 0.0 || x == 1.0) && p.t().dot(p) == Matrix::eye(m));
        batch.require(
            entry,
            "the factors are triangular",
            is_lower(l) && is_upper(u) && l.diag().iter().all(|&x| x == 1.0),
        );
        batch.require(entry, "each pivot is the largest", l.iter().all(|x| x.abs() <= 1.0 + 1e-6));
        batch.require_small(entry, "P L U - A", p.dot(l).dot(u) - a, norm(a));
    }
    Ok(())
}

fn check_qr(batch: Batch) -> Result<()> {
    let [m, n] = batch.shape();
    let (q, r) = batch.upload(Matrix::clone)?.qr()?;
    let q = batch.download(&q, &[m, m.min(n)])?;
    let r = batch.download(&r, &[m.min(n), n])?;
    for (entry, a) in batch.matrices.iter().enumerate() {
        batch.require(entry, "R is upper", is_upper(&r[entry]));
        batch.require_orthonormal(entry, "Q", &q[entry]);
        batch.require_small(entry, "Q R - A", q[entry].dot(&r[entry]) - a, norm(a));
    }
    Ok(())
}

pub fn check_eigh(batch: Batch) -> Result<()> {
    let [n, _] = batch.shape();
    let input = batch.upload(lower_half)?;
    let (values, vectors) = input.eigh()?;
    let values = batch.download(&values, &[n])?;
    let vectors = batch.download(&vectors, &[n, n])?;
    let alone = batch.download(&input.eigvalsh()?, &[n])?;
    for (entry, a) in batch.matrices.iter().enumerate() {
        let w = values[entry].as_slice().unwrap();
        let v = &vectors[entry];
        batch.require(entry, "the values ascend", w.is_sorted() && alone[entry].iter().is_sorted());
        batch.require_orthonormal(entry, "V", v);
        batch.require_small(entry, "V W Vᵀ - A", composed(v, w, v) - a, norm(a));
        batch.require_small(entry, "eigvalsh - W", &alone[entry] - &values[entry], norm(a));
    }
    Ok(())
}

fn check_svd(batch: Batch) -> Result<()> {
    let [m, n] = batch.shape();
    let input = batch.upload(Matrix::clone)?;
    let (u, values, vh) = input.svd()?;
    let k = m.min(n);
    let u = batch.download(&u, &[m, k])?;
    let values = batch.download(&values, &[k])?;
    let vh = batch.download(&vh, &[k, n])?;
    let alone = batch.download(&input.svdvals()?, &[k])?;
    let descends = |values: &Matrix| values.iter().chain(&[0.0]).is_sorted_by(|a, b| a >= b);
    for (entry, a) in batch.matrices.iter().enumerate() {
        let u = &u[entry];
        let s = values[entry].as_slice().unwrap();
        let v = &vh[entry].t().to_owned();
        batch.require(entry, "the values descend towards zero", descends(&values[entry]) && descends(&alone[entry]));
        batch.require_orthonormal(entry, "U", u);
        batch.require_orthonormal(entry, "V", v);
        batch.require_small(entry, "U S Vᵀ - A", composed(u, s, v) - a, norm(a));
        batch.require_small(entry, "svdvals - S", &alone[entry] - &values[entry], norm(a));
    }
    Ok(())
}

#[test]
fn cholesky_multiplies_out() -> Result<()> {
    batches(Kind::REGULAR, Form::Positive, false).try_for_each(check_cholesky)
}

#[test]
fn lu_multiplies_out() -> Result<()> {
    batches(Kind::ALL, Form::General, true).try_for_each(check_lu)
}

#[test]
fn qr_multiplies_out() -> Result<()> {
    batches(Kind::ALL, Form::General, true).try_for_each(check_qr)
}

#[test]
fn eigh_multiplies_out() -> Result<()> {
    batches(Kind::ALL, Form::Symmetric, false).try_for_each(check_eigh)
}

#[test]
fn svd_multiplies_out() -> Result<()> {
    batches(Kind::ALL, Form::General, true).try_for_each(check_svd)
}

/// The sizes give leaves with no padding, with a little, and with whole leaves of it.
#[test]
fn divide_and_conquer_takes_every_hard_matrix() -> Result<()> {
    let sizes: &[usize] = if is_emulated() { &[47, 48, 49] } else { &[80, 81, 95, 96, 97] };
    let kinds = [Kind::ALL, Kind::BANDED].concat();
    for (&size, dtype) in sizes.iter().flat_map(|size| dtypes().into_iter().map(move |dtype| (size, dtype))) {
        check_eigh(Batch::new(&kinds, Form::Symmetric, [size; 2], dtype))?;
        check_svd(Batch::new(&kinds, Form::General, [size; 2], dtype))?;
    }
    Ok(())
}

/// Rounding soon ends most stalls, so it takes many matrices to meet one that lasts.
#[test]
fn the_shifts_of_svd_do_not_stall() -> Result<()> {
    dtypes()
        .into_iter()
        .try_for_each(|dtype| check_svd(Batch::new(&[Kind::Stalling; 99], Form::General, [9, 9], dtype)))
}

/// With 48 KiB of local memory, these panels of f32 fit whole, only when narrowed, and not at all.
#[test]
fn tall_panels_multiply_out_in_local_and_in_global_memory() -> Result<()> {
    for (rows, dtype) in [361, 363, 705, 1329, 1330].into_iter().zip(dtypes().into_iter().cycle()) {
        let batch = || Batch::new(&[Kind::Random], Form::General, [rows, 19], dtype);
        check_qr(batch())?;
        check_lu(batch())?;
    }
    Ok(())
}

#[test]
fn long_batches_and_batches_of_large_matrices_keep_their_entries_apart() -> Result<()> {
    let jobs = if is_emulated() { [(37, 4), (2, 40)] } else { [(203, 8), (Kind::ALL.len(), 70)] };
    for ((count, size), dtype) in jobs.into_iter().zip(dtypes().into_iter().cycle()) {
        let batch = |kinds: &[Kind], form| {
            Batch::new(&Vec::from_iter(kinds.iter().copied().cycle().take(count)), form, [size; 2], dtype)
        };
        check_cholesky(batch(Kind::REGULAR, Form::Positive))?;
        check_eigh(batch(Kind::ALL, Form::Symmetric))?;
        [check_lu, check_qr, check_svd].into_iter().try_for_each(|check| check(batch(Kind::ALL, Form::General)))?;
    }
    Ok(())
}
