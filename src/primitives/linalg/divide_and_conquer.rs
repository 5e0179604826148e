//! Divide and conquer for tridiagonal and bidiagonal matrices, from the bottom up.
//!
//! The bands are padded with zeros to a leaf's size times a power of two, so that the blocks of a level are one batch.
//! The QR iteration diagonalises the leaves. Each level then merges pairs of blocks, and multiplies their vectors by
//! those of the merge in a GEMM. The padding is coupled to nothing, so it deflates exactly, and stays in its place.
//!
//! A bidiagonal block of `size` columns has one row fewer, since its last row joins it to the next block. So its last
//! right vector is a null vector, and its last left vector is a column of the identity.

use super::work_matrix::{WorkMatrix, run_stage};
use crate::Result;
use crate::plan::Stage;
use crate::primitives::Tensor;

/// The most rows that the QR iteration takes.
struct Limits {
    of_a_whole_matrix: usize,
    of_a_leaf: usize,
}

fn limits(bands: &WorkMatrix) -> Limits {
    if bands.0.backend().info().is_simulator() {
        // It is so slow that the self-test must reach the merges with tiny matrices.
        Limits { of_a_whole_matrix: 4, of_a_leaf: 3 }
    } else if bands.is_on_gpu() {
        // One work-item runs the iteration.
        Limits { of_a_whole_matrix: 32, of_a_leaf: 12 }
    } else {
        Limits { of_a_whole_matrix: 80, of_a_leaf: 24 }
    }
}

/// Whether it beats the QR iteration on these bands. On a CPU, it gains only in finding the vectors.
pub(super) fn pays_to_divide(bands: &WorkMatrix, wants_vectors: bool) -> bool {
    let is_large = bands.rows() > limits(bands).of_a_whole_matrix;
    is_large && bands.0.numel() > 0 && (wants_vectors || bands.is_on_gpu())
}

/// The values, as `[batches, n]` in no order. If they are wanted, also the eigenvectors, or the left and the right
/// singular vectors.
pub(super) fn divide_and_conquer(
    bands: &WorkMatrix,
    is_symmetric: bool,
    wants_vectors: bool,
) -> Result<(Tensor, Vec<WorkMatrix>)> {
    let n = bands.rows();
    let least_size = if is_symmetric { n } else { n + 1 };
    let leaf_count = least_size.div_ceil(limits(bands).of_a_leaf).next_power_of_two();
    let leaf_size = least_size.div_ceil(leaf_count);
    let padded_size = leaf_count * leaf_size;
    let padded = PaddedBands::new(bands, padded_size)?;

    // Diagonalise the leaves.
    let leaves = padded.blocks(leaf_size);
    tear(&leaves, is_symmetric)?;
    let identities = (0..if is_symmetric { 1 } else { 2 }).map(|_| leaves.new_eye(leaf_size, leaf_size));
    let mut sides = identities.collect::<Result<Vec<_>>>()?;
    let leaf_bands = leaves.block(.., ..2);
    run_stage(Stage::Diagonalize { is_symmetric }, &Vec::from_iter([&leaf_bands].into_iter().chain(&sides)))?;

    // Merge them. For the values alone, a merge needs only the right vectors of the level below.
    for level in 1..=leaf_count.ilog2() {
        let size = leaf_size << level;
        let merged = merge(&padded.blocks(size), &sides[sides.len() - 1], is_symmetric)?;
        let kept = if wants_vectors { sides.len() } else { usize::from(size < padded_size) };
        let pairs = sides.iter().zip(&merged[merged.len() - sides.len()..]).skip(sides.len() - kept);
        sides = pairs.map(|(halves, merged)| multiply_halves(halves, merged)).collect::<Result<_>>()?;
    }
    let values = padded.blocks(padded_size).block(..n, ..).0.select_unchecked(2, 0);
    Ok((values, sides.iter().map(|side| side.block(..n, ..n)).collect()))
}

/// `[3, batches, size]`: the columns that [`Stage::Merge`] takes. In this order, blocks of any size are evenly spaced.
struct PaddedBands(Tensor);

impl PaddedBands {
    fn new(bands: &WorkMatrix, size: usize) -> Result<PaddedBands> {
        let n = bands.rows();
        let shape = [3, bands.batches(), size];
        let padded = PaddedBands(Tensor::uninitialized(&shape, bands.0.dtype(), bands.0.device())?);
        let whole = padded.blocks(size);
        whole.clear()?;
        whole.block(..n, ..1).assign(&bands.block(.., ..1).0)?;
        whole.block(..n - 1, 1..2).assign(&bands.block(..n - 1, 1..).0)?;
        Ok(padded)
    }

    /// A view `[blocks, size, 3]`.
    fn blocks(&self, size: usize) -> WorkMatrix {
        let count = self.0.numel() / (3 * size);
        WorkMatrix(self.0.reshape_unchecked(&[3, count, size]).permute_unchecked(&[1, 2, 0]))
    }
}

/// Takes out of each leaf what couples it to the next. The merges put that back.
fn tear(leaves: &WorkMatrix, is_symmetric: bool) -> Result<()> {
    let last_row = leaves.block(leaves.rows() - 1.., ..);
    let last_diagonal = last_row.block(.., ..1);
    if !is_symmetric {
        let saved = WorkMatrix::row_major(&last_diagonal.0)?;
        last_row.block(.., 2..).assign(&saved.0)?;
        return last_diagonal.clear();
    }
    // The coupling has rank one, so it includes its magnitude on the diagonal of both leaves. It is zero between the
    // matrices of a batch.
    let coupling = last_row.block(.., 1..2).0;
    let joints = leaves.batches() - 1;
    let upper_ends = last_diagonal.0.narrow_unchecked(0, 0, joints);
    let lower_ends = leaves.block(..1, ..1).0.narrow_unchecked(0, 1, joints);
    for ends in [upper_ends, lower_ends] {
        let torn = ends.sub_unchecked(&coupling.narrow_unchecked(0, 0, joints).abs());
        torn.eval()?;
        WorkMatrix(ends).assign(&torn)?;
    }
    Ok(())
}

/// Finds the values of the blocks, and gives their vectors for each side, in the basis of their halves' vectors.
fn merge(blocks: &WorkMatrix, right_of_halves: &WorkMatrix, is_symmetric: bool) -> Result<Vec<WorkMatrix>> {
    let size = blocks.rows();
    let middle = size / 2;
    let stacked = WorkMatrix(right_of_halves.0.reshape_unchecked(&[blocks.batches(), size, middle]));
    let edges = stacked.block(middle - 1..middle + 1, ..).t();
    let new_side = |_| blocks.new_uninitialized(size, size);
    let sides = (0..if is_symmetric { 1 } else { 2 }).map(new_side).collect::<Result<Vec<_>>>()?;
    run_stage(Stage::Merge { is_symmetric }, &Vec::from_iter([blocks, &edges].into_iter().chain(&sides)))?;
    Ok(sides)
}

/// `diag(upper, lower) @ merged` for each pair of halves, without the blocks of zeros.
fn multiply_halves(halves: &WorkMatrix, merged: &WorkMatrix) -> Result<WorkMatrix> {
    let pairs = merged.batches();
    let middle = halves.rows();
    let halves = halves.0.reshape_unchecked(&[pairs, 2, middle, middle]);
    let product = halves.matmul_unchecked(&merged.0.reshape_unchecked(&[pairs, 2, middle, 2 * middle]))?;
    Ok(WorkMatrix(product.reshape_unchecked(merged.0.shape())))
}
