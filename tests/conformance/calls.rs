//! From a case's operation name to the public method.

use cltensor::{Axes, Edge, Loss, Result, Tensor};
use serde_json::Value;

use super::values::{Input, dtype, float, sizes};

fn axis_list(list: &Value) -> Axes {
    list.as_array().map_or((..).into(), |axes| axes.iter().map(|axis| axis.as_i64().unwrap() as isize).collect())
}

/// A loss's options. `weights` are its inputs after the target.
fn loss(args: &Value, weights: [Option<&Tensor>; 2]) -> Loss {
    let mut loss = match args["reduction"].as_str() {
        None | Some("mean") => Loss::default(),
        Some("sum") => Loss::default().sum(),
        Some("none") => Loss::default().unreduced(),
        Some(other) => panic!("unknown reduction {other}"),
    };
    loss = weights[0].into_iter().fold(loss, Loss::weight);
    loss = weights[1].into_iter().fold(loss, Loss::pos_weight);
    loss = args["ignore_index"].as_i64().into_iter().fold(loss, Loss::ignore_index);
    loss = args["label_smoothing"].as_f64().into_iter().fold(loss, Loss::label_smoothing);
    args["delta"].as_f64().into_iter().fold(loss, Loss::delta)
}

/// PyTorch lists the amounts from the last axis.
fn pad(x: &Tensor, args: &Value) -> Result<Tensor> {
    let pair = |pair: &[Value]| [0, 1].map(|side| pair[side].as_i64().unwrap() as isize);
    let amounts: Vec<_> = args["pad"].as_array().unwrap().chunks(2).rev().map(pair).collect();
    let edge = match args["mode"].as_str() {
        None | Some("constant") if args["value"].is_null() => Edge::Constant(0.into()),
        None | Some("constant") => Edge::Constant(super::values::scalar(&args["value"])),
        Some("reflect") => Edge::Reflect,
        Some("replicate") => Edge::Replicate,
        Some("circular") => Edge::Circular,
        Some(other) => panic!("unknown mode {other}"),
    };
    x.pad_with(&amounts, edge)
}

