//! `sequence_lens`: sequences of several lengths, padded at their ends to one.
//!
//! Every sequence runs for all the steps, and what the padding produced is then dropped. So the launches of a step do
//! not change, and lengths that are on the device are never read back, apart from one check of their range.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Tensor};

use crate::run::Call;

const INPUT: usize = 4;

pub(super) struct Lengths {
    /// `[batch]`, as i64.
    lengths: Tensor,
    /// `[time, 1]`: the number of each step.
    steps: Tensor,
    /// `[time, batch, 1]`.
    pub is_padding: Tensor,
}

impl Lengths {
    /// `None` if every sequence is known to be whole.
    pub fn of(call: &Call<'_>, time: usize, batch: usize) -> Result<Option<Lengths>> {
        if !call.has(INPUT) {
            return Ok(None);
        }
        let shape = call.peek(INPUT)?.shape();
        ensure!(shape == [batch], "sequence_lens is {shape:?}, for a batch of {batch}");
        if call.on_host(INPUT).is_some() && call.read_ints(INPUT)?.iter().all(|&length| length == time as i64) {
            return Ok(None);
        }
        let numbers = Tensor::arange(0, time + 1, 1, DType::I64, call.device())?;
        // Picking each length from the valid ones is what checks it.
        let lengths = numbers.index_select(0, call.input(INPUT)?);
        let lengths = lengths.with_context(|| format!("sequence_lens must be from 0 to {time}"))?;
        let steps = numbers.narrow(0, 0, time)?.unsqueeze(1)?;
        let is_padding = steps.ge(&lengths)?.unsqueeze(2)?;
        Ok(Some(Lengths { lengths, steps, is_padding }))
    }

    /// Zeros in place of the padding of `[time, batch, features]`.
    pub fn clear_padding(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.masked_fill(&self.is_padding, 0)?)
    }

    /// Reverses each sequence of `[time, batch, features]`, and leaves its padding at the end.
    pub fn reverse(&self, x: &Tensor) -> Result<Tensor> {
        let mirrored = self.lengths.try_sub(&self.steps)? - 1;
        Ok(pick(x, &mirrored.lt(0)?.where_cond(&self.steps, &mirrored)?)?.reshape(x.shape())?)
    }

    /// The last step of each sequence, from `[time, batch, features]` to `[batch, features]`.
    pub fn last(&self, x: &Tensor) -> Result<Tensor> {
        pick(x, &(&self.lengths - 1))
    }

    /// Zeros in place of the state `[batch, features]` of a sequence with no steps, as in ONNX Runtime.
    pub fn clear_empty(&self, state: &Tensor) -> Result<Tensor> {
        Ok(state.masked_fill(&self.lengths.eq(0)?.unsqueeze(1)?, 0)?)
    }
}

/// A matrix with a row of `[time, batch, features]` for each of the steps `[.., batch]`.
fn pick(x: &Tensor, steps: &Tensor) -> Result<Tensor> {
    let [time, batch, features] = x.dims()?;
    let rows = steps.clamp(0, time - 1)? * batch + Tensor::arange(0, batch, 1, DType::I64, x.device())?;
    Ok(x.reshape([time * batch, features])?.index_select(0, &rows.flatten())?)
}
