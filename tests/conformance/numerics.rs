//! From PyTorch's arguments to the transforms, the solvers and the contractions.

use cltensor::{Complex, DType, Fft, FftNorm, MatrixNorm, Result, Tensor, Triangle};
use serde_json::{Value, json};

use super::values::{Input, float, sizes};

/// One axis or a list of them. `None` if the argument is absent or null.
fn axes(value: &Value) -> Option<Vec<isize>> {
    let list = value.as_array().cloned().or_else(|| value.is_number().then(|| vec![value.clone()]))?;
    Some(list.iter().map(|axis| axis.as_i64().unwrap() as isize).collect())
}

/// A second input is the imaginary part.
fn transform(op: &str, inputs: &[&Tensor], args: &Value) -> Option<Result<Vec<Tensor>>> {
    let x = inputs[0];
    let name = op.trim_end_matches(['2', 'n']);
    let (axes, lengths) = match &op[name.len()..] {
        "" => (axes(&args["dim"]).or(Some(vec![-1])), args["n"].as_i64().map(|length| sizes(&json!([length])))),
        rest => {
            let lengths = args["s"].is_array().then(|| sizes(&args["s"]));
            (axes(&args["dim"]).or((rest == "2").then(|| vec![-2, -1])), lengths)
        }
    };
    let norm = match args["norm"].as_str() {
        None | Some("backward") => FftNorm::Backward,
        Some("ortho") => FftNorm::Ortho,
        Some("forward") => FftNorm::Forward,
        Some(other) => panic!("unknown norm {other}"),
    };
    // The short methods, where they can say it.
    let axis = axes.as_ref().filter(|_| op == name && args["norm"].is_null()).map(|axes| axes[0]);
    let length = lengths.as_ref().and_then(|lengths| lengths.first().copied());
    let options = lengths.into_iter().fold(axes.map_or_else(Fft::default, Fft::over), Fft::lengths).norm(norm);
    let z = inputs.get(1).map_or_else(|| x.into(), |&im| Complex { re: x.clone(), im: im.clone() });
    let spectrum = match (name, axis, length) {
        ("irfft", Some(axis), Some(length)) => return Some(z.irfft(length, axis).map(|signal| vec![signal])),
        ("irfft", ..) => return Some(z.irfftn(options).map(|signal| vec![signal])),
        ("fft", Some(axis), None) if inputs.len() == 1 => x.fft(axis),
        ("fft", Some(axis), None) => z.fft(axis),
        ("ifft", Some(axis), None) => z.ifft(axis),
        ("rfft", Some(axis), None) => x.rfft(axis),
        ("fft", ..) if inputs.len() == 1 => x.fftn(options),
        ("fft", ..) => z.fftn(options),
        ("ifft", ..) => z.ifftn(options),
        ("rfft", ..) => x.rfftn(options),
        _ => return None,
    };
    Some(spectrum.map(|spectrum| vec![spectrum.re, spectrum.im]))
}

/// The transposes if `wanted`. A tensor with too few axes is left for the operation to refuse.
fn transposed_if(x: &Tensor, wanted: bool) -> Tensor {
    if wanted && x.ndim() >= 2 { x.transpose(-2, -1).unwrap() } else { x.clone() }
}

fn matrix_norm(x: &Tensor, args: &Value) -> Result<Tensor> {
    let norm = match args["ord"].as_str() {
        Some("nuc") => MatrixNorm::Nuclear,
        name if name == Some("fro") || args["ord"].is_null() => MatrixNorm::Frobenius,
        _ => MatrixNorm::P(float(&args["ord"])),
    };
    if x.ndim() < 2 {
        return x.matrix_norm(norm);
    }
    let pair = axes(&args["dim"]).unwrap_or(vec![-2, -1]);
    let pair = Vec::from_iter(pair.iter().map(|axis| axis.rem_euclid(x.ndim() as isize) as usize));
    let order = Vec::from_iter((0..x.ndim()).filter(|axis| !pair.contains(axis)).chain(pair.clone()));
    let norms = x.permute(order)?.matrix_norm(norm)?;
    let kept = Vec::from_iter((0..x.ndim()).map(|axis| if pair.contains(&axis) { 1 } else { x.shape()[axis] }));
    if args["keepdim"] == true { norms.reshape(kept) } else { Ok(norms) }
}

/// Calls `pinv` or `matrix_rank`, which take only a relative tolerance. An absolute one gives each matrix its own.
fn with_tolerance(x: &Tensor, args: &Value, method: fn(&Tensor, Option<f64>) -> Result<Tensor>) -> Result<Tensor> {
    let x = match args["hermitian"] == true {
        true => x + (x.tril(0)? + transposed_if(&x.tril(-1)?, true) - x).detach(),
        false => x.clone(),
    };
    let rtol = args["rtol"].as_f64().or(args["rcond"].as_f64());
    let Some(atol) = args["atol"].as_f64().or(args["tol"].as_f64()).filter(|&atol| atol > 0.0 && x.numel() > 0) else {
        return method(&x, rtol);
    };
    if x.ndim() > 2 {
        let each = (0..x.size(0)?).map(|entry| with_tolerance(&x.select(0, entry)?, args, method));
        return Tensor::stack(&each.collect::<Result<Vec<_>>>()?, 0);
    }
    let largest: f64 = x.svdvals()?.max(..)?.to_dtype(DType::F64)?.item()?;
    method(&x, Some((atol / largest).min(1.0).max(rtol.unwrap_or(0.0))))
}

