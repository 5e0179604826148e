//! `GroupedMatMul`, the product of a mixture of experts: each row is multiplied by the matrices that it selects.
//!
//! The host never learns the selections. Rows are packed into blocks of one size, each for one expert, and a batched
//! product multiplies each block by a copy of its expert's matrix.

use anyhow::{Result, ensure};
use cltensor::{DType, Tensor};

use super::{check_shape, dims};
use crate::ops::arguments::product;
use crate::ops::{Operator, all_superlinear, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([op("GroupedMatMul", grouped_matmul)]);

/// The most elements of weights that are copied at once, unless one matrix has more.
const MAX_COPIED: usize = 1 << 25;

fn grouped_matmul(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let weights = Weights { stored: call.input(1)?, is_transposed: call.flag("transB", false)? };
    let [tokens, inputs] = dims("the input", x)?;
    let [experts, rows, columns] = dims("weights", weights.stored)?;
    let [needed, outputs] = if weights.is_transposed { [columns, rows] } else { [rows, columns] };
    ensure!(inputs == needed, "the input {:?} does not suit the weights {:?}", x.shape(), weights.stored.shape());
    let [_, selections] = dims("group_indices", call.input(2)?)?;
    check_shape("group_indices", call.input(2)?, &[tokens, selections])?;
    let chosen = call.input(2)?.flatten();
    let count = chosen.numel();
    let shape = [tokens, selections, outputs];
    if count == 0 || outputs == 0 {
        return Ok(Tensor::zeros(shape, x.dtype(), call.device())?);
    }
    ensure!(experts > 0, "the weights have no groups");

    let rows = x.unsqueeze(1)?.expand([tokens, selections, inputs])?.reshape([count, inputs])?;
    let mut y = if count <= experts {
        weights.multiply(&rows.unsqueeze(1)?, &chosen)?.squeeze(1)?
    } else {
        multiply_in_blocks(&rows, &chosen, &weights)?
    };
    if let Some(bias) = call.optional(3)? {
        check_shape("the bias", bias, &[experts, outputs])?;
        y = y.try_add(bias.index_select(0, &chosen)?)?;
    }
    Ok(y.reshape(shape)?)
}

/// A block holds an expert's average share of the rows. So there are fewer than twice as many blocks as experts.
fn multiply_in_blocks(rows: &Tensor, chosen: &Tensor, weights: &Weights<'_>) -> Result<Tensor> {
    let [count, inputs] = rows.dims()?;
    let experts = weights.stored.size(0)?;
    let block_len = count.div_ceil(experts);
    let blocks = (count + experts * (block_len - 1)) / block_len;
    let slot_count = product(&[blocks, block_len])?;

    // Each is `[rows, experts]`. A row's rank counts the rows up to it that chose the expert.
    let is_chosen = chosen.one_hot(experts)?;
    let ranks = is_chosen.cumsum(0)?;
    let block_counts = ranks.select(0, -1)?.try_add(block_len - 1)?.floor_divide(block_len)?;
    let block_ends = block_counts.cumsum(0)?;
    let first_slots = block_ends.try_sub(&block_counts)?.try_mul(block_len)?;
    // The clamps give the indices bounds, so that no check waits for them. Only spare blocks are changed by one.
    let slots = first_slots.try_add(ranks.try_sub(1)?)?.try_mul(is_chosen)?.sum(1)?.clamp(0, slot_count - 1)?;
    let block = Tensor::arange(0, blocks, 1, DType::I64, rows.device())?.unsqueeze(1)?;
    let expert_of_block = block_ends.le(block)?.sum(1)?.clamp(0, experts - 1)?;

    let mut packed = Tensor::zeros([slot_count, inputs], rows.dtype(), rows.device())?;
    packed.index_copy_(0, &slots, rows)?;
    let products = weights.multiply(&packed.reshape([blocks, block_len, inputs])?, &expert_of_block)?;
    Ok(products.reshape([slot_count, products.size(2)?])?.index_select(0, &slots)?)
}

/// A matrix for each expert.
struct Weights<'a> {
    stored: &'a Tensor,
    is_transposed: bool,
}

impl Weights<'_> {
    /// Multiplies each of `blocks`, which is `[blocks, rows, inputs]`, by the matrix of its expert.
    fn multiply(&self, blocks: &Tensor, experts: &Tensor) -> Result<Tensor> {
        let [_, rows, columns] = self.stored.dims()?;
        let at_once = (MAX_COPIED / (rows * columns).max(1)).max(1);
        let count = experts.numel();
        let mut products = Vec::new();
        for start in (0..count).step_by(at_once) {
            let len = at_once.min(count - start);
            let matrices = self.stored.index_select(0, &experts.narrow(0, start, len)?)?;
            let matrices = if self.is_transposed { matrices.t() } else { matrices };
            products.push(blocks.narrow(0, start, len)?.matmul(&matrices)?);
        }
        Ok(if products.len() == 1 { products.remove(0) } else { Tensor::cat(&products, 0)? })
    }
}
