//! The check of a program whose operands are both strided matrices.

use super::super::super::checks::small_numbers;
use super::super::choose::Choice;
use super::super::config::{Config, Tile};
use super::compare::{ALPHA, BETA, Problem, compare};
use crate::Result;
use crate::backend::opencl::Runtime;
use crate::layout::Layout;
use crate::plan::gemm::{A, ADDEND, B, Epilogue, Product};

/// The first product has whole and partial tiles, and is deep enough to reuse every stage of a pipeline. The second is
/// as odd as the variant allows, and its column-major addend takes the epilogue's strided path.
pub(super) fn check(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>, tile: Tile) -> Result<()> {
    const K: usize = 2;
    let variant = choice.variant;
    let large = [tile.m + 24, tile.n + 40, choice.splits * (5 * tile.k + 24)];
    for (mut sizes, is_odd) in [(large, false), ([19, 35, 139], true)] {
        let mut along_k = variant.along_k;
        match variant.config {
            Config::Direct | Config::Panels { .. } => along_k = [!is_odd; 2],
            // The first b is read where it lies, and the second is packed.
            Config::Packed { .. } => along_k = [variant.pieces[A] > 1 || is_odd, is_odd],
            Config::GemvGpu => sizes[0] = variant.gemv.rows,
            Config::GemvCpu { .. } => sizes[0] = 5,
            _ => {}
        }
        if variant.config.needs_whole_pieces() {
            for operand in [A, B] {
                // A line of a that does not go along k goes along m, and one of b along n.
                let line_length = &mut sizes[if along_k[operand] { K } else { operand }];
                *line_length = line_length.next_multiple_of(variant.pieces[operand]);
            }
        }
        let is_row_major = [along_k[A], !along_k[B], !is_odd];
        compare(runtime, choice, epilogue, problem(sizes, is_row_major))?;
    }
    Ok(())
}

/// `is_row_major` is for a, b and the addend.
fn problem([m, n, k]: [usize; 3], is_row_major: [bool; 3]) -> Problem {
    // Lines are padded to 16 elements, with numbers that would spoil a sum that took them in.
    let padded =
        |count: usize, length: usize| Layout::contiguous(&[count, length.next_multiple_of(16)]).narrow(1, 0, length, 1);
    let layout = |matrix: usize, rows: usize, columns: usize| match is_row_major[matrix] {
        true => padded(rows, columns),
        false => padded(columns, rows).transpose(0, 1),
    };
    let layouts = [layout(A, m, k), layout(B, k, n), layout(ADDEND, m, n)];
    let values = [A, B, ADDEND].map(|matrix| small_numbers(layouts[matrix].last_position() + 16, matrix as u64));
    let at = |matrix: usize, row: usize, column: usize| values[matrix][layouts[matrix].position(&[row, column])];

    let b_rows = Vec::from_iter((0..k * n).map(|index| at(B, index / n, index % n)));
    let mut expected = Vec::from_iter((0..m * n).map(|index| f32::from(BETA) * at(ADDEND, index / n, index % n)));
    for (row, sums) in expected.chunks_mut(n).enumerate() {
        for (position, b_row) in b_rows.chunks(n).enumerate() {
            let factor = f32::from(ALPHA) * at(A, row, position);
            sums.iter_mut().zip(b_row).for_each(|(sum, b)| *sum += factor * b);
        }
    }
    Problem { product: Product::new(&layouts[A], &layouts[B], Some(&layouts[ADDEND])), values, expected }
}
