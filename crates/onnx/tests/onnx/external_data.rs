//! Weights in other files. Every path here, also one that must be refused, is inside the test's own temporary folder.

use std::fs;
use std::path::{Path, PathBuf};

use cltensor_onnx::{Model, Result};
use tempfile::TempDir;

use crate::proto::*;
use crate::support::*;

const WEIGHTS: [f32; 4] = [1.0, 2.0, 3.0, 4.0];

/// A folder `model` with the weights in `w.bin`, and beside that folder the same in `outside.bin`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        folder.write("model/w.bin", float_bytes(&WEIGHTS));
        folder.write("outside.bin", float_bytes(&WEIGHTS));
        folder
    }

    /// It makes the folders on the way.
    fn path(&self, relative: &str) -> PathBuf {
        let path = self.0.path().join(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(relative), bytes).unwrap();
        self.path(relative)
    }

    #[cfg(unix)]
    fn link(&self, relative: &str, target: &str) -> PathBuf {
        std::os::unix::fs::symlink(target, self.path(relative)).unwrap();
        self.path(relative)
    }

    /// The two weights that `entries` lead to.
    fn read(&self, entries: &[(&str, &str)]) -> Result<Vec<f32>> {
        read(&self.write("model/model.onnx", adding(entries)))
    }

    #[track_caller]
    fn assert_refused(&self, location: &str, reason: &str) {
        assert_says(&self.read(&[("location", location)]).unwrap_err(), &["the tensor \"w\"", reason]);
    }
}

fn adding(entries: &[(&str, &str)]) -> Message {
    model(graph("x", [node("y = Add x w")], "y").initializer(external("w", &[2], entries)))
}

fn read(path: &Path) -> Result<Vec<f32>> {
    Ok(apply(&within(4 * MIB, || Model::open(path, &crate::plain_rust()))?, &[0.0]))
}

#[test]
fn an_offset_and_a_length_are_optional() {
    let folder = Folder::new();
    let location = ("location", "w.bin");
    assert_eq!(folder.read(&[location]).unwrap(), [1.0, 2.0]);
    assert_eq!(folder.read(&[location, ("offset", "8"), ("length", "8"), ("checksum", "?")]).unwrap(), [3.0, 4.0]);
    assert_eq!(folder.read(&[("offset", "4"), location, ("length", "0")]).unwrap(), [2.0, 3.0]);
}

#[test]
fn data_may_be_in_a_sub_folder_as_any_system_names_it() {
    let folder = Folder::new();
    folder.write("model/données 1/w.bin", float_bytes(&[5.0, 6.0]));
    for location in ["données 1/w.bin", "./données 1/w.bin", "données 1\\w.bin"] {
        assert_eq!(folder.read(&[("location", location)]).unwrap(), [5.0, 6.0]);
    }
}

#[test]
fn a_constant_in_a_branch_may_be_external() {
    let folder = Folder::new();
    let constant =
        node("w = Constant").attribute(tensor_attribute("value", external("", &[4], &[("location", "w.bin")])));
    let branch = graph_attribute("then_branch", graph("", [constant], "w"));
    let graph = graph("x", [node("y = If true").attribute(branch)], "y");
    let bytes = model(graph.initializer(tensor("true", BOOL, &[]).bytes(9, [1])));
    assert_eq!(read(&folder.write("model/model.onnx", bytes)).unwrap(), WEIGHTS);
}

#[test]
fn a_location_outside_the_folder_is_refused() {
    let folder = Folder::new();
    let absolute = folder.path("outside.bin");
    for location in
        ["../outside.bin", "..\\outside.bin", "a/../../outside.bin", absolute.to_str().unwrap(), "C:\\w.bin"]
    {
        folder.assert_refused(location, "outside the model's folder");
    }
}

