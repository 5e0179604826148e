//! Both shapes of the map and reduce kernels, at sizes around every vector, group and tile, against plain Rust.
//! The data is integers, so that any element that is missed or taken twice shows.

use crate::model::configurations::{device, in_groups_of_3, on_plain_rust};
use cltensor::{DType, Device, Result, Rng, Tensor, s};

fn on_both_styles(test: impl Fn(&Device)) {
    if !on_plain_rust() && !in_groups_of_3() {
        test(&device());
    }
}

/// Compares `compute` of a random i32 tensor.
fn check(device: &Device, shape: &[usize], compute: impl Fn(&Tensor) -> Result<Tensor>) {
    let host = Rng::new(1).randint(shape, -999..999, &Device::cpu()).unwrap().to_dtype(DType::I32).unwrap();
    let [got, expected] = [device, &Device::cpu()].map(|device| compute(&host.to_device(device)?)?.to_bytes());
    assert!(got.unwrap() == expected.unwrap(), "{shape:?}");
}

fn around(edges: &[usize]) -> impl Iterator<Item = usize> + Clone {
    edges.iter().flat_map(|&edge| [edge - 1, edge, edge + 1])
}

#[test]
fn maps_cover_every_element() {
    on_both_styles(|device| {
        for length in around(&[2, 4, 8, 16, 128, 1024, 8192, 32_768]) {
            check(device, &[length + 1], |x| Ok(x.slice(s![1..])? - x.slice(s![..-1])?));
            check(device, &[3, length], |x| Ok(x - x.select(0, 1)?));
        }
        for (rows, columns) in around(&[8, 64, 512]).zip(around(&[64, 16, 4])).chain([(30_000, 3), (16, 4100)]) {
            check(device, &[rows, columns], |x| Ok(x - x.select(0, 0)?));
            check(device, &[rows, columns], |x| Ok(x.t() - x.narrow(1, 0, 1)?.t()));
        }
        check(device, &[900, 5, 16], |x| Ok(x.flip(1)? - x.narrow(1, 0, 1)?));
    });
}

#[test]
fn transposes_and_strided_writes_cover_every_element() {
    on_both_styles(|device| {
        for (rows, columns) in around(&[256, 512]).zip(around(&[288, 160])) {
            check(device, &[rows, columns], |x| Ok(x.t().contiguous()));
            check(device, &[rows, columns], |x| {
                let mut bytes = x.to_dtype(DType::U8).unwrap().to_device(&Device::cpu())?.to_device(x.device())?;
                bytes.assign(s![1..-1, 1..;2], 7).map(|()| bytes)
            });
        }
        check(device, &[33, 50, 47], |x| Ok(x.permute([2, 1, 0])?.contiguous()));
    });
}

#[test]
fn reductions_take_every_element_once() {
    on_both_styles(|device| {
        let shapes = around(&[4, 16, 256, 1024, 8192, 65_536]).flat_map(|length| [[2, length], [length, 20]]);
        for shape in shapes.chain(around(&[32, 512]).map(|rows| [rows, 1025])).chain([[40_000, 3]]) {
            for axis in [0, 1] {
                check(device, &shape, |x| x.sum(axis));
            }
        }
        check(device, &[70, 5, 48], |x| x.sum([0, 2]));
    });
}

#[test]
fn the_first_of_equal_extremes_wins_across_lanes_groups_and_passes() {
    on_both_styles(|device| {
        for (shape, axis) in [([3, 7], 1), ([2, 140_001], 1), ([9, 5], 0), ([3001, 40], 0)] {
            check(device, &shape, |x| x.argmax(axis));
        }
    });
}

#[test]
fn float_sums_keep_the_error_of_pairwise_summation() {
    on_both_styles(|device| {
        let tenths = Tensor::from_vec(vec![0.1f32; 1 << 22], [1 << 17, 32], device).unwrap();
        for (sum, count) in [(tenths.sum(..), 1 << 22), (tenths.sum(0).and_then(|sums| sums.select(0, 31)), 1 << 17)] {
            let error = sum.unwrap().item::<f64>().unwrap() / (f64::from(0.1f32) * f64::from(count)) - 1.0;
            assert!(error.abs() < 4.0 * f64::from(f32::EPSILON), "{error:e} for {count} terms");
        }
    });
}
