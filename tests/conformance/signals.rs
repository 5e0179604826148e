//! The cases of `signals.jsonl`, in which a complex operand or result is two tensors.

use cltensor::{Axes, Complex, ComplexOperand, ConvolveMode, Edge, Result, Stft, Tensor};
use serde_json::Value;

use super::values::{Input, float};

fn size(value: &Value) -> Option<usize> {
    value.as_u64().map(|size| size as usize)
}

fn axes(list: &Value) -> Axes {
    list.as_array().map_or((..).into(), |axes| axes.iter().map(|axis| axis.as_i64().unwrap() as isize).collect())
}

fn stft(args: &Value, window: Option<&Tensor>) -> Stft {
    let mut options = window.into_iter().fold(Stft::new(size(&args["n_fft"]).unwrap()), Stft::window);
    options = size(&args["hop_length"]).into_iter().fold(options, Stft::hop_length);
    options = size(&args["win_length"]).into_iter().fold(options, Stft::win_length);
    options = size(&args["length"]).into_iter().fold(options, Stft::length);
    options = args["center"].as_bool().into_iter().fold(options, Stft::center);
    options = args["normalized"].as_bool().into_iter().fold(options, Stft::normalized);
    options = args["onesided"].as_bool().into_iter().fold(options, Stft::onesided);
    options = args["align_to_window"].as_bool().into_iter().fold(options, Stft::align_to_window);
    match args["pad_mode"].as_str() {
        None => options,
        Some("constant") => options.pad_mode(Edge::Constant(0.into())),
        Some("replicate") => options.pad_mode(Edge::Replicate),
        Some("circular") => options.pad_mode(Edge::Circular),
        Some(other) => panic!("unknown padding {other}"),
    }
}

fn mode(args: &Value) -> ConvolveMode {
    match args["mode"].as_str().unwrap() {
        "full" => ConvolveMode::Full,
        "same" => ConvolveMode::Same,
        "valid" => ConvolveMode::Valid,
        other => panic!("unknown mode {other}"),
    }
}

/// `None` for an unknown operation.
pub fn call(op: &str, inputs: &[Input], args: &Value) -> Option<Result<Vec<Tensor>>> {
    let optional = |index: usize| inputs.get(index).filter(|input| !matches!(input, Input::Absent)).map(Input::tensor);
    let complex = |at: usize| Complex { re: inputs[at].tensor().clone(), im: inputs[at + 1].tensor().clone() };
    let other = || optional(3).map_or_else(|| ComplexOperand::from(inputs[2].tensor()), |_| complex(2).into());
    let x = inputs[0].tensor();
    let z = || complex(0);
    let is_real = optional(1).is_none();
    let dtype = x.dtype();
    let device = x.device();
    let length = || size(&args["length"]).unwrap();
    let periodic = args["periodic"] == true;
    let real = |result: Result<Tensor>| Some(result.map(|result| vec![result]));
    let result = match op {
        "hann_window" => return real(Tensor::hann_window(length(), periodic, dtype, device)),
        "hamming_window" => return real(Tensor::hamming_window(length(), periodic, dtype, device)),
        "blackman_window" => return real(Tensor::blackman_window(length(), periodic, dtype, device)),
        "bartlett_window" => return real(Tensor::bartlett_window(length(), periodic, dtype, device)),
        "kaiser_window" => return real(Tensor::kaiser_window(length(), periodic, float(&args["beta"]), dtype, device)),
        "fftfreq" => return real(Tensor::fftfreq(length(), float(&args["spacing"]), dtype, device)),
        "rfftfreq" => return real(Tensor::rfftfreq(length(), float(&args["spacing"]), dtype, device)),
        "fftshift" if is_real => return real(x.fftshift(axes(&args["dim"]))),
        "ifftshift" if is_real => return real(x.ifftshift(axes(&args["dim"]))),
        "fftconvolve" if is_real => return real(x.fftconvolve(inputs[2].tensor(), axes(&args["axes"]), mode(args))),
        "abs" => return real(z().abs()),
        "abs_square" => return real(z().abs_square()),
        "angle" => return real(z().angle()),
        "istft" => return real(z().istft(stft(args, optional(2)))),
        "stft" if is_real => x.stft(stft(args, optional(2))),
        "add" if is_real => Ok(x + complex(2)),
        "sub" if is_real => Ok(x - complex(2)),
        "mul" if is_real => Ok(x * complex(2)),
        "div" if is_real => Ok(x / complex(2)),
        "add" => z().try_add(other()),
        "sub" => z().try_sub(other()),
        "mul" => z().try_mul(other()),
        "div" => z().try_div(other()),
        "matmul" => z().matmul(other()),
        "dot" => z().dot(other()),
        "vdot" => z().vdot(other()),
        "outer" => z().outer(other()),
        "neg" => z().try_neg(),
        "conj" => z().conj(),
        "adjoint" => z().adjoint(),
        "exp" => z().exp(),
        "log" => z().log(),
        "sqrt" => z().sqrt(),
        "polar" => Complex::polar(x, inputs[1].tensor()),
        "sum" => z().sum(axes(&args["dim"])),
        "mean" => z().mean(axes(&args["dim"])),
        "fftshift" => z().fftshift(axes(&args["dim"])),
        "ifftshift" => z().ifftshift(axes(&args["dim"])),
        "stft" => z().stft(stft(args, optional(2))),
        "istft_complex" => z().istft_complex(stft(args, optional(2))),
        "fftconvolve" => z().fftconvolve(&complex(2), axes(&args["axes"]), mode(args)),
        _ => return None,
    };
    Some(result.map(|Complex { re, im }| vec![re, im]))
}
