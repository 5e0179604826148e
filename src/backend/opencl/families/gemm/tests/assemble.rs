//! Assembles the kernels for NVIDIA cards with no card, which shows errors in the PTX and registers that spill.

use std::path::Path;
use std::process::Command;

use rayon::prelude::*;

use super::super::config::*;
use super::super::source;
use super::super::variant::Variant;
use super::cards::{layer, nvidia, variant};
use crate::plan::gemm::Product;
use crate::{DType, Quantization};

/// With the major compute capability, and whether it has an expression.
type Job = (Variant, u32, bool);

/// Every tensor-core program, and each configuration with an expression.
fn jobs() -> Vec<Job> {
    let mut jobs = Vec::new();
    for transposed in [[false, false], [false, true], [true, false], [true, true]] {
        for config in GPU_CONFIGS.into_iter().filter(|config| config.uses_matrix_units()) {
            // The halves differ by one word, so one is assembled for Ampere where that has the instruction.
            let first = if matches!(config, Config::Wgmma { .. }) { 9 } else { 8 };
            let targets = [(DType::F16, 9), (DType::BF16, first), (DType::F64, 8), (DType::F64, 9)];
            let suited = targets.into_iter().filter(|&(dtype, major)| config.suits(&nvidia((major, 0)), dtype));
            jobs.extend(suited.map(|(dtype, major)| (variant(config, [dtype; 2], [512; 3], transposed), major, false)));
            jobs.extend(
                jobs.last().filter(|_| transposed == [false, true]).map(|&(variant, major, _)| (variant, major, true)),
            );
        }
    }
    for (config, sums_positions) in
        [WGMMA_LARGE, MMA_LARGE].into_iter().flat_map(|config| [(config, false), (config, true)])
    {
        jobs.push((super::cards::window_variant(config, DType::F16, 2, 64, sums_positions), 9, !sums_positions));
    }
    for config in [WGMMA_LARGE, MMA_LARGE] {
        let product = Product::of_blocks([512; 3], Quantization::Q5_K);
        jobs.push((Variant::new(config, [DType::F16, DType::U32], &product), 9, true));
    }
    jobs
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    if output.status.success() { Ok(log) } else { Err(log) }
}

fn assemble((variant, major, is_fused): Job, folder: &Path) -> Result<String, String> {
    let source = source::gemm(variant, is_fused.then(|| layer(variant.dtype)).as_ref(), &nvidia((major, 0)));
    let [cl, ptx, cubin] = ["cl", "ptx", "cubin"].map(|end| folder.join(format!("kernel.{end}")));
    // libclc has no such function for this target.
    std::fs::write(&cl, format!("#define get_global_offset(axis) 0\n{}", source.text)).unwrap();
    run(Command::new("clang-15")
        .args("-x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -march=sm_80 -O3 -S -w".split(' '))
        .args(["-Xclang", "-mlink-builtin-bitcode", "-Xclang", "/usr/lib/clc/nvptx64--nvidiacl.bc", "-o"])
        .args([&ptx, &cl]))?;

    // Make it what the driver would hand over. Unlike the driver, ptxas refuses an array of more than 48 KiB.
    let edit = |line: &str| match line.split_once("ring[") {
        Some((declaration, _)) if line.contains(".shared .align") => format!("{declaration}ring[49152];\n"),
        _ if line.starts_with(".version") => ".version 8.0\n".into(),
        _ => line.replace(".target sm_80", &format!(".target sm_{major}0")) + "\n",
    };
    let text: String = std::fs::read_to_string(&ptx).unwrap().lines().map(edit).collect();
    let (binary, target) = match source.retarget {
        Some(retarget) => (retarget(text.as_bytes()).ok_or("cannot retarget")?, "-arch=sm_90a".into()),
        None => (text.clone().into_bytes(), format!("-arch=sm_{major}0")),
    };
    std::fs::write(&ptx, binary).unwrap();
    let log = run(Command::new("ptxas").args(["-v", &target, "-o"]).args([&cubin, &ptx]))?;

    if !log.contains(" 0 bytes stack frame, 0 bytes spill stores") || log.contains("warning") || log.contains("Loss") {
        return Err(log);
    }
    Ok(log.lines().find_map(|line| line.split_once("Used ")?.1.split(',').next()).unwrap_or_default().into())
}

#[test]
#[ignore = "needs clang-15, libclc and ptxas; .ci/assemble-ptx installs them and runs this"]
fn the_kernels_for_nvidia_assemble_without_spills() {
    let failures = jobs().into_par_iter().filter(|&job @ (Variant { config, dtype, along_k, .. }, major, is_fused)| {
        let outcome = assemble(job, tempfile::tempdir().unwrap().path());
        println!("sm_{major}0 {dtype} {config}, along k {along_k:?}, fused {is_fused}: {outcome:?}");
        outcome.is_err()
    });
    assert_eq!(failures.count(), 0);
}
