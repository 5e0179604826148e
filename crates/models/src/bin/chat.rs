//! Chats with a language model.

use std::io::{self, BufRead, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cltensor::Device;
use hub::Sampling;
use lexopt::prelude::*;
use models::command::{self, Failures};
use models::language::conversation::{Conversation, Ending};
use models::language::text::Message;
use models::language::{self, DEFAULT_MODEL};

const USAGE: &str = "chat [--prompt TEXT]

Answers a prompt, or without one each line of standard input, on the best device or the one that CLTENSOR_DEVICE selects.

  --model MODEL            a GGUF file, a Hugging Face id or a folder: Llama with byte-level BPE, Qwen2 or Qwen3
                           (default: HuggingFaceTB/SmolLM2-135M-Instruct)
  --system TEXT            the system message (default: the model's own)
  --context N              the most tokens in the conversation (default: 4096, or the model's limit if that is less)
  --seed N                 the seed of the draws (default: 0)

Each of these defaults to the model's own setting, or if it has none, to the value shown.

  --tokens N               the most tokens in a reply (512)
  --temperature T          0 always takes the likeliest token (0.7)
  --top-k N                draw from this many of the likeliest tokens (40)
  --top-p P                and of those, from the fewest whose probabilities reach P (0.95)
  --min-p P                leave out tokens that are less than P times as likely as the likeliest (0)
  --repetition-penalty R   above 1, tokens that are in the conversation already become less likely (1)";

#[derive(Default)]
struct Options {
    model: String,
    prompt: Option<String>,
    system: Option<String>,
    context: Option<usize>,
    sampling: Sampling,
    seed: u64,
}

/// `None` asks for help.
fn parse_options() -> Result<Option<Options>, lexopt::Error> {
    let mut options = Options { model: DEFAULT_MODEL.into(), ..Options::default() };
    let sampling = &mut options.sampling;
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("model") => options.model = parser.value()?.string()?,
            Long("prompt") => options.prompt = Some(parser.value()?.string()?),
            Long("system") => options.system = Some(parser.value()?.string()?),
            Long("context") => options.context = Some(parser.value()?.parse()?),
            Long("seed") => options.seed = parser.value()?.parse()?,
            Long("tokens") => sampling.max_new_tokens = Some(parser.value()?.parse()?),
            Long("temperature") => sampling.temperature = Some(parser.value()?.parse()?),
            Long("top-k") => sampling.top_k = Some(parser.value()?.parse()?),
            Long("top-p") => sampling.top_p = Some(parser.value()?.parse()?),
            Long("min-p") => sampling.min_p = Some(parser.value()?.parse()?),
            Long("repetition-penalty") => sampling.repetition_penalty = Some(parser.value()?.parse()?),
            Short('h') | Long("help") => return Ok(None),
            _ => return Err(argument.unexpected()),
        }
    }
    let is_outside = |value: Option<f64>, least, most| value.is_some_and(|value| !(least..=most).contains(&value));
    let faults = [
        (is_outside(sampling.temperature, 0.0, f64::MAX), "--temperature must be 0 or more"),
        (sampling.top_k == Some(0), "--top-k must be 1 or more"),
        (is_outside(sampling.top_p, 0.0, 1.0), "--top-p must be from 0 to 1"),
        (is_outside(sampling.min_p, 0.0, 1.0), "--min-p must be from 0 to 1"),
        (is_outside(sampling.repetition_penalty, f64::MIN_POSITIVE, f64::MAX), "--repetition-penalty must be above 0"),
        (sampling.max_new_tokens == Some(0), "--tokens must be 1 or more"),
    ];
    faults.into_iter().find(|fault| fault.0).map_or(Ok(Some(options)), |fault| Err(fault.1.into()))
}

/// Streams the reply, and says if it was cut off.
fn answer(conversation: &mut Conversation, question: &str) -> Result<()> {
    let mut out = io::stdout();
    let mut has_begun = false;
    let ending = conversation.ask(question, |piece| {
        has_begun = true;
        Ok(write!(out, "{piece}").and_then(|()| out.flush())?)
    });
    if has_begun || ending.is_ok() {
        writeln!(out)?;
    }
    match ending? {
        Ending::StopToken => {}
        Ending::Limit(tokens) => eprintln!("the reply was cut off at {tokens} tokens; raise --tokens for more"),
        Ending::LimitInThought(tokens) => {
            eprintln!(
                "the reply was cut off at {tokens} tokens, while the model was thinking; raise --tokens for an answer"
            )
        }
    }
    Ok(())
}

/// A line that cannot be answered is left out of the conversation, which goes on.
fn converse(conversation: &mut Conversation, failures: &mut Failures) -> Result<()> {
    let mut lines = io::stdin().lock().split(b'\n');
    for number in 1.. {
        if io::stdin().is_terminal() {
            eprint!("> ");
        }
        let Some(line) = lines.next().transpose()? else { break };
        let outcome = command::text_of(&line)
            .and_then(|question| if question.trim().is_empty() { Ok(()) } else { answer(conversation, question) });
        failures.go_on(outcome.map_err(|error| error.context(format!("line {number} is left out"))))?;
    }
    Ok(())
}

fn chat(options: Options) -> Result<()> {
    let device = Device::best()?;
    eprintln!("{} on {device}", options.model);
    let (model, text) = language::load(&options.model, options.context, &device)?;
    if text.template.is_none() {
        eprintln!("the model has no chat template, so it continues the text");
    }
    let mut conversation = Conversation::new(model, text, options.sampling, options.seed);
    conversation.messages.extend(options.system.map(|content| Message { role: "system", content }));
    let mut failures = Failures::new("chat");
    match &options.prompt {
        Some(prompt) => answer(&mut conversation, prompt)?,
        None => converse(&mut conversation, &mut failures)?,
    }
    let Conversation { prefill, decode, .. } = conversation;
    eprintln!("prefill {:.1} tokens/s, decode {:.1} tokens/s", prefill.per_second(), decode.per_second());
    ensure!(failures.count == 0, "{} of the lines had no answer", failures.count);
    Ok(())
}

fn main() -> ExitCode {
    command::main("chat", USAGE, parse_options(), chat)
}
