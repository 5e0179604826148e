use std::process::Command;

use cltensor::{DType, Device, Element, Tensor, io};
use tempfile::TempDir;

use crate::proto::*;
use crate::{Outcome, cltensor, run};

/// A folder with `model.onnx`, in which commands run.
struct Folder(TempDir);

impl Folder {
    fn new(model: Message) -> Folder {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("model.onnx"), model).unwrap();
        Folder(folder)
    }

    fn save(&self, name: &str, values: &[impl Element], shape: &[usize]) {
        let tensor = Tensor::from_slice(values, shape, &Device::cpu()).unwrap();
        io::write_npy(self.0.path().join(name), &tensor).unwrap();
    }

    /// `words` come after `cltensor onnx`.
    fn command(&self, words: &str) -> Command {
        let mut command = cltensor(&["onnx"]);
        command.args(words.split(' ')).current_dir(&self.0);
        command
    }

    fn run(&self, words: &str) -> Outcome {
        run(&mut self.command(words))
    }
}

/// Two outputs, with names as TensorFlow and PyTorch give them.
fn two_inputs() -> Folder {
    let inputs = [shaped_port("x", FLOAT, &["batch", "2"]), shaped_port("ids", 6, &["batch", "1"])];
    let nodes = [node("/a/b:0 = Mul x w"), node("next = Add ids ids"), node("unread = Neg x")];
    let graph = graph_with(&inputs, nodes, &[port("/a/b:0", FLOAT), port("next", 6)]);
    Folder::new(model(graph.initializer(floats("w", &[2], &[2.0, -1.0]))).bytes(2, "by hand").bytes(3, "1.0"))
}

