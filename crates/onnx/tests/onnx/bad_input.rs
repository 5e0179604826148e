//! Files and inputs that are refused: each quickly, in little memory, and with a message that names the fault.

use cltensor::{DType, Device, Tensor};
use cltensor_onnx::{Error, Model};

use crate::proto::*;
use crate::support::*;

fn relu() -> Message {
    graph("x", [node("y = Relu x")], "y")
}

fn with_weight(weight: Message) -> Message {
    model(graph("x", [node("y = Add x w")], "y").initializer(weight))
}

#[test]
fn all_that_is_unsupported_is_listed_at_once_and_before_any_weight_is_read() {
    let branch = graph("", [node("inner = InBranch x")], "inner");
    let nodes = [
        node("a = Frobnicate x"),
        node("b = Frobnicate a"),
        node("c = org.example.Relu b"),
        node("d = Cast c").attribute(int_attribute("to", 17)),
        node("e = If d").attribute(graph_attribute("then_branch", branch)),
        node("y = local.F e"),
    ];
    let graph = graph_with(&[port("x", FLOAT), port("text", STRING)], nodes, &[port("y", FLOAT)]);
    let graph = graph.initializer(tensor("cut", FLOAT, &[5])).initializer(tensor("z", 14, &[]));
    let error = load(model(graph).functions([function("F", "p", [node("q = InFunction p")], "q")])).unwrap_err();
    let expected = [
        r#"the operator "Frobnicate" (node "a")"#,
        r#""org.example.Relu""#,
        r#""InBranch""#,
        r#""InFunction""#,
        r#"Cast with the element type float8e4m3fn (node "d")"#,
        r#"the element type string (input "text")"#,
        r#"the element type complex64 (constant "z")"#,
    ];
    assert_says(&error, &expected);
    assert!(matches!(error, Error::Unsupported { missing, .. } if missing.len() == expected.len()));
}

#[test]
fn a_file_cannot_name_an_internal_operator() {
    assert_refused(model(graph("x", [node("y = cltensor.Linear x")], "y")), &["the operator \"cltensor.Linear\""]);
}

#[test]
fn an_opset_that_is_too_old_too_new_or_absent_is_named() {
    // Before opset 7, `Add` broadcasts in another way.
    assert_refused(model_of_opset(graph("x", [node("y = Add x x")], "y"), 6), &["opset 6, where 7 to"]);
    assert_refused(model_of_opset(relu(), 1000), &["opset 1000"]);
    assert_refused(Message::default().bytes(7, relu()), &["imports no opset"]);
    assert_refused(Message::default().bytes(7, relu()).bytes(8, opset("com.microsoft", 1)), &["does not import"]);
}

#[test]
fn a_port_that_is_no_tensor_or_has_no_type_is_named() {
    let with_output = |output| model(graph_with(&[port("x", FLOAT)], [node("y = Relu x")], &[output]));
    let name = Message::default().bytes(1, "y");
    assert_refused(with_output(name.clone()), &["declares no type (output \"y\")"]);
    assert_refused(
        with_output(name.bytes(2, Message::default().bytes(4, ""))),
        &["other than a tensor (output \"y\")"],
    );
}

