//! Writes down the speech in a WAV file, with Whisper.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use cltensor::Device;
use lexopt::prelude::*;
use models::command;
use models::speech::spectrogram::RATE;
use models::speech::{DEFAULT_MODEL, Segment, Transcriber, wav};

const USAGE: &str = "transcribe FILE.wav

Prints the speech in a WAV file of any length, rate and channels, on the best device or the one that CLTENSOR_DEVICE selects.

  --model MODEL     a Hugging Face id or a folder: a Whisper, such as openai/whisper-base (default: openai/whisper-tiny)
  --language CODE   the language that is spoken (default: en)
  --timestamps      starts each line with its start and end, in seconds
  --tokens          prints the tokens' numbers in place of their text";

struct Options {
    file: PathBuf,
    model: String,
    language: String,
    timestamps: bool,
    tokens: bool,
}

/// `None` asks for help.
fn parse_options() -> Result<Option<Options>, lexopt::Error> {
    let (mut file, mut model, mut language) = (None, DEFAULT_MODEL.into(), "en".into());
    let (mut timestamps, mut tokens, mut parser) = (false, false, lexopt::Parser::from_env());
    while let Some(argument) = parser.next()? {
        match argument {
            Value(path) if file.is_none() => file = Some(path.into()),
            Long("model") => model = parser.value()?.string()?,
            Long("language") => language = parser.value()?.string()?,
            Long("timestamps") => timestamps = true,
            Long("tokens") => tokens = true,
            Short('h') | Long("help") => return Ok(None),
            _ => return Err(argument.unexpected()),
        }
    }
    Ok(Some(Options { file: file.ok_or("name a WAV file")?, model, language, timestamps, tokens }))
}

fn line(segment: Segment, options: &Options) -> String {
    let [start, end] = segment.seconds;
    let times = if options.timestamps { format!("[{start:.2} - {end:.2}] ") } else { String::new() };
    let numbers = || Vec::from_iter(segment.tokens.iter().map(u32::to_string)).join(" ");
    times + &if options.tokens { numbers() } else { segment.text.clone() }
}

fn transcribe(options: Options) -> Result<()> {
    // A wrong name should not wait for a download.
    let (sound, device) = (wav::read(&options.file)?, Device::best()?);
    eprintln!("{} on {device}", options.model);
    let transcriber = Transcriber::load(&options.model, &options.language, &device)?;
    let (seconds, started, mut lines) = (sound.seconds(), Instant::now(), 0);
    let samples = sound.resampled(RATE)?;
    command::warm_up(&device, || {
        transcriber.transcribe(&samples, options.timestamps, |segment| {
            if segment.text.is_empty() && !options.tokens {
                return Ok(());
            }
            lines += 1;
            Ok(writeln!(io::stdout(), "{}", line(segment, &options))?)
        })
    })?;
    let finding = if lines == 0 { "no speech in " } else { "" };
    eprintln!("{finding}{seconds:.1} s of sound, in {:.2} s", started.elapsed().as_secs_f64());
    Ok(())
}

fn main() -> ExitCode {
    command::main("transcribe", USAGE, parse_options(), transcribe)
}
