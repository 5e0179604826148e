//! Softmax, the norms, scans and sorts.

use cltensor::ndarray::{self, ArrayD, Axis};

use super::{assert_close, assert_equal, computed_in, epsilon, next_sample, numbers, placed};
use crate::model::configurations::{device, in_groups_of_3, on_plain_rust, takes};
use cltensor::DType::{self, BF16, Bool, F16, F32, F64, I8, I64};
use cltensor::{Device, Order, Rng, Tensor, s};

/// One more than the row kernels take.
const ENORMOUS: usize = (1 << 22) + 1;

fn map_lines(input: &Tensor, axis: usize, function: impl Fn(&[f64]) -> Vec<f64>) -> ArrayD<f64> {
    let mut array = numbers(input);
    for mut line in array.lanes_mut(Axis(axis)) {
        let mapped = ndarray::Array1::from(function(&line.to_vec()));
        line.assign(&mapped);
    }
    array
}

/// Compensated, so that it can judge f64 too.
fn running_sums(terms: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
    terms.scan((0.0, 0.0), |(sum, error): &mut (f64, f64), term| {
        let next = *sum + term;
        let before = *sum;
        *error += (before - (next - (next - before))) + (term - (next - before));
        *sum = next;
        Some(next + *error)
    })
}

fn sum(terms: impl Iterator<Item = f64>) -> f64 {
    running_sums(terms).last().unwrap()
}

fn log_softmax(line: &[f64]) -> Vec<f64> {
    let peak = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let shift = sum(line.iter().map(|x| (x - peak).exp())).ln();
    line.iter().map(|x| x - peak - shift).collect()
}

fn softmax(line: &[f64]) -> Vec<f64> {
    log_softmax(line).into_iter().map(f64::exp).collect()
}

fn rms_norm(line: &[f64]) -> Vec<f64> {
    let scale = (sum(line.iter().map(|x| x * x)) / line.len() as f64 + 1e-5).sqrt();
    line.iter().map(|x| x / scale).collect()
}

fn layer_norm(line: &[f64]) -> Vec<f64> {
    let mean = sum(line.iter().copied()) / line.len() as f64;
    rms_norm(&line.iter().map(|x| x - mean).collect::<Vec<_>>())
}

#[test]
fn row_kernels_match_the_model_around_what_registers_hold() {
    let mut rng = Rng::new(1);
    let short = [[1, 1], [300, 3], [70, 16], [9, 37], [3, 768], [2, 4090]];
    for (shape, dtype) in short.into_iter().flat_map(|shape| [F32, F16, BF16, F64].map(|dtype| (shape, dtype))) {
        check_row_kernels(&mut rng, shape, dtype, true);
    }
    for shape in [[2, 4097], [1, 16_384], [3, 16_387], [1, 50_257]] {
        check_row_kernels(&mut rng, shape, F32, false);
    }
}

/// Short rows try every kind in f32. The rest try two, since each costs a build.
fn check_row_kernels(rng: &mut Rng, shape: [usize; 2], dtype: DType, short: bool) {
    if !takes(dtype, &[F16]) || (in_groups_of_3() && !short) {
        return;
    }
    let x = next_sample(rng, &shape, dtype) * 3.0;
    let [weight, bias] = [dtype, computed_in(dtype)].map(|dtype| next_sample(rng, &shape[1..], dtype));
    let tolerance = epsilon(dtype).max(16.0 * epsilon(computed_in(dtype)));
    let device = &device();
    let case = format!("{dtype} {shape:?}");
    let input = placed(&x, shape[0] % 4, device);
    let on_weight = placed(&weight, 1, device);
    let on_bias = placed(&bias, 0, device);
    assert_close(&input.softmax(1).unwrap(), &map_lines(&x, 1, softmax), tolerance, tolerance * 1e-4, &case);
    let expected = map_lines(&x, 1, layer_norm) * numbers(&weight) + numbers(&bias);
    let got = input.layer_norm(Some(&on_weight), Some(&on_bias), 1e-5).unwrap();
    assert_close(&got, &expected, tolerance, 4.0 * tolerance, &case);
    if on_plain_rust() || (short && dtype == F32 && !in_groups_of_3()) {
        assert_close(&input.log_softmax(1).unwrap(), &map_lines(&x, 1, log_softmax), tolerance, tolerance, &case);
        let expected = map_lines(&x, 1, rms_norm) * numbers(&weight);
        assert_close(&input.rms_norm(Some(&on_weight), 1e-5).unwrap(), &expected, tolerance, 1e-7, &case);
    }
}

#[test]
fn a_row_kernel_keeps_nan_to_its_own_row() {
    let inf = f32::INFINITY;
    let nan = f32::NAN;
    let rows = [[0.0, -inf, 0.0, 9.0], [-inf, -inf, -inf, 9.0], [1.0, inf, 1.0, 9.0], [1.0, nan, 2.0, 9.0], [7e37; 4]];
    let host = Tensor::from_slice(rows.as_flattened(), [5, 4], &Device::cpu()).unwrap();
    let view = |x: &Tensor| x.slice(s![.., ..3]).unwrap().flip(0).unwrap();
    let device = &device();
    let expected = map_lines(&view(&host), 1, softmax);
    assert_close(&view(&placed(&host, 0, device)).softmax(1).unwrap(), &expected, 1e-6, 0.0, "");
}

