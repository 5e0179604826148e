//! Shows the OpenCL devices, which one cltensor picks, and what is wrong when there is no GPU.
//!
//! `cargo run --release --example gpuinfo -- --help`

mod facts;
mod page;
mod report;
mod timing;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let [flag, part, findings, selector @ ..] = &arguments[..]
        && flag == page::PART_FLAG
    {
        let selector = selector.first().and_then(|word| word.to_str());
        return page::serve(&part.to_string_lossy(), findings.as_ref(), selector);
    }
    let status = if page::Request::is_among(&arguments) {
        page::Request::parse(&arguments).and_then(|request| page::write(&request))
    } else {
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
        // A closed pipe, as in `gpuinfo | head`, is no reason to panic.
        report::run(&arguments, |text| drop(writeln!(std::io::stdout(), "{text}")))
    };
    match status {
        Ok(status) => ExitCode::from(status),
        Err(mistake) => {
            eprintln!("{mistake}");
            ExitCode::from(2)
        }
    }
}
