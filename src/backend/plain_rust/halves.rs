//! Widens 16-bit floats in loops that vectorise.

use bytemuck::Pod;
use half::{bf16, f16};

/// A 16-bit float. Its own `to_f32` branches, where this compiles to vector instructions.
pub(super) trait Half: Pod {
    fn widen(self) -> f32;
}

impl Half for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }
}

impl Half for f16 {
    /// No step makes a denormal f32, which some CPUs take a hundred cycles over.
    #[inline(always)]
    fn widen(self) -> f32 {
        const BIAS: i32 = (127 - 15) << 23;
        const LEAST_NORMAL: i32 = BIAS + (1 << 23);
        let bits = i32::from(self.to_bits() as i16) << 13;
        let size = bits & 0x0FFF_E000;
        let normal = size + if size >= 31 << 23 { 2 * BIAS } else { BIAS };
        let small = f32::from_bits((size + LEAST_NORMAL) as u32) - f32::from_bits(LEAST_NORMAL as u32);
        f32::from_bits(if size < 1 << 23 { small.to_bits() } else { normal as u32 } | (bits & i32::MIN) as u32)
    }
}
