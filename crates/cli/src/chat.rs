//! `cltensor chat`

use std::io::{self, BufRead, IsTerminal, Write};
use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, ensure};
use cltensor::{DType, Device};
use cltensor_models::language::{Conversation, FinishReason, Generation, LanguageModel, LoadOptions};

use crate::output::{Failures, note};
use crate::{input, progress};

/// The prefill and one step of decoding need all of a model's programs.
const WARM_UP_PIECES: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file, a Hugging Face id or a folder: Llama with byte-level BPE, Qwen2, Qwen3 or GPT-2
    /// A model with no chat template continues the text
    #[arg(long, verbatim_doc_comment, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,

    /// The one message to answer. With -, it is all of standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,

    /// The system message [default: the model's own]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,

    /// The most tokens in the conversation [default: 4096, or the model's limit if that is less]
    #[arg(long, value_name = "N")]
    context: Option<usize>,

    /// f32, or for GPT-2 also f16 or bf16
    #[arg(long, value_name = "TYPE", default_value = "f32", value_parser = input::parse_dtype)]
    dtype: DType,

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
        generation = set_if_given(generation, Generation::max_tokens, self.tokens);
        generation = set_if_given(generation, Generation::temperature, self.temperature);
        generation = set_if_given(generation, Generation::top_k, self.top_k);
        generation = set_if_given(generation, Generation::top_p, self.top_p);
        generation = set_if_given(generation, Generation::min_p, self.min_p);
        set_if_given(generation, Generation::repetition_penalty, self.repetition_penalty)
    }
}

pub fn run(arguments: &Arguments, device: &Device) -> Result<()> {
    let prompt = arguments.prompt.as_deref().map(read_prompt).transpose()?;
    let mut options = LoadOptions::default().dtype(arguments.dtype);
    if let Some(context) = arguments.context {
        options = options.context(context);
    }
    note!("{} in {} on {device}", arguments.model, arguments.dtype);
    let model = LanguageModel::open_with(&arguments.model, device, options, progress::downloads())?;
    if !model.has_chat_template() {
        note!("the model has no chat template, so it continues the text");
    }
    let mut conversation = model.conversation().with_seed(arguments.seed);
    if let Some(system) = &arguments.system {
        conversation = conversation.with_system(system);
    }

    let mut chat = Chat { conversation, generation: arguments.sampling.generation(), device };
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
