//! Blocks to check a device with, and their values.

use half::{bf16, f16};

use super::blocks::Block;
use super::{AffineFormat, AffineRows, Format, Quantization, Scales};
use crate::{DType, Result};

/// A matrix in its packed form, and its values, which were worked out without that form.
pub(crate) struct Sample {
    pub packed: Vec<u32>,
    pub weights: Vec<f32>,
}

/// Bytes with no pattern.
fn scattered() -> impl Iterator<Item = u8> {
    (1u32..).map(|place| (place.wrapping_mul(place + 1).wrapping_mul(0x9E37_79B9) >> 24) as u8)
}

impl Format {
    /// `columns` is a multiple of 256.
    pub fn sample(self, [rows, columns]: [usize; 2]) -> Result<Sample> {
        match self {
            Format::Gguf(format) => {
                let blocks = format.sample(rows * columns / format.block_len());
                Ok(Sample { packed: format.pack(&blocks, columns)?, weights: format.weights(&blocks) })
            }
            Format::Affine(format) => format.sample([rows, columns]),
        }
    }
}

impl AffineFormat {
    fn sample(self, [rows, columns]: [usize; 2]) -> Result<Sample> {
        let blocks = columns.div_ceil(self.block);
        let mut codes = scattered().map(|byte| byte >> (8 - self.bits));
        // Every float dtype holds these. The smaller ones are subnormal in f16.
        let scale = |byte: u8| f32::from(byte as i8) * if byte % 5 == 1 { 1.0 / 16_777_216.0 } else { 1.0 / 4096.0 };
        let sample = AffineRows {
            columns,
            codes: codes.by_ref().take(rows * columns).collect(),
            scales: scattered().map(scale).take(rows * blocks).collect(),
            zero_points: codes.take(rows * blocks).collect(),
        };
        let weight = |(place, &code): (usize, &u8)| {
            let block = place / columns * blocks + place % columns / self.block;
            (f32::from(code) - f32::from(sample.zero_points[block])) * sample.scales[block]
        };
        Ok(Sample { packed: self.pack(&sample)?, weights: sample.codes.iter().enumerate().map(weight).collect() })
    }
}

impl Quantization {
    /// Blocks of scattered bits. Their floats are small and finite, wherever a format has them. In every fifth block
    /// the halves are subnormal, as the scales of real Q6_K blocks are.
    pub(crate) fn sample(self, blocks: usize) -> Vec<u8> {
        let mut bytes = Vec::from_iter(scattered().take(blocks * self.block_bytes()));
        for (number, block) in bytes.chunks_exact_mut(self.block_bytes()).enumerate() {
            // The high byte of each float.
            let tops: &[usize] = match self {
                Quantization::MXFP4 => &[0],
                Quantization::Q2_K => &[81, 83],
                Quantization::Q3_K | Quantization::Q6_K => &[block.len() - 1],
                _ => &[1, 3][..self.packing().floats_per_block()],
            };
            let small = |byte: u8| match self {
                Quantization::MXFP4 => 120 + byte % 4,
                _ if number % 5 == 1 => byte & 0x83,
                _ => (byte & 0x87) | 0x10,
            };
            tops.iter().for_each(|&top| block[top] = small(block[top]));
        }
        bytes
    }

    /// The weights of a file's blocks, decoded one by one and without the packed form.
    pub(crate) fn weights(self, blocks: &[u8]) -> Vec<f32> {
        let packing = self.packing();
        let mut block = Block::EMPTY;
        let mut weights = Vec::new();
        for bytes in blocks.chunks_exact(self.block_bytes()) {
            block.read(self, bytes);
            let widen = |bits| {
                if packing.float == DType::BF16 { bf16::from_bits(bits).into() } else { f16::from_bits(bits).into() }
            };
            let [scale, offset]: [f32; 2] = block.floats.map(widen);
            weights.extend(block.codes.as_flattened()[..packing.block].iter().enumerate().map(|(k, &code)| {
                let span = k / packing.span;
                let integers = block.integers;
                let [of_scale, of_offset] = match packing.scales {
                    Scales::None | Scales::ZeroPoints => [1.0; 2],
                    Scales::Signed => [(integers[span] as i8).into(), 1.0],
                    Scales::Pairs => [integers[2 * span], integers[2 * span + 1]].map(f32::from),
                    Scales::Nibbles => [integers[span] & 15, integers[span] >> 4].map(f32::from),
                };
                let level = match packing.levels {
                    Some(levels) => levels[usize::from(code)].into(),
                    None => f32::from(code) - packing.zero() as f32,
                };
                scale * of_scale * level + offset * of_offset
            }));
        }
        weights
    }
}
