//! A model's local functions.

use crate::proto::*;
use crate::support::*;

/// `y = x * factor`, where the factor is the attribute `by`.
fn scale() -> Message {
    let factor = node("factor = Constant").attribute(reference("value_float", "by"));
    function("Scale", "x", [factor, node("y = Mul x factor")], "y")
}

#[test]
fn an_attribute_passes_through_nested_calls_or_else_has_its_default() {
    let scale = scale().bytes(11, float_attribute("by", 10.0));
    let outer = function("Outer", "x", [node("y = local.Scale x").attribute(reference("by", "gain"))], "y");
    let nodes = [
        node("a = local.Outer x").attribute(float_attribute("gain", 3.0)),
        node("b = local.Outer a"),
        node("y = local.Scale b").attribute(float_attribute("by", -1.0)),
    ];
    let model = load(model(graph("x", nodes, "y")).functions([outer, scale])).unwrap();
    assert_eq!(apply(&model, &[1.0, 2.0]), [-30.0, -60.0]);
}

#[test]
fn an_attribute_that_nothing_gives_has_the_default_of_its_operator() {
    let leaky = function("Leaky", "x", [node("y = LeakyRelu x").attribute(reference("alpha", "slope"))], "y");
    let model = load(model(graph("x", [node("y = local.Leaky x")], "y")).functions([leaky])).unwrap();
    assert_eq!(apply(&model, &[-1.0]), [-0.01]);
}

#[test]
fn inputs_and_outputs_may_be_omitted() {
    let clip = function("Clip", "x low high", [node("c = Clip x low high"), node("n = Neg c")], "c n x");
    let nodes = [node("_ a = local.Clip x _ one"), node("b _ same = local.Clip x one"), node("y = Sum a b same")];
    let model = load(model(graph("x", nodes, "y").initializer(floats("one", &[], &[1.0]))).functions([clip])).unwrap();
    assert_eq!(apply(&model, &[-5.0, 5.0]), [5.0 + 1.0 - 5.0, -1.0 + 5.0 + 5.0]);
}

#[test]
fn an_overload_and_an_opset_are_the_functions_own() {
    let plain = function("F", "x", [node("y = Neg x")], "y");
    // Before opset 11, the limits of `Clip` are attributes.
    let old_clip = node("y = Clip x").attribute(float_attribute("max", 1.0));
    let overload = function("F", "x", [old_clip], "y").bytes(13, "old").bytes(9, opset("", 10));
    let nodes = [node("a = local.F x").bytes(8, "old"), node("y = local.F a")];
    assert_eq!(apply(&load(model(graph("x", nodes, "y")).functions([plain, overload])).unwrap(), &[7.0]), [-1.0]);
}

#[test]
fn a_graph_that_is_passed_to_a_function_reads_the_callers_names() {
    let own = graph("", [node("r = Constant").attribute(reference("value_floats", "unused"))], "r");
    let choose = node("y = If flag").attribute(reference("then_branch", "branch"));
    let choose = choose.attribute(graph_attribute("else_branch", own));
    let unused = Message::default().bytes(1, "unused").int(20, 6).float(7, 9.0);
    // The function has an `x` of its own.
    let choose = function("Choose", "flag x", [choose], "y").bytes(11, unused);
    let branch = graph_attribute("branch", graph("", [node("r = Add x x")], "r"));
    let call = |flag: u8| {
        let graph = graph("x", [node("n = Neg x"), node("y = local.Choose flag n").attribute(branch.clone())], "y");
        let graph = graph.initializer(tensor("flag", BOOL, &[]).bytes(9, [flag]));
        apply(&load(model(graph).functions([choose.clone()])).unwrap(), &[4.0])
    };
    assert_eq!([call(1), call(0)], [[8.0], [9.0]]);
}

fn calling(functions: impl IntoIterator<Item = Message>) -> Message {
    model(graph("x", [node("y = local.F0 x")], "y")).functions(functions)
}

#[test]
fn a_call_that_does_not_fit_is_refused() {
    assert_refused(calling([function("F0", "", [], "")]), &["more inputs or outputs than the function \"F0\""]);
    assert_refused(calling([function("F0", "p", [], "q")]), &["function \"F0\"", "\"q\""]);
    assert_refused(calling([function("F0", "p", [node("q = Add p x")], "q")]), &["reads \"x\""]);
    assert_refused(
        model(graph("x", [node("y = local.Scale x")], "y")).functions([scale()]),
        &["\"factor\"", "no value"],
    );
}

/// `F{level}`, which calls `F{callee}` twice.
fn doubling(level: usize, callee: usize) -> Message {
    let nodes = [node(&format!("t = local.F{callee} x")), node(&format!("y = local.F{callee} t"))];
    function(&format!("F{level}"), "x", nodes, "y")
}

#[test]
fn recursion_is_refused() {
    assert_refused(calling([doubling(0, 0)]), &["recurse"]);
    assert_refused(calling([doubling(0, 1), doubling(1, 0)]), &["recurse"]);
}

#[test]
fn functions_that_expand_without_bound_are_refused() {
    let bomb = |leaf: Message| calling((0..28).map(|level| doubling(level, level + 1)).chain([leaf]));
    let leaf = |node: Message| function("F28", "x", [node], "y");
    let relu = node("y = Relu x");
    let strings = Message::default().bytes(1, "a").int(20, 8).repeated(9, [""; 10_000]);
    let outputs = graph_attribute("a", graph("", [], &"x ".repeat(1000)));
    for node in [relu.clone(), relu.clone().bytes(3, "n".repeat(1 << 16)), relu.clone().attribute(strings)] {
        assert_refused_within(256 * MIB, bomb(leaf(node)), &["expand to more than 128 MiB"]);
    }
    assert_refused_within(256 * MIB, bomb(leaf(relu.attribute(outputs))), &["expand to more than 128 MiB"]);
}

#[test]
fn a_large_attribute_that_is_referred_to_many_times_is_refused() {
    let uses = (0..1000).map(|index| node(&format!("c{index} = Constant")).attribute(reference("value_ints", "big")));
    let call =
        node("y = local.F x").attribute(Message::default().bytes(1, "big").int(20, 7).bytes(8, vec![1; 1 << 18]));
    let bytes = model(graph("x", [call], "y")).functions([function("F", "x", uses, "x")]);
    assert_refused_within(256 * MIB, bytes, &["expand to more than 128 MiB"]);
}

#[test]
fn a_long_name_is_not_copied_for_each_output() {
    let call = node(&format!("y {}= local.F x", "_ ".repeat(2000))).bytes(3, "n".repeat(1 << 20));
    let bytes = model(graph("x", [call], "y")).functions([function("F", "x", [], &"x ".repeat(2001))]);
    assert_eq!(apply(&within(16 * MIB, || load(bytes)).unwrap(), &[1.0]), [1.0]);
}
