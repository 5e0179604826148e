//! Large windows and kernels, and attention across tiles and around NaN, beside plain loops.

use cltensor::ndarray::ArrayD;
use cltensor::{Attention, Conv, DType, Device, Pool, Rng, Tensor, value_and_grad};

use super::{assert_close, assert_equal, epsilon, numbers};
use crate::model::configurations::{device, on_plain_rust};

#[test]
fn the_first_of_equals_or_the_last_nan_wins_in_a_large_window() {
    let device = device();
    let sizes @ [height, width] = [21, 70];
    // Ties everywhere, a few NaN, nothing but -inf, and one peak.
    let value = |channel: usize, pixel: usize| match channel {
        0 => (pixel * 37 % 101) as f32,
        1 => [1.0, f32::NAN][usize::from(pixel % 97 == 60)],
        2 => f32::NEG_INFINITY,
        _ => -(pixel.abs_diff(777) as f32),
    };
    let values =
        Vec::from_iter((0..4 * height * width).map(|place| value(place / (height * width), place % (height * width))));
    let x = Tensor::from_vec(values, [4, height, width], &device).unwrap();
    for (taps, padding, dilation) in
        [(sizes, [0, 0], 1), ([9, 61], [4, 30], 1), ([40, 7], [20, 0], 1), ([8, 33], [0, 0], 2)]
    {
        let options = Pool::new(taps).padding(padding).dilation(dilation).stride([5, 23]);
        let (largest, winners) = x.max_pool2d_with_indices(options.clone()).unwrap();
        let pixels = ArrayD::from_shape_fn(largest.shape(), |index| {
            let along = |axis: usize, start: usize| {
                let coordinates = (0..taps[axis]).map(move |tap| (start + tap * dilation).wrapping_sub(padding[axis]));
                coordinates.filter(move |&at| at < sizes[axis])
            };
            let under = along(0, index[1] * 5).flat_map(|y| along(1, index[2] * 23).map(move |x| y * width + x));
            let beats = |next: f32, best: f32| next > best || next.is_nan();
            let winner = under
                .reduce(|best, next| if beats(value(index[0], next), value(index[0], best)) { next } else { best });
            (index[0], winner.unwrap())
        });
        let case = format!("{taps:?}");
        let expected = pixels.mapv(|(channel, pixel)| value(channel, pixel).into());
        assert_equal(&winners, &pixels.mapv(|(_, pixel)| pixel as f64), &case);
        assert_equal(&largest, &expected, &case);
        assert_equal(&x.max_pool2d(options).unwrap(), &expected, &case);
    }
}

/// Keys grow along the text, so a later tile holds the largest score. The mask hides the first tiles of keys from some
/// queries, and every key from others. No kernel takes the widest heads.
#[test]
fn attention_carries_its_sums_from_tile_to_tile() {
    let device = device();
    let host = &Device::cpu();
    let dtypes = if on_plain_rust() { &[DType::F32, DType::F64, DType::F16][..] } else { &[DType::F32] };
    let cases = [(45, 1100, 8, 1050), (2, 17_000, 4, 17_000), (70, 700, 8, 130), (3, 20, 257, 20)];
    for (&dtype, (count, keys, width, window)) in dtypes.iter().flat_map(|dtype| cases.map(|case| (dtype, case))) {
        let normal = |shape: &[usize], seed| Rng::new(seed).normal(shape, DType::F32, host).unwrap();
        let growth = Tensor::linspace(0.5, 2.0, keys, DType::F32, host).unwrap().unsqueeze(1).unwrap();
        let operands = [normal(&[6, count, width], 1), normal(&[2, keys, width], 2) * growth, normal(&[2, keys, 5], 3)];
        let operands = operands.map(|operand| operand.to_dtype(dtype).unwrap());
        let is_seen = |query: usize, key: usize| key >= keys * (query % 4) / 3;
        let mask = Vec::from_iter((0..count * keys).map(|place| is_seen(place / keys, place % keys)));
        let mask = Tensor::from_vec(mask, [count, keys], &device).unwrap();
        let [q, k, v] = operands.each_ref().map(numbers);
        let earlier = keys - count;
        let mut expected = ArrayD::zeros(&[6, count, 5][..]);
        for (number, mut row) in expected.rows_mut().into_iter().enumerate() {
            let head = number / count;
            let query = number % count;
            let seen =
                ((earlier + query + 1).saturating_sub(window)..=earlier + query).filter(|&key| is_seen(query, key));
            let score = |key: usize| (0..width).map(|at| q[[head, query, at]] * k[[head / 3, key, at]]).sum::<f64>();
            let weights = Vec::from_iter(seen.map(|key| (key, (score(key) / (width as f64).sqrt()).exp())));
            let total: f64 = weights.iter().map(|weight| weight.1).sum();
            for (key, weight) in weights {
                (0..5).for_each(|column| row[column] += weight / total * v[[head / 3, key, column]]);
            }
        }
        let [q, k, v] = operands.map(|operand| operand.to_device(&device).unwrap());
        let got =
            q.scaled_dot_product_attention(&k, &v, Attention::default().causal(earlier).window(window).mask(&mask));
        let slack = 100.0 * epsilon(super::computed_in(dtype));
        assert_close(&got.unwrap(), &expected, epsilon(dtype), slack, &format!("{dtype}: {count} x {keys}"));
    }
}