fn unary(first: &str, second: &str) -> Folder {
    let nodes = [node(&format!("a = {first} x")), node(&format!("y = {second} a"))];
    Folder::new(model(graph_with(&[shaped_port("x", FLOAT, &["n"])], nodes, &[port("y", FLOAT)])))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn info_describes_a_model_and_says_that_it_will_run() {
    let said = two_inputs().run("info model.onnx").into_stdout();
    assert_has(&said, &["producer: by hand 1.0\nopsets: ai.onnx 21\n", "inputs:\n  \"x\": f32 [batch, 2]\n"]);
    assert_has(&said, &["outputs:\n  \"/a/b:0\": f32", "1  Mul\n", "It will run on", "3 in the file, 2 once loaded"]);
}

#[test]
fn info_describes_a_model_that_will_not_run_and_prints_only_text() {
    let branch = graph_attribute("then_branch", graph("", [node("r = \x1b[2JClear x")], "r"));
    let nodes = [node("a = org.example.Odd x"), node("b = If a").attribute(branch), node("y = local.F b")];
    let inputs = [shaped_port("x", FLOAT, &["\x07"]), port("text\n", STRING)];
    let model = model(graph_with(&inputs, nodes, &[port("y", FLOAT)])).bytes(2, "\x1b]0;").bytes(8, opset("\r", 1));
    let folder = Folder::new(model.functions([function("F", "p", [node("q = org.example.Odd p")], "q")]));
    let outcome = folder.run("info model.onnx");
    outcome.assert_refused("cannot run model.onnx: it needs");
    assert_has(&outcome.stderr, &["org.example.Odd", "Clear", "string"]);
    assert_has(&outcome.stdout, &["2  org.example.Odd\n", "1  \\u{1b}[2JClear\n", "\"text\\n\": it needs"]);
    assert!(!outcome.stdout.contains("will run") && !outcome.stdout.contains("local.F"), "{outcome:?}");
    assert!(!(outcome.stdout + &outcome.stderr).contains(|c: char| c.is_control() && c != '\n'));
    folder.run("info none.onnx").assert_refused("cannot load none.onnx");
}

#[test]
fn run_reads_npy_and_npz_and_converts_numpys_default_types() {
    let folder = two_inputs();
    folder.save("x=1.npy", &[1.0f64, 2.0], &[1, 2]);
    folder.save("ids.npy", &[21i64], &[1, 1]);
    let [x, ids] = ["x=1.npy", "ids.npy"].map(|name| io::read_npy(folder.0.path().join(name), &Device::cpu()).unwrap());
    io::write_npz(folder.0.path().join("all.npz"), [("x", &x), ("ids", &ids)]).unwrap();
    for (inputs, output) in [("--input x=x=1.npy --input ids=ids.npy", "a.npz"), ("--input all.npz", "b.npz")] {
        let outcome = folder.run(&format!("run model.onnx {inputs} --output {output}"));
        assert_has(&outcome.stderr, &["\"x\" from f64 to f32", "\"ids\" from i64 to i32"]);
        assert_eq!(outcome.into_stdout(), "\"/a/b:0\": f32 [1, 2]\n\"next\": i32 [1, 1]\n");
        let outputs = io::read_npz(folder.0.path().join(output), &Device::cpu()).unwrap();
        assert_eq!(outputs["/a/b:0"].to_vec::<f32>().unwrap(), [2.0, -2.0]);
        assert_eq!(outputs["next"].to_vec::<i32>().unwrap(), [42]);
    }
}

#[test]
fn a_single_input_needs_no_name_and_its_output_is_printed_or_saved_as_npy() {
    let folder = unary("Neg", "Relu");
    folder.save("x.npy", &[-7.5f32], &[1]);
    assert_has(&folder.run("run model.onnx --input x.npy").into_stdout(), &["\"y\": f32 [1]\n", "7.5"]);
    folder.run("run model.onnx --input x.npy --output y.npy").into_stdout();
    let y = io::read_npy(folder.0.path().join("y.npy"), &Device::cpu()).unwrap();
    assert_eq!((y.dtype(), y.to_vec::<f32>().unwrap()), (DType::F32, vec![7.5]));
}

#[test]
fn run_names_a_wrong_input_or_output_and_writes_nothing() {
    let folder = two_inputs();
    folder.save("x.npy", &[1.0f32, 2.0], &[1, 2]);
    folder.save("huge.npy", &[1e300f64, 2.0], &[1, 2]);
    folder.save("ids.npy", &[1i32], &[1, 1]);
    folder.save("wide.npy", &[1i64 << 40], &[1, 1]);
    for (inputs, reason) in [
        ("x=x.npy", "missing input: \"ids\": i32 [batch, 1]"),
        ("z=x.npy", "no input \"z\""),
        ("x.npy", "NAME=FILE.npy"),
        ("x=none.npy", "none.npy"),
        ("x=x.npy --input x=x.npy", "given twice"),
        ("x=ids.npy", "\"x\" is i32 [1, 1], but the model wants \"x\": f32 [batch, 2]"),
        ("x=huge.npy", "has the value 1e300"),
        ("ids=wide.npy", "has the value 1099511627776"),
    ] {
        folder.run(&format!("run model.onnx --input {inputs} --output out.npz")).assert_refused(reason);
    }
    let all = "run model.onnx --input x=x.npy --input ids=ids.npy --output";
    folder.run(&format!("{all} out.npy")).assert_refused("has 2 outputs");
    folder.run(&format!("{all} model.onnx")).assert_refused("must end in .npz");
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 5);
}

#[test]
fn bench_times_a_model_at_the_sizes_that_it_is_given() {
    let folder = two_inputs();
    let said = folder.run("bench model.onnx --dim batch=8 --runs 3 --by-operator").into_stdout();
    assert_has(
        &said,
        &["\"x\": f32 [8, 2]", "\"ids\": i32 [8, 1]", "runs:        3", "waits:       0", "peak memory", "  Mul\n"],
    );
    assert_has(&folder.run("bench model.onnx --shape x=5x2 --runs 1").into_stdout(), &["\"ids\": i32 [5, 1]"]);
    folder.save("x.npy", &[0.0f32; 6], &[3, 2]);
    assert_has(&folder.run("bench model.onnx --input x=x.npy --runs 1").into_stdout(), &["\"ids\": i32 [3, 1]"]);

    folder.run("bench model.onnx --dim size=8").assert_refused("no input has an axis \"size\"");
    folder.run("bench model.onnx --dim batch").assert_refused("like batch_size=8");
    folder.run("bench model.onnx --shape x=1x-2").assert_refused("like images=1x3x640x640");
    folder.run("bench model.onnx --shape x=1x3").assert_refused("the model wants \"x\": f32 [batch, 2]");
    folder.run("bench model.onnx --check --device cpu").assert_refused("needs an OpenCL one");
}

