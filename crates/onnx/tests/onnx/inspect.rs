//! Random inputs, timing and comparison. The tests of the command cover the rest of `inspect`.

use cltensor::{DType, Device, Tensor};
use cltensor_onnx::Model;
use cltensor_onnx::inspect::{self, Difference, RandomInputs, Tensors};

use crate::proto::*;
use crate::support::*;

fn taking(inputs: &[Message]) -> Model {
    load(model(graph_with(inputs, [], &inputs[..1]))).unwrap()
}

fn integers_of(tensor: &Tensor) -> Vec<i64> {
    tensor.to_vec().unwrap()
}

#[test]
fn random_inputs_suit_a_language_model_with_a_cache() {
    let tokens = ["batch_size", "sequence_length"];
    let model = taking(&[
        shaped_port("input_ids", INT64, &tokens),
        shaped_port("attention_mask", INT64, &["batch_size", "past_sequence_length + 1"]),
        shaped_port("position_ids", INT64, &tokens),
        shaped_port("token_type_ids", INT64, &tokens),
        shaped_port("past.0.key", FLOAT, &["batch_size", "3", "past_sequence_length", "8"]),
    ]);
    let inputs = RandomInputs::default().generate(&model).unwrap();
    assert_eq!([inputs["attention_mask"].shape(), inputs["past.0.key"].shape()], [&[1, 128][..], &[1, 3, 0, 8]]);

    let random = RandomInputs::default().shape("input_ids", &[2, 2]).dim("past_sequence_length", 5);
    let inputs = random.generate(&model).unwrap();
    assert!(integers_of(&inputs["input_ids"]).iter().all(|id| (1..26).contains(id)));
    assert_eq!(integers_of(&inputs["attention_mask"]), [1; 2 * 7]);
    assert_eq!(integers_of(&inputs["position_ids"]), [5, 6, 5, 6]);
    assert_eq!(integers_of(&inputs["token_type_ids"]), [0; 4]);
    assert_eq!(inputs["past.0.key"].shape(), [2, 3, 5, 8]);
    model.run(inputs).unwrap();
}

#[test]
fn random_inputs_suit_models_of_pictures_and_speech() {
    let model = taking(&[
        shaped_port("input", INT64, &["batch", "phonemes"]),
        shaped_port("input_lengths", INT64, &["batch"]),
        shaped_port("scales", FLOAT, &["3"]),
        shaped_port("sr", INT64, &[]),
        shaped_port("sound", FLOAT, &["?", "?"]),
        shaped_port("image", FLOAT, &["-1", "3", "?", "p2o.DynamicDimension.1"]),
    ]);
    let given = Tensor::zeros([2, 9], DType::I64, &Device::cpu()).unwrap();
    let inputs = RandomInputs::default().given("input", given).generate(&model).unwrap();
    assert_eq!(integers_of(&inputs["input"]), [0; 18]);
    assert_eq!(integers_of(&inputs["input_lengths"]), [9, 9]);
    assert_eq!(inputs["scales"].to_vec::<f32>().unwrap(), [1.0; 3]);
    assert_eq!(integers_of(&inputs["sr"]), [16_000]);
    assert_eq!([inputs["sound"].shape(), inputs["image"].shape()], [&[1, 512][..], &[1, 3, 224, 224]]);
}

#[test]
fn random_inputs_that_cannot_be_made_are_named() {
    let model = taking(&[shaped_port("x", FLOAT, &["n", "2"]), port("free", FLOAT)]);
    let refused = |random: RandomInputs, reason| assert_says(&random.generate(&model).unwrap_err(), &[reason]);
    let shaped = RandomInputs::default().shape("free", &[]);
    refused(RandomInputs::default(), "give a shape for the input \"free\"");
    refused(shaped.clone().dim("m", 1), "no input has an axis \"m\"");
    refused(shaped.clone().shape("y", &[1]), "no input \"y\"");
    refused(shaped.dim("n", usize::MAX), "cannot make the input \"x\"");
}

fn network_inputs(model: &Model) -> Tensors {
    RandomInputs::default().shape("x", &[2, 2, 4]).generate(model).unwrap()
}

#[test]
fn the_nodes_of_a_loop_are_timed_and_compared_in_each_iteration() {
    let bytes = crate::running::network();
    let model = load(&bytes).unwrap();
    let inputs = network_inputs(&model);
    let times = inspect::time_by_operator(&model, &inputs).unwrap();
    let row = |name: &str| times.iter().find(|row| row.operator == name).map(|row| (row.calls, row.launches));
    assert_eq!([row("Sin"), row("Loop")], [Some((2, 2)), Some((1, 0))]);

    let comparison = inspect::compare(&model, &Model::from_bytes(&bytes.0, &Device::cpu()).unwrap(), &inputs).unwrap();
    assert_eq!(comparison.nodes + 1, times.iter().map(|row| row.calls).sum::<usize>());
    assert_eq!((comparison.difference, comparison.output_errors["y"]), (None, 0.0));
}

#[test]
fn timing_counts_the_launches_and_waits_of_one_run() {
    let nodes = [node("found = NonZero x"), node("y = Cast found").attribute(int_attribute("to", FLOAT))];
    let counts = |nodes: &[Message]| {
        let model = load(model(graph("x", nodes.to_vec(), "y"))).unwrap();
        let timing = inspect::time(&model, &[("x".into(), vector(&[1.0; 2000]))].into(), Some(4)).unwrap();
        assert!(timing.runs == 4 && timing.peak_bytes >= 8000, "{timing:?}");
        (timing.launches, timing.waits)
    };
    assert_eq!(counts(&[node("a = Sin x"), node("y = Cos a")]), (1, 0));
    assert_eq!(counts(&nodes).1, 1);
}

#[test]
fn a_comparison_names_the_first_node_that_differs_by_more_than_rounding() {
    let with_weight = |weight: f32| {
        let nodes =
            [node("noise = RandomUniformLike x"), node("a = Add x noise"), node("b = Max a w"), node("y = Neg b")];
        load(model(graph("x", nodes, "y").initializer(floats("w", &[2], &[4.0, weight])))).unwrap()
    };
    let inputs = [("x".into(), vector(&[1.0, 2.0]))].into();
    let difference = |weight| inspect::compare(&with_weight(weight), &with_weight(5.0), &inputs).unwrap().difference;
    assert_eq!(difference(5.0001), None);
    for weight in [5.5, f32::INFINITY] {
        let found = difference(weight).unwrap();
        assert!(matches!(&found, Difference::Node { node, .. } if node == "b"), "{found}");
        assert!(found.to_string().contains(&format!("element 1 is {weight:?}, where plain Rust gives 5.0")), "{found}");
    }
}
