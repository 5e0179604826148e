//! Spreads an output over the threads.

use bytemuck::{Pod, cast_slice_mut};
use rayon::prelude::*;

/// Calls `task` with the number and the elements of each chunk of `len`, in parallel.
///
/// Rayon's code is compiled anew for each type of closure, so callers that exist once per dtype share one copy here.
pub(super) fn for_each_chunk<T: Pod>(output: &mut [T], len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    in_bytes(cast_slice_mut(output), len * size_of::<T>(), &|number, chunk| task(number, cast_slice_mut(chunk)));
}

type Task<'a> = dyn Fn(usize, &mut [u8]) + Sync + 'a;

fn in_bytes(output: &mut [u8], len: usize, task: &Task<'_>) {
    output.par_chunks_mut(len).enumerate().for_each(|(number, chunk)| task(number, chunk));
}
