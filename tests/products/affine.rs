//! Affine weights and integer products, beside plain loops.

use cltensor::{Affine, Conv, DType, Device, Parameters, Result, Tensor, Weight, value_and_grad};

use crate::common::random::Random;
use crate::common::{self, devices_that_build_quickly};

#[derive(Debug, Clone, Copy)]
struct Case {
    bits: usize,
    block_len: usize,
    shape: [usize; 2],
    levels: DType,
    scales: DType,
}

const PER_ROW: Case = Case { bits: 8, block_len: 300, shape: [37, 300], levels: DType::I8, scales: DType::F32 };
const CASES: [Case; 6] = [
    PER_ROW,
    Case { bits: 4, block_len: 16, shape: [17, 48], levels: DType::U8, scales: DType::F32 },
    Case { bits: 4, block_len: 32, shape: [16, 70], levels: DType::I8, scales: DType::F16 },
    Case { bits: 2, block_len: 48, shape: [3, 290], levels: DType::U8, scales: DType::BF16 },
    Case { bits: 8, block_len: 128, shape: [33, 256], levels: DType::U8, scales: DType::F32 },
    Case { bits: 2, block_len: 3, shape: [1, 3], levels: DType::I8, scales: DType::F32 },
];

fn integers(random: &mut Random, count: usize, [low, high]: [isize; 2]) -> Vec<i32> {
    (0..count).map(|_| random.between(low, high) as i32).collect()
}

fn tensor(values: &[i32], shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    Tensor::from_slice(values, shape, &Device::cpu())?.to_dtype(dtype)?.to_device(device)
}

impl Case {
    /// A random weight, and its values. Its levels are given as a transposed view.
    fn weight(self, device: &Device) -> Result<(Weight, Vec<f32>)> {
        let random = &mut Random(3);
        let cpu = &Device::cpu();
        let [rows, columns] = self.shape;
        let blocks = columns.div_ceil(self.block_len);
        let low = if self.levels == DType::I8 { -(1 << (self.bits - 1)) } else { 0 };
        let range = [low, low + (1 << self.bits) - 1];
        let levels = integers(random, columns * rows, range);
        let zero_points = integers(random, rows * blocks, range);
        let scales = Vec::from_iter((0..rows * blocks).map(|_| random.fraction() as f32 - 0.3));
        let scales = Tensor::from_vec(scales, [rows, blocks], cpu)?.to_dtype(self.scales)?;
        let weight = Weight::from_levels(
            &tensor(&levels, &[columns, rows], self.levels, cpu)?.t(),
            &scales,
            Some(&tensor(&zero_points, &[rows, blocks], self.levels, cpu)?),
            Affine::new(self.bits).block_len(self.block_len),
            device,
        )?;
        let scales = scales.to_dtype(DType::F32)?.to_vec::<f32>()?;
        let value = |place: usize| {
            let row = place / columns;
            let column = place % columns;
            let block = row * blocks + column / self.block_len;
            (levels[column * rows + row] - zero_points[block]) as f32 * scales[block]
        };
        Ok((weight, (0..rows * columns).map(value).collect()))
    }
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().copied().map(f32::to_bits).collect()
}

/// Holds `got` to `left @ right.T`, within the rounding of f32 sums.
#[track_caller]
fn assert_product(got: &Tensor, left: &[i32], right: &[f32], depth: usize) -> Result<()> {
    let outputs = right.len() / depth;
    assert_eq!((got.shape(), got.dtype()), (&[left.len() / depth, outputs][..], DType::F32));
    for (place, got) in got.to_vec::<f32>()?.into_iter().enumerate() {
        let row = &left[place / outputs * depth..][..depth];
        let column = &right[place % outputs * depth..][..depth];
        let terms = row.iter().zip(column).map(|(&value, &weight)| f64::from(value) * f64::from(weight));
        let exact: f64 = terms.clone().sum();
        let size: f64 = terms.map(f64::abs).sum();
        assert!((f64::from(got) - exact).abs() <= 2f64.powi(-21) * size, "element {place} is {got}, not {exact}");
    }
    Ok(())
}

