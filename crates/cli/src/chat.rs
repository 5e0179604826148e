//! `cltensor chat`

use std::io::{self, BufRead, IsTerminal, Write};
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, ensure};
use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use cltensor::{DType, Device};
use cltensor_models::language::{Conversation, FinishReason, Generation, LanguageModel, LoadOptions};
use serde_json::Value;

use crate::output::{Failures, note};
use crate::{input, progress};

/// The prefill and one step of decoding need all of a model's programs.
const WARM_UP_PIECES: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file, a folder, a Hugging Face id, or ID:FILE.gguf: Llama, Mistral, Qwen, Gemma or GPT-2
    /// A model with no chat template continues the text
    #[arg(long, verbatim_doc_comment, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,

    /// The one message to answer. With -, it is all of standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,

    /// The system message [default: the model's own]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,

    /// The most tokens in the conversation [default: the model's limit]
    #[arg(long, value_name = "N")]
    context: Option<usize>,

    /// f32, f16 or bf16, for the cache and a prompt's products [default: whichever is fast and safe for each]
    #[arg(long, value_name = "TYPE", value_parser = input::parse_dtype)]
    dtype: Option<DType>,

    /// The most memory to use on a device, such as 6GiB. The last of several devices takes the rest
    #[arg(long, value_name = "SIZE")]
    max_memory: Option<ByteSize>,

    /// A variable for the chat template, such as enable_thinking=false. A value that is not JSON is text
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_template_argument)]
    template_argument: Vec<(String, Value)>,

    /// The seed of the sampling
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    #[command(flatten)]
    sampling: Sampling,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (the model's own settings replace these defaults)")]
struct Sampling {
    /// The most tokens in a reply [default: 512]
    #[arg(long, value_name = "N", value_parser = checked(Generation::max_tokens))]
    tokens: Option<usize>,

    /// 0 always takes the likeliest token [default: 0.7]
    #[arg(long, value_name = "T", allow_negative_numbers = true, value_parser = checked(Generation::temperature))]
    temperature: Option<f64>,

    /// Sample from this many of the likeliest tokens [default: 40]
    #[arg(long, value_name = "N", value_parser = checked(Generation::top_k))]
    top_k: Option<usize>,

    /// Of those, keep the fewest whose probabilities reach P [default: 0.95]
    #[arg(long, value_name = "P", value_parser = checked(Generation::top_p))]
    top_p: Option<f64>,

    /// Leave out tokens that are less than P times as likely as the likeliest [default: 0]
    #[arg(long, value_name = "P", value_parser = checked(Generation::min_p))]
    min_p: Option<f64>,

    /// Above 1, tokens that are in the conversation already become less likely [default: 1]
    #[arg(long, value_name = "R", value_parser = checked(Generation::repetition_penalty))]
    repetition_penalty: Option<f64>,

    /// End a reply at this text. It may be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    stop: Vec<String>,
}

fn parse_template_argument(text: &str) -> Result<(String, Value)> {
    let (name, value) = text.split_once('=').context("it must be NAME=VALUE")?;
    // Templates are written in Python's words, and there the text "False" is true.
    let json = if matches!(value, "True" | "False") { value.to_lowercase() } else { value.into() };
    Ok((name.into(), serde_json::from_str(&json).unwrap_or_else(|_| value.into())))
}

/// A setter of `Generation`.
type Setter<T> = fn(Generation, T) -> Generation;

/// Parses a number, and has the library check its range, so that a mistake does not wait for a download.
fn checked<T: FromStr<Err: Into<Error>> + Copy>(set: Setter<T>) -> impl Fn(&str) -> Result<T> + Clone {
    move |text| {
        let value = text.parse().map_err(Into::into)?;
        set(Generation::default(), value).validate()?;
        Ok(value)
    }
}

impl Sampling {
    fn generation(&self) -> Generation {
        fn set_if_given<T>(generation: Generation, set: Setter<T>, value: Option<T>) -> Generation {
            value.into_iter().fold(generation, set)
        }
        let mut generation = Generation::default();
        if !self.stop.is_empty() {
            generation = generation.stop_strings(&self.stop);
        }
        generation = set_if_given(generation, Generation::max_tokens, self.tokens);
        generation = set_if_given(generation, Generation::temperature, self.temperature);
        generation = set_if_given(generation, Generation::top_k, self.top_k);
        generation = set_if_given(generation, Generation::top_p, self.top_p);
        generation = set_if_given(generation, Generation::min_p, self.min_p);
        set_if_given(generation, Generation::repetition_penalty, self.repetition_penalty)
    }
}

impl Arguments {
    fn load_options(&self) -> LoadOptions {
        let options = self.context.into_iter().fold(LoadOptions::default(), LoadOptions::context);
        let options = self.dtype.into_iter().fold(options, LoadOptions::dtype);
        self.max_memory.into_iter().map(|size| size.as_u64()).fold(options, LoadOptions::max_memory)
    }
}

pub fn run(arguments: &Arguments, devices: &[Device]) -> Result<()> {
    let prompt = arguments.prompt.as_deref().map(read_prompt).transpose()?;
    let dtype = arguments.dtype.map_or(String::new(), |dtype| format!(" in {dtype}"));
    note!("{}{dtype} on {}", arguments.model, Vec::from_iter(devices.iter().map(Device::to_string)).join(", "));
    let model = LanguageModel::open_on(&arguments.model, devices, arguments.load_options(), progress::downloads())?;
    for (device, layers) in model.placement().into_iter().filter(|_| devices.len() > 1) {
        note!("layers {} to {} are on {device}", layers.start, layers.end - 1);
    }
    if !model.has_chat_template() {
        note!("the model has no chat template, so it continues the text");
    }
    let mut conversation = model.conversation().with_seed(arguments.seed);
    if let Some(system) = &arguments.system {
        conversation = conversation.with_system(system);
    }
    for (name, value) in &arguments.template_argument {
        conversation = conversation.with_template_argument(name, value);
    }

    let mut chat = Chat { conversation, generation: arguments.sampling.generation(), device: model.device() };
    let mut failures = Failures::default();
    match prompt {
        Some(prompt) => chat.answer(&prompt)?,
        None => chat.answer_each_line(&mut failures)?,
    }
    let conversation = chat.conversation;
    note!("prefill {:.1} tokens/s, decode {:.1} tokens/s", conversation.prefill_speed(), conversation.decode_speed());
    ensure!(failures.count == 0, "{} of the lines had no answer", failures.count);
    Ok(())
}

fn read_prompt(prompt: &str) -> Result<String> {
    if prompt != input::STDIN {
        return Ok(prompt.into());
    }
    Ok(input::decode_text(&input::read_stdin()?).context("cannot use standard input as the prompt")?.into())
}

struct Chat<'a> {
    conversation: Conversation,
    generation: Generation,
    device: &'a Device,
}

