//! The default domain's `Attention`.

use anyhow::{Result, bail, ensure};
use cltensor::{DType, Tensor};

use super::dims;
use super::heads::{merge_heads, split_heads};
use super::kv_cache::KeysAndValues;
use super::per_sequence::PerSequence;
use super::sdpa::{Sdpa, Stage};
use crate::ops::{Operator, all_superlinear, with_outputs};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([with_outputs("Attention", attention)]);

const MASK: usize = 3;
const PAST_KEY: usize = 4;
const PAST_VALUE: usize = 5;
const KEY_LENGTHS: usize = 6;
const SCORES_OUTPUT: usize = 3;

fn attention(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let has_merged_heads = call.input(0)?.ndim() == 3;
    let by_heads = |index: usize, name: &str, heads: &str| {
        let x = call.input(index)?;
        if has_merged_heads { split_heads(name, x, call.count(heads)?) } else { dims::<4>(name, x).map(|_| x.clone()) }
    };
    let queries = by_heads(0, "Q", "q_num_heads")?;
    let new = KeysAndValues { keys: by_heads(1, "K", "kv_num_heads")?, values: by_heads(2, "V", "kv_num_heads")? };
    let [batch, _, query_len, _] = queries.dims()?;

    let mut sdpa = Sdpa {
        scale: call.find_float("scale")?.copied(),
        softcap: call.float("softcap", 0.0)?,
        left: window_size(call, "left_window_size")?,
        right: if call.flag("is_causal", false)? { Some(0) } else { window_size(call, "right_window_size")? },
        ..Sdpa::default()
    };
    let present = if call.has(PAST_KEY) || call.has(PAST_VALUE) {
        ensure!(!call.has(KEY_LENGTHS), "it has both a past and nonpad_kv_seqlen");
        let past = KeysAndValues { keys: call.input(PAST_KEY)?.clone(), values: call.input(PAST_VALUE)?.clone() };
        sdpa.offset = PerSequence::Same(past.len()? as i64);
        past.append(new)?
    } else {
        new
    };
    let key_len = present.len()?;
    if call.has(KEY_LENGTHS) {
        let lengths = PerSequence::of_input_in(call, KEY_LENGTHS, "nonpad_kv_seqlen", batch, 0..=key_len as i64)?;
        sdpa.offset = lengths.plus(-(query_len as i64))?;
        sdpa.key_lengths = Some(lengths);
    }
    sdpa.mask = call.optional(MASK)?.map(|mask| padded_mask(call, mask, key_len)).transpose()?;

    // The softmax is in f32 at least, so only a request for f64 changes anything. V may have a type of its own.
    let dtype = queries.dtype();
    let computed_in = call.dtype("softmax_precision")?.filter(|&asked| asked == DType::F64).unwrap_or(dtype);
    let queries = queries.to_dtype(computed_in)?;
    let keys = present.keys.to_dtype(computed_in)?;
    let values = present.values.to_dtype(computed_in)?;
    let (result, scores) = if call.wants(SCORES_OUTPUT) {
        let (result, scores) = sdpa.attend_with_scores(&queries, &keys, &values, stage(call)?)?;
        (result, Some(scores.to_dtype(dtype)?))
    } else {
        (sdpa.attend(&queries, &keys, &values)?, None)
    };
    let result = if has_merged_heads { merge_heads(&result)? } else { result };
    Ok([result.to_dtype(dtype)?, present.keys, present.values].into_iter().chain(scores).collect())
}

fn window_size(call: &Call<'_>, name: &str) -> Result<Option<i64>> {
    let size = call.int(name, -1)?;
    ensure!(size >= -1, "the attribute {name} must be -1 or more, not {size}");
    Ok((size >= 0).then_some(size))
}

/// A mask that is shorter than the keys hides the rest. Before opset 24, one of length 1 broadcasts instead.
fn padded_mask(call: &Call<'_>, mask: &Tensor, key_len: usize) -> Result<Tensor> {
    let mask = if mask.dtype().is_integer() { mask.to_dtype(DType::F32)? } else { mask.clone() };
    let Some(&len) = mask.shape().last().filter(|&&len| len < key_len) else { return Ok(mask) };
    Ok(match mask.dtype() {
        _ if len == 1 && call.opset() < 24 => mask,
        DType::Bool => mask.pad(-1, 0, key_len - len, false)?,
        _ => mask.pad(-1, 0, key_len - len, f64::NEG_INFINITY)?,
    })
}

fn stage(call: &Call<'_>) -> Result<Stage> {
    Ok(match call.int("qk_matmul_output_mode", 0)? {
        0 => Stage::Scaled,
        1 => Stage::Capped,
        2 => Stage::Masked,
        3 => Stage::Weights,
        other => bail!("the attribute qk_matmul_output_mode must be from 0 to 3, not {other}"),
    })
}
