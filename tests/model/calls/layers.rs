//! Resizing, the norms of images, attention, rotary positions and recurrent layers, as values.

use super::array::{Array, Cell, Sum, about, for_each_index};
use super::{Script, Value};
use cltensor::{Attention, DType, Interpolation, Pairs, Resize, Result};

/// Doubles each axis by the nearest pixel, or puts the mean between each two neighbours.
pub fn resize(script: &mut Script<'_>) -> Result<Value> {
    let (x, _) = script.images(false)?;
    let (front, old) = x.shape.split_at(2);
    if script.random.one_in(2) || x.values().any(|value| !value.is_finite()) {
        let shape = Vec::from_iter(front.iter().copied().chain(old.iter().map(|size| 2 * size)));
        let expected = x.moved(&shape, |index| index[2..].iter_mut().for_each(|at| *at /= 2));
        return script.call("interpolate", &[&x], 2, expected, || x.tensor.interpolate(Resize::by(2.0)));
    }
    let new = Vec::from_iter(old.iter().map(|size| 2 * size - 1));
    let cell = |index: &[usize]| {
        let mut sum = Sum::default();
        for_each_index(&vec![2; old.len()], |corner| {
            let pixel = index[2..].iter().zip(corner).map(|(at, side)| (at + side) / 2);
            sum =
                sum.plus(x.at(&Vec::from_iter(index[..2].iter().copied().chain(pixel))), 0.5f64.powi(old.len() as i32));
        });
        about(sum.floats, sum.error(), x.dtype)
    };
    let mode = [Interpolation::Linear, Interpolation::Bilinear, Interpolation::Trilinear][old.len() - 1];
    let expected = Array::from_fn(&[front, &new].concat(), x.dtype, cell);
    let options = Resize::to(new).mode(mode).align_corners(true);
    script.call("interpolate", &[&x], options.clone(), expected, || x.tensor.interpolate(options))
}

pub fn channel_norm(script: &mut Script<'_>) -> Result<Value> {
    let (x, _) = script.images(false)?;
    let eps = 0.25;
    let channels = x.shape[1];
    let inner = x.shape[2..].iter().product::<usize>();
    let mut vector = || script.arrange(&[channels], x.dtype, None, &|script| script.number(DType::F32).abs());
    let [weight, bias, mean, variance] = [vector()?, vector()?, vector()?, vector()?];
    let groups = script.random.pick(&[1, channels, if channels % 2 == 0 { 2 } else { 1 }]);
    let name = script
        .random
        .pick(&["batch_norm", "group_norm", "batch_norm_training"][..2 + usize::from(x.shape[0] * inner > 1)]);
    let cell = |index: &[usize]| {
        let shares = |&(place, _): &(usize, f64)| match (place / inner / channels, place / inner % channels) {
            (image, channel) if name == "group_norm" => {
                image == index[0] && channel * groups / channels == index[1] * groups / channels
            }
            (_, channel) => channel == index[1],
        };
        let among = Vec::from_iter(x.values().enumerate().filter(shares).map(|pair| pair.1));
        let channel = &index[1..2];
        let mean_of =
            |term: &dyn Fn(f64) -> f64| among.iter().map(|&value| term(value)).sum::<f64>() / among.len() as f64;
        let centre = if name == "batch_norm" { mean.at(channel) } else { mean_of(&|value| value) };
        let spread =
            if name == "batch_norm" { variance.at(channel) } else { mean_of(&|value| (value - centre).powi(2)) };
        let scale = weight.at(channel) / (spread + eps).sqrt();
        let size = x.at(index).abs() + if name == "batch_norm" { centre } else { mean_of(&f64::abs) };
        about((x.at(index) - centre) * scale + bias.at(channel), 16.0 * (size * scale + bias.at(channel)), x.dtype)
    };
    let expected = Array::from_fn(&x.shape, x.dtype, cell);
    let affine = [&weight, &bias].map(|vector| Some(&vector.tensor));
    script.call(name, &[&x, &weight, &bias, &mean, &variance], groups, expected, || match name {
        "batch_norm" => x.tensor.batch_norm(&mean.tensor, &variance.tensor, affine[0], affine[1], eps),
        "group_norm" => x.tensor.group_norm(groups, affine[0], affine[1], eps),
        _ => x.tensor.batch_norm_training(None, affine[0], affine[1], 0.1, eps),
    })
}