impl Chat<'_> {
    /// A line that cannot be answered is left out of the conversation, which goes on.
    fn answer_each_line(&mut self, failures: &mut Failures) -> Result<()> {
        let mut lines = io::stdin().lock().split(b'\n');
        for number in 1.. {
            if io::stdin().is_terminal() {
                write!(io::stderr(), "> ")?;
            }
            let Some(line) = lines.next().transpose()? else { break };
            let outcome = match input::decode_text(&line) {
                Ok(message) if message.trim().is_empty() => continue,
                Ok(message) => self.answer(message),
                Err(error) => Err(error),
            };
            failures.report(outcome.with_context(|| format!("line {number} is left out")))?;
        }
        Ok(())
    }

    /// Streams the reply, and says if it was cut off.
    fn answer(&mut self, message: &str) -> Result<()> {
        let mut reply = self.conversation.reply(message, self.generation.clone()).map_err(with_advice)?;
        // The spinner would overwrite text, so the first pieces wait until the programs are built.
        let first =
            progress::with_builds(self.device, || anyhow::Ok(Vec::from_iter(reply.by_ref().take(WARM_UP_PIECES))))?;
        let mut stdout = io::stdout();
        for (index, piece) in first.into_iter().chain(&mut reply).enumerate() {
            if piece.is_err() && index > 0 {
                writeln!(stdout)?;
            }
            write!(stdout, "{}", piece.map_err(with_advice)?)?;
            stdout.flush()?;
        }
        writeln!(stdout)?;

        let tokens = reply.token_count();
        match reply.finish_reason() {
            Some(FinishReason::Length) => note!("the reply was cut off at {tokens} tokens; raise --tokens for more"),
            Some(FinishReason::LengthWhileThinking) => note!(
                "the reply was cut off at {tokens} tokens, while the model was thinking; raise --tokens for an answer"
            ),
            _ => {}
        }
        Ok(())
    }
}

fn with_advice(error: cltensor_models::Error) -> Error {
    match error {
        cltensor_models::Error::ContextFull { .. } => anyhow!("{error}; say less, start again, or raise --context"),
        _ => error.into(),
    }
}
