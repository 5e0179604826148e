//! `GroupQueryAttention`, with which language models are exported: RoPE, a KV cache and causal attention in one node.
//!
//! The total length decides the rest. It is the length of the new tokens for a first prompt, in which shorter sequences
//! are padded at the end. It is at most the past's length if that is a cache of fixed capacity, and otherwise the cache
//! grows. So the host must know it, and it is usually the width of the attention mask. Each sequence's own length may
//! stay on the device.

use anyhow::{Result, ensure};
use cltensor::Tensor;

use super::heads::{merge_heads, split_heads};
use super::kv_cache::KeysAndValues;
use super::per_sequence::PerSequence;
use super::rotary::Angles;
use super::sdpa::Sdpa;
use super::{check_shape, refuse_attributes, refuse_inputs, take_input};
use crate::graph::Node;
use crate::ops::arguments::size;
use crate::ops::{Operator, all_superlinear, on_values};
use crate::run::{Call, Runner};
use crate::value::Value;

pub(super) const OPERATORS: &[Operator] =
    &all_superlinear([on_values("com.microsoft.GroupQueryAttention", group_query_attention).checked_by(check_options)]);

const PAST_KEY: usize = 3;
const PAST_VALUE: usize = 4;
/// For each sequence, the position of its last token.
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COS_CACHE: usize = 7;
const POSITION_IDS: usize = 9;
const ATTENTION_BIAS: usize = 10;
const HEAD_SINK: usize = 11;
const QUERY_NORM: usize = 14;
const KEY_NORM: usize = 15;

fn check_options(node: &Node) -> Result<()> {
    for name in ["k_quant_type", "v_quant_type"] {
        ensure!(node.attributes.find_string(name)?.is_none_or(|kind| kind == "NONE"), "a quantised KV cache");
    }
    refuse_attributes(node, &[("sliding_window_cache", 0), ("qk_output", 0)])?;
    refuse_inputs(node, &[("k_scale", 12), ("v_scale", 13), ("query_seqlens", 16)])
}

fn group_query_attention(mut call: Call<'_>, _: &mut Runner<'_>) -> Result<Vec<Value>> {
    let (mut queries, mut new) = take_projections(&mut call)?;
    let [batch, _, query_len, _] = queries.dims()?;
    // A layer that reads another layer's cache brings no keys of its own.
    let new_len = new.len()?;
    ensure!(new_len == query_len || new_len == 0, "it has {query_len} queries, and {new_len} new keys");
    let past = take_past(&mut call, &new)?;
    let past_len = past.len()?;
    let total_len = size(call.read_int(TOTAL_LENGTH)?)?;
    let grows = total_len > past_len;
    ensure!(
        total_len >= query_len.max(1) && (!grows || total_len - past_len == new_len),
        "total_sequence_length is {total_len}, which does not suit {query_len} tokens after a past of {past_len}"
    );

    let is_first_prompt = total_len == query_len;
    let last_positions =
        |min: i64| PerSequence::of_input_in(&call, LAST_POSITIONS, "seqlens_k", batch, min..=total_len as i64 - 1);
    let (starts, lengths) = if is_first_prompt {
        (PerSequence::Same(0), last_positions(0)?.plus(1)?)
    } else {
        let last_query = query_len as i64 - 1;
        let starts = last_positions(last_query)?.plus(-last_query)?;
        // Once the starts are stored, the lengths are cheap enough to fuse into their readers.
        starts.eval()?;
        (starts.clone(), starts.plus(query_len as i64)?)
    };

    if call.has(QUERY_NORM) || call.has(KEY_NORM) {
        queries = normalize_heads(&call, &queries, QUERY_NORM, "q_norm_epsilon")?;
        new.keys = normalize_heads(&call, &new.keys, KEY_NORM, "k_norm_epsilon")?;
    }
    if call.flag("do_rotary", false)? {
        let tables = Angles::tables(&call, COS_CACHE)?;
        let angles = match call.has(POSITION_IDS) {
            false => tables.for_run(&starts, query_len)?,
            true if is_first_prompt => tables.for_first_id(&call, POSITION_IDS, query_len)?,
            true => tables.for_ids(&call, POSITION_IDS, query_len)?,
        };
        let is_interleaved = call.flag("rotary_interleaved", false)?;
        queries = angles.rotate(&queries, is_interleaved)?;
        if new_len > 0 {
            new.keys = angles.rotate(&new.keys, is_interleaved)?;
        }
    }

    let present = if grows { past.grow_and_write(new, &starts)? } else { past.write(new, &starts)? };
    let keys = present.keys.narrow(2, 0, total_len)?;
    let values = present.values.narrow(2, 0, total_len)?;
    let sdpa = Sdpa { offset: starts, key_lengths: Some(lengths), ..options(&call, &queries)? };
    let result = merge_heads(&sdpa.attend(&queries, &keys, &values)?)?;
    Ok([result, present.keys, present.values].map(Value::Device).into())
}

