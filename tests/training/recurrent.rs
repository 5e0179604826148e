//! `lstm` and `gru`, by each of their routes, beside the same equations written as a loop of ordinary operations.

use cltensor::nn::{self, Recurrent};
use cltensor::{DType, Device, Parameters, Result, Rng, Tensor, s, value_and_grad};

use crate::training::{assert_close, assert_refused, devices, normal, numbers};

/// The input, two weights, two biases, and the first state.
type Operands = Vec<Tensor>;
/// Gives the outputs, followed by the last state.
type Layer = fn(&Operands) -> Result<Tensor>;

fn operands(gates: usize, [length, batch, hidden]: [usize; 3]) -> Operands {
    let rows = gates * hidden;
    let shapes: [&[usize]; 7] =
        [&[length, batch, 3], &[rows, 3], &[rows, hidden], &[rows], &[rows], &[batch, hidden], &[batch, hidden]];
    let mut operands =
        Vec::from_iter((0..gates + 3).map(|number| normal(shapes[number], number as u64, &Device::cpu())));
    operands[2] /= (hidden as f64).sqrt();
    operands
}

fn primitive(operands: &Operands) -> Result<Tensor> {
    let [x, input_weight, hidden_weight, input_bias, hidden_bias, state @ ..] = &operands[..] else { unreachable!() };
    let weights = [input_weight, hidden_weight];
    let biases = [Some(input_bias), Some(hidden_bias)];
    let (outputs, last) = match state {
        [hidden, cell] => {
            x.lstm(weights, biases, Some((hidden, cell))).map(|(outputs, last)| (outputs, last.0 + last.1))?
        }
        _ => x.gru(weights, biases, Some(&state[0]))?,
    };
    Tensor::cat(&[outputs, last.unsqueeze(0)?], 0)
}

fn written_out(operands: &Operands) -> Result<Tensor> {
    let [x, input_weight, hidden_weight, input_bias, hidden_bias, state @ ..] = &operands[..] else { unreachable!() };
    let gates = state.len() + 2;
    let mut hidden = state[0].clone();
    let mut cell = state.get(1).cloned();
    let mut outputs = Vec::new();
    for time in 0..x.size(0)? {
        let inputs = x.select(0, time)?.linear(input_weight, Some(input_bias))?.chunk(gates, 1)?;
        let products = hidden.linear(hidden_weight, Some(hidden_bias))?.chunk(gates, 1)?;
        let sum = |gate: usize| &inputs[gate] + &products[gate];
        hidden = match &mut cell {
            Some(cell) => {
                *cell = sum(1).sigmoid() * &*cell + sum(0).sigmoid() * sum(2).tanh();
                sum(3).sigmoid() * cell.tanh()
            }
            None => {
                let candidate = (&inputs[2] + sum(0).sigmoid() * &products[2]).tanh();
                (1.0 - sum(1).sigmoid()) * candidate + sum(1).sigmoid() * hidden
            }
        };
        outputs.push(hidden.clone());
    }
    outputs.push(cell.into_iter().fold(hidden, |hidden, cell| hidden + cell));
    Tensor::stack(&outputs, 0)
}

/// The results of a layer, and then the gradient of each operand.
fn results(layer: Layer, operands: &Operands) -> Result<Vec<Tensor>> {
    let mut results = Vec::new();
    let (_, gradients) = value_and_grad(operands, |operands| {
        results.push(layer(operands)?);
        results[0].sin().sum(..)
    })?;
    Ok([results, gradients].concat())
}

fn compare(sizes: [usize; 3], dtype: DType, tolerance: f64) -> Result<()> {
    for gates in [3, 4] {
        let operands = operands(gates, sizes).to_dtype(dtype)?;
        let expected = results(written_out, &operands.to_dtype(DType::F64)?)?;
        for device in devices().iter().filter(|device| device.supports(dtype)) {
            let got = results(primitive, &operands.to_device(device)?)?;
            for (number, (got, expected)) in got.iter().zip(&expected).enumerate() {
                // A gradient's error goes with its largest element, since its terms cancel.
                let scale = numbers(&expected.abs().max(..)?)[0].max(1.0);
                let got = got.to_device(&Device::cpu())?.to_dtype(DType::F64)? / scale;
                let what = format!("result {number} of {gates} gates, {sizes:?} in {dtype} on {device}");
                assert_close(&got, &(expected / scale), tolerance, &what);
            }
        }
    }
    Ok(())
}

