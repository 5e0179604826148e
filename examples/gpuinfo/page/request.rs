//! The command line of `--report`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::report::USAGE;

pub struct Request {
    pub file: PathBuf,
    pub selector: Option<String>,
    /// Words that pick parts. None picks them all.
    pub only: Vec<String>,
    /// For each part.
    pub time_limit: Duration,
}

impl Request {
    /// Whether the command line is for this parser.
    pub fn is_among(arguments: &[OsString]) -> bool {
        let has = |name| arguments.iter().any(|word| word.to_string_lossy().split('=').next() == Some(name));
        has("--report") && !has("--help") && !has("-h")
    }

    pub fn parse(arguments: &[OsString]) -> Result<Request, String> {
        let time_limit = Duration::from_secs(300);
        let mut request = Request { file: PathBuf::new(), selector: None, only: Vec::new(), time_limit };
        let mistake = |what: String| format!("gpuinfo: {what}\n\n{USAGE}");
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let word = argument.to_str().ok_or_else(|| mistake(format!("{} is not UTF-8", argument.display())))?;
            let (name, attached) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
            let mut value = |what: &str| {
                let next = || arguments.next().filter(|next| !next.as_encoded_bytes().starts_with(b"--")).cloned();
                let value = attached.map(OsString::from).or_else(next).filter(|value| !value.is_empty());
                value.ok_or_else(|| mistake(format!("{name} needs {what}")))
            };
            match name {
                "--report" => request.file = value("a file")?.into(),
                "--device" => request.selector = Some(value("a selector")?.to_string_lossy().into()),
                "--only" => request.only.push(value("a word")?.to_string_lossy().into()),
                "--time-limit" => match value("seconds")?.to_string_lossy().parse() {
                    Ok(seconds @ 1..) => request.time_limit = Duration::from_secs(seconds),
                    _ => return Err(mistake("--time-limit needs a whole number of seconds, from 1".into())),
                },
                // The report has the self-test in any case.
                "--test" => {}
                _ => return Err(mistake(format!("{word} does not go with --report"))),
            }
        }
        Ok(request)
    }
}
