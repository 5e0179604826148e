//! An integer for each sequence of a batch, such as its length or the position of its first new token.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use cltensor::{DType, Device, Operand, Tensor};

use crate::ops::arguments::along;
use crate::run::Call;

#[derive(Clone)]
pub(super) enum PerSequence {
    /// The host knows that all have this number. A slice can then do the work of a mask, a gather or a scatter.
    Same(i64),
    /// A vector of i64 on the device.
    Each(Tensor),
}

impl Default for PerSequence {
    fn default() -> PerSequence {
        PerSequence::Same(0)
    }
}

impl PerSequence {
    /// The numbers of an input, which an error calls `name`.
    pub fn of_input(call: &Call<'_>, index: usize, name: &str, batch: usize) -> Result<PerSequence> {
        let given = call.peek(index)?;
        let fits = given.dtype().is_integer() && given.numel() == batch;
        ensure!(fits, "{name} must be {batch} integers, but is {} {:?}", given.dtype(), given.shape());
        if call.on_host(index).is_some()
            && let [first, rest @ ..] = &call.read_ints(index)?[..]
            && rest.iter().all(|other| other == first)
        {
            return Ok(PerSequence::Same(*first));
        }
        Ok(PerSequence::Each(call.input(index)?.flatten().to_dtype(DType::I64)?))
    }

    /// As [`of_input`](Self::of_input), for numbers that must be in `range`.
    ///
    /// On the host, one outside it is an error. On the device it is clamped, since a check would be a wait in each layer.
    pub fn of_input_in(
        call: &Call<'_>,
        index: usize,
        name: &str,
        batch: usize,
        range: RangeInclusive<i64>,
    ) -> Result<PerSequence> {
        let (&min, &max) = (range.start(), range.end());
        if call.on_host(index).is_some()
            && let Some(wrong) = call.read_ints(index)?.iter().find(|number| !range.contains(number))
        {
            bail!("{name} has {wrong}, but each must be from {min} to {max}");
        }
        Ok(match PerSequence::of_input(call, index, name, batch)? {
            PerSequence::Each(numbers) => PerSequence::Each(numbers.clamp(min, max)?),
            same => same,
        })
    }

    pub fn plus(&self, amount: i64) -> Result<PerSequence> {
        Ok(match self {
            PerSequence::Same(number) => PerSequence::Same(number.saturating_add(amount)),
            PerSequence::Each(numbers) => PerSequence::Each(numbers.try_add(amount)?),
        })
    }

    pub fn eval(&self) -> Result<()> {
        let PerSequence::Each(numbers) = self else { return Ok(()) };
        Ok(numbers.eval()?)
    }

    /// The numbers, to broadcast against a tensor with `rank` axes of which the first is the batch.
    pub fn operand(&self, rank: usize) -> Result<Operand> {
        Ok(match self {
            PerSequence::Same(number) => (*number).into(),
            PerSequence::Each(numbers) => along(numbers, 0, rank)?.into(),
        })
    }

    /// `len` consecutive positions from each number: `[batch, len]`, or `[1, len]` if they are the same.
    pub fn positions(&self, len: usize, device: &Device) -> Result<Tensor> {
        match self {
            // A view, so that its readers share one evaluation.
            PerSequence::Each(numbers) if len == 1 => Ok(numbers.unsqueeze(1)?),
            _ => Ok(Tensor::arange(0, len, 1, DType::I64, device)?.unsqueeze(0)?.try_add(self.operand(2)?)?),
        }
    }
}