/// `None` for an unknown operation.
pub fn call(op: &str, inputs: &[Input], args: &Value) -> Option<Result<Vec<Tensor>>> {
    if let Some(op) = op.strip_prefix("signal.") {
        return super::signals::call(op, inputs, args);
    }
    if let Some(op) = op.strip_prefix("vision.") {
        return super::vision::call(op, inputs, args);
    }
    let tensor = |index: usize| inputs[index].tensor();
    let operand = |index: usize| inputs[index].operand();
    let signed = |name: &str| args[name].as_i64().unwrap() as isize;
    let size = |name: &str| args[name].as_u64().unwrap() as usize;
    let axes =
        || if args["keep"] == true { cltensor::keep(axis_list(&args["axes"])) } else { axis_list(&args["axes"]) };
    let optional = |index: usize| inputs.get(index).filter(|input| !matches!(input, Input::Absent)).map(Input::tensor);
    let or = |name: &str, default: f64| args.get(name).map_or(default, float);
    if let Some(result) = super::numerics::call(op, inputs, args).or_else(|| super::statistics::call(op, inputs, args))
    {
        return Some(result);
    }
    let x = tensor(0);
    let op = match op.strip_prefix("nn.functional.") {
        Some("pad") => return Some(pad(x, args).map(|result| vec![result])),
        short => short.unwrap_or(op),
    };

    macro_rules! by_name {
        ($arguments:tt $wrap:expr; $($method:ident)*) => {
            $(if op == stringify!($method).trim_start_matches("try_") {
                return Some($wrap(x.$method $arguments).map(|result| vec![result]));
            })*
        };
    }
    use std::convert::identity;
    by_name!(() Ok; abs sign square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan
        sinh cosh tanh asinh acosh atanh erf erfc floor ceil round trunc frac sigmoid relu gelu gelu_tanh silu softplus
        isnan isinf isfinite logical_not ndtr hardsigmoid hardswish mish flatten contiguous t);
    by_name!(() identity; try_neg try_not);
    by_name!((operand(1)) identity; try_add try_sub try_mul try_div try_bitand try_bitor try_bitxor pow remainder fmod
        floor_divide atan2 hypot maximum minimum eq ne lt le gt ge);
    by_name!((tensor(1)) identity; matmul dot outer embedding);
    by_name!((tensor(1), loss(args, [optional(2), optional(3)])) identity; cross_entropy nll_loss mse_loss l1_loss
        huber_loss binary_cross_entropy_with_logits);
    by_name!((operand(1), operand(2)) identity; clamp where_cond);
    by_name!((axes()) identity; sum prod mean max min all any logsumexp argmax argmin);
    by_name!((axes(), size("correction")) identity; var std);
    by_name!((sizes(&args["shape"])) identity; reshape expand);
    by_name!((signed("axis")) identity; squeeze unsqueeze flip);
    by_name!((signed("axis")) identity; softmax log_softmax cumsum cumprod);
    by_name!((signed("axis"), tensor(1)) identity; index_select gather);
    let order = if args["descending"] == true { cltensor::Order::Descending } else { cltensor::Order::Ascending };
    let written = |write: &dyn Fn(&mut Tensor) -> Result<()>| {
        let mut destination = x.clone();
        write(&mut destination).map(|()| destination)
    };

    let result = match op {
        "to_dtype" => x.to_dtype(dtype(&args["dtype"])),
        "leaky_relu" => Ok(x.leaky_relu(or("negative_slope", 0.01))),
        "elu" => Ok(x.elu(or("alpha", 1.0))),
        "linear" => x.linear(tensor(1), optional(2)),
        "one_hot" => match args["num_classes"].as_u64() {
            Some(classes) => x.one_hot(classes as usize),
            None => x.max(..).and_then(|last| x.one_hot(last.item::<i64>()?.max(0) as usize + 1)),
        },
        "masked_fill" => x.masked_fill(tensor(1), operand(2)),
        "addmm" => x.addmm(tensor(1), tensor(2), float(&args["beta"]), float(&args["alpha"])),
        "norm" => x.norm(axes(), float(&args["p"])),
        "layer_norm" => x.layer_norm(optional(1), optional(2), float(&args["eps"])),
        "rms_norm" => x.rms_norm(optional(1), float(&args["eps"])),
        "sort" => return Some(x.sort(signed("axis"), order).map(|(values, indices)| vec![values, indices])),
        "topk" => return Some(x.topk(size("k"), signed("axis"), order).map(|(values, indices)| vec![values, indices])),
        "scatter" => written(&|x| x.scatter_(signed("axis"), tensor(1), operand(2))),
        "scatter_add" => written(&|x| x.scatter_add_(signed("axis"), tensor(1), operand(2))),
        "index_copy" => written(&|x| x.index_copy_(signed("axis"), tensor(1), operand(2))),
        "index_add" => written(&|x| x.index_add_(signed("axis"), tensor(1), operand(2))),
        "masked_scatter" => written(&|x| x.masked_scatter_(tensor(1), tensor(2))),
        "masked_select" => x.masked_select(tensor(1)),
        "nonzero" => x.nonzero(),
        "permute" => x.permute(axis_list(&args["order"])),
        "transpose" => x.transpose(signed("a"), signed("b")),
        "narrow" => x.narrow(signed("axis"), size("start"), size("len")),
        "select" => x.select(signed("axis"), signed("index")),
        "unfold" => x.unfold(signed("axis"), size("size"), size("step")),
        "diagonal" => x.diagonal(signed("offset")),
        "cat" => Tensor::cat(&inputs.iter().map(Input::tensor).collect::<Vec<_>>(), signed("axis")),
        "stack" => Tensor::stack(&inputs.iter().map(Input::tensor).collect::<Vec<_>>(), signed("axis")),
        "tril" => x.tril(signed("offset")),
        "triu" => x.triu(signed("offset")),
        "repeat" => x.repeat(sizes(&args["times"])),
        "roll" => x.roll(signed("shift"), signed("axis")),
        "pad" => x.pad(signed("axis"), size("before"), size("after"), super::values::scalar(&args["value"])),
        "split" => return Some(x.split(sizes(&args["sizes"]), signed("axis"))),
        "chunk" => return Some(x.chunk(size("count"), signed("axis"))),
        _ => return super::networks::call(op, x, optional, args),
    };
    Some(result.map(|result| vec![result]))
}
