//! What `gpuinfo` says about each way in which OpenCL goes missing.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::drivers::harness::*;
use crate::drivers::report;

fn gpuinfo(arguments: &[&str]) -> (u8, String) {
    let arguments = arguments.iter().map(|&word| word.into()).collect::<Vec<_>>();
    let mut output = String::new();
    (report::run(&arguments, |text| output += text).unwrap(), output)
}

/// The report must mention `parts`, and end with a fix.
fn assert_explains(status: u8, parts: &[&str]) {
    let (found, text) = gpuinfo(&[]);
    assert_mentions(&text, parts);
    assert!(found == status && text.lines().last().unwrap().starts_with("Likely fix: "), "{found}: {text}");
    let json: Value = serde_json::from_str(&gpuinfo(&["--json"]).1).unwrap();
    assert_mentions(&text, &[json["findings"][0]["fix"].as_str().unwrap()]);
}

#[test]
fn a_working_gpu_is_listed_with_its_limits_and_no_advice() {
    if is_too_slow() {
        return;
    }
    let child = || Child::on_shim(crate::drivers::limits::MEAGRE);
    in_child(child, || {
        let (status, text) = gpuinfo(&[]);
        assert_mentions(&text, &["libshim.so", "opencl:0: ", "16 KiB", "Device::best() picks opencl:1 (Shim GPU)"]);
        assert!(status == 0 && !text.contains("Problem"), "{text}");
        let json: Value = serde_json::from_str(&gpuinfo(&["--json"]).1).unwrap();
        assert_eq!(json["platforms"][1]["devices"][0]["local_memory"], 16384);
        assert_mentions(&text, &[json["platforms"][1]["devices"][0]["matmul"]["f32"].as_str().unwrap()]);
        assert_eq!(json["best"]["selector"], "opencl:1");
        assert_eq!((gpuinfo(&["--device", "gpu"]).0, gpuinfo(&["--device=opencl:7", "--test"]).0), (0, 1));
    });
}

#[test]
fn a_wrong_argument_gives_the_usage() {
    for arguments in [["--jsno"], ["--device"], ["--only"]] {
        assert_mentions(report::run(&arguments.map(String::from), |_| ()).unwrap_err(), &[arguments[0], "Usage"]);
    }
}

#[test]
fn a_word_picks_groups_of_the_self_test() {
    let (status, text) = gpuinfo(&["--test", "--only", "Fourier", "--only=sorts", "--device=cpu"]);
    assert_mentions(&text, &["Fourier transforms", "scans and sorts"]);
    assert!(status == 0 && !text.contains("solvers"), "{text}");
}

#[test]
fn no_loader() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["libOpenCL.so.1", "libOpenCL.so"] {
        fs::write(folder.path().join(name), "").unwrap();
    }
    // These toolkits bring a loader at a fixed path, which nothing can hide.
    if ["/opt/rocm", "/usr/local/cuda"].iter().any(|toolkit| fs::exists(toolkit).unwrap()) {
        return skip("a toolkit's loader is installed");
    }
    let parts = ["OpenCL library: none", "libOpenCL.so.1: ", "file too short", "libmali.so: ", "ocl-icd-libopencl1"];
    in_child(|| Child::plain().env("LD_LIBRARY_PATH", folder.path()), || assert_explains(0, &parts));
}

#[test]
fn a_vendors_setting_that_points_nowhere() {
    let parts = ["Registered drivers: none", "/no/such/folder, which holds no .icd file", "unset OCL_ICD_VENDORS"];
    in_child(|| Child::plain().env("OCL_ICD_VENDORS", "/no/such/folder"), || assert_explains(0, &parts));
}

#[test]
fn a_vendors_setting_that_names_the_usual_folder_is_left_alone() {
    if role().is_some() {
        let text = gpuinfo(&[]).1;
        assert!(text.contains("Likely fix") && !text.contains("OCL_ICD_VENDORS"), "{text}");
    } else if has_pocl() {
        for spelling in ["/etc/OpenCL/vendors/", "/etc/OpenCL/../OpenCL/vendors"] {
            Child::on_shim(&[]).env("OCL_ICD_VENDORS", spelling).run();
        }
    }
}

#[test]
fn a_dangling_icd_file() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("gone.icd"), "libgone.so.1\n").unwrap();
    fs::write(folder.path().join("binary.icd"), [0xff, 0]).unwrap();
    let parts = ["gone.icd -> libgone.so.1: cannot open", "binary.icd: cannot read it", "reinstall that driver"];
    in_child(|| Child::plain().env("OCL_ICD_VENDORS", folder.path()), || assert_explains(0, &parts));
}

#[test]
fn a_vendor_library_with_no_icd_file() {
    let folder = tempfile::tempdir().unwrap();
    let child = || {
        symlink(shim_path(), folder.path().join("libnvidia-opencl.so.1")).unwrap();
        Child::on_shim(&[]).env("LD_LIBRARY_PATH", folder.path())
    };
    if !fs::exists("/etc/OpenCL/vendors/nvidia.icd").unwrap() {
        in_child(child, || assert_explains(0, &["echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd"]));
    }
}

#[test]
fn platforms_with_no_device() {
    let child = || Child::on_shim(&[("broken_platform", 1), ("empty_platform", 1)]).env("POCL_DEVICES", "none");
    let parts = ["is broken: clGetDeviceIDs", "Empty Platform has no device", "unset POCL_DEVICES", "picks cpu"];
    in_child(child, || assert_explains(0, &parts));
}

#[test]
fn a_gpu_that_does_not_open() {
    on_shim(&[("gpu", 1), ("gpu_refuses", 1)], || assert_explains(0, &["(Shim GPU) does not open: clCreateContext"]));
}

#[test]
fn each_of_our_settings_set_wrongly() {
    let cases = [
        ("CLTENSOR_OPENCL_LIBRARY", "libm.so.6", 0, "no function clGetPlatformIDs"),
        ("CLTENSOR_DEVICE", "opencl:9", 1, "set CLTENSOR_DEVICE to a listed selector"),
        ("CLTENSOR_KERNELS", "fast", 1, "neither gpu nor cpu"),
        ("CLTENSOR_CACHE_DIR", "/dev/null/cache", 0, "cannot be written"),
    ];
    if let Some((name, value, status, part)) = cases.into_iter().find(|case| role().as_deref() == Some(case.0)) {
        assert_explains(status, &[name, value, part]);
    } else if has_pocl() {
        for (name, value, ..) in cases {
            Child::on_shim(&[]).role(name).env(name, value).run();
        }
    }
}
