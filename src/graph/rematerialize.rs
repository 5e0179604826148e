//! Whether a kernel should compute elements of a pending node more than once, or have the node materialised first.
//!
//! In `&matrix + row.exp()`, fusing would compute each exponential once for every row of the matrix. In
//! `&matrix + &row * 2.0`, the repeated multiplication costs less than another launch.

use super::node::Node;

/// Up to this many instructions, computing an element again costs less than a trip through memory.
pub(super) const MAX_CHEAP_INSTRUCTIONS: u32 = 4;
/// A node that is read through several views, as in a stencil, loads its buffers again for each view.
const MAX_RELOADED_BUFFERS: u32 = 2;

/// A large node that is broadcast only a few times, as over the coordinates of points, may cost more.
const MIN_LARGE_ELEMENTS: usize = 1 << 12;
const MAX_FEW_REPEATS: usize = 4;
const MAX_INSTRUCTIONS_FOR_FEW_REPEATS: u32 = 64;

/// Beside a GEMM's own work, this much is slight. It allows for the scale and the shift of a batch norm.
const MAX_INSTRUCTIONS_IN_EPILOGUE: u32 = 48;

/// Whether a kernel should compute `wanted` elements of a node, when it computes `earlier` ones for other views
/// already.
pub(super) fn is_worth_fusing(node: &Node, earlier: usize, wanted: usize, is_epilogue: bool) -> bool {
    let cost = node.cost;
    let numel = node.numel();
    let repeats_nothing = earlier.saturating_add(wanted) <= numel;
    if repeats_nothing || (is_epilogue && cost.instructions <= MAX_INSTRUCTIONS_IN_EPILOGUE) {
        return true;
    }
    if earlier > 0 {
        return cost.instructions <= MAX_CHEAP_INSTRUCTIONS && cost.buffers <= MAX_RELOADED_BUFFERS;
    }
    let has_few_repeats = numel >= MIN_LARGE_ELEMENTS && wanted / numel <= MAX_FEW_REPEATS;
    cost.instructions <= if has_few_repeats { MAX_INSTRUCTIONS_FOR_FEW_REPEATS } else { MAX_CHEAP_INSTRUCTIONS }
}
