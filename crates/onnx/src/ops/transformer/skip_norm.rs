//! Norms with the sum before them: of a residual connection, or of BERT's embeddings.

use anyhow::{Result, ensure};
use cltensor::{DType, Tensor};

use super::{dims, take_input};
use crate::ops::arguments::along;
use crate::ops::normalization::Norm;
use crate::ops::{Operator, on_values, op, with_outputs};
use crate::run::Call;
use crate::value::Value;

pub(super) const OPERATORS: &[Operator] = &[
    on_values("com.microsoft.EmbedLayerNormalization", |call, _| embed_layer_norm(&call)).superlinear(),
    op("com.microsoft.GroupNorm", |call| group_norm(call, call.input(0)?)),
    with_outputs("com.microsoft.SkipGroupNorm", skip_group_norm),
    on_values("com.microsoft.SkipLayerNormalization", |call, _| skip_norm(call, true)),
    on_values("com.microsoft.SkipSimplifiedLayerNormalization", |call, _| skip_norm(call, false)),
];

fn layer_norm_epsilon(call: &Call<'_>) -> Result<f64> {
    call.float("epsilon", 1e-12)
}

/// Its outputs are the result, the mean, the inverse deviation and the sum. An RMS norm has no input for `beta`.
fn skip_norm(mut call: Call<'_>, is_centred: bool) -> Result<Vec<Value>> {
    let mut sum = take_input(&mut call, 0)?;
    let skip = take_input(&mut call, 1)?;
    let fits = sum.ndim() > 0 && skip.expand(sum.shape()).is_ok();
    ensure!(fits, "the skip {:?} does not suit the input {:?}", skip.shape(), sum.shape());
    sum = sum.try_add(skip)?;
    if let Some(bias) = call.optional(if is_centred { 4 } else { 3 })? {
        sum = sum.try_add(bias)?;
    }

    let beta = if is_centred { call.optional(3)? } else { None };
    let norm = Norm { axes: &[sum.ndim() - 1], is_centred, epsilon: layer_norm_epsilon(&call)? };
    let result = norm.apply(&sum, Some(call.input(2)?), beta)?;
    let mut outputs = vec![Value::Device(result), Value::Absent, Value::Absent];
    if call.wants(1) || call.wants(2) {
        let (mean, inverse_deviation) = norm.statistics(&sum)?;
        outputs[1] = Value::Device(mean.expand(inverse_deviation.shape())?.to_dtype(DType::F32)?);
        outputs[2] = Value::Device(inverse_deviation.to_dtype(DType::F32)?);
    }
    outputs.push(Value::Device(sum));
    Ok(outputs)
}

/// Its outputs are the result, the number of tokens that the mask keeps in each sequence, and the sum.
fn embed_layer_norm(call: &Call<'_>) -> Result<Vec<Value>> {
    let ids = call.input(0)?;
    let [batch, len] = dims("input_ids", ids)?;
    let position_table = call.input(3)?;
    let by_position = match call.optional(8)? {
        Some(position_ids) => position_ids.embedding(position_table)?,
        None => {
            let [rows, _] = dims("position_embedding", position_table)?;
            ensure!(len <= rows, "the model has positions for {rows} tokens, but is given {len}");
            position_table.narrow(0, 0, len)?
        }
    };
    let mut sum = ids.embedding(call.input(2)?)?.try_add(by_position)?;
    if let Some(segment_ids) = call.optional(1)? {
        sum = sum.try_add(segment_ids.embedding(call.input(4)?)?)?;
    }
    let result = sum.layer_norm(Some(call.input(5)?), Some(call.input(6)?), layer_norm_epsilon(call)?)?;
    let count_tokens = |mask: &Tensor| mask.eq(1)?.sum(1)?.to_dtype(DType::I32);
    let lengths = match call.on_host(7) {
        Some(mask) => Value::host(count_tokens(mask)?),
        None if call.has(7) && call.wants(1) => Value::Device(count_tokens(call.input(7)?)?),
        None => Value::Device(Tensor::zeros([batch], DType::I32, call.device())?),
    };
    Ok(vec![Value::Device(result), lengths, Value::Device(sum)])
}

fn group_norm(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let channel_axis = channel_axis(call, x)?;
    let groups = call.count("groups")?;
    let epsilon = call.float("epsilon", 1e-5)?;
    let y = x.movedim(channel_axis, 1)?.group_norm(groups, Some(call.input(1)?), Some(call.input(2)?), epsilon)?;
    let activation = call.required_int("activation")?;
    ensure!(matches!(activation, 0 | 1), "the attribute activation must be 0 or 1, not {activation}");
    Ok(if activation == 1 { y.silu() } else { y }.movedim(1, channel_axis)?)
}

fn channel_axis(call: &Call<'_>, x: &Tensor) -> Result<usize> {
    dims::<4>("the input", x)?;
    Ok(if call.flag("channels_last", true)? { 3 } else { 1 })
}

/// Its outputs are the result and the sum.
fn skip_group_norm(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let channel_axis = channel_axis(call, x)?;
    let mut skip = call.input(3)?.clone();
    if let &[batch, channels] = skip.shape() {
        skip = skip.reshape([batch, channels, 1, 1])?.movedim(1, channel_axis)?;
    }
    let mut sum = x.try_add(skip.expand(x.shape())?)?;
    if let Some(bias) = call.optional(4)? {
        sum = sum.try_add(along(bias, channel_axis, 4)?)?;
    }
    Ok(vec![group_norm(call, &sum)?, sum])
}
