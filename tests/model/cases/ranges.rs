//! Results that are ordinary numbers, though a plain formula or a plain order of work would overflow, underflow or drift.

use cltensor::DType::{self, BF16, F16, F32, F64};
use cltensor::ndarray::{ArrayD, Axis};
use cltensor::{Device, Result, Tensor};

use super::{assert_close, computed_in, epsilon, numbers};
use crate::common::random::Random;
use crate::model::configurations::{device, in_groups_of_3, on_plain_rust, sweeping};

/// f32 alone where each dtype costs a build.
fn floats(all: &[DType]) -> Vec<DType> {
    let taken = |dtype| (dtype == F32 || on_plain_rust() || sweeping()) && device().supports(dtype);
    all.iter().copied().filter(|&dtype| taken(dtype)).collect()
}

fn tensor(values: &[f64], shape: &[usize], dtype: DType) -> Result<Tensor> {
    Tensor::from_slice(values, shape, &Device::cpu())?.to_dtype(dtype)?.to_device(&device())
}

fn array(values: &[f64]) -> ArrayD<f64> {
    ArrayD::from_shape_vec(vec![values.len()], values.to_vec()).unwrap()
}

/// The exponent of the largest power of two.
fn largest_exponent(dtype: DType) -> i32 {
    match dtype {
        F16 => 15,
        F64 => 1023,
        _ => 127,
    }
}

/// Scans `line` alone, and as each of three columns.
fn check_scan(scan: fn(&Tensor, usize) -> Result<Tensor>, line: &[f64], expected: &[f64], dtype: DType, rtol: f64) {
    let case = format!("{} {dtype} that start {:?}", line.len(), &line[..line.len().min(5)]);
    let got = scan(&tensor(line, &[line.len()], dtype).unwrap(), 0).unwrap();
    assert_close(&got, &array(expected), rtol, 0.0, &case);
    if !in_groups_of_3() {
        let rows: Vec<f64> = line.iter().flat_map(|&value| [value; 3]).collect();
        let got = scan(&tensor(&rows, &[line.len(), 3], dtype).unwrap(), 0).unwrap();
        let expected = array(expected).insert_axis(Axis(1)).broadcast(got.shape()).unwrap().to_owned();
        assert_close(&got, &expected, rtol, 0.0, &format!("columns of {case}"));
    }
}

#[test]
fn a_running_product_stays_zero_however_large_the_later_factors() {
    for dtype in floats(&[F32, F64, BF16, F16]) {
        for length in [300, 20_000] {
            let line: Vec<f64> = (0..length).map(f64::from).collect();
            check_scan(Tensor::cumprod, &line, &vec![0.0; line.len()], dtype, 0.0);
        }
    }
}

#[test]
fn a_running_product_overflows_and_underflows_only_where_it_is_out_of_range() {
    let inf = f64::INFINITY;
    let nan = f64::NAN;
    check_scan(Tensor::cumprod, &[1e-30, 1e30, 1e30, 1e-30], &[1e-30, 1.0, 1e30, 1.0], F32, 1e-6);
    check_scan(Tensor::cumprod, &[1e30, 1e-30, 1e-30, 1e30], &[1e30, 1.0, 1e-30, 1.0], F32, 1e-6);
    check_scan(Tensor::cumprod, &[1e30, -1e30, 1e-30, 0.0], &[1e30, -inf, -1e30, 0.0], F32, 1e-6);
    check_scan(Tensor::cumprod, &[1e-30, 1e-30, 1e30, inf, 0.0], &[1e-30, 0.0, 1e-30, inf, nan], F32, 1e-6);
    check_scan(Tensor::cumprod, &[2.0, 0.0, 3.0, inf, 1.0], &[2.0, 0.0, 0.0, nan, nan], F32, 0.0);
    // Powers of two multiply exactly. The running exponent wanders over the whole range, across tiles and levels.
    for dtype in floats(&[F32, F64, BF16, F16]) {
        let mut random = Random(1);
        let limit = largest_exponent(dtype) as isize - 1;
        let mut exponent = 0;
        let steps = (0..40_001).map(|_| {
            let step = random.between((-limit - exponent).max(-limit), (limit - exponent).min(limit));
            exponent += step;
            (2f64.powi(step as i32), 2f64.powi(exponent as i32))
        });
        let (line, expected): (Vec<f64>, Vec<f64>) = steps.unzip();
        check_scan(Tensor::cumprod, &line, &expected, dtype, 0.0);
    }
}

#[test]
fn a_running_sum_overflows_only_where_it_is_out_of_range() {
    for dtype in floats(&[F32, F64, BF16, F16]) {
        let huge = 1.5 * 2f64.powi(largest_exponent(dtype));
        check_scan(Tensor::cumsum, &[huge, huge, -huge], &[huge, f64::INFINITY, huge], dtype, 0.0);
        // In the first, every eighth term has one sign. In the second, any group of terms may come to twice the range.
        let mut random = Random(2);
        let alternating = (0..40_001).map(|step| f64::from(1 - step % 2)).collect();
        let wandering = (0..40_001).scan(0, |level, _| {
            *level = (*level + random.between(-1, 1)).clamp(-1, 1);
            Some(*level as f64)
        });
        for levels in [alternating, wandering.collect::<Vec<f64>>()] {
            let line: Vec<f64> =
                [0.0].iter().chain(&levels).zip(&levels).map(|(old, new)| (new - old) * huge).collect();
            let expected: Vec<f64> = levels.iter().map(|level| level * huge).collect();
            check_scan(Tensor::cumsum, &line, &expected, dtype, 0.0);
        }
    }
}