#[test]
fn a_row_kernel_is_one_launch_on_spaced_rows_on_plain_rust() {
    let device = crate::common::own(&Device::cpu());
    let x = Tensor::from_vec(vec![1.0f32; 20], [5, 4], &device).unwrap();
    x.slice(s![.., ..3]).unwrap().flip(0).unwrap().softmax(1).unwrap().eval().unwrap();
    assert_eq!(device.stats().launches, 1);
}

#[test]
fn the_rounding_of_a_mean_does_not_reach_the_layer_norm() {
    let constant = |length, value: f32| Tensor::from_vec(vec![value; length], [length], &Device::cpu()).unwrap();
    let far = Tensor::from_vec(vec![1e9f32 + 64.0, 1e9, 1e9 + 128.0], [3], &Device::cpu()).unwrap();
    let device = &device();
    for x in [constant(768, 0.1), constant(768, 12_345.678), constant(20_001, 1000.1), far.clone()] {
        let got = placed(&x, 0, device).layer_norm(None, None, 1e-5).unwrap();
        assert_close(&got, &map_lines(&x, 0, layer_norm), 1e-6, 1e-6, "");
    }
    if on_plain_rust() {
        let composed = constant(ENORMOUS, 1000.1).layer_norm(None, None, 1e-5).unwrap();
        assert!(composed.abs().max(..).unwrap().item::<f32>().unwrap() < 1e-6);
    }
}

#[test]
fn other_axes_and_enormous_rows_are_composed_to_the_same_answers_on_plain_rust() {
    let mut rng = Rng::new(2);
    let x = next_sample(&mut rng, &[3, 50, 7], F32);
    assert_close(&x.softmax(1).unwrap(), &map_lines(&x, 1, softmax), 2e-6, 0.0, "softmax");
    assert_close(&x.log_softmax(0).unwrap(), &map_lines(&x, 0, log_softmax), 2e-6, 1e-6, "log_softmax");
    let length = ENORMOUS;
    let [x, weight] = [(); 2].map(|()| next_sample(&mut rng, &[length], F32));
    let expected = map_lines(&x, 0, layer_norm) * numbers(&weight) + numbers(&weight);
    assert_close(&x.layer_norm(Some(&weight), Some(&weight), 1e-5).unwrap(), &expected, 2e-6, 4e-6, "layer_norm");
    assert_close(&x.rms_norm(None, 1e-5).unwrap(), &map_lines(&x, 0, rms_norm), 2e-6, 0.0, "rms_norm");
}

#[test]
fn scans_match_the_model_across_tiles_and_levels() {
    let mut rng = Rng::new(3);
    let rows = [[1, 1, 1], [300, 3, 1], [5, 33, 1], [3, 4096, 1], [2, 4097, 1], [2, 70_001, 1]];
    for shape in rows.into_iter().chain([[2, 5, 3], [3, 33, 8], [1, 2100, 3], [2, 70, 531], [1, 17_000, 2]]) {
        for &dtype in DType::ALL.iter().filter(|&&dtype| takes(dtype, if shape[2] == 1 { &[I8] } else { &[BF16] })) {
            let x = next_sample(&mut rng, &shape, dtype);
            let x = if dtype == DType::U64 { x.remainder(100).unwrap() } else { x };
            let expected = map_lines(&x, 1, |line| running_sums(line.iter().copied()).collect());
            let atol = 16.0 * epsilon(computed_in(dtype)) * (shape[1] as f64).sqrt();
            let device = &device();
            let got = placed(&x, shape[0] % 3, device).cumsum(1).unwrap();
            assert_eq!(got.dtype(), if dtype.is_float() { dtype } else { I64 });
            assert_close(&got, &expected, epsilon(dtype), atol, &format!("{dtype} {shape:?}"));
        }
    }
}

#[test]
fn integer_products_wrap() {
    if !takes(I64, &[I64]) {
        return;
    }
    let odd = (next_sample(&mut Rng::new(4), &[2, 70_001], I64) * 2 + 1).to_vec::<i64>().unwrap();
    let running = |row: &[i64]| {
        let products = row.iter().scan(1i64, |product, &factor| {
            *product = product.wrapping_mul(factor);
            Some(*product)
        });
        products.collect::<Vec<_>>()
    };
    let expected: Vec<i64> = odd.chunks(70_001).flat_map(running).collect();
    let device = &device();
    let got = Tensor::from_slice(&odd, [2, 70_001], device).unwrap().cumprod(1).unwrap();
    assert!(got.to_vec::<i64>().unwrap() == expected);
}

