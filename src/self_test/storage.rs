//! Getting elements in, out and around: transfers, views, writes and creation.

use super::checker::{
    Checker,
    Tolerance::{self, Exact},
    sample,
};
use crate::{DType, Rng, Tensor, s};

pub(super) fn transfers(checker: &mut Checker) {
    let long = checker.size(30_001, 301);
    for dtype in checker.supported(DType::ALL) {
        checker.compare(dtype.name(), |device| {
            let x = sample(&[long], dtype, 1, device)?;
            Ok(vec![("round trip".into(), Exact, x)])
        });
    }
}

pub(super) fn views_and_writes(checker: &mut Checker) {
    let side = checker.size(259, 19);
    checker.compare("f32", |device| {
        let mut x = sample(&[side, side + 2], DType::F32, 2, device)?;
        let before = x.clone();
        let cube = sample(&[4, 5, 6], DType::F32, 3, device)?;
        x.assign(s![1..;2, 3], x.slice(s![0, ..side / 2])?)?;
        Ok(vec![
            ("transposed".into(), Exact, before.t().copy()),
            ("permuted and flipped".into(), Exact, cube.permute([2, 0, 1])?.flip(1)?.copy()),
            ("unfolded".into(), Exact, cube.unfold(2, 3, 2)?.copy()),
            ("diagonal".into(), Exact, before.diagonal(1)?.copy()),
            ("stepped write".into(), Exact, x),
            ("the source of a write".into(), Exact, before),
        ])
    });
    let x = Tensor::from_vec(vec![1u8, 2, 3, 4, 5, 6], [2, 3], &checker.device);
    let broadcast = x.and_then(|x| x.try_add(x.slice(s![.., 1..2])?));
    checker.expect("bytes at an odd offset", broadcast, &[3, 4, 5, 9, 10, 11], Exact);
}

pub(super) fn creation(checker: &mut Checker) {
    let device = checker.device.clone();
    checker.compare("", |device| {
        let mut rng = Rng::new(7);
        Ok(vec![
            ("arange".into(), Exact, Tensor::arange(-1, 3.85, 0.1, DType::F32, device)?),
            ("linspace".into(), Exact, Tensor::linspace(0, 1, 49, DType::F16, device)?),
            ("eye".into(), Exact, Tensor::eye(7, DType::I16, device)?),
            ("uniform".into(), Exact, rng.uniform([49], DType::BF16, device)?),
            ("normal".into(), Tolerance::Beside(1.0), rng.normal([49], DType::F32, device)?),
            ("randint".into(), Exact, rng.randint([49], i64::MIN..1 << 62, device)?),
        ])
    });
    // The known answers that Philox's authors publish with Random123, as (position, stream, seed, block).
    let known: [(u64, u64, u64, [u64; 2]); 3] = [
        (0, 0, 0, [0x6627e8d5_e169c58d, 0xbc57ac4c_9b00dbd8]),
        (u64::MAX, u64::MAX, u64::MAX, [0x408f276d_41c83b0e, 0xa20bc7c6_6d5451fd]),
        (0x85a308d3_243f6a88, 0x03707344_13198a2e, 0x299f31d0_a4093822, [0xd16cfe09_94fdcceb, 0x5001e420_24126ea1]),
    ];
    for (position, stream, seed, block) in known {
        let words = Tensor::from_vec(vec![position; 2], [2], &device).and_then(|positions| {
            let [first, second] = positions.random_words(stream, seed);
            Tensor::positions(&[2], &device).eq(0)?.where_cond(first, second)
        });
        checker.expect("Philox's known answer", words, &block, Exact);
    }
}