pub fn attention(script: &mut Script<'_>) -> Result<Value> {
    let dtype = script.dtype(DType::is_float);
    let random = &mut script.random;
    let [batches, key_heads, group] = [(); 3].map(|()| random.pick(&[1, 1, 2]));
    let [count, key_count] = [&[0, 1, 2, 5, 18], &[0, 1, 3, 7, 20]].map(|counts| random.pick(counts));
    let [width, value_width] = [(); 2].map(|()| random.pick(&[1, 3, 4, 8]));
    let offset = random.one_in(2).then(|| random.below(4));
    let window = random.one_in(3).then(|| 1 + random.below(4));
    let cap = random.one_in(4).then_some(1.5);
    let capped = |score: f64| cap.map_or(score, |cap: f64| cap * (score / cap).tanh());
    let finite =
        |script: &mut Script<'_>, shape: &[usize]| script.arrange(shape, dtype, None, &|script| script.number(dtype));
    let queries = script.fresh(&[batches, key_heads * group, count, width], dtype)?;
    let keys = finite(script, &[batches, key_heads, key_count, width])?;
    let values = finite(script, &[batches, key_heads, key_count, value_width])?;
    let within = script.within(&[batches, key_heads * group, count, key_count]);
    let mask = match script.random.below(3) {
        0 => None,
        1 => Some(script.mask(&within)?),
        _ => Some(finite(script, &within)?),
    };
    let cell = |index: &[usize]| {
        let &[batch, head, query, column] = index else { unreachable!() };
        let own = query + offset.unwrap_or(0);
        let score = |key: usize| {
            let dot: f64 = (0..width)
                .map(|at| queries.at(&[batch, head, query, at]) * keys.at(&[batch, head / group, key, at]))
                .sum();
            match mask.as_ref().map(|mask| (mask.dtype == DType::Bool, mask.at(&[batch, head, query, key]))) {
                _ if (offset.is_some() && key > own) || window.is_some_and(|size| key.abs_diff(own) >= size) => {
                    f64::NEG_INFINITY
                }
                Some((true, 0.0)) => f64::NEG_INFINITY,
                Some((false, added)) => capped(dot / 8.0) + added,
                _ => capped(dot / 8.0),
            }
        };
        let scores = Vec::from_iter((0..key_count).map(score));
        if scores.iter().all(|&score| score == f64::NEG_INFINITY) {
            return about(0.0, 0.0, dtype);
        }
        let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights = scores.iter().map(|score| (score - largest).exp());
        let terms =
            weights.clone().enumerate().map(|(key, weight)| weight * values.at(&[batch, head / group, key, column]));
        let mut cell = about(terms.sum::<f64>() / weights.sum::<f64>(), 100.0, dtype);
        // Matrix units round the weights to the dtype.
        cell.slack += if cell.value.is_finite() { about(6.0, 0.0, dtype).slack } else { 0.0 };
        cell
    };
    let expected = Array::from_fn(&[batches, key_heads * group, count, value_width], dtype, cell);
    let options =
        window.into_iter().fold(offset.into_iter().fold(Attention::default(), Attention::causal), Attention::window);
    let options = mask.iter().fold(options.scale(0.125), |options, mask| options.mask(&mask.tensor));
    let options = cap.into_iter().fold(options, Attention::softcap);
    let operands = Vec::from_iter([&queries, &keys, &values].into_iter().chain(&mask));
    script.call("scaled_dot_product_attention", &operands, (offset, window, cap), expected, || {
        queries.tensor.scaled_dot_product_attention(&keys.tensor, &values.tensor, options)
    })
}

