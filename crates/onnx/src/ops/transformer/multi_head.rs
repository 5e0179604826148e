//! ONNX Runtime's `MultiHeadAttention`, and its `Attention` and `QAttention`, which also project their input.

use anyhow::{Result, bail, ensure};
use cltensor::{DType, Tensor};

use super::heads::{merge_heads, split_heads};
use super::kv_cache::KeysAndValues;
use super::per_sequence::PerSequence;
use super::rotary::Angles;
use super::sdpa::{Sdpa, Stage};
use super::{check_shape, dims, refuse_attributes, refuse_inputs};
use crate::ops::arguments::{along, size, sizes, widened};
use crate::ops::quantized::convert::centered;
use crate::ops::quantized::integer::sums;
use crate::ops::{Operator, all_superlinear, with_outputs};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    with_outputs("com.microsoft.Attention", attention),
    with_outputs("com.microsoft.MultiHeadAttention", multi_head_attention)
        .checked_by(|node| refuse_inputs(node, &[("cache_indirection", 9)])),
    // It has no input that could say how much of a shared buffer is in use.
    with_outputs("com.microsoft.QAttention", quantized_attention)
        .checked_by(|node| refuse_attributes(node, &[("past_present_share_buffer", 0)])),
]);

/// What the three operators have in common.
struct Operands<'a> {
    queries: Tensor,
    new: KeysAndValues,
    past: Option<KeysAndValues>,
    /// How much of the past is in use, if it is a cache of fixed capacity.
    used: Option<usize>,
    /// The input that has the padding mask.
    mask: usize,
    attention_bias: Option<&'a Tensor>,
}

fn attention(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let weights = call.input(1)?;
    dims::<2>("the weight", weights)?;
    let projected = call.input(0)?.linear(weights.t(), call.optional(2)?)?;
    let mut operands = unpack(call, &projected, call.optional(4)?)?;
    operands.attention_bias = call.optional(5)?;
    if call.flag("past_present_share_buffer", false)? {
        operands.used = Some(size(call.read_int(6)?)?);
    }
    with_stacked_present(call, operands)
}

fn quantized_attention(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let levels = centered(call.input(0)?, call.optional(6)?, -2, DType::I16)?;
    let bias = call.input(2)?;
    let scales = widened(call.input(3)?)?.flatten().try_mul(widened(call.input(4)?)?.flatten())?;
    let projected = sums(call, &levels, [1, 7])?.try_mul(scales)?.try_add(bias)?;
    let operands = unpack(call, &projected.to_dtype(bias.dtype())?, call.optional(8)?)?;
    with_stacked_present(call, Operands { mask: 5, ..operands })
}

/// Splits the queries, keys and values that lie side by side in `projected`, and the keys and values stacked in `past`.
fn unpack<'a>(call: &Call<'_>, projected: &Tensor, past: Option<&Tensor>) -> Result<Operands<'a>> {
    let [_, _, width] = dims("the input", projected)?;
    let widths = match call.ints("qkv_hidden_sizes")? {
        Some(given) => sizes(given)?,
        None => vec![width / 3; 3],
    };
    // Read whole, the product has its scales and bias as an epilogue. Each part would need a launch for them.
    projected.eval()?;
    let parts = projected.split(&widths, 2).unwrap_or_default();
    let [queries, keys, values] = &parts[..] else {
        bail!("the weight's {width} columns are not those of a query, a key and a value of {widths:?}");
    };
    let heads = call.count("num_heads")?;
    let queries = split_heads("the query", queries, heads)?;
    let keys = split_heads("the key", keys, heads)?;
    let values = split_heads("the value", values, heads)?;
    let unstack = |past: &Tensor| -> Result<KeysAndValues> {
        ensure!(dims::<5>("the past", past)?[0] == 2, "the past {:?} must stack keys and values", past.shape());
        Ok(KeysAndValues { keys: past.select(0, 0)?, values: past.select(0, 1)? })
    };
    let past = past.map(unstack).transpose()?;
    Ok(Operands { queries, new: KeysAndValues { keys, values }, past, used: None, mask: 3, attention_bias: None })
}

fn with_stacked_present(call: &Call<'_>, mut operands: Operands<'_>) -> Result<Vec<Tensor>> {
    if call.flag("do_rotary", false)? {
        let [_, _, len, head_dim] = operands.queries.dims()?;
        let rotary_dim = match call.int("rotary_embedding_dim", 0)? {
            0 => head_dim,
            given => size(given)?,
        };
        ensure!(rotary_dim.is_multiple_of(2), "{rotary_dim} elements of a head cannot rotate in pairs");
        let angles = Angles::gpt_neox(operands.past_len()?, len, rotary_dim, call.device())?;
        operands.queries = angles.rotate(&operands.queries, false)?;
        operands.new.keys = angles.rotate(&operands.new.keys, false)?;
    }
    let mut outputs = operands.attend(call)?;
    let present = outputs.split_off(1);
    if call.wants(1) {
        outputs.push(Tensor::stack(&present[..2], 0)?);
    }
    Ok(outputs)
}