#[test]
fn a_long_running_sum_does_not_drift() {
    if in_groups_of_3() {
        return;
    }
    for shape in [[1 << 20, 1], [1 << 18, 4]] {
        let x = Tensor::full(shape, 0.1, F32, &Device::cpu()).unwrap();
        let expected = map_lines(&x, 0, |line| running_sums(line.iter().copied()).collect());
        let device = &device();
        assert_close(&placed(&x, 0, device).cumsum(0).unwrap(), &expected, 4e-6, 0.0, "");
    }
}

/// The values and the indices of the first `k` along an axis.
fn sorted(x: &Tensor, k: usize, axis: usize, order: Order) -> [ArrayD<f64>; 2] {
    let positions = |line: &[f64]| {
        let mut positions: Vec<usize> = (0..line.len()).collect();
        positions.sort_by(|&a, &b| {
            let (a, b) = if order == Order::Ascending { (line[a], line[b]) } else { (line[b], line[a]) };
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        });
        positions
    };
    let values = map_lines(x, axis, |line| positions(line).into_iter().map(|position| line[position]).collect());
    let indices = map_lines(x, axis, |line| positions(line).into_iter().map(|position| position as f64).collect());
    [values, indices].map(|all| all.slice_axis(Axis(axis), (..k).into()).to_owned())
}

/// Many ties; and for floats both zeros, both infinities, and NaNs of both signs.
fn awkward(rng: &mut Rng, shape: &[usize], dtype: DType) -> Tensor {
    let x = next_sample(rng, shape, dtype);
    if !dtype.is_float() {
        return if dtype == DType::U64 { x.remainder(1000).unwrap() } else { x };
    }
    let mut x = x.lt(0.5).unwrap().where_cond((&x * 4.0).round(), &x).unwrap();
    for special in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        x = x.masked_fill(&rng.bernoulli(shape, 0.0005, x.device()).unwrap(), special).unwrap();
    }
    x
}

#[test]
fn sorts_are_stable_across_tiles_and_merges() {
    let mut rng = Rng::new(5);
    let shapes = [[1, 1], [1500, 3], [70, 48], [5, 49], [3, 1024], [2, 2048], [3, 2049], [2, 7000], [1, 70_001]];
    for (number, shape) in shapes.into_iter().enumerate() {
        let taken = DType::ALL.iter().filter(|&&dtype| takes(dtype, &[Bool, I8, DType::I32, DType::U32, I64, F64]));
        for &dtype in taken.filter(|&&dtype| shape[1] < 10_000 || dtype == F32 || dtype == I64) {
            let x = awkward(&mut rng, &shape, dtype);
            let order = [Order::Ascending, Order::Descending][number % 2];
            let [values, indices] = sorted(&x, shape[1], 1, order);
            let device = &device();
            let got = placed(&x, number % 3, device).sort(1, order).unwrap();
            let case = format!("{dtype} {shape:?} {order:?}");
            assert_equal(&got.1, &indices, &case);
            assert_equal(&got.0, &values, &case);
        }
    }
}

#[test]
fn topk_is_the_start_of_a_sort() {
    let mut rng = Rng::new(6);
    let mut inputs =
        [[200, 9], [3, 1500], [2, 4100], [1, 140_001]].map(|shape| awkward(&mut rng, &shape, F32)).to_vec();
    // In one direction, every element beats all before it.
    inputs.push(Tensor::arange(0, 40_000, 1, F32, &Device::cpu()).unwrap().unsqueeze(0).unwrap());
    for (x, order) in inputs.iter().flat_map(|x| [(x, Order::Ascending), (x, Order::Descending)]) {
        let all = sorted(x, x.shape()[1], 1, order);
        for k in [1, 5, 24, 256, 257, 3000, 20_000].into_iter().filter(|&k| k <= x.shape()[1]) {
            let [values, indices] = all.each_ref().map(|all| all.slice_axis(Axis(1), (..k).into()).to_owned());
            let device = &device();
            let got = placed(x, 1, device).topk(k, 1, order).unwrap();
            let case = format!("{k} of {:?} {order:?}", x.shape());
            assert_equal(&got.1, &indices, &case);
            assert_equal(&got.0, &values, &case);
        }
    }
}

#[test]
fn sorting_takes_any_axis_and_gives_back_the_bits_it_was_given() {
    let x = awkward(&mut Rng::new(7), &[4, 9, 5], F32);
    for axis in 0..3 {
        let got = x.topk(3, axis, Order::Ascending).unwrap();
        let [values, indices] = sorted(&x, 3, axis, Order::Ascending);
        assert_equal(&got.0, &values, "values");
        assert_equal(&got.1, &indices, "indices");
    }
    let bits = [0xFFC0_0001u32, 0, 0x7FC0_0002, 0x8000_0000, 0];
    let device = &device();
    let x = Tensor::from_bytes(bytemuck::cast_slice(&bits), [5], F32, device).unwrap();
    let got = x.sort(0, Order::Ascending).unwrap().0.to_vec::<f32>().unwrap();
    assert_eq!(bytemuck::cast_slice::<f32, u32>(&got), [1, 3, 4, 0, 2].map(|position| bits[position]));
}
