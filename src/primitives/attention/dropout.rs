//! Dropout in the composed passes. They draw the mask that the kernels draw, for one chunk at a time.

use super::chunk::Chunk;
use super::operands::AttentionOperands;
use crate::plan::Dropout;
use crate::primitives::Tensor;
use crate::{DType, Result};

const BLOCK: usize = Dropout::KEYS_PER_BLOCK;

/// Which of a chunk's weights are kept, and the factor for those. `None` without dropout.
pub(super) struct DropoutMask(Option<(Tensor, f64)>);

impl DropoutMask {
    pub fn of(chunk: &Chunk, operands: &AttentionOperands) -> Result<DropoutMask> {
        let Some(dropout) = operands.dropout else { return Ok(DropoutMask(None)) };
        let device = operands.queries.device();
        let Chunk { queries, keys } = chunk;
        let first_block = keys.start / BLOCK;
        let block_count = keys.end.div_ceil(BLOCK) - first_block;
        let all_blocks = operands.per_head(operands.query_count(), operands.key_count().div_ceil(BLOCK));
        let blocks = Tensor::positions(&[&all_blocks[..], &[1]].concat(), device)
            .narrow_unchecked(2, queries.start, queries.len())
            .narrow_unchecked(3, first_block, block_count);

        // The blocks are stored first, as four bits each, so that Philox runs once for four keys.
        let dropped_bits = dropped_bits(&blocks, dropout);
        dropped_bits.eval()?;
        let is_kept = dropped_bits.shr_unchecked(&Tensor::positions(&[BLOCK], device).cast(DType::U8));
        let is_kept = is_kept.bitand_unchecked(1).logical_not().dense()?;

        let by_key = is_kept.reshape_unchecked(&operands.per_head(queries.len(), block_count * BLOCK));
        let factor = if dropout.probability == 1.0 { 0.0 } else { dropout.keep_probability().recip() };
        Ok(DropoutMask(Some((by_key.narrow_unchecked(3, keys.start % BLOCK, keys.len()), factor))))
    }

    /// Applies dropout to the chunk's weights. Its VJP is the same operation, on their gradient.
    pub fn apply(&self, weights: Tensor) -> Tensor {
        match &self.0 {
            Some((is_kept, factor)) => weights.mul_unchecked(&is_kept.cast(weights.dtype())).mul_unchecked(*factor),
            None => weights,
        }
    }
}

/// For each block's number, a u8 whose bit `i` is set if the block's key `i` is dropped.
fn dropped_bits(blocks: &Tensor, dropout: Dropout) -> Tensor {
    let threshold = u64::from(dropout.threshold());
    let [first, second] = blocks.cast(DType::U64).random_words(dropout.stream, dropout.seed).map(|pair| {
        let high_is_dropped = pair.lt_unchecked(threshold << 32).cast(DType::U8);
        let low_is_dropped = pair.cast(DType::U32).lt_unchecked(threshold).cast(DType::U8);
        low_is_dropped.mul_unchecked(2).add_unchecked(&high_is_dropped)
    });
    second.mul_unchecked(4).add_unchecked(&first)
}
