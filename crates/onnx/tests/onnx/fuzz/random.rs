//! Seeded choices, and the numbers that break things.

/// SplitMix64.
pub struct Random {
    state: u64,
}

impl Random {
    pub fn new(seed: u64) -> Random {
        Random { state: seed }
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % end as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A huge one is too large for any allocation, so an honest attempt fails at once.
    pub fn int(&mut self) -> i64 {
        if self.one_in(3) {
            return self.pick(&[i64::MAX, i64::MAX - 1, i64::MIN, i64::MIN + 1, 1 << 62, 1 << 44, -(1 << 44)]);
        }
        self.pick(&[0, 0, 1, -1, -1, 2, -2, 3, 4, -5, 7, 17])
    }

    pub fn float(&mut self) -> f32 {
        if self.one_in(2) {
            return self.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 1e14, 1e-14, 1e-45]);
        }
        self.pick(&[0.0, -0.0, 1.0, -1.0, 0.3, 2.5, -7.0])
    }
}
