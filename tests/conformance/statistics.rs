//! The operations of `statistics.jsonl`, from PyTorch's names and arguments.

use cltensor::{Axes, Indexing, Operand, Quantile, Result, Side, Tensor, keep};
use serde_json::Value;

use super::values::{Input, dtype, float, scalar};

/// One axis, or a list of them.
fn axes(given: &Value) -> Axes {
    let axis = |axis: &Value| axis.as_i64().unwrap() as isize;
    given.as_array().map_or_else(|| axis(given).into(), |list| list.iter().map(axis).collect())
}

/// To PyTorch an empty list is every axis.
fn reduced(args: &Value) -> Axes {
    let is_all = args["dim"].is_null() || args["dim"].as_array().is_some_and(Vec::is_empty);
    let reduced = if is_all { (..).into() } else { axes(&args["dim"]) };
    if args["keepdim"] == true { keep(reduced) } else { reduced }
}

fn between(name: &Value) -> Quantile {
    match name.as_str() {
        None | Some("linear") => Quantile::Linear,
        Some("lower") => Quantile::Lower,
        Some("higher") => Quantile::Higher,
        Some("midpoint") => Quantile::Midpoint,
        Some("nearest") => Quantile::Nearest,
        Some(other) => panic!("unknown interpolation {other}"),
    }
}

fn unique(x: &Tensor, args: &Value) -> Result<Vec<Tensor>> {
    assert!(args["dim"].is_null(), "unique takes no axis");
    let wanted = [true, args["return_inverse"] == true, args["return_counts"] == true];
    if wanted == [true, false, false] {
        return Ok(vec![x.unique()?]);
    }
    let all = x.unique_all()?;
    Ok([all.values, all.inverse, all.counts].into_iter().zip(wanted).filter(|pair| pair.1).map(|pair| pair.0).collect())
}

/// `None` for an operation that is not one of these.
pub fn call(op: &str, inputs: &[Input], args: &Value) -> Option<Result<Vec<Tensor>>> {
    let optional = |index: usize| inputs.get(index).filter(|input| !matches!(input, Input::Absent)).map(Input::tensor);
    let x = || inputs[0].tensor();
    let all = || inputs.iter().map(Input::tensor).collect::<Vec<_>>();
    // A second operand that is no tensor may stand among the arguments.
    let second = |name: &str| -> Operand { inputs.get(1).map_or_else(|| scalar(&args[name]).into(), Input::operand) };
    let number = |name: &str| (!args[name].is_null()).then(|| float(&args[name]));
    let size = |name: &str, default: usize| args[name].as_u64().map_or(default, |size| size as usize);
    let axis = |default: isize| args["dim"].as_i64().map_or(default, |axis| axis as isize);
    let flat = |x: &Tensor| if args["dim"].is_null() { x.flatten() } else { x.clone() };
    let converted = || if args["dtype"].is_null() { Ok(x().clone()) } else { x().to_dtype(dtype(&args["dtype"])) };
    let pair = |pair: Result<(Tensor, Tensor)>| Some(pair.map(|(values, indices)| vec![values, indices]));

    let result = match op {
        "lgamma" => Ok(x().lgamma()),
        "digamma" => Ok(x().digamma()),
        "erfinv" => Ok(x().erfinv()),
        "signbit" => Ok(x().signbit()),
        "nan_to_num" => Ok(x().nan_to_num(number("nan").unwrap_or(0.0), number("posinf"), number("neginf"))),
        "copysign" => x().copysign(second("other")),
        "nextafter" => x().nextafter(second("other")),
        "logaddexp" => x().logaddexp(second("other")),
        "bitwise_left_shift" => x().bitwise_left_shift(second("other")),
        "bitwise_right_shift" => x().bitwise_right_shift(second("other")),
        "count_nonzero" => x().count_nonzero(reduced(args)),
        "nansum" => converted().and_then(|x| x.nansum(reduced(args))),
        "nanmean" => converted().and_then(|x| x.nanmean(reduced(args))),
        "median" if args["dim"].is_null() => x().median(..),
        // A refusal must name the operation, which the shorter method does.
        "median" => return pair(x().median(reduced(args)).and_then(|_| x().median_with_indices(reduced(args)))),
        "quantile" => x().quantile(second("q"), reduced(args), between(&args["interpolation"])),
        "cummax" => return pair(x().cummax(axis(0))),
        "cummin" => return pair(x().cummin(axis(0))),
        "diff" if size("n", 1) == 0 || inputs.len() == 1 => x().diff(size("n", 1), axis(-1)),
        "diff" => {
            let parts: Vec<_> = [optional(1), Some(x()), optional(2)].into_iter().flatten().collect();
            Tensor::cat(&parts, axis(-1)).and_then(|x| x.diff(size("n", 1), axis(-1)))
        }
        "histc" => x().histc(size("bins", 100), number("min").unwrap_or(0.0), number("max").unwrap_or(0.0)),
        "bincount" => x().bincount(optional(1), size("minlength", 0)),
        "unique" => return Some(unique(x(), args)),
        "isin" => x().isin(second("test_elements")).map(|found| found ^ (args["invert"] == true)),
        "searchsorted" => {
            let side = if args["right"] == true || args["side"] == "right" { Side::Right } else { Side::Left };
            let sorted = optional(2).map_or(Ok(x().clone()), |sorter| x().gather(-1, sorter));
            let places = sorted.and_then(|sorted| sorted.searchsorted(second("values"), side));
            if args["out_int32"] == true { places.and_then(|x| x.to_dtype(cltensor::DType::I32)) } else { places }
        }
        "cov" => x().cov(size("correction", 1), optional(1), optional(2)),
        "corrcoef" => x().corrcoef(),
        "take_along_dim" => flat(x()).take_along_dim(&flat(inputs[1].tensor()), axis(0)),
        "repeat_interleave" => flat(x()).repeat_interleave(second("repeats"), axis(0)),
        "movedim" => x().movedim(axes(&args["source"]), axes(&args["destination"])),
        "full_like" => x().full_like(scalar(&args["fill_value"])),
        "unbind" => return Some(x().unbind(axis(0))),
        "broadcast_tensors" => return Some(Tensor::broadcast_tensors(&all())),
        "meshgrid" => {
            return Some(Tensor::meshgrid(&all(), if args["indexing"] == "xy" { Indexing::Xy } else { Indexing::Ij }));
        }
        "masked_rows" => x().masked_rows(inputs[1].tensor()),
        "assign_masked_rows" | "assign_add" => {
            let mut x = x().clone();
            let value = inputs[inputs.len() - 1].operand();
            let written = match args["step"].as_i64() {
                Some(step) => x.assign_add(cltensor::s![size("start", 0)..;step as isize], value),
                None => x.assign_masked_rows(inputs[1].tensor(), value),
            };
            written.map(|()| x)
        }
        _ => return None,
    };
    Some(result.map(|result| vec![result]))
}
