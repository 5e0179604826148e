//! The 8-bit floats, which are read as bf16: that holds every value of each exactly.

use half::bf16;

use crate::Result;
use crate::scratch::scratch;

/// Named for the bits of exponent and mantissa. Only `E5M2` has infinities. `Fnuz` means NaN in place of -0.
#[derive(Debug, Clone, Copy)]
pub(super) enum Float8 {
    E4M3,
    E5M2,
    E4M3Fnuz,
    E5M2Fnuz,
    /// Powers of two, with no sign and no zero: the scales of blocks.
    E8M0,
}

impl Float8 {
    fn value(self, byte: u8) -> f64 {
        let sign = if byte < 0x80 { 1.0 } else { -1.0 };
        let magnitude = i32::from(byte & 0x7F);
        let (mantissa_bits, bias) = match (self, magnitude) {
            (Float8::E8M0, _) => return if byte == 0xFF { f64::NAN } else { libm::ldexp(1.0, i32::from(byte) - 127) },
            (Float8::E5M2, 0x7C) => return sign * f64::INFINITY,
            (Float8::E5M2, 0x7D..) | (Float8::E4M3, 0x7F) => return f64::NAN,
            (Float8::E4M3Fnuz | Float8::E5M2Fnuz, _) if byte == 0x80 => return f64::NAN,
            (Float8::E4M3, _) => (3, 7),
            (Float8::E5M2, _) => (2, 15),
            (Float8::E4M3Fnuz, _) => (3, 8),
            (Float8::E5M2Fnuz, _) => (2, 16),
        };
        let exponent = magnitude >> mantissa_bits;
        let implicit_one = 1 << mantissa_bits;
        let mantissa = magnitude % implicit_one;
        let is_subnormal = exponent == 0;
        let significand = if is_subnormal { mantissa } else { implicit_one + mantissa };
        sign * libm::ldexp(significand.into(), exponent.max(1) - bias - mantissa_bits)
    }

    /// The same values in little-endian bf16.
    pub fn widen(self, bytes: &[u8]) -> Result<Vec<u8>> {
        let table: [_; 256] = std::array::from_fn(|byte| bf16::from_f64(self.value(byte as u8)).to_le_bytes());
        let mut wide = scratch::<u8>(2 * bytes.len())?;
        for (element, &byte) in wide.as_chunks_mut().0.iter_mut().zip(bytes) {
            *element = table[usize::from(byte)];
        }
        Ok(wide)
    }
}
