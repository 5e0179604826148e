//! Matrix and vector products.

use super::array::{Array, Sum, broadcast, is_signed};
use super::views::View;
use super::{Script, Value};
use cltensor::DType::{self, Bool};
use cltensor::Result;

/// `alpha * a @ b` for operands of two axes or more, added to whatever `start` gives for each index of the result.
fn multiply(a: &Array, b: &Array, alpha: f64, start: impl Fn(&[usize]) -> Sum) -> Array {
    let (left, &[rows, depth]) = a.shape.split_last_chunk().unwrap();
    let (right, &[_, columns]) = b.shape.split_last_chunk().unwrap();
    let shape = [broadcast(left, right).unwrap(), vec![rows, columns]].concat();
    Array::from_fn(&shape, a.dtype, |index| {
        let (batch, &[row, column]) = index.split_last_chunk().unwrap();
        let [x, y] = [(a, [row, 0]), (b, [0, column])].map(|(x, corner)| x.position(&[batch, &corner].concat()));
        let add = |sum: Sum, at: usize| sum.plus(alpha * a.cells[x + at].value, b.cells[y + at * columns].value);
        (0..depth).fold(start(index), add).cell(a.dtype)
    })
}

impl Script<'_> {
    /// On both sides of where a product's kernel changes, for a few rows or columns.
    fn columns(&mut self, beside: &Array) -> usize {
        let columns = self.random.pick(&[0, 1, 1, 2, 3, 3, 4, 4, 5, 8, 9, 17, 33, 70]);
        if beside.cells.len() * columns > 5 * self.scope.limit() { 3 } else { columns }
    }
}

pub fn product(script: &mut Script<'_>) -> Result<Value> {
    let mut a = script.input(1, |dtype| dtype != Bool)?;
    let which = script.random.below(8);
    let columns = script.columns(&a);
    let dtype = a.dtype;
    if which < 2 {
        if a.shape.len() > 1 {
            a = script.view(&a, &View::Flatten)?;
        }
        let b = script.partner(&a, &[if which == 0 { a.shape[0] } else { columns }], dtype)?;
        if which == 0 {
            let expected =
                multiply(&a.reshaped(&[1, a.shape[0]]), &b.reshaped(&[a.shape[0], 1]), 1.0, |_| Sum::default());
            return script.call("dot", &[&a, &b], (), expected.reshaped(&[]), || a.tensor.dot(&b.tensor));
        }
        let expected = multiply(&a.reshaped(&[a.shape[0], 1]), &b.reshaped(&[1, columns]), 1.0, |_| Sum::default());
        return script.call("outer", &[&a, &b], (), expected, || a.tensor.outer(&b.tensor));
    }
    let depth = a.shape[a.shape.len() - 1];
    let batch = script.beside(&a.shape[..a.shape.len().saturating_sub(2)]);
    let b =
        script.partner(&a, &if which == 2 { vec![depth] } else { [batch, vec![depth, columns]].concat() }, dtype)?;
    // A vector is a row on the left and a column on the right, and the result loses that axis.
    let is_row = a.shape.len() == 1;
    let is_column = b.shape.len() == 1;
    let left = if is_row { a.reshaped(&[1, depth]) } else { a.array.clone() };
    let right = if is_column { b.reshaped(&[depth, 1]) } else { b.array.clone() };
    let product = multiply(&left, &right, 1.0, |_| Sum::default());
    let (batch, &[rows, columns]) = product.shape.split_last_chunk().unwrap();
    let shape: Vec<usize> =
        batch.iter().copied().chain((!is_row).then_some(rows)).chain((!is_column).then_some(columns)).collect();
    if script.random.one_in(2) {
        return script.call("matmul", &[&a, &b], (), product.reshaped(&shape), || a.tensor.matmul(&b.tensor));
    }
    let within = script.within(&shape);
    let c = script.partner(&a, &within, dtype)?;
    let minus = if is_signed(dtype) { -1.0 } else { 1.0 };
    let beta = script.random.pick(&[0.0, 1.0, 1.0, 2.0 * minus]);
    let alpha = script.random.pick(&[1.0, 2.0, minus]);
    let addend = c.moved(&shape, |_| ()).reshaped(&product.shape);
    let start =
        |index: &[usize]| if beta == 0.0 { Sum::default() } else { Sum::default().plus(beta, addend.at(index)) };
    let expected = multiply(&left, &right, alpha, start).reshaped(&shape);
    script.call("addmm", &[&c, &a, &b], (beta, alpha), expected, || c.tensor.addmm(&a.tensor, &b.tensor, beta, alpha))
}

pub fn product_of_bytes(script: &mut Script<'_>) -> Result<Value> {
    // A run may have other dtypes than these, so the operands are made for this call.
    let [a_dtype, b_dtype] = [(); 2].map(|()| script.random.pick(&[DType::I8, DType::U8]));
    let shape = script.input(2, |_| true)?.shape.clone();
    let a = script.fresh(&shape, a_dtype)?;
    let columns = script.columns(&a);
    let b = script.fresh(&[shape[shape.len() - 1], columns], b_dtype)?;
    let expected = multiply(&Array { dtype: DType::I32, ..a.array.clone() }, &b, 1.0, |_| Sum::default());
    script.call("int_mm", &[&a, &b], (), expected, || a.tensor.int_mm(&b.tensor))
}

pub fn linear(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(1, DType::is_float)?;
    let outputs = script.columns(&x);
    let (&inputs, batch) = x.shape.split_last().unwrap();
    // New numbers are exact in every float dtype, so it does not matter where they are converted.
    let operand = |script: &mut Script<'_>, shape: &[usize]| {
        let dtype = script.dtype(DType::is_float);
        if dtype == x.dtype { script.partner(&x, shape, dtype) } else { script.fresh(shape, dtype) }
    };
    let weight = operand(script, &[outputs, inputs])?;
    let shape = script.within(&[outputs]);
    let bias = (!script.random.one_in(3)).then(|| operand(script, &shape)).transpose()?;
    let start = |index: &[usize]| Sum::of(bias.as_ref().map(|bias| bias.at(index)));
    let expected = multiply(&x.reshaped(&[batch.iter().product(), inputs]), &View::T.of_array(&weight), 1.0, start);
    let operands: Vec<&Value> = [&x, &weight].into_iter().chain(&bias).collect();
    let linear = || x.tensor.linear(&weight.tensor, bias.as_ref().map(|bias| &bias.tensor));
    script.call("linear", &operands, (), expected.reshaped(&[batch, &[outputs]].concat()), linear)
}