#[test]
fn a_closed_pipe_is_no_error_and_loses_no_file() {
    let folder = unary("Neg", "Relu");
    folder.save("x.npy", &[1.0f32], &[1]);
    for words in ["info model.onnx", "bench model.onnx", "run model.onnx --input x.npy --output y.npz"] {
        let output = folder.command(words).stdout(std::io::pipe().unwrap().1).output().unwrap();
        assert!(output.status.success(), "{words}: {output:?}");
    }
    assert!(folder.0.path().join("y.npz").exists());
}

/// Devices that this machine lacks, staged by the library that the tests of drivers wrap around OpenCL.
#[cfg(target_os = "linux")]
mod on_the_shim {
    use std::io::Write;

    use super::*;

    /// `None` if there is no OpenCL device to wrap.
    fn on_shim(folder: &Folder, words: &str, setting: (&str, &str)) -> Option<Outcome> {
        if Device::open("opencl").is_err() {
            let _ = writeln!(std::io::stderr(), "skipped: there is no OpenCL device");
            return None;
        }
        let library = folder.0.path().join("libshim.so");
        if !library.exists() {
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-fPIC", "-o"]).arg(&library).args(["../../tests/drivers/shim.c", "-ldl", "-lpthread"]);
            assert!(cc.status().unwrap().success());
        }
        let mut command = folder.command(words);
        command.env("CLTENSOR_OPENCL_LIBRARY", library).env("CLTENSOR_DEVICE", "opencl").env(setting.0, setting.1);
        // Faulty programs must not reach the user's cache.
        Some(run(command.env("CLTENSOR_CACHE_DIR", folder.0.path().join("model.onnx"))))
    }

    #[test]
    fn double_precision_is_refused_by_name_on_a_device_without_it() {
        let cast = |text, to| node(text).attribute(int_attribute("to", to));
        let nodes = [cast("wide = Cast x", DOUBLE), node("sum = Add wide w"), cast("y = Cast sum", FLOAT)];
        let weight = tensor("w", DOUBLE, &[2000]).bytes(9, [0; 8 * 2000]);
        let folder = Folder::new(model(graph("x", nodes, "y").initializer(weight.clone())));
        let Some(outcome) = on_shim(&folder, "info model.onnx", ("SHIM_no_fp64", "1")) else { return };
        outcome.assert_refused("it needs f64, which");
        outcome.assert_refused("the Cast node \"wide\", the Add node \"sum\"");

        // A constant that the file itself narrows is folded on the host.
        let folder =
            Folder::new(model(graph("x", [cast("v = Cast w", FLOAT), node("y = Add x v")], "y").initializer(weight)));
        assert_has(&on_shim(&folder, "info model.onnx", ("SHIM_no_fp64", "1")).unwrap().into_stdout(), &["will run"]);

        // So is f64 that depends only on a shape, but not if it reaches the device.
        let run_with = |last| {
            let scale = [node("n = Size x"), cast("wide = Cast n", DOUBLE), node("root = Sqrt wide")];
            let nodes = scale.into_iter().chain([cast("narrow = Cast root", FLOAT), node(last)]);
            let folder = Folder::new(model(graph("x", nodes, "y")));
            on_shim(&folder, "bench model.onnx --shape x=3 --runs 1", ("SHIM_no_fp64", "1")).unwrap()
        };
        assert_has(&run_with("y = Mul x narrow").into_stdout(), &["launch"]);
        run_with("y = Pow x root").assert_refused("the Pow node \"y\"");
    }

    #[test]
    fn check_passes_a_sound_device_and_names_the_node_that_a_faulty_one_gets_wrong() {
        let folder = unary("Neg", "Atanh");
        let check = |edit| on_shim(&folder, "bench model.onnx --check --runs 1", ("SHIM_EDIT", edit));
        let Some(sound) = check("s/^$//") else { return };
        assert_has(&sound.into_stdout(), &["all 2 nodes agree with plain Rust", "\"y\": the largest error is"]);
        check("s/atanh(x)/atan(x)/").unwrap().assert_refused("the Atanh node \"y\" is the first that differs");
    }
}
