//! Writing to a KV cache: one that grows with each step, or one of a fixed capacity, which is written in place.

use anyhow::{Result, ensure};
use cltensor::{Slice, Tensor};

use super::per_sequence::PerSequence;
use super::{check_shape, dims, take_input};
use crate::ops::arguments::{axis, positions};
use crate::ops::{Operator, on_values};
use crate::run::{Call, Runner};
use crate::value::Value;

pub(super) const OPERATORS: &[Operator] = &[on_values("TensorScatter", tensor_scatter)];

/// Each is `[batch, heads, positions, head_dim]`.
pub(super) struct KeysAndValues {
    pub keys: Tensor,
    pub values: Tensor,
}

impl KeysAndValues {
    /// The number of positions.
    pub fn len(&self) -> Result<usize> {
        Ok(dims::<4>("the past key", &self.keys)?[2])
    }

    /// Checks that this is a past which `new` can continue.
    fn check_continued_by(&self, new: &KeysAndValues) -> Result<()> {
        let parts = [("the past key", &self.keys, &new.keys), ("the past value", &self.values, &new.values)];
        for (name, past, new) in parts {
            let [batch, heads, _, head_dim] = new.dims()?;
            check_shape(name, past, &[batch, heads, self.len()?, head_dim])?;
            ensure!(past.dtype() == new.dtype(), "{name} is {}, where {} is needed", past.dtype(), new.dtype());
        }
        Ok(())
    }

    /// A longer cache, with `new` at its end.
    pub fn append(self, new: KeysAndValues) -> Result<KeysAndValues> {
        let end = PerSequence::Same(self.len()? as i64);
        self.grow_and_write(new, &end)
    }

    /// A cache that is longer by the length of `new`. Each sequence has `new` at its start, and zeros after that.
    pub fn grow_and_write(self, new: KeysAndValues, starts: &PerSequence) -> Result<KeysAndValues> {
        self.check_continued_by(&new)?;
        let past_len = self.len()?;
        let new_len = new.len()?;
        if past_len == 0 {
            return Ok(new);
        }
        if matches!(starts, &PerSequence::Same(start) if start as usize == past_len) {
            let keys = Tensor::cat(&[self.keys, new.keys], 2)?;
            let values = Tensor::cat(&[self.values, new.values], 2)?;
            return Ok(KeysAndValues { keys, values });
        }

        let keys = self.keys.pad(2, 0, new_len, 0)?;
        let values = self.values.pad(2, 0, new_len, 0)?;
        let is_past = positions(&keys, 2)?.lt(starts.operand(4)?)?;
        let is_start = positions(&keys, 2)?.eq(starts.operand(4)?)?;
        // Fused, they would be computed again for each element of the cache.
        cltensor::eval([&is_past, &is_start])?;
        let grown = KeysAndValues { keys: is_past.where_cond(keys, 0)?, values: is_past.where_cond(values, 0)? };
        if new_len == 1 {
            // One launch copies both caches and picks their new rows.
            let keys = is_start.where_cond(new.keys, grown.keys)?;
            let values = is_start.where_cond(new.values, grown.values)?;
            return Ok(KeysAndValues { keys, values });
        }
        cltensor::eval([&grown.keys, &grown.values])?;
        grown.write(new, starts)
    }

    /// Writes `new` from each sequence's start. The rest stays as it was.
    pub fn write(mut self, new: KeysAndValues, starts: &PerSequence) -> Result<KeysAndValues> {
        self.check_continued_by(&new)?;
        write(&mut self.keys, 2, starts, new.keys)?;
        write(&mut self.values, 2, starts, new.values)?;
        Ok(self)
    }
}

/// Writes `update` along `axis`, from each sequence's start.
fn write(cache: &mut Tensor, axis: usize, starts: &PerSequence, update: Tensor) -> Result<()> {
    let len = update.shape()[axis];
    let &PerSequence::Same(start) = starts else {
        return scatter(cache, axis, &starts.positions(len, update.device())?, update);
    };
    let capacity = cache.shape()[axis];
    let fits = usize::try_from(start).is_ok_and(|start| len <= capacity && start <= capacity - len);
    ensure!(fits, "{len} positions from {start} do not fit a cache of {capacity}");
    let mut slice = vec![Slice::from(..); axis];
    slice.push((start as usize..start as usize + len).into());
    Ok(cache.assign(slice, update)?)
}

/// `positions` has a row for each sequence, or one for all, and a column for each index of `update` along `axis`.
fn scatter(cache: &mut Tensor, axis: usize, positions: &Tensor, update: Tensor) -> Result<()> {
    if positions.size(0)? == 1 {
        return Ok(cache.index_copy_(axis, &positions.flatten(), update)?);
    }
    let mut shape = vec![1; update.ndim()];
    [shape[0], shape[axis]] = positions.dims()?;
    let index = positions.reshape(shape)?.expand(update.shape())?;
    Ok(cache.scatter_(axis, &index, update)?)
}

fn tensor_scatter(mut call: Call<'_>, _: &mut Runner<'_>) -> Result<Vec<Value>> {
    let mut cache = take_input(&mut call, 0)?;
    let update = take_input(&mut call, 1)?;
    let axis = axis(call.int("axis", -2)?, cache.ndim())?;
    ensure!(axis > 0, "the axis of positions cannot be the batch's");
    let capacity = cache.shape()[axis];
    let len = update.size(axis)?;
    let mut needed = cache.shape().to_vec();
    needed[axis] = len.min(capacity);
    check_shape("the update", &update, &needed)?;
    ensure!(update.dtype() == cache.dtype(), "the update is {}, and the cache {}", update.dtype(), cache.dtype());

    let starts = match call.has(2) {
        true => PerSequence::of_input(&call, 2, "write_indices", needed[0])?,
        false => PerSequence::Same(0),
    };
    let is_circular = call.choice("mode", &[("linear", false), ("circular", true)])?;
    if is_circular && len > 0 {
        let positions = starts.positions(len, call.device())?.remainder(capacity)?;
        scatter(&mut cache, axis, &positions, update)?;
    } else if len > 0 {
        write(&mut cache, axis, &starts, update)?;
    }
    Ok(vec![Value::Device(cache)])
}
