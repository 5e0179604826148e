//! Adds a list to the places in a table that its indices pick.

use bytemuck::Pod;

use super::indexed::runs;
use super::lanes::{Convert, with_bits};
use super::memory::{read, write};
use super::tasks::for_each_chunk;
use crate::backend::Buffer;
use crate::layout::Layout;
use crate::plan::{Accumulate, Indexed, Sharing};
use crate::{DType, bf16, f16};

pub(super) fn run(plan: &Accumulate<'_>) {
    let (operands, add) = (&plan.operands, |x: f32, y: f32| x + y);
    match (operands.list.dtype.wrapping(), &plan.sharing) {
        (DType::F16, Sharing::Sorted { order }) => add_runs::<f16>(operands, order),
        (DType::BF16, Sharing::Sorted { order }) => add_runs::<bf16>(operands, order),
        (dtype, Sharing::Sorted { .. }) => unreachable!("on a CPU, only f16 and bf16 are sorted, not {dtype}"),
        (DType::F16, &Sharing::Parts(parts)) => add_lines(operands, parts, |x, y: f16| add(x, y.into())),
        (DType::BF16, &Sharing::Parts(parts)) => add_lines(operands, parts, |x, y: bf16| add(x, y.into())),
        (DType::F32, &Sharing::Parts(parts)) => add_lines(operands, parts, add),
        (DType::F64, &Sharing::Parts(parts)) => add_lines(operands, parts, |x: f64, y: f64| x + y),
        (DType::Bool, &Sharing::Parts(parts)) => add_lines(operands, parts, |x: u8, y: u8| u8::from(x | y != 0)),
        (dtype, &Sharing::Parts(parts)) => with_bits!(dtype, T => add_lines(operands, parts, T::wrapping_add)),
    }
}

fn add_lines<T: Pod, L: Pod + Sync>(plan: &Indexed<'_>, parts: usize, add: impl Fn(T, L) -> T + Sync) {
    let (mut table, indices, list) = (write(plan.table.buffer), read(plan.index.buffer), read(plan.list.buffer));
    let (table, list, count) = (table.elements::<T>(), list.elements::<L>(), plan.list.layout.numel());
    let (copy, each) = (if parts == 1 { table.len() } else { plan.table.layout.numel() }, count.div_ceil(parts));
    for_each_chunk(&mut table[..parts * copy], copy, |part, table| {
        runs(plan, part * each..count.min((part + 1) * each), |run| {
            with_bits!(plan.index.dtype, I => match run.side_by_side(indices.elements::<I>()) {
                Some((to, from)) => {
                    table[to..][..run.len].iter_mut().zip(&list[from..]).for_each(|(x, &y)| *x = add(*x, y));
                }
                None => run.pairs(indices.elements::<I>()).for_each(|(to, from)| table[to] = add(table[to], list[from])),
            });
        });
    });
}

/// Sums each run of equal indices in f32, and rounds once.
fn add_runs<E: Convert<Lane = f32>>(plan: &Indexed<'_>, order: &Buffer) {
    let (mut table, indices, list) = (write(plan.table.buffer), read(plan.index.buffer), read(plan.list.buffer));
    let (table, list, order) = (table.elements::<E::Stored>(), list.elements::<E::Stored>(), read(order));
    let [outer, count, inner] = plan.shape();
    let mut totals = vec![0.0; inner];
    for (o, j) in (0..outer).flat_map(|o| (0..count).map(move |j| (o, j))) {
        for (i, total) in totals.iter_mut().enumerate() {
            let at = |layout: &Layout, j: usize| layout.position(&[o, j, i]);
            let index =
                |j| with_bits!(plan.index.dtype, I => indices.elements::<I>()[at(&plan.index.layout, j)] as usize);
            *total +=
                E::widen(list[at(&plan.list.layout, order.elements::<u64>()[at(&plan.index.layout, j)] as usize)]);
            if j + 1 == count || index(j + 1) != index(j) {
                let element = &mut table[at(&plan.table.layout, index(j))];
                *element = E::narrow(E::widen(*element) + std::mem::take(total));
            }
        }
    }
}
