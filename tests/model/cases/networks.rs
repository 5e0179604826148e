//! Max pools whose windows are shared out, and attention across tiles, beside plain loops.

use cltensor::ndarray::ArrayD;
use cltensor::{Attention, DType, Device, Pool, Rng, Tensor};

use super::{assert_close, assert_equal, epsilon, numbers};
use crate::configurations::{device, on_plain_rust};

#[test]
fn the_first_of_equals_or_the_last_nan_wins_in_a_large_window() {
    let (device, sizes @ [height, width]) = (device(), [21, 70]);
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
        let (case, expected) = (format!("{taps:?}"), pixels.mapv(|(channel, pixel)| value(channel, pixel).into()));
        assert_equal(&winners, &pixels.mapv(|(_, pixel)| pixel as f64), &case);
        assert_equal(&largest, &expected, &case);
        assert_equal(&x.max_pool2d(options).unwrap(), &expected, &case);
    }
}

/// Keys grow along the text, so a later tile holds the largest score. The mask hides the first tiles of keys from some
/// queries, and every key from others. No kernel takes the widest heads.
#[test]
fn attention_carries_its_sums_from_tile_to_tile() {
    let (device, host) = (device(), &Device::cpu());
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
        let ([q, k, v], earlier) = (operands.each_ref().map(numbers), keys - count);
        let mut expected = ArrayD::zeros(&[6, count, 5][..]);
        for (number, mut row) in expected.rows_mut().into_iter().enumerate() {
            let (head, query) = (number / count, number % count);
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
