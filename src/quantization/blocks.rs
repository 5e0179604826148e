//! Takes a GGUF file's blocks apart. Only this and `rounding`, which makes two formats, know their bytes.

use std::array::from_fn;

use super::Quantization::{self, *};
use super::SLICE;

/// The parts of a block, as `packing` describes them. A format may use only the start of each array.
pub(super) struct Block {
    pub codes: [[u8; SLICE]; 8],
    pub floats: [u16; 2],
    pub integers: [u8; 16],
}

/// The K formats subtract a minimum, which is an offset with the other sign.
const SIGN: u16 = 0x8000;

impl Block {
    pub const EMPTY: Block = Block { codes: [[0; SLICE]; 8], floats: [0; 2], integers: [0; 16] };

    pub fn read(&mut self, format: Quantization, bytes: &[u8]) {
        let half = |at: usize| u16::from_le_bytes([bytes[at], bytes[at + 1]]);
        // A field of each of 32 bytes.
        let fields = |at: usize, shift: usize, mask: u8| -> [u8; SLICE] {
            let bytes = &bytes[at..at + SLICE];
            from_fn(|k| (bytes[k] >> shift) & mask)
        };
        // The low halves of 16 bytes, and then the high ones.
        let nibbles = |at: usize| -> [u8; SLICE] {
            let bytes = &bytes[at..at + 16];
            from_fn(|k| if k < 16 { bytes[k] & 15 } else { bytes[k - 16] >> 4 })
        };
        let with_high = |low: [u8; SLICE], high: [u8; SLICE], shift: u32| from_fn(|k| low[k] | (high[k] << shift));
        let five_bits = |at: usize| {
            let fifths = u32::from(half(at)) | (u32::from(half(at + 2)) << 16);
            with_high(nibbles(at + 4), from_fn(|k| u8::from(fifths & (1 << k) != 0)), 4)
        };
        let two_bits = |at: usize, slice: usize| fields(at + slice / 4 * 32, slice % 4 * 2, 3);
        // A 6-bit scale from its low four bits and its high two, less its bias of 32.
        let signed = |low: u8, high: u8| ((low & 15) | ((high & 3) << 4)).wrapping_sub(32);

        match format {
            Q4_0 | IQ4_NL => {
                self.floats[0] = half(0);
                self.codes[0] = nibbles(2);
            }
            Q4_1 => {
                self.floats = [half(0), half(2)];
                self.codes[0] = nibbles(4);
            }
            Q5_0 => {
                self.floats[0] = half(0);
                self.codes[0] = five_bits(2);
            }
            Q5_1 => {
                self.floats = [half(0), half(2)];
                self.codes[0] = five_bits(4);
            }
            Q8_0 => {
                self.floats[0] = half(0);
                // The file's levels are signed, and a code is its level plus 128.
                self.codes[0] = fields(2, 0, 255).map(|code| code ^ 128);
            }
            MXFP4 => {
                // 2^(byte - 128), as bf16. For the bytes 0 and 1 that is subnormal.
                self.floats[0] = if bytes[0] < 2 { 0x20 << bytes[0] } else { u16::from(bytes[0] - 1) << 7 };
                self.codes[0] = nibbles(1);
            }
            Q2_K => {
                self.floats = [half(80), half(82) ^ SIGN];
                self.integers = from_fn(|span| bytes[span]);
                self.codes = from_fn(|slice| two_bits(16, slice));
            }
            Q3_K => {
                self.floats[0] = half(108);
                self.integers = from_fn(|span| {
                    signed(bytes[96 + span % 8] >> (span / 8 * 4), bytes[104 + span % 4] >> (span / 4 * 2))
                });
                self.codes = from_fn(|slice| with_high(two_bits(32, slice), fields(0, slice, 1), 2));
            }
            Q4_K | Q5_K => {
                self.floats = [half(0), half(2) ^ SIGN];
                // Six bits each. Those of the later four spans have their top two in the bytes of the earlier four.
                self.integers = from_fn(|item| {
                    let span = item / 2;
                    let of_pair = item % 2;
                    let early = bytes[4 + 4 * of_pair + span % 4];
                    let low = (bytes[12 + span % 4] >> (4 * of_pair)) & 15;
                    if span < 4 { early & 63 } else { low | (early >> 6 << 4) }
                });
                let low = |at: usize, slice: usize| fields(at + slice / 2 * 32, slice % 2 * 4, 15);
                self.codes = match format {
                    Q4_K => from_fn(|slice| low(16, slice)),
                    _ => from_fn(|slice| with_high(low(48, slice), fields(16, slice, 1), 4)),
                };
            }
            Q6_K => {
                self.floats[0] = half(208);
                self.integers = from_fn(|span| bytes[192 + span]);
                let low = |slice: usize| fields(slice / 4 * 64 + slice % 2 * 32, slice % 4 / 2 * 4, 15);
                self.codes = from_fn(|slice| with_high(low(slice), two_bits(128, slice), 4));
            }
            IQ4_XS => {
                self.floats[0] = half(0);
                for (span, integer) in self.integers[..8].iter_mut().enumerate() {
                    *integer = signed(bytes[4 + span / 2] >> (span % 2 * 4), (half(2) >> (2 * span)) as u8);
                }
                self.codes = from_fn(|slice| nibbles(8 + 16 * slice));
            }
        }
    }
}
