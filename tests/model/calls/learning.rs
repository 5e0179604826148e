//! Losses, labels and embeddings, as values. `tests/training` and the conformance cases have their gradients.

use super::array::{Array, Cell, Sum, about, exactly};
use super::{Script, Value};
use cltensor::{DType, Loss, Result, Tensor};

type Method = fn(&Tensor, &Tensor, Loss) -> Result<Tensor>;

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

impl Script<'_> {
    fn labels(&mut self, shape: &[usize], classes: usize) -> Result<Value> {
        let dtype = if classes > 127 { DType::I64 } else { self.dtype(DType::is_integer) };
        self.arrange(shape, dtype, None, &|script| script.random.below(classes) as f64)
    }
}

pub fn pointwise_loss(script: &mut Script<'_>) -> Result<Value> {
    let shape = script.shape(0);
    let dtype = script.dtype(DType::is_float);
    let x = script.fresh(&shape, dtype)?;
    let target = script.arrange(&shape, dtype, None, &|script| script.random.below(5) as f64 / 4.0)?;
    let (name, method, model) = script.random.pick::<(_, Method, fn(f64, f64) -> f64)>(&[
        ("mse_loss", Tensor::mse_loss, |x, y| (x - y).powi(2)),
        ("l1_loss", Tensor::l1_loss, |x, y| (x - y).abs()),
        ("huber_loss", Tensor::huber_loss, |x, y| {
            if (x - y).abs() < 1.0 { (x - y).powi(2) / 2.0 } else { (x - y).abs() - 0.5 }
        }),
        ("binary_cross_entropy_with_logits", Tensor::binary_cross_entropy_with_logits, |x, y| {
            let term = |share: f64, x: f64| if share == 0.0 && !x.is_nan() { 0.0 } else { share * softplus(x) };
            term(y, -x) + term(1.0 - y, x)
        }),
    ]);
    let cell = |index: &[usize]| {
        let loss = model(x.at(index), target.at(index));
        about(loss, 16.0 * loss, dtype)
    };
    let expected = Array::from_fn(&shape, dtype, cell);
    script.call(name, &[&x, &target], (), expected, || method(&x.tensor, &target.tensor, Loss::default().unreduced()))
}

pub fn class_loss(script: &mut Script<'_>) -> Result<Value> {
    let mut shape = script.shape(2);
    let dtype = script.dtype(DType::is_float);
    shape[1] = shape[1].max(1);
    let x = script.fresh(&shape, dtype)?;
    let classes = shape.remove(1);
    let labels = script.labels(&shape, classes)?;
    let takes_logits = script.random.one_in(2);
    let cell = |index: &[usize]| -> Cell {
        let score = |class: usize| x.at(&[&index[..1], &[class], &index[1..]].concat());
        let picked = score(labels.at(index) as usize);
        if !takes_logits {
            return exactly(-picked);
        }
        let peak = (0..classes).map(score).fold(f64::NEG_INFINITY, f64::max);
        let total = Sum::of((0..classes).map(|class| (score(class) - peak).exp()));
        let loss = peak - picked + total.floats.ln();
        about(loss, 8.0 * (1.0 + loss) + total.error() / total.floats, dtype)
    };
    let expected = Array::from_fn(&shape, dtype, cell);
    let (name, method): (_, Method) =
        if takes_logits { ("cross_entropy", Tensor::cross_entropy) } else { ("nll_loss", Tensor::nll_loss) };
    script.call(name, &[&x, &labels], (), expected, || method(&x.tensor, &labels.tensor, Loss::default().unreduced()))
}

pub fn by_labels(script: &mut Script<'_>) -> Result<Value> {
    let classes = 1 + script.random.below(6);
    let width = script.random.below(4);
    let shape: Vec<usize> = script.shape(0).into_iter().map(|size| size.min(5)).collect();
    let labels = script.labels(&shape, classes)?;
    let last = shape.len();
    match script.random.below(3) {
        0 => {
            let cell = |index: &[usize]| exactly((labels.at(&index[..last]) == index[last] as f64).into());
            let expected = Array::from_fn(&[&shape[..], &[classes]].concat(), DType::I64, cell);
            script.call("one_hot", &[&labels], classes, expected, || labels.tensor.one_hot(classes))
        }
        1 => {
            let dtype = script.dtype(DType::is_float);
            let table = script.fresh(&[classes, width], dtype)?;
            let cell = |index: &[usize]| table.cell(&[labels.at(&index[..last]) as usize, index[last]]);
            let expected = Array::from_fn(&[&shape[..], &[width]].concat(), dtype, cell);
            script.call("embedding", &[&labels, &table], (), expected, || labels.tensor.embedding(&table.tensor))
        }
        _ => script.call("detach", &[&labels], (), labels.array.clone(), || Ok(labels.tensor.detach())),
    }
}
