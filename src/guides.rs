//! The manual. Start with the [`tutorial`], or with [`porting`] if you know PyTorch or NumPy.
//!
//! # More pages
//!
//! The `docs` folder of the repository, and of the packaged crate, has these pages too:
//!
//! | File | Topic |
//! |---|---|
//! | `examples.md` | The example programs |
//! | `models.md` | Language, speech and vision models, and the `cltensor` command |
//! | `performance.md` | Measured speeds, and how to measure your own |
//! | `proving-a-gpu.md` | Testing a GPU, and writing a report on it |
//! | `toolchains.md` | Checking GPU code without the hardware |
//! | `ledger.md` | What seven GPUs would launch, move and execute, as counts with budgets |
//! | `architecture.md` | How the library works, and where each operation lives |
//! | `fusion.md`, `autograd.md`, `kernels.md` | The rules of fusion, the backward pass, and each kernel's algorithm |
//! | `gemm.md`, `attention.md` | The kernels of matrix products and attention, and tuning |
//! | `contributing.md` | How to add an operation, a primitive or a kernel |

// Each page links to the others by reference, and ends with targets such as `training.md`, which suit a git host.
// `rustdoc-links.txt` gives the same references their targets in rustdoc. It comes first, because in Markdown the
// first definition of a reference wins. `.ci/links` checks that it has them all.
macro_rules! guide {
    ($(#[$attribute:meta])* $name:ident, $file:literal, $summary:literal) => {
        $(#[$attribute])*
        #[doc = concat!($summary, "\n\n", include_str!("../docs/rustdoc-links.txt"))]
        #[doc = include_str!(concat!("../docs/", $file))]
        pub mod $name {}
    };
}

guide!(accuracy, "accuracy.md", "The error bound of each elementwise function, and its special values.");
guide!(devices, "devices.md", "Choosing a device, environment variables, tested drivers and limits.");
guide!(first_seconds, "first-seconds.md", "When work waits for the compiler, and how to build ahead of time.");
guide!(glossary, "glossary.md", "The terms that are cltensor's own, and OpenCL's in CUDA's words.");
guide!(guide, "guide.md", "The rules for views, lazy evaluation, dtypes and errors.");
guide!(networks, "networks.md", "Convolutions, pooling, normalisation and attention.");
guide!(numerics, "numerics.md", "Complex numbers, FFT, linear algebra and statistics.");
guide!(several_devices, "several-devices.md", "Splitting a job among devices, and using remote ones.");
guide!(training, "training.md", "Gradients, parameters, optimisers, mixed precision and checkpoints.");
guide!(troubleshooting, "troubleshooting.md", "From a symptom to its fix.");

// The examples of these pages need a feature. Without it the page is still shown, but not tested.
guide!(
    #[cfg(any(feature = "safetensors", not(doctest)))]
    tutorial,
    "tutorial.md",
    "From a first tensor to a trained and saved model."
);
guide!(
    #[cfg(any(feature = "npy", not(doctest)))]
    porting,
    "porting.md",
    "PyTorch's, NumPy's and cltorch's names beside cltensor's."
);
guide!(
    #[cfg(any(feature = "gguf", not(doctest)))]
    quantised,
    "quantised.md",
    "Quantised weights, and GGUF files."
);
guide!(
    #[cfg(any(all(feature = "npz", feature = "safetensors"), not(doctest)))]
    files,
    "files.md",
    "Reading and writing `.npy`, `.npz` and safetensors."
);

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
