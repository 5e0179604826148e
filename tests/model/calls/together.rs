//! Several tensors in one call, whose work may share a launch.

use super::array::{Array, exactly};
use super::{Script, Value};
use cltensor::nn::KvCache;
use cltensor::{DType, Result, Tensor};

/// From too few to share a launch to too many for one. Some are held values, or are built on an earlier one.
fn negated_tensors(script: &mut Script<'_>) -> Result<Vec<Value>> {
    let dtype = script.dtype(DType::is_float);
    let mut results = Vec::<Value>::new();
    for _ in 0..3 + script.random.below(24) {
        let shape = [script.random.below(40)];
        let x = match script.random.below(6) {
            0 if !results.is_empty() => results[script.random.below(results.len())].clone(),
            1 => script.input(0, DType::is_float)?,
            2 => script.fresh(&shape, dtype)?,
            _ => {
                let cells = (0..shape[0]).map(|_| exactly(script.number(dtype))).collect();
                script.upload(Array { shape: shape.into(), dtype, cells })?
            }
        };
        let negated = Array::from_fn(&x.shape, x.dtype, |index| exactly(-x.at(index)));
        results.push(script.call("neg", &[&x], (), negated, || Ok(-&x.tensor))?);
        if script.random.one_in(4) {
            script.bystanders.push(x);
        }
    }
    Ok(results)
}

pub fn evaluation(script: &mut Script<'_>) -> Result<Value> {
    let mut results = negated_tensors(script)?;
    script.note("eval", &Vec::from_iter(&results), ());
    cltensor::eval(results.iter().map(|result| &result.tensor))?;
    for result in &results {
        script.check(result)?;
    }
    Ok(results.remove(0))
}

pub fn long_join(script: &mut Script<'_>) -> Result<Value> {
    let mut parts = negated_tensors(script)?;
    let dtype = parts[0].dtype;
    parts.retain(|part| part.dtype == dtype);
    let cells = Vec::from_iter(parts.iter().flat_map(|part| part.cells.iter().copied()));
    let expected = Array { shape: vec![cells.len()], dtype, cells };
    let flattened = Vec::from_iter(parts.iter().map(|part| part.tensor.flatten()));
    script.call("cat", &Vec::from_iter(&parts), (), expected, || Tensor::cat(&flattened, 0))
}

pub fn cache_append(script: &mut Script<'_>) -> Result<Value> {
    let keys = script.input(2, |_| true)?;
    let values = script.partner(&keys, &keys.shape, keys.dtype)?;
    let mut cache = KvCache::with_capacity(keys.shape[keys.shape.len() - 2] + script.random.below(3));
    let (cached_keys, cached_values) = cache.append(&keys.tensor, &values.tensor)?;
    let cached = script.call("KvCache::append", &[&keys, &values], 1, values.array.clone(), || Ok(cached_values))?;
    script.check(&cached)?;
    script.call("KvCache::append", &[&keys, &values], 0, keys.array.clone(), || Ok(cached_keys))
}
