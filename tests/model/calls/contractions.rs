//! Einstein's sums and their kin, and distances between points.

use super::array::{Array, Sum, about, broadcast, exactly, for_each_index, or_i64};
use super::{Script, Value};
use cltensor::DType::{self, Bool};
use cltensor::{Result, Tensor};

/// One loop over every label. Each factor has a label for each of its axes.
fn sum_of_products(factors: &[(&Value, &[usize])], output: &[usize], sizes: &[usize], dtype: DType) -> Array {
    let is_summed = |label: usize| !output.contains(&label) && factors.iter().any(|factor| factor.1.contains(&label));
    let summed = Vec::from_iter((0..sizes.len()).map(|label| if is_summed(label) { sizes[label] } else { 1 }));
    Array::from_fn(&Vec::from_iter(output.iter().map(|&label| sizes[label])), dtype, |place| {
        let mut sum = Sum::default();
        for_each_index(&summed, |index| {
            let at =
                |label: &usize| output.iter().position(|own| own == label).map_or(index[*label], |axis| place[axis]);
            let values = factors.iter().map(|(x, labels)| x.at(&Vec::from_iter(labels.iter().map(at))));
            sum = sum.plus(values.product(), 1.0);
        });
        sum.cell(dtype)
    })
}

impl Script<'_> {
    fn short_axes(&mut self, count: usize) -> Vec<usize> {
        (0..count).map(|_| if self.random.one_in(30) { 0 } else { 1 + self.random.below(4) }).collect()
    }

    /// With no special values, whose outcome would depend on the order of the sums.
    fn finite(&mut self, shape: &[usize], dtype: DType) -> Result<Value> {
        self.arrange(shape, dtype, None, &|script| script.number(dtype))
    }
}

pub fn einsum(script: &mut Script<'_>) -> Result<Value> {
    // Sums on the way are exact in these.
    let dtype = script.dtype(|dtype| matches!(dtype, DType::F32 | DType::F64 | DType::I64));
    let sizes = script.short_axes(5);
    let mut inputs = Vec::new();
    let mut operands = Vec::new();
    let mut used = [None; 5];
    for _ in 0..1 + script.random.below(3) {
        let labels: Vec<usize> = (0..script.random.below(4)).map(|_| script.random.below(5)).collect();
        let single = script.random.below(12);
        let size = |&label: &usize| if label == single && used[label].is_some() { 1 } else { sizes[label] };
        operands.push(script.finite(&Vec::from_iter(labels.iter().map(size)), dtype)?);
        labels.iter().for_each(|&label| used[label] = Some(label));
        inputs.push(labels);
    }
    let mut output: Vec<usize> = script.random.permutation(5).into_iter().filter_map(|label| used[label]).collect();
    output.truncate(script.random.below(4));
    let spell = |labels: &Vec<usize>| String::from_iter(labels.iter().map(|&label| ['i', 'A', 'z', 'b', 'Z'][label]));
    let equation = format!("{}->{}", Vec::from_iter(inputs.iter().map(spell)).join(","), spell(&output));
    let factors = Vec::from_iter(operands.iter().zip(inputs.iter().map(Vec::as_slice)));
    let expected = sum_of_products(&factors, &output, &sizes, dtype);
    let tensors = operands.iter().map(|x| &x.tensor);
    let call = || Tensor::einsum(&equation, &Vec::from_iter(tensors));
    script.call("einsum", &Vec::from_iter(&operands), &equation, expected, call)
}

