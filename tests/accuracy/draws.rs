//! Checks `Rng`, and with it the rows that only `Rng` uses, against its definition.

use cltensor::{DType, Device, Rng};

/// Philox4x32-10's block for element `index` of call `call`, with its first word on top.
fn block(index: u64, call: u64, seed: u64) -> u128 {
    let halves = |word: u64| (word % (1 << 32), word >> 32);
    let (mut a, mut b) = halves(index);
    let (mut c, mut d) = halves(call);
    let (low_key, high_key) = halves(seed);
    for round in 0..10 {
        let (new_d, upper_a) = halves(a * 0xD251_1F53);
        let (new_b, upper_c) = halves(c * 0xCD9E_8D57);
        let keys = (halves(low_key + round * 0x9E37_79B9).0, halves(high_key + round * 0xBB67_AE85).0);
        (a, b, c, d) = (upper_c ^ b ^ keys.0, new_b, upper_a ^ d ^ keys.1, new_d);
    }
    [a, b, c, d].into_iter().fold(0, |block, word| block << 32 | u128::from(word))
}

pub fn check(device: &Device) {
    const SEED: u64 = 0xFEDC_BA98_7654_3210;
    const COUNT: usize = 1001;
    let mut rng = Rng::new(SEED);
    let blocks = |call: u64| (0..COUNT as u64).map(move |index| block(index, call, SEED));

    let uniform = rng.uniform([COUNT], DType::F32, device).unwrap().to_vec::<f32>().unwrap();
    assert!(blocks(0).map(|block| (block >> 104) as f32 / 16_777_216.0).eq(uniform), "uniform on {device}");

    for (call, range) in (1..).zip([0..1, -3..4, 0..1 << 32, -1..i64::MAX, i64::MIN..i64::MAX]) {
        let span = u128::from(range.end.abs_diff(range.start));
        let scaled = |block: u128| ((block >> 64) * span + ((u128::from(block as u64) * span) >> 64)) >> 64;
        let drawn = rng.randint([COUNT], range.clone(), device).unwrap().to_vec::<i64>().unwrap();
        let expected = blocks(call).map(|block| range.start.wrapping_add(scaled(block) as i64));
        assert!(expected.eq(drawn), "randint of {range:?} on {device}");
    }
}