#[test]
fn a_missing_extra_or_misshapen_input_is_named_with_what_the_model_wants() {
    let inputs = [shaped_port("x", FLOAT, &["batch", "3"]), shaped_port("b", FLOAT, &["3"])];
    let model = load(model(graph_with(&inputs, [node("y = Add x b")], &[port("y", FLOAT)]))).unwrap();
    let zeros = |shape: &[usize], dtype| Tensor::zeros(shape, dtype, &Device::cpu()).unwrap();
    let x = ("x", zeros(&[2, 3], DType::F32));
    let b = ("b", zeros(&[3], DType::F32));
    let refused = |inputs: &[(&str, Tensor)], parts: &[&str]| {
        let error = model.run(inputs.to_vec()).unwrap_err();
        assert!(matches!(error, Error::Input(_)));
        assert_says(&error, parts);
    };
    let wanted = r#""x": f32 [batch, 3]"#;
    refused(&[], &["missing input", wanted, r#""b": f32 [3]"#]);
    refused(&[x.clone(), b.clone(), ("c", vector(&[]))], &["no input \"c\"", wanted]);
    refused(&[x.clone(), b.clone(), x.clone()], &["\"x\" is given twice"]);
    refused(&[("x", zeros(&[2, 4], DType::F32)), b.clone()], &["\"x\" is f32 [2, 4]", wanted]);
    refused(&[("x", zeros(&[3], DType::F32)), b.clone()], &["\"x\" is f32 [3]", wanted]);
    refused(&[("x", zeros(&[2, 3], DType::F64)), b.clone()], &["\"x\" is f64 [2, 3]", wanted]);
    assert_eq!(model.run([b, x]).unwrap()["y"].shape(), [2, 3]);
}

#[test]
fn a_node_that_fails_is_named_and_the_model_still_runs() {
    let model = load(with_weight(floats("w", &[3], &[1.0, 2.0, 3.0]))).unwrap();
    assert_says(&model.run([("x", vector(&[0.0; 2]))]).unwrap_err(), &["the Add node \"y\" failed", "[2]", "[3]"]);
    assert_eq!(apply(&model, &[1.0]), [2.0, 3.0, 4.0]);
}

#[test]
fn a_file_that_is_cut_off_anywhere_says_so() {
    let whole = with_weight(floats("w", &[100], &[0.5; 100])).0;
    load(&whole).unwrap();
    for len in 1..whole.len() {
        assert_refused(&whole[..len], &["cut off"]);
    }
}

#[test]
fn another_kind_of_file_is_named() {
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 90387606\n";
    let files: [(&[u8], &str); 12] = [
        (b"", "empty"),
        (pointer.as_bytes(), "git lfs pull"),
        (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "a web page"),
        (b"Entry not found", "failed download"),
        (b"{\"error\": \"no access\"}", "JSON"),
        (b"PK\x03\x04\x14\0\0\0", "zip archive"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"\x80\x02\x8a\x0a\x6c\xfc", "pickle"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x14\0\0\0ORTM\0\0", "ONNX Runtime's own format"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
    ];
    for (bytes, kind) in files {
        assert_refused(bytes, &[kind]);
    }
    assert_refused([0; 1000], &["damaged at byte 1"]);
}

#[test]
fn a_path_that_is_no_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let open = |path| Model::open(path, &Device::cpu()).unwrap_err();
    assert_says(&open(folder.path().join("none.onnx")), &["cannot load", "none.onnx"]);
    assert_says(&open(folder.path().into()), &["it is a folder"]);
}

#[test]
fn a_cycle_is_named_by_a_node_on_it() {
    let nodes = [node("y = Relu a"), node("a = Add x b"), node("b = Relu a")];
    assert_refused(model(graph("x", nodes, "y")), &["cycle: the node \"a\""]);
    assert_refused(model(graph("x", [node("y = Add x y")], "y")), &["cycle: the node \"y\""]);
    let reads_result = graph_attribute("then_branch", graph("", [node("z = Relu y")], "z"));
    assert_refused(model(graph("x", [node("y = If x").attribute(reads_result)], "y")), &["cycle"]);
}

#[test]
fn a_dangling_or_repeated_name_is_named() {
    assert_refused(model(graph("x", [node("y = Add x ghost")], "y")), &["the node \"y\"", "reads \"ghost\""]);
    assert_refused(model(graph("x", [], "ghost")), &["output", "\"ghost\""]);
    assert_refused(model(graph("x", [node("y = Relu x"), node("y = Abs x")], "y")), &["\"y\" is defined twice"]);
    assert_refused(model(graph("x x", [], "x")), &["\"x\" is defined twice"]);
    assert_refused(model(graph("x", [node("y = Relu x")], "")), &["no outputs"]);
    let branch = graph_attribute("then_branch", graph("", [node("inner = Relu x")], "inner"));
    let nodes = [node("a = If x").attribute(branch), node("y = Add a inner")];
    assert_refused(model(graph("x", nodes, "y")), &["reads \"inner\""]);
}

#[test]
fn text_from_the_file_is_escaped_and_cut_short() {
    let hostile = format!("\x1b[2J{}", "a".repeat(10_000));
    let inputs = [shaped_port(&hostile, FLOAT, &[&hostile])];
    let unfed = load(model(graph_with(&inputs, [], &inputs))).unwrap().run::<&str>([]).unwrap_err();
    let unknown = load(model(graph("x", [node(&format!("y = {hostile} x")).bytes(3, &hostile)], "y"))).unwrap_err();
    for error in [unfed, unknown] {
        assert_says(&error, &["\\u{1b}[2Jaaa"]);
        assert!(error.to_string().len() < 1000);
    }
}

#[test]
fn an_absurd_size_is_refused_before_it_is_allocated() {
    let weight = |dims: &[i64]| with_weight(floats("w", dims, &[1.0]));
    assert_refused(weight(&[1 << 40]), &["the tensor \"w\"", "needs 4398046511104 bytes, but the file has 4"]);
    assert_refused(weight(&[1 << 32, 1 << 32]), &["the tensor \"w\"", "4294967296"]);
    assert_refused(weight(&[i64::MAX]), &["the tensor \"w\"", "9223372036854775807"]);
    assert_refused(weight(&[-1]), &["negative size"]);
    assert_refused(weight(&[1; 1000]), &["1000 axes"]);
    assert_refused(with_weight(integers("w", &[1 << 40], &[1])), &["but the file has 8"]);
    assert_refused(with_weight(tensor("w", FLOAT, &[1 << 30])), &["but the file has 0"]);
    assert_refused(Message::default().int(1, 10).field(7, 2, &varint(1 << 50)), &["cut off", "11 bytes"]);
    assert_refused(Message::default().int(1, 10).field(7, 2, &varint(-1)), &["cut off"]);
}

#[test]
fn an_absurd_result_is_an_error_of_the_run_and_is_not_folded() {
    let nodes = [node("big = ConstantOfShape shape"), node("y = Add x big")];
    let bytes = model(graph("x", nodes, "y").initializer(integers("shape", &[2], &[1 << 25, 1 << 25])));
    let model = within(4 * MIB, || load(bytes)).unwrap();
    assert_says(&model.run([("x", vector(&[1.0]))]).unwrap_err(), &["out of memory"]);
}

/// `depth` branches, one inside the other.
fn nested(depth: usize) -> Message {
    let leaf = graph_with(&[], [node("y = Neg x")], &[shaped_port("y", FLOAT, &["n"])]);
    let wrap = |inner| [node("y = If true").attribute(graph_attribute("then_branch", inner))];
    let branch = (1..depth).fold(leaf, |inner, _| graph("", wrap(inner), "y"));
    model(graph("x", wrap(branch), "y").initializer(tensor("true", BOOL, &[]).bytes(9, [1])))
}

#[test]
fn graphs_nest_thirty_deep_and_no_more() {
    assert_eq!(apply(&load(nested(30)).unwrap(), &[2.0]), [-2.0]);
    assert_refused(nested(31), &["nested more than 30 deep"]);
    assert_refused(nested(2000), &["nested more than 30 deep"]);
}

#[test]
fn a_small_file_of_countless_parts_is_refused_before_it_is_decoded() {
    let many = |field: Message, count: usize| Message(field.0.repeat(count));
    let empty_nodes = many(Message::default().bytes(1, ""), 1 << 21);
    let empty_inputs = graph("x", [many(Message::default().bytes(1, ""), 1 << 22)], "y");
    let ints = Message::default().bytes(8, vec![0; 40 << 20]);
    let packed_ints = graph("x", [node("y = Relu x").attribute(ints)], "y");
    let axes = Message::default().bytes(2, many(Message::default().bytes(1, ""), 5 << 20));
    let empty_axes = Message::default().bytes(11, Message::default().bytes(2, Message::default().bytes(1, axes)));
    for graph in [empty_nodes, empty_inputs, packed_ints, empty_axes] {
        assert_refused_within(32 * MIB, model(graph), &["over 256 MiB, besides the weights"]);
    }
}

#[test]
fn a_long_graph_in_reverse_order_loads_in_linear_time() {
    let count = 30_000;
    let nodes = (0..count).rev().map(|index| node(&format!("v{} = Neg v{index}", index + 1)));
    let bytes = model(graph("v0", nodes, &format!("v{count}")));
    let model = within(128 * MIB, || load(bytes)).unwrap();
    let outputs = model.run([("v0", vector(&[3.0]))]).unwrap();
    assert_eq!(outputs[&format!("v{count}")].to_vec::<f32>().unwrap(), [3.0]);
}