fn multi_head_attention(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let heads = call.count("num_heads")?;
    let query = call.input(0)?;
    let key = call.optional(1)?;
    let by_heads = |index: usize, name: &str| split_heads(name, call.input(index)?, heads);
    let has_cached_keys = key.is_some_and(|key| key.ndim() == 4);
    let [mut queries, mut keys, mut values] = match key {
        None => unpack_heads("the packed query", query)?,
        Some(packed) if packed.ndim() == 5 => {
            let [keys, values] = unpack_heads("the packed key", packed)?;
            [by_heads(0, "the query")?, keys, values]
        }
        Some(keys) if has_cached_keys => [by_heads(0, "the query")?, keys.clone(), call.input(2)?.clone()],
        Some(_) => [by_heads(0, "the query")?, by_heads(1, "the key")?, by_heads(2, "the value")?],
    };

    if let Some(bias) = call.optional(3)? {
        let width_of = |x: &Tensor| dims("the value", x).map(|[_, heads, _, head_dim]| heads * head_dim);
        let widths = [width_of(&queries)?, width_of(&keys)?, width_of(&values)?];
        check_shape("the bias", bias, &[widths.iter().fold(0, |sum: usize, &width| sum.saturating_add(width))])?;
        // The keys and values that an earlier step of cross-attention gave have their bias already.
        let biased = [&mut queries, &mut keys, &mut values].into_iter().take(if has_cached_keys { 1 } else { 3 });
        for (x, bias) in biased.zip(bias.split(widths, 0)?) {
            // Added with the heads merged, it can be the epilogue of the projection.
            *x = split_heads("the query", &merge_heads(x)?.try_add(bias)?, x.size(1)?)?;
        }
    }
    let past = match call.has(6) || call.has(7) {
        true => Some(KeysAndValues { keys: call.input(6)?.clone(), values: call.input(7)?.clone() }),
        false => None,
    };
    dims::<4>("the value", &values)?;
    let used = call.has(8).then(|| size(call.read_int(8)?)).transpose()?;
    let new = KeysAndValues { keys, values };
    Operands { queries, new, past, used, mask: 4, attention_bias: call.optional(5)? }.attend(call)
}

/// The `N` parts of `[batch, positions, heads, N, head_dim]`.
fn unpack_heads<const N: usize>(name: &str, packed: &Tensor) -> Result<[Tensor; N]> {
    let [_, _, _, parts, _] = dims(name, packed)?;
    ensure!(parts == N, "{name} must have {N} parts for each head, but has the shape {:?}", packed.shape());
    Ok(packed.transpose(1, 2)?.unbind(3)?.try_into().expect("there are N parts"))
}

impl Operands<'_> {
    fn past_len(&self) -> Result<usize> {
        let Some(past) = &self.past else { return Ok(0) };
        self.used.map_or_else(|| past.len(), Ok)
    }

    /// The result, the present keys and values, and the scores if the node wants them.
    fn attend(self, call: &Call<'_>) -> Result<Vec<Tensor>> {
        let [batch, _, query_len, _] = self.queries.dims()?;
        let past_len = self.past_len()?;
        let new_len = self.new.len()?;
        let offset = PerSequence::Same(past_len as i64);
        let present = match self.past {
            None => self.new,
            Some(past) if self.used.is_some() => past.write(self.new, &offset)?,
            Some(past) => past.append(self.new)?,
        };
        let key_len = past_len + new_len;
        let keys = present.keys.narrow(2, 0, key_len)?;
        let values = present.values.narrow(2, 0, key_len)?;

        let is_causal = call.flag("unidirectional", false)? && query_len > 1;
        // ONNX Runtime's providers differ on where such queries lie among the keys.
        ensure!(
            !is_causal || new_len == query_len,
            "it is unidirectional, with {query_len} queries and {new_len} keys"
        );
        let padding = padding_bias(call, self.mask, [batch, query_len, key_len], past_len)?;
        let mask = match (padding, self.attention_bias) {
            (Some(padding), Some(bias)) => Some(padding.try_add(bias)?),
            (padding, bias) => padding.or(bias.cloned()),
        };
        let scale = Some(call.float("scale", 0.0)?).filter(|&scale| scale != 0.0);
        let sdpa = Sdpa { scale, offset, right: is_causal.then_some(0), mask, ..Sdpa::default() };
        let (result, scores) = if call.wants(3) {
            let (result, scores) = sdpa.attend_with_scores(&self.queries, &keys, &values, Stage::Masked)?;
            (result, Some(scores))
        } else {
            (sdpa.attend(&self.queries, &keys, &values)?, None)
        };
        Ok([merge_heads(&result)?, present.keys, present.values].into_iter().chain(scores).collect())
    }
}

/// What the padding mask in an input adds to the scores. It is finite, so a row that is all padding sees every key.
///
/// It is computed where the mask is, so one on the host costs no launch.
fn padding_bias(call: &Call<'_>, index: usize, sizes: [usize; 3], past_len: usize) -> Result<Option<Tensor>> {
    if !call.has(index) {
        return Ok(None);
    }
    let [batch, query_len, key_len] = sizes;
    let mask = call.peek(index)?;
    let key = Tensor::arange(0, key_len, 1, DType::I32, mask.device())?;
    let for_sequences = |start: usize| along(&mask.narrow(0, start, batch)?, 0, 4);
    let is_seen = match *mask.shape() {
        // Lengths. The longer form goes on with their running totals.
        [len] if len == batch || Some(len) == batch.checked_mul(3).map(|len| len.saturating_add(2)) => {
            key.lt(for_sequences(0)?)?
        }
        // Ends, and then starts.
        [len] if len == 2 * batch => key.lt(for_sequences(0)?)?.try_bitand(key.ge(for_sequences(batch)?)?)?,
        [rows, columns] => mask.gt(0)?.reshape([rows, 1, 1, columns])?,
        [_, _, _] => mask.gt(0)?.unsqueeze(1)?,
        // Megatron's mask is for the longest sequence.
        [_, 1, _, _] => mask.narrow(2, past_len, query_len)?.narrow(3, 0, key_len)?.gt(0)?,
        _ => bail!("the mask {:?} does not suit {batch} sequences of {key_len} keys", mask.shape()),
    };
    let zero = Tensor::zeros([], DType::F32, mask.device())?;
    let bias = is_seen.where_cond(zero, call.float("mask_filter_value", -10_000.0)?)?;
    Ok(Some(bias.to_device(call.device())?))
}