pub fn rotation(script: &mut Script<'_>) -> Result<Value> {
    let mut x = script.input(1, DType::is_float)?;
    let last = x.shape.len() - 1;
    if x.shape[last] % 2 == 1 {
        x = script.fresh(&[2, 3, 8][2 - last.min(2)..], x.dtype)?;
    }
    let last = x.shape.len() - 1;
    let pairs = script.random.pick(&[Pairs::Halves, Pairs::Neighbours]);
    let half = x.shape[last] / 2;
    let shape = [&x.shape[..last], &[x.shape[last] / 2]].concat();
    let within = script.within(&shape);
    let cos = script.fresh(&within, x.dtype)?;
    let sin = script.fresh(&within, x.dtype)?;
    let cell = |index: &[usize]| {
        let (at, with) = (index[last], |at: usize| [&index[..last], &[at]].concat());
        let (pair, other) =
            if pairs == Pairs::Halves { (at % half, (at + half) % (2 * half)) } else { (at / 2, at ^ 1) };
        let across = x.at(&with(other)) * if other > at { -1.0 } else { 1.0 };
        Sum::default().plus(x.at(index), cos.at(&with(pair))).plus(across, sin.at(&with(pair))).cell(x.dtype)
    };
    script.call("rope", &[&x, &cos, &sin], pairs, Array::from_fn(&x.shape, x.dtype, cell), || {
        x.tensor.rope(&cos.tensor, &sin.tensor, pairs)
    })
}

pub fn recurrent(script: &mut Script<'_>) -> Result<Value> {
    let dtype = script.dtype(DType::is_float);
    let (name, gates) = script.random.pick(&[("lstm", 4), ("gru", 3)]);
    let [length, batch, inputs, hidden] = [3, 3, 3, 10].map(|most| 1 + script.random.below(most));
    let mut small =
        |shape: &[usize]| script.arrange(shape, dtype, None, &|script| script.random.between(-8, 8) as f64 / 16.0);
    let x = small(&[length, batch, inputs])?;
    let weights = [small(&[gates * hidden, inputs])?, small(&[gates * hidden, hidden])?];
    let biases = [small(&[gates * hidden])?, small(&[gates * hidden])?];
    let first = [small(&[batch, hidden])?, small(&[batch, hidden])?];

    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let mut states = Vec::from_iter(first[0].values());
    let mut cells = Vec::from_iter(first[1].values());
    for time in 0..length {
        for (example, unit) in (0..batch * hidden).map(|place| (place / hidden, place % hidden)) {
            let old = &states[(time * batch + example) * hidden..][..hidden];
            let row = |gate: usize| gate * hidden + unit;
            let from_input = |gate: usize| {
                let terms = (0..inputs).map(|k| weights[0].at(&[row(gate), k]) * x.at(&[time, example, k]));
                terms.sum::<f64>() + biases[0].at(&[row(gate)])
            };
            let from_state = |gate: usize| {
                (0..hidden).map(|k| weights[1].at(&[row(gate), k]) * old[k]).sum::<f64>() + biases[1].at(&[row(gate)])
            };
            let sum = |gate: usize| from_input(gate) + from_state(gate);
            let state = if name == "lstm" {
                let cell = &mut cells[example * hidden + unit];
                *cell = sigmoid(sum(1)) * *cell + sigmoid(sum(0)) * sum(2).tanh();
                sigmoid(sum(3)) * cell.tanh()
            } else {
                let candidate = (from_input(2) + sigmoid(sum(0)) * from_state(2)).tanh();
                (1.0 - sigmoid(sum(1))) * candidate + sigmoid(sum(1)) * old[unit]
            };
            states.push(state);
        }
    }
    // Each step rounds the projected input and the state, which are of about this size.
    let slack = 2.0 * length as f64 * about(1.0, 4.0, dtype).slack;
    let cell = |index: &[usize]| Cell { value: states[((index[0] + 1) * batch + index[1]) * hidden + index[2]], slack };
    let expected = Array::from_fn(&[length, batch, hidden], dtype, cell);
    let operands = [&x, &weights[0], &weights[1], &biases[0], &biases[1], &first[0], &first[1]];
    let weights = weights.each_ref().map(|weight| &weight.tensor);
    let biases = biases.each_ref().map(|bias| Some(&bias.tensor));
    script.call(name, &operands, (), expected, || match name {
        "lstm" => Ok(x.tensor.lstm(weights, biases, Some((&first[0].tensor, &first[1].tensor)))?.0),
        _ => Ok(x.tensor.gru(weights, biases, Some(&first[0].tensor))?.0),
    })
}
