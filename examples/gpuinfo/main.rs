//! Shows the OpenCL devices, which one cltensor picks, and what is wrong when there is no GPU.
//!
//! `cargo run --release --example gpuinfo -- --help`

mod facts;
mod report;

use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect();
    // A closed pipe, as in `gpuinfo | head`, is no reason to panic.
    let status = report::run(&arguments, |text| drop(writeln!(std::io::stdout(), "{text}")));
    status
        .unwrap_or_else(|mistake| {
            eprintln!("{mistake}");
            2
        })
        .into()
}