/// The queries and the new keys and values, by heads. Without a key, all three are packed in the first input.
fn take_projections(call: &mut Call<'_>) -> Result<(Tensor, KeysAndValues)> {
    let heads = call.count("num_heads")?;
    let kv_heads = call.count("kv_num_heads")?;
    let first = take_input(call, 0)?;
    if call.has(1) || call.has(2) {
        let keys = split_heads("the key", &take_input(call, 1)?, kv_heads)?;
        let values = split_heads("the value", &take_input(call, 2)?, kv_heads)?;
        check_shape("the value, by heads,", &values, keys.shape())?;
        return Ok((split_heads("the query", &first, heads)?, KeysAndValues { keys, values }));
    }
    let packed = split_heads("the packed query", &first, heads.saturating_add(kv_heads.saturating_mul(2)))?;
    let keys = packed.narrow(1, heads, kv_heads)?;
    let values = packed.narrow(1, heads + kv_heads, kv_heads)?;
    Ok((packed.narrow(1, 0, heads)?, KeysAndValues { keys, values }))
}

/// A node with no past has an empty one.
fn take_past(call: &mut Call<'_>, new: &KeysAndValues) -> Result<KeysAndValues> {
    if call.has(PAST_KEY) || call.has(PAST_VALUE) {
        return Ok(KeysAndValues { keys: take_input(call, PAST_KEY)?, values: take_input(call, PAST_VALUE)? });
    }
    Ok(KeysAndValues { keys: new.keys.narrow(2, 0, 0)?, values: new.values.narrow(2, 0, 0)? })
}

/// QK-norm, with its weight in an input.
fn normalize_heads(call: &Call<'_>, x: &Tensor, weight: usize, epsilon: &str) -> Result<Tensor> {
    let epsilon = call.find_float(epsilon)?.copied().unwrap_or(call.float("qk_norm_epsilon", 1e-6)?);
    Ok(x.transpose(1, 2)?.rms_norm(Some(call.input(weight)?), epsilon)?.transpose(1, 2)?)
}

/// All but the positions.
fn options(call: &Call<'_>, queries: &Tensor) -> Result<Sdpa> {
    let is_causal = call.flag("causal", true)?;
    let window = call.int("local_window_size", -1)?;
    ensure!(window == -1 || (window > 0 && is_causal), "local_window_size is {window}: it must be positive and causal");
    let heads = queries.size(1)?;
    let sinks = match call.optional(HEAD_SINK)? {
        Some(sinks) => check_shape("head_sink", sinks, &[heads]).map(|()| Some(sinks.clone()))?,
        None if call.int("smooth_softmax", 0)? == 1 => Some(Tensor::zeros([1], queries.dtype(), call.device())?),
        None => None,
    };
    Ok(Sdpa {
        scale: Some(call.float("scale", 0.0)?).filter(|&scale| scale != 0.0),
        softcap: call.float("softcap", 0.0)?,
        // The window counts the query's own position.
        left: (window > 0).then(|| window - 1),
        right: is_causal.then_some(0),
        mask: call.optional(ATTENTION_BIAS)?.cloned(),
        sinks,
        ..Sdpa::default()
    })
}
