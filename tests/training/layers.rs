//! The layers of `nn`, beside PyTorch's from the same `state_dict`.

use cltensor::nn::{self, Recurrent};
use cltensor::{DType, Device, Parameters, Result, Rng, Tensor, value_and_grad};

use crate::training::{answers, assert_close, assert_refused, devices, numbers};

pub fn check<L: Parameters + Clone>(
    name: &str,
    layer: L,
    forward: fn(&L, &[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<()> {
    for device in devices() {
        let inputs = Vec::from_iter(answers(&format!("{name}.at.1")).into_values());
        let mut at = (layer.clone(), inputs).to_device(&device)?;
        let mut outputs = Vec::new();
        at.load_state_dict(answers(&format!("{name}.at")))?;
        let (_, gradients) = value_and_grad(&at, |(layer, inputs)| {
            outputs = forward(layer, inputs)?;
            outputs.iter().map(|output| output.sin().sum(..)).reduce(|sum, term| Ok(sum? + term?)).unwrap()
        })?;
        for (kind, got) in [("outputs", outputs.state_dict()?), ("gradients", gradients.state_dict()?)] {
            let expected = answers(&format!("{name}.{kind}"));
            assert!(got.keys().eq(expected.keys()));
            got.iter()
                .for_each(|(key, got)| assert_close(got, &expected[key], 1e-5, &format!("{name}: {kind}: {key}")));
        }
    }
    Ok(())
}

#[test]
fn layers_give_pytorch_s_outputs_and_gradients() -> Result<()> {
    let rng = &mut Rng::new(1);
    let cpu = &Device::cpu();
    let plain = Recurrent::default();
    let full = plain.num_layers(2).batch_first(true).bidirectional(true);
    for (name, hidden, options) in
        [("lstm", 4, plain), ("lstm options", 2, full), ("lstm unbatched", 2, plain.bias(false))]
    {
        check(name, nn::Lstm::new(3, hidden, options, rng, cpu)?, |lstm, inputs| {
            let state = inputs.get(2).map(|cell| (inputs[1].clone(), cell.clone()));
            lstm.forward(&inputs[0], state.as_ref()).map(|(outputs, state)| vec![outputs, state.0, state.1])
        })?;
    }
    for (name, hidden, options) in [("gru", 4, plain), ("gru options", 2, full)] {
        check(name, nn::Gru::new(3, hidden, options, rng, cpu)?, |gru, inputs| {
            gru.forward(&inputs[0], inputs.get(1)).map(|(outputs, state)| vec![outputs, state])
        })?;
    }
    check("rms norm", nn::RmsNorm::new(5, cpu)?, |norm, inputs| Ok(vec![norm.forward(&inputs[0])?]))
}

#[test]
fn layers_start_as_pytorch_s_do() -> Result<()> {
    let rng = &mut Rng::new(1);
    let cpu = &Device::cpu();
    let uniform = (nn::Linear::new(400, 300, rng, cpu)?, nn::Gru::new(9, 400, Recurrent::default(), rng, cpu)?);
    for (name, tensor) in uniform.state_dict()? {
        let [largest, spread] = [tensor.abs().max(..)?, tensor.std(.., 0)?].map(|x| numbers(&x)[0] * 20.0);
        assert!((0.97..=1.0001).contains(&largest) && (spread * 3f64.sqrt() - 1.0).abs() < 0.1, "{name}");
    }
    assert!((numbers(&nn::Embedding::new(100, 100, rng, cpu)?.weight.std(.., 0)?)[0] - 1.0).abs() < 0.03);
    let norm = nn::LayerNorm::new(2, cpu)?;
    assert_eq!([&norm.weight, &norm.bias.unwrap()].map(numbers), [[1.0; 2], [0.0; 2]]);
    Ok(())
}

#[test]
fn a_forget_gate_can_be_opened_by_hand() -> Result<()> {
    let mut lstm = nn::Lstm::new(1, 1, Recurrent::default(), &mut Rng::new(1), &Device::cpu())?;
    lstm.cells_mut()[0][0].bias = Some(crate::training::vector(&[-50.0, 50.0, 0.0, 0.0]));
    let state = crate::training::vector(&[0.75]).reshape([1, 1])?;
    let (_, (_, cell)) =
        lstm.forward(&crate::training::normal(&[9, 1], 1, &Device::cpu()), Some(&(state.clone(), state)))?;
    assert_eq!((numbers(&cell), lstm.cells().len()), (vec![0.75], 1));
    Ok(())
}

#[test]
fn the_padding_of_an_embedding_is_zero_and_stays_so() -> Result<()> {
    let embedding = nn::Embedding::new(3, 1, &mut Rng::new(1), &Device::cpu())?;
    assert_refused(embedding.clone().with_padding(3), &["token 3", "3 tokens"]);
    let embedding = embedding.with_padding(1)?;
    let tokens = Tensor::from_vec(vec![0u8, 1, 2, 1, 2], [5], &Device::cpu())?;
    let (_, gradients) = value_and_grad(&embedding, |embedding| embedding.forward(&tokens)?.sum(..))?;
    assert_eq!((numbers(&embedding.weight)[1], numbers(&gradients.weight)), (0.0, vec![1.0, 0.0, 2.0]));
    Ok(())
}

#[test]
fn a_long_sequence_gives_what_its_two_halves_do() -> Result<()> {
    let rng = &mut Rng::new(1);
    let cpu = &Device::cpu();
    let gru = nn::Gru::new(1, 2, nn::Recurrent::default(), rng, cpu)?;
    let x = rng.normal([1100, 1], DType::F32, cpu)?;
    let (first, state) = gru.forward(&x.narrow(0, 0, 550)?, None)?;
    let (second, _) = gru.forward(&x.narrow(0, 550, 550)?, Some(&state))?;
    assert_close(&gru.forward(&x, None)?.0, &Tensor::cat(&[first, second], 0)?, 1e-6, "the outputs");
    Ok(())
}

#[test]
fn recurrent_layers_name_a_wrong_shape() -> Result<()> {
    let rng = &mut Rng::new(1);
    let cpu = &Device::cpu();
    let gru = nn::Gru::new(3, 4, Recurrent::default(), rng, cpu)?;
    let of = |shape: &[usize]| crate::training::normal(shape, 1, cpu);
    for shape in [&[5, 2, 4][..], &[0, 2, 3], &[3], &[1, 1, 1, 3]] {
        assert_refused(gru.forward(&of(shape), None), &["Gru::forward", "3 inputs", &format!("{shape:?}")]);
    }
    assert_refused(gru.forward(&of(&[5, 2, 3]), Some(&of(&[2, 4]))), &["state is [2, 4]", "needs [1, 2, 4]"]);
    assert_refused(nn::Lstm::new(3, 4, Recurrent::default().num_layers(0), rng, cpu), &["at least one layer"]);
    assert_eq!(gru.forward(&of(&[5, 0, 3]), None)?.0.shape(), [5, 0, 4]);
    Ok(())
}
