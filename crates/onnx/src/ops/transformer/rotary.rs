//! Rotary position embeddings (RoPE).

use anyhow::{Result, ensure};
use cltensor::{DType, Device, Pairs, Tensor};

use super::heads::{merge_heads, split_heads};
use super::per_sequence::PerSequence;
use super::{check_shape, dims};
use crate::ops::arguments::size;
use crate::ops::{Operator, op};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] =
    &[op("RotaryEmbedding", rotary_embedding), op("com.microsoft.RotaryEmbedding", microsoft_rotary_embedding)];

/// The base of the frequencies, where a node has no tables.
const GPT_NEOX_BASE: f64 = 10_000.0;

/// The cosines and sines of an angle for each position and each pair of elements.
///
/// A model's tables are `[positions, pairs]`. Those for some tokens are `[batch, tokens, pairs]`, where the batch may be 1.
pub(super) struct Angles {
    cos: Tensor,
    sin: Tensor,
}

impl Angles {
    /// The tables in the input `cos` and the one after it.
    pub fn tables(call: &Call<'_>, cos: usize) -> Result<Angles> {
        let tables = Angles { cos: call.input(cos)?.clone(), sin: call.input(cos + 1)?.clone() };
        check_shape("sin_cache", &tables.sin, &dims::<2>("cos_cache", &tables.cos)?)?;
        Ok(tables)
    }

    /// GPT-NeoX's angles for `len` tokens from the position `start`.
    pub fn gpt_neox(start: usize, len: usize, rotary_dim: usize, device: &Device) -> Result<Angles> {
        let pairs = Tensor::arange(0, rotary_dim / 2, 1, DType::F32, device)?;
        let frequencies = pairs.try_mul(-2.0 * GPT_NEOX_BASE.ln() / rotary_dim as f64)?.exp();
        let positions = PerSequence::Same(start as i64).positions(len, device)?.to_dtype(DType::F32)?;
        let angles = positions.unsqueeze(2)?.try_mul(frequencies)?;
        Ok(Angles { cos: angles.cos(), sin: angles.sin() })
    }

    /// The rows of these tables for `len` consecutive tokens from each sequence's start.
    pub fn for_run(&self, starts: &PerSequence, len: usize) -> Result<Angles> {
        let &PerSequence::Same(start) = starts else {
            return self.for_positions(&starts.positions(len, self.cos.device())?);
        };
        let rows = self.cos.size(0)?;
        let fits = usize::try_from(start).is_ok_and(|start| len <= rows && start <= rows - len);
        ensure!(fits, "{len} positions from {start} are out of range for a cos_cache of {rows}");
        self.map(|table| table.narrow(0, start as usize, len)?.unsqueeze(0))
    }

    /// The rows of these tables for the position ids in an input, which are `[batch, len]`.
    pub fn for_ids(&self, call: &Call<'_>, index: usize, len: usize) -> Result<Angles> {
        let [batch, _] = dims("position_ids", call.peek(index)?)?;
        check_shape("position_ids", call.peek(index)?, &[batch, len])?;
        if call.on_host(index).is_some()
            && let ids = call.read_ints(index)?
            && let Some(&first) = ids.first()
            && ids.iter().zip((0..len as i64).cycle()).all(|(&id, token)| id.checked_sub(token) == Some(first))
        {
            return self.for_run(&PerSequence::Same(first), len);
        }
        self.for_positions(call.input(index)?)
    }

    /// As [`for_run`](Self::for_run), where every sequence starts at the first of the position ids in an input.
    pub fn for_first_id(&self, call: &Call<'_>, index: usize, len: usize) -> Result<Angles> {
        let first = call.peek(index)?.flatten().narrow(0, 0, 1)?.to_dtype(DType::I64)?;
        let start = match call.on_host(index) {
            Some(_) => PerSequence::Same(first.item()?),
            None => PerSequence::Each(first),
        };
        self.for_run(&start, len)
    }

