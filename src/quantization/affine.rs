//! Affine weights, which are `(level - zero_point) * scale`, and how they are packed.

use std::fmt;

use half::{bf16, f16};

use super::packing::{code_packer, spread};
use super::{Packing, SLICE, Scales, WHOLE_ROW};
use crate::scratch::scratch;
use crate::{DType, Result};

/// The fewest weights that can share a scale.
pub(crate) const SMALLEST_BLOCK: usize = SLICE / 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AffineFormat {
    /// 2, 4 or 8.
    pub bits: usize,
    /// A multiple of `SMALLEST_BLOCK`, or `WHOLE_ROW`.
    pub block: usize,
    /// That of the scales: f32, f16 or bf16.
    pub float: DType,
}

/// Whole rows of affine weights, in row-major order. A signed level or zero point has been moved up to an unsigned code.
pub(crate) struct AffineRows {
    pub columns: usize,
    pub codes: Vec<u8>,
    /// One for each block. The format's dtype holds them exactly.
    pub scales: Vec<f32>,
    /// One for each block.
    pub zero_points: Vec<u8>,
}

impl AffineFormat {
    pub fn packing(self) -> Packing {
        Packing {
            bits: self.bits,
            block: self.block,
            span: if self.block.is_multiple_of(SLICE) { SLICE } else { SMALLEST_BLOCK },
            scales: Scales::ZeroPoints,
            has_offset: false,
            levels: None,
            float: self.float,
        }
    }

    /// Packs at least one weight. Zeros fill the last slice of each row.
    pub fn pack(self, rows: &AffineRows) -> Result<Vec<u32>> {
        let columns = rows.columns;
        let blocks = columns.div_ceil(self.block);
        let planes = self.packing().planes(rows.codes.len() / columns, columns);
        let pack_codes = code_packer(self.bits);
        let mut packed = scratch::<u32>(planes.words())?;
        let mut slices = scratch::<[u8; SLICE]>(columns.div_ceil(SLICE))?;
        let mut words = scratch::<u32>(planes.items[0])?;
        for (row, codes) in rows.codes.chunks_exact(columns).enumerate() {
            let scales = &rows.scales[row * blocks..][..blocks];
            let zero_points = &rows.zero_points[row * blocks..][..blocks];
            let (given, filling) = slices.as_flattened_mut().split_at_mut(columns);
            given.copy_from_slice(codes);
            filling.fill(zero_points[blocks - 1]);
            pack_codes(&slices, &mut words);

            let ([first_word, first_float, first_byte], step) = planes.line(row);
            spread(&words, &mut packed, first_word, step);
            spread(zero_points, &mut packed, first_byte, step);
            for (block, &scale) in scales.iter().enumerate() {
                let place = first_float + block * step;
                match self.float {
                    DType::F16 => spread(&[f16::from_f32(scale)], &mut packed, place, step),
                    DType::BF16 => spread(&[bf16::from_f32(scale)], &mut packed, place, step),
                    _ => spread(&[scale], &mut packed, place, step),
                }
            }
        }
        Ok(packed)
    }
}

/// For example `affine4_f16_block32`, or `affine8_f32` with a scale for each row. Saved weights have it in their names.
impl fmt::Display for AffineFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "affine{}_{}", self.bits, self.float)?;
        if self.block == WHOLE_ROW { Ok(()) } else { write!(f, "_block{}", self.block) }
    }
}
