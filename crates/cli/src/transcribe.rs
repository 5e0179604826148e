//! `cltensor transcribe`

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use cltensor::Device;
use cltensor_models::speech::{Event, Segment, Sound, Transcriber};

use crate::output::note;
use crate::{input, progress};

#[derive(clap::Args)]
pub struct Arguments {
    /// A WAV file of any length, rate and channels, or - for standard input
    file: PathBuf,

    /// A Hugging Face id or a folder: a Whisper, such as openai/whisper-base
    #[arg(long, default_value = "openai/whisper-tiny")]
    model: String,

    /// The language that is spoken, such as en or de [default: the model's own setting, or else detected]
    #[arg(long, value_name = "CODE")]
    language: Option<String>,

    /// Start each line with its start and end, in seconds
    #[arg(long)]
    timestamps: bool,

    /// Print the tokens' numbers in place of their text
    #[arg(long)]
    tokens: bool,
}

pub fn run(arguments: &Arguments, device: &Device) -> Result<()> {
    // The sound is read first, so that a wrong name does not wait for a download.
    let sound = if input::is_stdin(&arguments.file) {
        Sound::decode_wav(input::read_stdin()?)?
    } else {
        Sound::read_wav(&arguments.file)?
    };
    note!("{} on {device}", arguments.model);
    let language = arguments.language.as_deref();
    let transcriber = Transcriber::open_with(&arguments.model, device, language, progress::downloads())?;

    let sound_seconds = sound.seconds();
    let started = Instant::now();
    let transcribe =
        if arguments.timestamps { Transcriber::transcribe_with_timestamps } else { Transcriber::transcribe };
    let mut transcription = progress::with_builds(device, || transcribe(&transcriber, sound))?;
    let mut has_speech = false;
    while let Some(event) = progress::with_builds(device, || transcription.next().transpose())? {
        match event {
            Event::Segment(segment) if arguments.tokens || !segment.text.is_empty() => {
                has_speech = true;
                print_segment(&segment, arguments)?;
            }
            Event::Language(detected) => {
                let percent = 100.0 * detected.probability;
                note!("detected the language {} ({percent:.0}%); --language sets another", detected.code);
            }
            Event::Skipped { seconds, reason, .. } => {
                note!("passed over {:.1} to {:.1} s: {reason}", seconds.start, seconds.end);
            }
            Event::CutOff { seconds, .. } => {
                let Range { start, end } = seconds;
                note!("the text of {start:.1} to {end:.1} s was cut off at the model's limit of tokens");
            }
            _ => {}
        }
    }
    let finding = if has_speech { "" } else { "no speech in " };
    note!("{finding}{sound_seconds:.1} s of sound, in {:.2} s", started.elapsed().as_secs_f64());
    Ok(())
}

fn print_segment(segment: &Segment, arguments: &Arguments) -> io::Result<()> {
    let mut stdout = io::stdout();
    if arguments.timestamps {
        write!(stdout, "[{:.2} - {:.2}] ", segment.seconds.start, segment.seconds.end)?;
    }
    if arguments.tokens {
        writeln!(stdout, "{}", Vec::from_iter(segment.tokens.iter().map(u32::to_string)).join(" "))
    } else {
        writeln!(stdout, "{}", segment.text)
    }
}
