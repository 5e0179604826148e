"""Tests layers.py on a small crate, into which each test puts one fault or one thing that only looks like a fault."""

import tempfile
import unittest
from pathlib import Path

import layers

CRATE = {
    "lib.rs": "mod backend; mod dtype; mod error; mod graph; mod plan; mod tensor;"
    "pub use tensor::Tensor; pub use backend::{opencl::Runtime as Driver}; pub use {dtype::DType, error::Error};",
    "dtype.rs": "use crate::Error; pub enum DType {}",
    "error.rs": "pub struct Error;",
    "tensor/mod.rs": "use crate::graph::Node; pub struct Tensor;",
    "graph/mod.rs": "mod node; mod run; pub use node::Node;",
    "graph/node.rs": "use super::run; pub struct Node;",
    "graph/run.rs": "use super::Node; use crate::plan::Plan; fn go() { backend.run(&Plan::Map) }",
    "plan/mod.rs": "pub enum Plan {}",
    "backend/mod.rs": "pub(crate) mod opencl; pub trait Backend {}",
    "backend/opencl/mod.rs": "mod families; mod runtime; pub(crate) use runtime::Runtime; pub use families::*;",
    "backend/opencl/runtime/mod.rs": "use crate::backend::Backend; pub struct Runtime;",
    "backend/opencl/families/mod.rs": "use super::Runtime; pub fn launch() {}",
}
RUNTIME = "backend/opencl/runtime/mod.rs"


def faults_with(additions: dict[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for name in CRATE | additions:
            path = Path(folder, "src", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{CRATE.get(name, '')}\n{additions.get(name, '')}")
        return "\n".join(layers.faults(Path(folder, "src")))


class Layers(unittest.TestCase):
    def test_a_cycle_between_deep_folders_is_found_however_it_is_written(self) -> None:
        for text in [
            "use super::families;",
            "use super::{families::{self as all}, Runtime as Same};",
            "use super::families::*;",
            "use super::launch;",
            "pub(crate) use crate::backend::opencl::families::launch;",
            "fn go() { crate::backend::opencl::families::launch() }",
            "use crate::backend::opencl; fn go() { opencl::launch() }",
            "use super::*; fn go() { launch() }",
            "macro_rules! go { () => { $crate::backend::opencl::families::made_by_a_macro() } }",
            "mod inner { use super::super::families::launch; }",
            "#[cfg(not(test))] use super::families;",
            "#[cfg(any(test, unix))] use super::families;",
            "#[cfg(test)] fn check<A, B>() {} use super::families;",
            "fn go<'a>(x: &'a u8) { ('\"', \"//\", super::families::launch(), '\\'') }",
        ]:
            with self.subTest(text):
                found = faults_with({RUNTIME: text})
                self.assertIn("a cycle: backend::opencl::families > backend::opencl::runtime", found)
                self.assertIn(f"src/{RUNTIME}:2 uses backend::opencl::families", found)

    def test_comments_strings_and_tests_import_nothing(self) -> None:
        for text in [
            "",
            "/// [`crate::Tensor`]\n/* use crate::Tensor; */",
            'const TEXT: [&str; 2] = ["\\" crate::Tensor", r#"" crate::Tensor"#];',
            "#[cfg(test)] mod absent;",
            "#[cfg(all(unix, test))] #[allow(unused)] mod tests { use crate::Tensor; }",
            "#[cfg(test)] use crate::{DType, Tensor};",
            "#[cfg(test)] impl<A, B> Runtime { fn make() -> crate::Tensor {} }",
            "fn go() { #[cfg(test)] if true {} else { crate::Tensor } }",
            "pub(in crate::backend) fn go(families: u8) {}",
        ]:
            with self.subTest(text):
                self.assertEqual(faults_with({RUNTIME: text}), "")

    def test_names_are_followed_through_the_top_of_the_crate(self) -> None:
        self.assertIn("uses tensor::Tensor, which is in a higher", faults_with({RUNTIME: "use crate::{Tensor};"}))
        self.assertIn("runtime::Runtime, which is in a higher", faults_with({"plan/mod.rs": "use crate::Driver;"}))
        found = faults_with({"error.rs": "use crate::plan::Plan;", "plan/mod.rs": "use crate::DType;"})
        self.assertIn("a cycle: plan > dtype > error > plan", found)

    def test_a_cycle_through_a_folder_s_own_file_is_found(self) -> None:
        found = faults_with({"backend/mod.rs": "fn open() -> opencl::Runtime {}"})
        self.assertIn("a cycle: backend::opencl > backend > backend::opencl", found)

    def test_a_new_folder_needs_a_layer(self) -> None:
        self.assertIn("src/extra is in no layer", faults_with({"lib.rs": "mod extra;", "extra/mod.rs": ""}))

    def test_a_plan_that_is_run_from_above_is_found(self) -> None:
        for text in ["fn go() { self.backend()\n.run(x) }", "fn go() { Backend::run(a, b) }", "use crate::plan::Plan;"]:
            with self.subTest(text):
                self.assertIn("only primitives and the graph run plans", faults_with({"tensor/mod.rs": text}))