pub fn named_product(script: &mut Script<'_>) -> Result<Value> {
    let sizes = script.short_axes(5);
    let dtype = script.dtype(|dtype| dtype != Bool);
    match script.random.below(4) {
        0 => {
            let x = script.input(2, |_| true)?;
            let (batch, &[rows, columns]) = x.shape.split_last_chunk().unwrap();
            let dtype = or_i64(x.dtype);
            let trace = |index: &[usize]| Sum::of((0..rows.min(columns)).map(|at| x.at(&[index, &[at, at]].concat())));
            script
                .call("trace", &[&x], (), Array::from_fn(batch, dtype, |at| trace(at).cell(dtype)), || x.tensor.trace())
        }
        1 => {
            let mut left = sizes[..1 + script.random.below(3)].to_vec();
            let axis = script.random.below(3);
            let mut right: Vec<usize> = left.iter().map(|&size| script.random.pick(&[size, 1])).collect();
            let axis = axis % left.len();
            (left[axis], right[axis]) = (3, 3);
            let a = script.fresh(&left, dtype)?;
            let b = script.fresh(&right, dtype)?;
            let expected = Array::from_fn(&left, dtype, |index| {
                let at = |x: &Value, by: usize| {
                    x.at(&[&index[..axis], &[(index[axis] + by) % 3], &index[axis + 1..]].concat())
                };
                Sum::default().plus(at(&a, 1), at(&b, 2)).plus(-at(&a, 2), at(&b, 1)).cell(dtype)
            });
            script.call("cross", &[&a, &b], axis, expected, || a.tensor.cross(&b.tensor, axis))
        }
        2 => {
            let left = &sizes[..script.random.below(4)];
            let right = &sizes[3 + script.random.below(3)..];
            let a = script.fresh(left, dtype)?;
            let b = script.fresh(right, dtype)?;
            let axes = left.len().max(right.len());
            let [blocks, within] = [left, right].map(|shape| [&vec![1; axes - shape.len()], shape].concat());
            let shape = Vec::from_iter(blocks.iter().zip(&within).map(|(blocks, within)| blocks * within));
            let expected = Array::from_fn(&shape, dtype, |index| {
                let (block, place): (Vec<_>, Vec<_>) =
                    index.iter().zip(&within).map(|(at, by)| (at / by, at % by)).unzip();
                Sum::default().plus(a.at(&block), b.at(&place)).cell(dtype)
            });
            script.call("kron", &[&a, &b], (), expected, || a.tensor.kron(&b.tensor))
        }
        _ => {
            // The labels below `pairs` are summed.
            let pairs = script.random.below(3);
            let left = script.random.permutation(3);
            let right: Vec<usize> =
                script.random.permutation(5).into_iter().filter(|&at| at < pairs || at > 2).collect();
            let [a, b] = [&left, &right].map(|labels| Vec::from_iter(labels.iter().map(|&label| sizes[label])));
            let a = script.fresh(&a, dtype)?;
            let b = script.fresh(&b, dtype)?;
            let output: Vec<usize> = left.iter().chain(&right).copied().filter(|&label| label >= pairs).collect();
            let expected = sum_of_products(&[(&a, &left), (&b, &right)], &output, &sizes, dtype);
            let [axes, other_axes] = [&left, &right]
                .map(|labels| Vec::from_iter((0..pairs).filter_map(|pair| labels.iter().position(|&at| at == pair))));
            let call = || a.tensor.tensordot(&b.tensor, axes.clone(), other_axes.clone());
            script.call("tensordot", &[&a, &b], (&axes, &other_axes), expected, call)
        }
    }
}

pub fn distances(script: &mut Script<'_>) -> Result<Value> {
    let dtype = script.dtype(DType::is_float);
    let p = script.random.pick(&[0.0, 0.5, 1.0, 2.0, 2.0, 3.0, f64::INFINITY]);
    // A matrix product takes the large ones.
    let sizes = if p == 2.0 && script.random.one_in(6) { vec![2, 33, 32, 16] } else { script.short_axes(4) };
    let [n, m, d] = [sizes[1], sizes[2], sizes[3]];
    let batches = [(); 2].map(|()| script.within(&sizes[..1]));
    let x = script.finite(&[&batches[0][..], &[n, d]].concat(), dtype)?;
    let y = script.finite(&[&batches[1][..], &[m, d]].concat(), dtype)?;
    let shape = [broadcast(&batches[0], &batches[1]).unwrap(), vec![n, m]].concat();
    let expected = Array::from_fn(&shape, dtype, |index| {
        let (batch, &[row, column]) = index.split_last_chunk().unwrap();
        let [from, to] = [(&x, row), (&y, column)].map(|(points, row)| points.position(&[batch, &[row, 0]].concat()));
        let gaps = (0..d).map(|at| (x.cells[from + at].value - y.cells[to + at].value).abs());
        let distance = match p {
            0.0 => gaps.filter(|&gap| gap != 0.0).count() as f64,
            f64::INFINITY => gaps.fold(0.0, f64::max),
            _ => gaps.map(|gap| gap.powf(p)).sum::<f64>().powf(1.0 / p),
        };
        if distance == 0.0 { exactly(0.0) } else { about(distance, 16.0 * distance, dtype) }
    });
    script.call("cdist", &[&x, &y], p, expected, || x.tensor.cdist(&y.tensor, p))
}