/// Attention of one head and its gradients, by loops that never touch a hidden key or a query whose `upstream` is zero.
fn attention_by_loops(
    [q, k, v]: &[ArrayD<f64>; 3],
    upstream: &ArrayD<f64>,
    sees: impl Fn(usize, usize) -> bool,
) -> [ArrayD<f64>; 4] {
    let rows = |array: &ArrayD<f64>| Vec::from_iter(array.rows().into_iter().map(|row| row.to_vec()));
    let dot = |a: &[f64], b: &[f64]| (0..a.len()).map(|at| a[at] * b[at]).sum::<f64>();
    let add = |sum: &mut [f64], factor: f64, row: &[f64]| (0..row.len()).for_each(|at| sum[at] += factor * row[at]);
    let [mut result, mut of_q, mut of_k, mut of_v] = [upstream, q, k, v].map(|like| rows(&ArrayD::zeros(like.shape())));
    let [q, k, v, upstream] = [q, k, v, upstream].map(rows);
    for query in 0..q.len() {
        let seen = (0..k.len()).filter(|&key| sees(query, key));
        let powers = Vec::from_iter(seen.map(|key| (key, (dot(&q[query], &k[key]) * SCALE).exp())));
        let total: f64 = powers.iter().map(|(_, power)| power).sum();
        powers.iter().for_each(|&(key, power)| add(&mut result[query], power / total, &v[key]));
        if upstream[query].iter().all(|&value| value == 0.0) {
            continue;
        }
        let mean = dot(&upstream[query], &result[query]);
        for (key, power) in powers {
            let of_score = power / total * (dot(&upstream[query], &v[key]) - mean) * SCALE;
            add(&mut of_v[key], power / total, &upstream[query]);
            add(&mut of_q[query], of_score, &k[key]);
            add(&mut of_k[key], of_score, &q[query]);
        }
    }
    [result, of_q, of_k, of_v]
        .map(|rows| ArrayD::from_shape_vec(vec![rows.len(), rows[0].len()], rows.concat()).unwrap())
}

const SCALE: f64 = 0.125;

