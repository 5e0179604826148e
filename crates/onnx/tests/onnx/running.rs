//! What a program does with a model: threads, outputs that are fed back, and gradients.

use cltensor::{DType, Device, Rng, Tensor, value_and_grad};
use cltensor_onnx::Model;

use crate::proto::*;
use crate::support::*;

fn devices() -> [Device; 2] {
    [crate::plain_rust(), Device::best().unwrap()]
}

#[test]
fn threads_run_one_model_at_once() {
    let nodes = [node("shape = Shape x"), node("ones = Expand one shape"), node("a = Add x ones"), node("y = Mul a w")];
    let graph = graph("x", nodes, "y").initializer(floats("one", &[], &[1.0]));
    let bytes = model(graph.initializer(floats("w", &[2, 1], &[2.0, -1.0])));
    for device in devices() {
        let model = Model::from_bytes(&bytes.0, &device).unwrap();
        let work = |thread: usize| {
            for round in 1..20 {
                let value = (100 * thread + round) as f32;
                let expected = [vec![2.0 * (value + 1.0); round], vec![-(value + 1.0); round]].concat();
                assert_eq!(apply(&model, &vec![value; round]), expected);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    }
}

#[test]
fn an_output_is_fed_back_with_no_wait_and_earlier_ones_keep_their_values() {
    let nodes = [node("scaled = Add past past"), node("present = Concat scaled x").attribute(int_attribute("axis", 0))];
    let bytes = model(graph("past x", nodes, "present"));
    for device in devices() {
        let device = Device::open_with(&device.info().selector, &Default::default()).unwrap();
        let model = Model::from_bytes(&bytes.0, &device).unwrap();
        let step =
            |past: &Tensor| model.run([("past", past.clone()), ("x", vector(&[1.0]))]).unwrap()["present"].clone();
        let first = step(&vector(&[]));
        let second = step(&first);
        let waits = device.stats().waits;
        let third = step(&second);
        assert_eq!((device.stats().waits, third.device()), (waits, &device));
        let values = [first, second, third].map(|present| present.to_vec::<f32>().unwrap());
        assert_eq!(values, [vec![1.0], vec![2.0, 1.0], vec![4.0, 2.0, 1.0]]);
    }
}

#[test]
fn a_write_in_a_model_changes_neither_its_input_nor_its_weights() {
    let nodes = [node("a = ScatterElements x at w"), node("b = ScatterElements big at x"), node("y = Add a first")];
    let nodes = nodes.into_iter().chain([node("first = Gather big at")]);
    let graph = graph("x", nodes, "y b").initializer(integers("at", &[1], &[0])).initializer(floats("w", &[1], &[9.0]));
    let model = load(model(graph.initializer(floats("big", &[2000], &[0.5; 2000])))).unwrap();
    let x = vector(&[1.0]).to_device(model.device()).unwrap();
    for _ in 0..2 {
        assert_eq!(model.run([("x", x.clone())]).unwrap()["y"].to_vec::<f32>().unwrap(), [9.5]);
    }
    assert_eq!(x.to_vec::<f32>().unwrap(), [1.0]);
}

/// A convolution, a loop, a product, a softmax and a gather, for an input of [batch, 2, 4].
pub fn network() -> Message {
    let weight = |name, dims: &[i64]| {
        let count = dims.iter().product::<i64>();
        floats(name, dims, &Vec::from_iter((0..count).map(|index| (1.7 * index as f32).sin())))
    };
    let body_inputs = [port("step", INT64), port("go", BOOL), port("state", FLOAT)];
    let body_nodes = [node("mixed = Mul state flat"), node("next = Sin mixed")];
    let body = graph_with(&body_inputs, body_nodes, &[port("go", BOOL), port("next", FLOAT)]);
    let nodes = [
        node("features = Conv x kernel").attribute(ints_attribute("pads", &[1, 1])),
        node("active = Tanh features"),
        node("flat = Flatten active"),
        node("looped = Loop two _ flat").attribute(graph_attribute("body", body)),
        node("logits = MatMul looped matrix"),
        node("shares = Softmax logits"),
        node("y = Gather shares picks").attribute(int_attribute("axis", 1)),
    ];
    let constants = [
        weight("kernel", &[2, 2, 3]),
        weight("matrix", &[8, 3]),
        integers("two", &[], &[2]),
        integers("picks", &[3], &[0, -1, 0]),
    ];
    model(constants.into_iter().fold(graph("x", nodes, "y"), Message::initializer))
}

#[test]
fn gradients_reach_the_inputs_and_match_finite_differences() {
    const STEP: f32 = 4e-3;
    let shape = [2, 2, 4];
    let host = Device::cpu();
    let x = Rng::new(1).normal(shape, DType::F32, &host).unwrap() * 0.5;
    let loss = |model: &Model, x: &Tensor| model.run([("x", x.clone())]).map_err(cltensor::Error::custom)?["y"].sum(..);

    let reference = load(network()).unwrap();
    let moved = |index: usize, step: f32| {
        let mut values = x.to_vec::<f32>().unwrap();
        values[index] += step;
        loss(&reference, &Tensor::from_vec(values, shape, &host).unwrap()).unwrap().item::<f32>().unwrap()
    };
    let slopes = Vec::from_iter((0..x.numel()).map(|index| (moved(index, STEP) - moved(index, -STEP)) / (2.0 * STEP)));
    assert!(slopes.iter().any(|slope| slope.abs() > 0.1), "{slopes:?}");
    for device in devices() {
        let model = Model::from_bytes(&network().0, &device).unwrap();
        for x in [x.clone(), x.to_device(&device).unwrap()] {
            let gradient = value_and_grad(&x, |x| loss(&model, x)).unwrap().1.to_vec::<f32>().unwrap();
            let is_close = gradient.iter().zip(&slopes).all(|(found, expected)| (found - expected).abs() < 2e-3);
            assert!(is_close, "{gradient:?} is not {slopes:?}");
        }
    }
}
