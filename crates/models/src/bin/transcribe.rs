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
use models::speech::{DEFAULT_MODEL, Event, Segment, Transcriber, wav};

const USAGE: &str = "transcribe FILE.wav

Prints the speech in a WAV file of any length, rate and channels, on the best device or the one that CLTENSOR_DEVICE selects.

  --model MODEL     a Hugging Face id or a folder: a Whisper, such as openai/whisper-base (default: openai/whisper-tiny)
  --language CODE   the language that is spoken, such as en or de (default: the model's own setting, or else detected)
  --timestamps      starts each line with its start and end, in seconds
  --tokens          prints the tokens' numbers in place of their text";

struct Options {
    file: PathBuf,
    model: String,
    language: Option<String>,
    timestamps: bool,
    tokens: bool,
}

/// `None` asks for help.
fn parse_options() -> Result<Option<Options>, lexopt::Error> {
    let mut file = None;
    let mut model = DEFAULT_MODEL.into();
    let mut language = None;
    let mut timestamps = false;
    let mut tokens = false;
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Value(path) if file.is_none() => file = Some(path.into()),
            Long("model") => model = parser.value()?.string()?,
            Long("language") => language = Some(parser.value()?.string()?),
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
    let sound = wav::read(&options.file)?;
    let device = Device::best()?;
    eprintln!("{} on {device}", options.model);
    let transcriber = Transcriber::load(&options.model, options.language.as_deref(), &device)?;
    let seconds = sound.seconds();
    let started = Instant::now();
    let mut lines = 0;
    let samples = sound.resampled(RATE)?;
    command::warm_up(&device, || {
        transcriber.transcribe(&samples, options.timestamps, |event| {
            match event {
                Event::Segment(segment) if segment.text.is_empty() && !options.tokens => {}
                Event::Segment(segment) => {
                    lines += 1;
                    writeln!(io::stdout(), "{}", line(segment, &options))?;
                }
                Event::Language(detected) => {
                    let percent = 100.0 * detected.probability;
                    eprintln!("detected the language {} ({percent:.0}%); --language sets another", detected.code);
                }
                Event::PassedOver { seconds: [start, end], reason } => {
                    eprintln!("passed over {start:.1} to {end:.1} s: {reason}");
                }
                Event::CutOff { seconds: [start, end] } => {
                    eprintln!("the text of {start:.1} to {end:.1} s was cut off at the model's limit of tokens");
                }
            }
            Ok(())
        })
    })?;
    let finding = if lines == 0 { "no speech in " } else { "" };
    eprintln!("{finding}{seconds:.1} s of sound, in {:.2} s", started.elapsed().as_secs_f64());
    Ok(())
}

fn main() -> ExitCode {
    command::main("transcribe", USAGE, parse_options(), transcribe)
}