/// The sizes reach the kernels for many queries and for few, and the products that stand in for them.
#[test]
fn a_nan_or_an_infinity_reaches_only_the_queries_that_see_its_key() {
    let device = device();
    let nan = f64::NAN;
    let sizes = [(150, 150, 8), (3, 300, 8), (9, 12, 257)];
    let in_f64 = on_plain_rust().then_some((DType::F64, (20, 30, 8)));
    let cases = sizes.map(|sizes| (DType::F32, sizes)).into_iter().chain(in_f64);
    for (dtype, (count, keys, width)) in cases {
        let place = |array: &ArrayD<f64>, dtype| {
            let host = Tensor::from_ndarray(array, &Device::cpu()).unwrap();
            host.to_dtype(dtype).unwrap().to_device(&device).unwrap()
        };
        let normal =
            |shape: [usize; 2], seed| numbers(&Rng::new(seed).normal(shape, DType::F32, &Device::cpu()).unwrap());
        let earlier = keys - count;
        let in_window = |query: usize, key: usize| (key..key + keys / 2).contains(&(earlier + query));
        let is_shown = ArrayD::from_shape_fn(&[count, keys][..], |at| f64::from(in_window(at[0], at[1])));
        let ways = [
            Attention::default().causal(earlier).window(keys / 2),
            Attention::default().mask(&place(&is_shown, DType::Bool)),
            Attention::default().mask(&place(&is_shown.mapv(f64::ln), dtype)),
        ];
        // The operand, the row and the value that is put in it, and whether the loss leaves out the last query.
        let faults = [
            (2, keys - 1, nan, false),
            (1, keys - 1, nan, false),
            (1, keys - 1, nan, true),
            (2, keys - 1, f64::INFINITY, true),
            (0, count - 1, nan, true),
            (1, earlier.saturating_sub(keys / 2 - 1), nan, false),
            (2, 0, nan, false),
        ];
        for (number, (operand, row, value, skips_last)) in faults.into_iter().enumerate() {
            let mut operands = [normal([count, width], 1), normal([keys, width], 2), normal([keys, 5], 3)];
            operands[operand][[row, 1]] = value;
            let mut upstream = normal([count, 5], 4);
            (0..5).filter(|_| skips_last).for_each(|at| upstream[[count - 1, at]] = 0.0);
            let expected = attention_by_loops(&operands, &upstream, in_window);
            for (way, options) in ways.iter().enumerate() {
                let case = format!("{dtype}, {count} x {keys} x {width}, fault {number}, way {way}");
                let at = operands.each_ref().map(|operand| place(operand, dtype));
                let attend =
                    |[q, k, v]: &[Tensor; 3]| q.scaled_dot_product_attention(k, v, options.clone().scale(SCALE));
                let slack = 200.0 * epsilon(dtype);
                assert_close(&attend(&at).unwrap(), &expected[0], slack, slack, &case);
                // The backward pass is the same on every device, and costs OpenCL several builds for each case.
                if on_plain_rust() || (way == 0 && width == 8) {
                    let weights = place(&upstream, dtype);
                    let (_, gradients) = value_and_grad(&at, |at| (attend(at)? * weights).sum(..)).unwrap();
                    gradients
                        .iter()
                        .zip(&expected[1..])
                        .for_each(|(got, exact)| assert_close(got, exact, slack, slack, &case));
                }
            }
        }
    }
}

/// Each row is the pixels, the taps, the stride, the dilation and the padding of an axis.
#[test]
fn a_kernel_far_longer_than_its_input_is_spread_in_chunks() {
    let axes = [[1, 7, 1, 1, 0], [2, 9, 1, 1, 2], [3, 13, 2, 1, 1], [2, 11, 3, 2, 0], [2, 4, 1, 5, 3], [9, 2, 1, 1, 0]];
    let pairs = axes.iter().flat_map(|down| axes.iter().map(move |across| [down, across]));
    for (number, pair) in pairs.enumerate().step_by(if on_plain_rust() { 1 } else { 19 }) {
        let [pixels, taps, stride, dilation, padding] = [0, 1, 2, 3, 4].map(|column| pair.map(|axis| axis[column]));
        let (groups, inputs, outputs) = [(1, 2, 3), (4, 1, 1), (2, 3, 2), (1, 1, 1)][(number + number / 6) % 4];
        let dtype = if on_plain_rust() && number % 5 == 0 { DType::BF16 } else { DType::F32 };
        let whole = |shape: &[usize], seed| {
            Rng::new(seed).randint(shape, -3..4, &Device::cpu()).unwrap().to_dtype(dtype).unwrap()
        };
        let operands = [
            whole(&[2, groups * inputs, pixels[0], pixels[1]], 1),
            whole(&[groups * inputs, outputs, taps[0], taps[1]], 2),
            whole(&[groups * outputs], 3),
        ];
        let [x, weight, bias] = operands.each_ref().map(numbers);
        let extra = stride.map(|stride| stride - 1);
        let size = |axis: usize| {
            (pixels[axis] - 1) * stride[axis] + (taps[axis] - 1) * dilation[axis] + 1 + extra[axis] - 2 * padding[axis]
        };
        let mut expected = ArrayD::from_shape_fn(&[2, groups * outputs, size(0), size(1)][..], |at| bias[[at[1]]]);
        for (from, &pixel) in x.indexed_iter() {
            for (tap, &factor) in weight.indexed_iter().filter(|(tap, _)| tap[0] == from[1]) {
                let to = |axis: usize| {
                    (from[axis + 2] * stride[axis] + tap[axis + 2] * dilation[axis]).wrapping_sub(padding[axis])
                };
                let sum = expected.get_mut([from[0], from[1] / inputs * outputs + tap[1], to(0), to(1)]);
                sum.into_iter().for_each(|sum| *sum += pixel * factor);
            }
        }
        let [x, weight, bias] = operands.map(|operand| operand.to_device(&device()).unwrap());
        let options =
            Conv::default().stride(stride).dilation(dilation).padding(padding).output_padding(extra).groups(groups);
        assert_equal(&x.conv_transpose2d(&weight, Some(&bias), options).unwrap(), &expected, &format!("{pair:?}"));
    }
}