#[test]
fn twenty_million_ones_added_to_one_of_many_bins_are_all_counted() -> Result<()> {
    if in_groups_of_3() || !(on_plain_rust() || sweeping()) {
        return Ok(());
    }
    let index = Tensor::from_vec(vec![5i32], [1], &device())?.expand([20_000_000])?;
    let mut bins = tensor(&vec![0.0; 700_000], &[700_000], F32)?;
    bins.index_add_(0, &index, 1.0)?;
    assert_eq!(bins.to_vec::<f32>()?[4..7], [0.0, 2e7, 0.0]);
    Ok(())
}

/// Added one at a time in f32, 60,000 tenths are wrong in the fourth digit.
#[test]
fn sums_by_index_do_not_drift_for_any_number_of_bins() -> Result<()> {
    if in_groups_of_3() {
        return Ok(());
    }
    let mut random = Random(3);
    let count = 150_000;
    // Among the last are more crowded bins than a CPU keeps apart at once.
    let tables = [
        ([1, 2, 1], 1),
        ([1, 900, 1], 2),
        ([1, 70_001, 1], 1),
        ([2, 9000, 1], 2),
        ([1, 9000, 3], 2),
        ([1, 9000, 1], 90),
    ];
    for dtype in floats(&[F32, F64, F16]) {
        for ([outer, size, inner], crowded) in tables {
            let heavy: Vec<usize> = (0..crowded).map(|_| random.below(size)).collect();
            let pick = |_| if random.one_in(5) { random.below(size) } else { random.pick(&heavy) } as i64;
            let picks: Vec<i64> = (0..count).map(pick).collect();
            let mut counts = vec![0.0; size];
            picks.iter().for_each(|&pick| counts[pick as usize] += 1.0);
            let tenth = tensor(&[0.1], &[1, 1, 1], dtype)?;
            let shape = [outer, count, inner];
            let term = numbers(&tenth).sum();
            let expected = ArrayD::from_shape_fn(vec![outer, size, inner], |place| counts[place[1]] * term);
            let index = Tensor::from_vec(picks, [count], &device())?;
            let list = tenth.to_device(&Device::cpu())?.expand(shape)?.contiguous().to_device(&device())?;
            let [mut rows, mut elements] =
                [(); 2].map(|()| tensor(&vec![0.0; expected.len()], expected.shape(), dtype).unwrap());
            rows.index_add_(1, &index, list)?;
            elements.scatter_add_(1, &index.reshape([1, count, 1])?.expand(shape)?, tenth.expand(shape)?)?;
            let rtol = epsilon(dtype).max(200.0 * epsilon(computed_in(dtype)));
            let case = expected.shape();
            assert_close(&rows, &expected, rtol, 0.0, &format!("index_add_ to {dtype} {case:?}"));
            assert_close(&elements, &expected, rtol, 0.0, &format!("scatter_add_ to {dtype} {case:?}"));
        }
    }
    Ok(())
}

#[test]
fn deviations_and_norms_need_no_room_for_their_squares() -> Result<()> {
    if !(on_plain_rust() || sweeping()) {
        return Ok(());
    }
    let check = |got: Result<Tensor>, expected: f64| {
        let got = got.unwrap();
        let case = format!("{expected:e}");
        assert_close(&got, &ArrayD::from_elem(vec![], expected), 8.0 * epsilon(got.dtype()), 0.0, &case);
    };
    let line = |values: &[f64], dtype| tensor(values, &[values.len()], dtype);
    check(line(&[1e20, 3e20, 5e20], F32)?.std(.., 1), 2e20);
    check(line(&[1e-25, 3e-25, 5e-25], F32)?.std(.., 1), 2e-25);
    check(line(&[3e38, -3e38, 3e38, -3e38], F32)?.std(.., 0), 3e38);
    check(line(&[1.5e19, -1.5e19, 1.5e19, -1.5e19], F32)?.var(.., 0), 2.25e38);
    check(line(&[3e-25, 4e-25], F32)?.norm(.., 2.0), 5e-25);
    check(line(&[3e25, 0.0, -4e25], F32)?.norm(.., 2.0), 5e25);
    check(line(&[90.0, 100.0], F32)?.norm(.., 20.0), 100.0 * (1.0 + 0.9f64.powi(20)).powf(0.05));
    check(line(&[90.0, 100.0], F32)?.norm(.., -30.0), 90.0 * (1.0 + 0.9f64.powi(30)).powf(-1.0 / 30.0));
    if on_plain_rust() {
        check(line(&[1e200, 3e200, 5e200], F64)?.std(.., 1), 2e200);
        check(line(&[3e-200, 4e-200], F64)?.norm(.., 2.0), 5e-200);
    }
    Ok(())
}

#[test]
fn ramps_may_span_more_than_the_largest_f64_on_plain_rust() -> Result<()> {
    let spaced = Tensor::linspace(-1.5e308, 1.5e308, 5, F64, &device())?;
    assert_close(&spaced, &array(&[-1.5e308, -0.75e308, 0.0, 0.75e308, 1.5e308]), 1e-15, 0.0, "linspace");
    assert_eq!(Tensor::linspace(f64::MIN, f64::MAX, 2, F64, &device())?.to_vec::<f64>()?, [f64::MIN, f64::MAX]);
    let stepped = Tensor::arange(-1.5e308, 1.6e308, 1e308, F64, &device())?;
    assert_close(&stepped, &array(&[-1.5e308, -0.5e308, 0.5e308, 1.5e308]), 1e-15, 0.0, "arange");
    Ok(())
}