    fn for_positions(&self, positions: &Tensor) -> Result<Angles> {
        self.map(|table| positions.embedding(table))
    }

    fn map(&self, function: impl Fn(&Tensor) -> cltensor::Result<Tensor>) -> Result<Angles> {
        Ok(Angles { cos: function(&self.cos)?, sin: function(&self.sin)? })
    }

    /// How many elements of each head these angles rotate.
    fn rotary_dim(&self) -> Result<usize> {
        Ok(2 * self.cos.size(-1)?)
    }

    /// Rotates the start of each head of `x`, which is `[batch, heads, tokens, head_dim]`.
    pub fn rotate(&self, x: &Tensor, is_interleaved: bool) -> Result<Tensor> {
        let [_, _, _, head_dim] = x.dims()?;
        let rotary_dim = self.rotary_dim()?;
        ensure!(rotary_dim <= head_dim, "cos_cache rotates {rotary_dim} elements, but a head has {head_dim}");
        let pairs = if is_interleaved { Pairs::Neighbours } else { Pairs::Halves };
        // With the tokens before the heads, merging the heads again is only a view.
        let x = x.transpose(1, 2)?;
        let mut rotated = x.narrow(3, 0, rotary_dim)?.rope(&self.cos.unsqueeze(2)?, &self.sin.unsqueeze(2)?, pairs)?;
        if rotary_dim < head_dim {
            rotated = Tensor::cat(&[rotated, x.narrow(3, rotary_dim, head_dim - rotary_dim)?], 3)?;
        }
        Ok(rotated.transpose(1, 2)?)
    }
}

fn rotary_embedding(call: &Call<'_>) -> Result<Tensor> {
    let angles = if call.has(3) {
        Angles::tables(call, 1)?.for_ids(call, 3, token_count(call)?)?
    } else {
        check_shape("sin_cache", call.input(2)?, &dims::<3>("cos_cache", call.input(1)?)?)?;
        Angles { cos: call.input(1)?.clone(), sin: call.input(2)?.clone() }
    };
    rotate_input(call, &angles, || call.count("num_heads"))
}

/// ONNX Runtime's kernels never use the attribute `scale`.
fn microsoft_rotary_embedding(call: &Call<'_>) -> Result<Tensor> {
    let tables = Angles::tables(call, 2)?;
    let ids = call.peek(1)?;
    let angles = match ids.ndim() < 2 && ids.numel() == 1 {
        true => tables.for_first_id(call, 1, token_count(call)?)?,
        false => tables.for_ids(call, 1, token_count(call)?)?,
    };
    rotate_input(call, &angles, || match call.int("num_heads", 0)? {
        0 => Ok(call.input(0)?.size(2)? / angles.rotary_dim()?.max(1)),
        heads => size(heads),
    })
}

fn token_count(call: &Call<'_>) -> Result<usize> {
    let x = call.input(0)?;
    ensure!(matches!(x.ndim(), 3 | 4), "the input must have 3 or 4 axes, but has the shape {:?}", x.shape());
    Ok(x.size(-2)?)
}

/// `heads` is only asked if the input has no axis for them.
fn rotate_input(call: &Call<'_>, angles: &Angles, heads: impl FnOnce() -> Result<usize>) -> Result<Tensor> {
    let x = call.input(0)?;
    let by_heads = if x.ndim() == 4 { x.clone() } else { split_heads("the input", x, heads()?)? };
    let rotary_dim = match call.int("rotary_embedding_dim", 0)? {
        0 => by_heads.size(3)?,
        given => size(given)?,
    };
    let in_tables = angles.rotary_dim()?;
    ensure!(rotary_dim == in_tables, "{rotary_dim} elements of a head rotate, but cos_cache is for {in_tables}");
    let rotated = angles.rotate(&by_heads, call.flag("interleaved", false)?)?;
    if x.ndim() == 4 { Ok(rotated) } else { merge_heads(&rotated) }
}
