//! From a case's operation name to the public method.

use cltensor::{Axes, Result, Tensor};
use serde_json::Value;

use super::values::{Input, dtype, float, sizes};

fn axis_list(list: &Value) -> Axes {
    list.as_array().map_or((..).into(), |axes| axes.iter().map(|axis| axis.as_i64().unwrap() as isize).collect())
}

/// `None` for an unknown operation.
pub fn call(op: &str, inputs: &[Input], args: &Value) -> Option<Result<Vec<Tensor>>> {
    let (tensor, operand) = (|index: usize| inputs[index].tensor(), |index: usize| inputs[index].operand());
    let signed = |name: &str| args[name].as_i64().unwrap() as isize;
    let size = |name: &str| args[name].as_u64().unwrap() as usize;
    let axes =
        || if args["keep"] == true { cltensor::keep(axis_list(&args["axes"])) } else { axis_list(&args["axes"]) };
    let x = tensor(0);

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
        isnan isinf isfinite logical_not flatten contiguous t);
    by_name!(() identity; try_neg try_not);
    by_name!((operand(1)) identity; try_add try_sub try_mul try_div try_bitand try_bitor try_bitxor pow remainder fmod
        floor_divide atan2 hypot maximum minimum eq ne lt le gt ge);
    by_name!((tensor(1)) identity; matmul dot outer);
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
    let optional = |index: usize| inputs.get(index).map(Input::tensor);

    let result = match op {
        "to_dtype" => x.to_dtype(dtype(&args["dtype"])),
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
        _ => return None,
    };
    Some(result.map(|result| vec![result]))
}
