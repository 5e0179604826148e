//! The form in which a device holds quantised weights. It is the same for every format but for a few numbers, so each
//! backend has one decoder.
//!
//! A weight is `scale * level + offset`. Its level comes from a code of 2 to 8 bits. In Q4_K, for example, each weight
//! has a 4-bit code, each *span* of 32 weights has two small integers, and each *block* of 256 has two 16-bit floats.
//! The scale is the first float times the first integer, and the offset is the second float times the second integer.
//! Some formats have no integers, or no offset. In an affine format each block has one float, which may be an f32, and
//! one integer, which is its zero point. Its rows may have any length, and are filled up to whole slices with zeros.
//!
//! A matrix is three planes, end to end: the codes as words, the floats, and the integers as bytes. A row's codes are
//! one stream of bits, from the lowest. In each plane the rows come in panels of 16, or fewer in the last, and a panel
//! has the first item of every row, then the second, and so on. So a vector load gives a CPU the same item of 16 rows,
//! and neighbouring work-items of a GPU read neighbouring words.

use super::Quantization;
use super::blocks::Block;
use crate::scratch::scratch;
use crate::{DType, Result};

/// The rows whose items lie side by side.
pub(crate) const PANEL: usize = 16;

/// The weights that are decoded together. With codes of `bits` bits, they fill `bits` words.
pub(crate) const SLICE: usize = 32;

/// The block of a format that has one scale for each row. No row is longer, and a row of this length fits in a part.
pub(crate) const WHOLE_ROW: usize = 1 << 26;

/// The integers of a span.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Scales {
    None,
    /// One for the scale, as i8.
    Signed,
    /// One for the scale and one for the offset, as u8.
    Pairs,
    /// The same, in the low and the high half of a byte.
    Nibbles,
    /// None for a span. Each block has its own zero point, as u8.
    ZeroPoints,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Packing {
    /// The bits of a code.
    pub bits: usize,
    /// The weights that share floats.
    pub block: usize,
    /// The weights that share integers.
    pub span: usize,
    pub scales: Scales,
    pub has_offset: bool,
    /// The level of each code. Without these it is the code less `zero`.
    pub levels: Option<&'static [i8; 16]>,
    /// The dtype of the floats: f16, bf16 or f32.
    pub float: DType,
}

impl Packing {
    /// The zero point, which is the code of the level 0, unless each block has its own.
    pub fn zero(&self) -> u32 {
        if self.has_offset { 0 } else { 1 << (self.bits - 1) }
    }

    pub fn floats_per_block(&self) -> usize {
        1 + usize::from(self.has_offset)
    }

    pub fn planes(&self, rows: usize, columns: usize) -> Planes {
        let columns = columns.next_multiple_of(SLICE);
        let blocks = columns.div_ceil(self.block);
        let bytes = match self.scales {
            Scales::None => 0,
            Scales::Signed | Scales::Nibbles => columns / self.span,
            Scales::Pairs => columns / self.span * 2,
            Scales::ZeroPoints => blocks,
        };
        let items = [columns / SLICE * self.bits, blocks * self.floats_per_block(), bytes];
        let float_bytes = self.float.size();
        let first_float = size_of::<u32>() / float_bytes * rows * items[0];
        let first_byte = float_bytes * (first_float + rows * items[1]);
        Planes { rows, items, starts: [0, first_float, first_byte], float_bytes }
    }
}

/// Where the items of a matrix lie. Each plane counts in its own items, from the start of the buffer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Planes {
    pub rows: usize,
    /// The items of one row, in each plane.
    pub items: [usize; 3],
    pub starts: [usize; 3],
    float_bytes: usize,
}

impl Planes {
    /// The place of a row's first item in each plane, and the distance between its items.
    #[inline(always)]
    pub fn line(&self, row: usize) -> ([usize; 3], usize) {
        let first = row - row % PANEL;
        let place = |plane: usize| self.starts[plane] + first * self.items[plane] + row % PANEL;
        ([place(0), place(1), place(2)], PANEL.min(self.rows - first))
    }