#[test]
fn levels_dequantise_exactly_and_multiply_floats_and_integers() -> Result<()> {
    for device in devices_that_build_quickly() {
        for case in CASES {
            let [rows, columns] = case.shape;
            let (weight, values) = case.weight(&device)?;
            assert_eq!(bits(&weight.to_tensor(DType::F32)?.to_vec()?), bits(&values), "{case:?} on {device}");
            let picked = Tensor::from_vec(vec![rows as i64 - 1, 0], [2], &device)?.embedding(&weight)?;
            assert_eq!(picked.to_vec::<f32>()?, [&values[(rows - 1) * columns..], &values[..columns]].concat());
            for count in [3, 29] {
                let x = integers(&mut Random(5), count * columns, [-32768, 32767]);
                for dtype in [DType::F32, DType::I16] {
                    let product = tensor(&x, &[count, columns], dtype, &device)?.linear(&weight, None)?;
                    assert_product(&product, &x, &values, columns)?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn integers_times_levels_are_exact_and_take_one_launch_with_the_work_that_follows() -> Result<()> {
    for device in devices_that_build_quickly().iter().map(common::own) {
        let [m, n, k] = [50, 37, 544];
        let random = &mut Random(1);
        let x = integers(random, m * k, [-255, 255]);
        let levels = integers(random, n * k, [-128, 127]);
        let one = Tensor::ones([], DType::F32, &device)?;
        let bytes = tensor(&levels, &[n, k], DType::I8, &device)?;
        let weight = Weight::from_levels(&bytes, &one, None, Affine::new(8), &device)?;
        assert!(weight.bytes() <= n * (k + 5) + 64);
        let input = tensor(&x, &[m, k], DType::I16, &device)?;
        input.eval()?;

        let before = device.stats().launches;
        let result = (input.linear(&weight, Some(&one))? * 2.0).to_vec::<f32>()?;
        // A GPU may split so small a product along k.
        assert!(device.stats().launches - before <= 1 + u64::from(device.raw_queue().is_some()));
        let sum = |place: usize| (0..k).map(|at| x[place / n * k + at] * levels[place % n * k + at]).sum::<i32>();
        assert_eq!(result, Vec::from_iter((0..m * n).map(|place| 2.0 * (sum(place) + 1) as f32)));
    }
    Ok(())
}

#[test]
fn rows_of_any_length_are_joined_saved_and_passed_by_gradients() -> Result<()> {
    let device = Device::cpu();
    let (weight, values) = PER_ROW.weight(&device)?;
    let joined = Weight::cat(&[&weight, &weight])?;
    assert_eq!(joined.to_tensor(DType::F32)?.to_vec::<f32>()?, values.repeat(2));
    assert_eq!(joined.row(38)?.to_vec::<f32>()?, values[300..600]);

    let zeros = Tensor::zeros(PER_ROW.shape, DType::U8, &device)?;
    let one = Tensor::ones([], DType::F32, &device)?;
    let mut loaded = Weight::from_levels(&zeros, &one, None, Affine::new(8), &device)?;
    assert!(weight.state_dict()?.keys().eq(["affine8_f32x300.0"]));
    loaded.load_state_dict(weight.state_dict()?)?;
    assert_eq!(loaded.to_tensor(DType::F32)?.to_vec::<f32>()?, values);

    let x = Tensor::ones([300], DType::F32, &device)?;
    let (_, gradient) = value_and_grad(&x, |x| x.linear(&weight, None)?.select(0, 1))?;
    assert_eq!(gradient.to_vec::<f32>()?, values[300..600]);
    Ok(())
}

#[test]
fn bad_levels_are_errors_and_empty_ones_work() -> Result<()> {
    let device = &Device::cpu();
    let full = |shape: &[usize], value: i32, dtype| Tensor::full(shape, value, dtype, device);
    let levels = full(&[2, 40], 8, DType::I8)?;
    let one = full(&[], 1, DType::F32)?;
    let bytes = Affine::new(8);
    let failures = [
        (&levels, &one, None, Affine::new(4), "the level 8 does not fit 4 bits"),
        (&levels, &one, None, Affine::new(3), "2, 4 or 8 bits, not 3"),
        (&levels, &one, None, bytes.block_len(20), "a multiple of 16 weights, or the whole row of 40, not 20"),
        (&levels, &one, None, bytes.block_len(0), "not 0"),
        (&levels, &full(&[2, 2], 1, DType::F32)?, None, bytes.block_len(16), "[2, 2] do not broadcast"),
        (&levels, &full(&[], 1, DType::F64)?, None, bytes, "not f64"),
        (&levels, &one, Some(&full(&[], 0, DType::U8)?), bytes, "the zero points are u8"),
        (&full(&[2, 40], 0, DType::I8)?, &one, Some(&full(&[], -3, DType::I8)?), Affine::new(2), "zero point -3"),
        (&full(&[40], 0, DType::I8)?, &one, None, bytes, "must be a matrix"),
        (&full(&[2, 40], 0, DType::I32)?, &one, None, bytes, "u8 or i8, not i32"),
    ];
    for (levels, scales, zero_points, affine, words) in failures {
        let message = Weight::from_levels(levels, scales, zero_points, affine, device).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    for shape in [[0, 5], [5, 0]] {
        let empty = Weight::from_levels(&full(&shape, 0, DType::U8)?, &one, None, bytes, device)?;
        assert_eq!(empty.to_tensor(DType::F32)?.shape(), shape);
        assert_eq!(
            full(&[2, shape[1]], 1, DType::I16)?.linear(&empty, None)?.to_vec::<f32>()?,
            vec![0.0; 2 * shape[0]]
        );
    }
    assert!(levels.int_mm(&one).unwrap_err().to_string().contains("i8 or u8, not f32"));
    Ok(())
}

/// The sums pass 2^24, where those of f32 would round.
#[test]
fn a_convolution_of_i32_is_exact() -> Result<()> {
    let [channels, side] = [6, 5];
    let random = &mut Random(2);
    let x = integers(random, channels * side * side, [-9000, 9000]);
    for device in devices_that_build_quickly() {
        for (groups, taps) in [(1, 3), (1, 1), (2, 3), (6, 2)] {
            let inputs = channels / groups;
            let w = integers(random, channels * inputs * taps * taps, [-4000, 4000]);
            let image = tensor(&x, &[channels, side, side], DType::I32, &device)?;
            let weight = tensor(&w, &[channels, inputs, taps, taps], DType::I32, &device)?;
            let got = image.conv2d(&weight, None, Conv::default().groups(groups).padding(taps / 2))? + 1;
            let size = got.shape()[1];
            let sum = |place: usize| {
                let output = place / (size * size);
                let term = |at: usize| {
                    let row = (place / size % size + at / taps % taps).wrapping_sub(taps / 2);
                    let column = (place % size + at % taps).wrapping_sub(taps / 2);
                    let channel = output / inputs * inputs + at / (taps * taps);
                    let pixel = if row < side && column < side { x[(channel * side + row) * side + column] } else { 0 };
                    pixel * w[output * inputs * taps * taps + at]
                };
                (0..inputs * taps * taps).map(term).sum::<i32>() + 1
            };
            assert_eq!(got.to_vec::<i32>()?, Vec::from_iter((0..got.numel()).map(sum)), "{groups} groups on {device}");
        }
    }
    Ok(())
}