#[test]
fn every_route_gives_the_outputs_and_gradients_of_the_equations() -> Result<()> {
    // Around the widths of a vector and of a work-group, around the most units of the persistent kernel, and past its
    // most steps.
    for sizes in [[1, 1, 1], [4, 3, 7], [3, 2, 8], [3, 2, 65], [2, 1, 256], [3, 2, 257], [1030, 1, 2]] {
        compare(sizes, DType::F32, 1e-5)?;
    }
    Ok(())
}

#[test]
fn every_float_dtype_is_accurate_by_both_routes() -> Result<()> {
    for (dtype, tolerance) in [(DType::F64, 1e-13), (DType::F16, 4e-3), (DType::BF16, 3e-2)] {
        compare([4, 2, 9], dtype, tolerance)?;
        compare([2, 1, 257], dtype, tolerance)?;
    }
    Ok(())
}

#[test]
fn a_nan_stays_in_its_own_example_and_an_infinity_saturates_the_gates() -> Result<()> {
    for device in devices() {
        for gates in [3, 4] {
            let mut operands = operands(gates, [3, 3, 5]);
            operands[0].assign(s![1, 0, 0], f32::NAN)?;
            operands[0].assign(s![0, 1, 2], f32::INFINITY)?;
            let got = primitive(&operands.to_device(&device)?)?.to_device(&Device::cpu())?;
            let expected = written_out(&operands)?;
            assert_eq!(got.isnan().to_vec::<bool>()?, expected.isnan().to_vec::<bool>()?);
            assert_close(&got.narrow(1, 1, 2)?, &expected.narrow(1, 1, 2)?, 1e-5, "the other examples");
        }
    }
    Ok(())
}

#[test]
fn dropout_comes_between_the_layers_and_only_in_training() -> Result<()> {
    let cpu = &Device::cpu();
    let options = Recurrent::default().num_layers(2).dropout(0.5);
    let lstm = nn::Lstm::new(3, 4, options, &mut Rng::new(1), cpu)?;
    let x = normal(&[5, 2, 3], 2, cpu);
    let layer = |number: usize, x: &Tensor| {
        let [input, hidden] = &lstm.cells()[number];
        x.lstm([&input.weight, &hidden.weight], [input.bias.as_ref(), hidden.bias.as_ref()], None)
    };
    let (between, (first_state, _)) = layer(0, &x)?;
    assert_eq!(numbers(&lstm.forward(&x, None)?.0), numbers(&layer(1, &between)?.0));

    let mut rng = Rng::new(3);
    let mut same_rng = rng.clone();
    let (outputs, (states, _)) = lstm.forward_training(&x, None, &mut rng)?;
    assert_eq!(numbers(&outputs), numbers(&layer(1, &same_rng.dropout(&between, 0.5)?)?.0));
    assert_eq!(numbers(&states.select(0, 0)?), numbers(&first_state));
    assert_eq!(rng, same_rng);

    let mut gru = nn::Gru::new(3, 4, options, &mut Rng::new(1), cpu)?;
    assert_ne!(numbers(&gru.forward_training(&x, None, &mut same_rng)?.0), numbers(&gru.forward(&x, None)?.0));
    gru.cells_mut()[1][0].weight = normal(&[12, 5], 4, cpu);
    let before = rng.clone();
    assert_refused(gru.forward_training(&x, None, &mut rng), &["Gru::forward_training", "weight_ih is [12, 5]"]);
    assert_eq!(rng, before);
    assert_refused(nn::Gru::new(3, 4, options.dropout(1.5), &mut rng, cpu), &["dropout, 1.5,"]);
    Ok(())
}

#[test]
fn wrong_operands_are_named_and_empty_ones_work() -> Result<()> {
    let of = |shape: &[usize]| normal(shape, 1, &Device::cpu());
    let x = of(&[5, 2, 3]);
    let weights = [&of(&[12, 3]), &of(&[12, 4])];
    assert_refused(x.lstm(weights, [None; 2], None), &["lstm", "[4 * hidden, hidden]", "[12, 4]"]);
    assert_refused(of(&[5, 3]).gru(weights, [None; 2], None), &["[time, batch, inputs]", "[5, 3]"]);
    assert_refused(x.gru(weights, [None, Some(&of(&[4]))], None), &["bias_hh is [4]", "[12]"]);
    assert_refused(x.gru(weights, [None; 2], Some(&of(&[1, 2, 4]))), &["state is [1, 2, 4]", "[2, 4]"]);
    assert_refused(x.to_dtype(DType::I32)?.gru(weights, [None; 2], None), &["input must be a float"]);

    let biases = [Some(&of(&[12])), None];
    let without_inputs = of(&[5, 2, 0]).gru([&of(&[12, 0]), weights[1]], biases, None)?.0;
    assert_eq!(numbers(&without_inputs), numbers(&x.zeros_like().gru(weights, biases, None)?.0));
    Ok(())
}