fn qr(x: &Tensor, args: &Value) -> Result<Vec<Tensor>> {
    Ok(match (args["mode"].as_str(), x.shape()) {
        (Some("r"), _) => vec![Tensor::zeros([0], x.dtype(), x.device())?, x.qr()?.1],
        (Some("complete"), &[.., rows, columns]) if rows > columns => {
            let (q, r) = x.pad(-1, 0, rows - columns, 0)?.qr()?;
            vec![q, r.narrow(-1, 0, columns)?]
        }
        _ => x.qr().map(|(q, r)| vec![q, r])?,
    })
}

/// The factors, with each vector's arbitrary sign removed.
fn sign_free(op: &str, x: &Tensor, args: &Value) -> Result<Vec<Tensor>> {
    let firsts = |columns: &Tensor| columns.narrow(-2, 0, 1);
    Ok(match op {
        "eigh" => {
            let (values, vectors) = transposed_if(x, args["UPLO"] == "U").eigh()?;
            vec![values, &vectors * firsts(&vectors)?]
        }
        "svd" => {
            let (u, s, vh) = x.svd()?;
            vec![&u * firsts(&u)?, s, vh * transposed_if(&firsts(&u)?, true)]
        }
        _ => {
            let (q, r) = x.qr()?;
            let signs = r.diagonal(0)?.sign();
            vec![q * signs.unsqueeze(-2)?, r * signs.unsqueeze(-1)?]
        }
    })
}

fn tensordot(a: &Tensor, b: &Tensor, dims: &Value) -> Result<Tensor> {
    let Some(lists) = dims.as_array() else {
        let count = dims.as_i64().unwrap_or(2) as isize;
        return a.tensordot(b, Vec::from_iter(-count..0), Vec::from_iter(0..count));
    };
    a.tensordot(b, axes(&lists[0]).unwrap(), axes(&lists[1]).unwrap())
}

/// `None` for any other operation.
pub fn call(op: &str, inputs: &[Input], args: &Value) -> Option<Result<Vec<Tensor>>> {
    let inputs = Vec::from_iter(inputs.iter().filter(|input| matches!(input, Input::Tensor(_))).map(Input::tensor));
    let x = *inputs.first()?;
    let upper = args["upper"] == true;
    let right = args["left"] == false;
    let result = match op.strip_prefix("linalg.").unwrap_or(op) {
        _ if op.starts_with("fft.") => return transform(&op["fft.".len()..], &inputs, args),
        _ if op.starts_with("sign_free.") => return Some(sign_free(&op["sign_free.".len()..], x, args)),
        "cholesky" => transposed_if(x, upper).cholesky().map(|l| transposed_if(&l, upper)),
        "cholesky_solve" => transposed_if(inputs[1], upper).cholesky_solve(x),
        "solve_triangular" => {
            let triangle = match (upper != right, args["unitriangular"] == true) {
                (false, false) => Triangle::Lower,
                (true, false) => Triangle::Upper,
                (false, true) => Triangle::UnitLower,
                (true, true) => Triangle::UnitUpper,
            };
            transposed_if(x, right)
                .solve_triangular(&transposed_if(inputs[1], right), triangle)
                .map(|x| transposed_if(&x, right))
        }
        "solve" => transposed_if(x, right).solve(&transposed_if(inputs[1], right)).map(|x| transposed_if(&x, right)),
        "inv" | "inverse" => x.inv(),
        "det" => x.det(),
        "slogdet" => return Some(x.slogdet().map(|(sign, log)| vec![sign, log])),
        "lu" => return Some(x.lu().map(|(p, l, u)| vec![p, l, u])),
        "qr" => return Some(qr(x, args)),
        "lstsq" => x.lstsq(inputs[1], args["rcond"].as_f64()),
        "eigh" => {
            return Some(transposed_if(x, args["UPLO"] == "U").eigh().map(|(values, vectors)| vec![values, vectors]));
        }
        "eigvalsh" => transposed_if(x, args["UPLO"] == "U").eigvalsh(),
        "svd" => return Some(x.svd().map(|(u, s, vh)| vec![u, s, vh])),
        "svdvals" => x.svdvals(),
        "pinv" | "pinverse" => with_tolerance(x, args, Tensor::pinv),
        "matrix_rank" => with_tolerance(x, args, Tensor::matrix_rank),
        "matrix_norm" => matrix_norm(x, args),
        "matrix_power" => x.matrix_power(args["n"].as_i64().unwrap()),
        "trace" => x.trace(),
        "cross" => {
            let first_of_three = x.shape().iter().position(|&size| size == 3 && op == "cross");
            x.cross(inputs[1], args["dim"].as_i64().or(first_of_three.map(|axis| axis as i64)).unwrap_or(-1) as isize)
        }
        "kron" => x.kron(inputs[1]),
        "tensordot" => tensordot(x, inputs[1], &args["dims"]),
        "einsum" => Tensor::einsum(args["equation"].as_str().unwrap(), &inputs),
        "cdist" => x.cdist(inputs[1], args.get("p").map_or(2.0, float)),
        _ => return None,
    };
    Some(result.map(|result| vec![result]))
}