    /// Copies a row into another matrix of the same format and columns.
    pub fn copy_row(&self, words: &[u32], row: usize, other: &Planes, into: &mut [u32], other_row: usize) {
        let (from, step) = self.line(row);
        let (to, other_step) = other.line(other_row);
        let places = |plane: usize| {
            (0..self.items[plane]).map(move |item| (from[plane] + item * step, to[plane] + item * other_step))
        };
        copy::<u32>(words, into, places(0));
        match self.float_bytes {
            2 => copy::<u16>(words, into, places(1)),
            _ => copy::<u32>(words, into, places(1)),
        }
        copy::<u8>(words, into, places(2));
    }

    /// The size of the buffer. A narrow last panel is read as a whole one, so it has room behind it.
    pub fn words(&self) -> usize {
        (self.starts[2] + self.rows * self.items[2]).div_ceil(4) + self.rows.next_multiple_of(PANEL) - self.rows
    }
}

impl Quantization {
    /// Packs whole rows of a file's blocks. There is at least one block.
    pub(crate) fn pack(self, blocks: &[u8], columns: usize) -> Result<Vec<u32>> {
        let packing = self.packing();
        let planes = packing.planes(blocks.len() / self.row_bytes(columns), columns);
        let mut packed = scratch::<u32>(planes.words())?;
        let counts = packing.planes(1, packing.block).items;
        let pack_codes = code_packer(packing.bits);
        let mut block = Block::EMPTY;
        let mut words = [0; 64];
        for (row, blocks) in blocks.chunks_exact(self.row_bytes(columns)).enumerate() {
            let (line, step) = planes.line(row);
            for (number, bytes) in blocks.chunks_exact(self.block_bytes()).enumerate() {
                block.read(self, bytes);
                pack_codes(&block.codes, &mut words[..counts[0]]);
                let place = |plane: usize| line[plane] + number * counts[plane] * step;
                spread(&words[..counts[0]], &mut packed, place(0), step);
                spread(&block.floats[..counts[1]], &mut packed, place(1), step);
                spread(&block.integers[..counts[2]], &mut packed, place(2), step);
            }
        }
        Ok(packed)
    }
}

/// [`pack_codes`] for codes of so many bits.
pub(super) fn code_packer(bits: usize) -> fn(&[[u8; SLICE]], &mut [u32]) {
    let from_two_bits = [
        pack_codes::<2>,
        pack_codes::<3>,
        pack_codes::<4>,
        pack_codes::<5>,
        pack_codes::<6>,
        pack_codes::<7>,
        pack_codes::<8>,
    ];
    from_two_bits[bits - 2]
}

/// Packs the leading codes into `words`, as a stream of bits.
fn pack_codes<const BITS: usize>(codes: &[[u8; SLICE]], words: &mut [u32]) {
    for (words, codes) in words.as_chunks_mut::<BITS>().0.iter_mut().zip(codes) {
        let mut stream = [0; SLICE + 8];
        for (eighth, codes) in codes.as_chunks::<8>().0.iter().enumerate() {
            let bits = codes.iter().rev().fold(0, |bits, &code| (bits << BITS) | u64::from(code));
            stream[eighth * BITS..][..8].copy_from_slice(&bits.to_le_bytes());
        }
        *words = std::array::from_fn(|word| u32::from_le_bytes(stream.as_chunks().0[word]));
    }
}

fn copy<T: bytemuck::Pod>(words: &[u32], into: &mut [u32], places: impl Iterator<Item = (usize, usize)>) {
    let plane: &[T] = bytemuck::cast_slice(words);
    let other: &mut [T] = bytemuck::cast_slice_mut(into);
    places.for_each(|(from, to)| other[to] = plane[from]);
}

/// Writes items `step` apart into the plane of their type.
pub(super) fn spread<T: bytemuck::Pod>(items: &[T], packed: &mut [u32], first: usize, step: usize) {
    let plane = bytemuck::cast_slice_mut(packed);
    items.iter().enumerate().for_each(|(number, &item)| plane[first + number * step] = item);
}