#[test]
fn data_that_is_missing_cut_off_or_misdescribed_is_named() {
    let folder = Folder::new();
    folder.assert_refused("model.onnx_data", "\"model.onnx_data\": it is missing");
    folder.assert_refused("", "it is a folder");
    folder.write("model/short.bin", [0; 7]);
    folder.assert_refused("short.bin", "cut off: it has 7 bytes, and needs at least 8");
    folder.write("model/pointer.bin", "version https://git-lfs.github.com/spec/v1\n");
    folder.assert_refused("pointer.bin", "git lfs pull");

    let refused = |entry, reason| assert_says(&folder.read(&[("location", "w.bin"), entry]).unwrap_err(), &[reason]);
    refused(("offset", "12"), "cut off");
    refused(("offset", "18446744073709551615"), "cut off");
    refused(("offset", "-4"), "its external offset is \"-4\"");
    refused(("length", "16"), "needs 8 bytes");
    assert_says(&folder.read(&[]).unwrap_err(), &["no location"]);
    assert_refused(adding(&[("location", "w.bin")]), &["open it by its path"]);
}

#[test]
fn one_file_under_many_names_cannot_fill_the_memory() {
    let folder = Folder::new();
    folder.write("model/w.bin", vec![0; 4 << 20]);
    let weight = |index: usize| {
        external(&format!("w{index}"), &[1 << 20], &[("location", &format!("{}w.bin", "./".repeat(index)))])
    };
    let bytes = model((0..500).map(weight).fold(graph("x", [], "x"), Message::initializer));
    let path = folder.write("model/model.onnx", bytes);
    let error = within(400 * MIB, || Model::open(path, &crate::plain_rust())).unwrap_err();
    assert_says(&error, &["over 16 times as large as the files"]);
}

#[cfg(unix)]
#[test]
fn a_link_is_followed_unless_it_leads_out() {
    let folder = Folder::new();
    folder.link("model/inside.bin", "w.bin");
    assert_eq!(folder.read(&[("location", "inside.bin")]).unwrap(), [1.0, 2.0]);
    assert_eq!(read(&folder.link("alias", "model").join("model.onnx")).unwrap(), [1.0, 2.0]);
    folder.link("model/out.bin", "../outside.bin");
    folder.link("model/up", "..");
    folder.assert_refused("out.bin", "a link that leads outside");
    folder.assert_refused("up/outside.bin", "a link that leads outside");
}

#[cfg(unix)]
#[test]
fn links_into_the_blobs_of_the_hubs_cache_are_followed_and_no_others() {
    let folder = Folder::new();
    let bytes = adding(&[("location", "model.onnx_data")]);
    folder.write("hub/blobs/aaaa", &bytes);
    folder.write("hub/blobs/bbbb", float_bytes(&[7.0, 8.0]));
    let snapshot = |name: &str, data: &str| {
        folder.link(&format!("hub/snapshots/{name}/onnx/model.onnx_data"), data);
        read(&folder.link(&format!("hub/snapshots/{name}/onnx/model.onnx"), "../../../blobs/aaaa"))
    };
    assert_eq!(snapshot("good", "../../../blobs/bbbb").unwrap(), [7.0, 8.0]);
    assert_says(&snapshot("bad", "../../../../outside.bin").unwrap_err(), &["a link that leads outside"]);

    // A model gains nothing by being unpacked in a folder of that name.
    folder.link("hub/blobs/unpacked/model.onnx_data", "../bbbb");
    assert_says(&read(&folder.write("hub/blobs/unpacked/model.onnx", &bytes)).unwrap_err(), &["leads outside"]);
}

#[cfg(unix)]
#[test]
fn a_name_may_have_a_colon_and_a_named_pipe_does_not_block() {
    let folder = Folder::new();
    folder.write("model/onnx::MatMul_1", float_bytes(&WEIGHTS));
    assert_eq!(folder.read(&[("location", "onnx::MatMul_1")]).unwrap(), [1.0, 2.0]);
    assert!(std::process::Command::new("mkfifo").arg(folder.path("model/pipe")).status().unwrap().success());
    folder.assert_refused("pipe", "not a regular file");
}
