//! Chats with a language model.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail, ensure};
use cltensor::{Device, Rng};
use lexopt::prelude::*;
use models::command;
use models::language::sampler::Sampler;
use models::language::text::{Message, Text};
use models::language::transformer::Transformer;
use models::language::{self, DEFAULT_MODEL};

const USAGE: &str = "chat [--prompt TEXT]

Answers a prompt, or without one each line of standard input, on the best device or the one that CLTENSOR_DEVICE selects.

  --model MODEL     a GGUF file, a Hugging Face id or a folder: Llama with byte-level BPE, Qwen2 or Qwen3
                    (default: HuggingFaceTB/SmolLM2-135M-Instruct)
  --system TEXT     the system message (default: the model's own)
  --tokens N        the most tokens in a reply (default: 512)
  --context N       the most tokens in the conversation (default: 4096, or the model's limit if that is less)
  --temperature T   0 always takes the likeliest token (default: 0.7)
  --top-k N         draw from this many of the likeliest tokens (default: 40)
  --top-p P         and of those, from the fewest whose shares reach P (default: 0.95)
  --seed N          the seed of the draws (default: 0)";

struct Options {
    model: String,
    prompt: Option<String>,
    system: Option<String>,
    tokens: usize,
    context: Option<usize>,
    sampler: Sampler,
}

/// `None` asks for help.
fn parse_options() -> Result<Option<Options>, lexopt::Error> {
    let sampler = Sampler { temperature: 0.7, top_k: 40, top_p: 0.95, rng: Rng::new(0) };
    let mut options =
        Options { model: DEFAULT_MODEL.into(), prompt: None, system: None, tokens: 512, context: None, sampler };
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("model") => options.model = parser.value()?.string()?,
            Long("prompt") => options.prompt = Some(parser.value()?.string()?),
            Long("system") => options.system = Some(parser.value()?.string()?),
            Long("tokens") => options.tokens = parser.value()?.parse()?,
            Long("context") => options.context = Some(parser.value()?.parse()?),
            Long("temperature") => options.sampler.temperature = parser.value()?.parse()?,
            Long("top-k") => options.sampler.top_k = parser.value()?.parse()?,
            Long("top-p") => options.sampler.top_p = parser.value()?.parse()?,
            Long("seed") => options.sampler.rng = Rng::new(parser.value()?.parse()?),
            Short('h') | Long("help") => return Ok(None),
            _ => return Err(argument.unexpected()),
        }
    }
    let Sampler { temperature, top_k, top_p, .. } = options.sampler;
    let faults = [
        (!(0.0..f64::INFINITY).contains(&temperature), "--temperature must be 0 or more"),
        (top_k == 0, "--top-k must be 1 or more"),
        (!(0.0..=1.0).contains(&top_p), "--top-p must be from 0 to 1"),
        (options.tokens == 0, "--tokens must be 1 or more"),
    ];
    faults.into_iter().find(|fault| fault.0).map_or(Ok(Some(options)), |fault| Err(fault.1.into()))
}

/// Tokens and their time. The first step loads its programs, so it counts only if there was no other, as does one that compiled.
#[derive(Default)]
struct Speed([(usize, Duration); 2]);

impl Speed {
    fn add(&mut self, is_first_use: bool, tokens: usize, time: Duration) {
        let total = &mut self.0[usize::from(is_first_use || self.0[1].0 == 0)];
        *total = (total.0 + tokens, total.1 + time);
    }

    fn per_second(&self) -> f64 {
        self.0.iter().find(|total| total.0 > 0).map_or(0.0, |(tokens, time)| *tokens as f64 / time.as_secs_f64())
    }
}

struct Chat {
    device: Device,
    model: Transformer,
    text: Text,
    options: Options,
    messages: Vec<Message>,
    prefill: Speed,
    decode: Speed,
}

impl Chat {
    /// Streams the reply. The caches keep all that the new prompt shares with what they have seen.
    fn answer(&mut self, content: String) -> Result<()> {
        self.messages.push(Message { role: "user", content });
        let (prompt, context) = (self.text.prompt(&self.messages)?, self.model.context());
        let full = format!("the context of {context} tokens is full; start again, or raise --context");
        ensure!(prompt.len() <= context, "{full}: the conversation has {}", prompt.len());
        let mut unread = prompt[self.model.keep_start_of(&prompt)..].to_vec();
        let (mut decoder, mut reply, mut out) = (self.text.tokenizer.decode_stream(true), String::new(), io::stdout());
        for step in 0..self.options.tokens {
            if prompt.len() + step > context {
                writeln!(out)?;
                bail!(full);
            }
            let (started, compiled) = (Instant::now(), self.device.stats().compiles);
            let mut pick = || Ok(self.options.sampler.pick(&self.model.next_logits(&unread)?)?);
            let token = if step < 2 { command::warm_up(&self.device, pick)? } else { pick()? };
            let speed = if step == 0 { &mut self.prefill } else { &mut self.decode };
            speed.add(self.device.stats().compiles > compiled, unread.len(), started.elapsed());
            if self.text.stops.contains(&token) {
                break;
            }
            let piece = decoder.step(token).map_err(Error::from_boxed)?.unwrap_or_default();
            write!(out, "{piece}").and_then(|()| out.flush())?;
            reply += &piece;
            unread = vec![token];
        }
        self.messages.push(Message { role: "assistant", content: reply });
        Ok(writeln!(out)?)
    }

    fn converse(&mut self) -> Result<()> {
        let mut lines = io::stdin().lines();
        loop {
            if io::stdin().is_terminal() {
                eprint!("> ");
            }
            match lines.next().transpose()? {
                None => return Ok(()),
                Some(line) if line.trim().is_empty() => {}
                Some(line) => self.answer(line)?,
            }
        }
    }
}

fn chat(mut options: Options) -> Result<()> {
    let device = Device::best()?;
    eprintln!("{} on {device}", options.model);
    let (model, text) = language::load(&options.model, options.context, &device)?;
    if text.template.is_none() {
        eprintln!("the model has no chat template, so it continues the text");
    }
    let messages = Vec::from_iter(options.system.take().map(|content| Message { role: "system", content }));
    let mut chat = Chat { device, model, text, options, messages, prefill: Speed::default(), decode: Speed::default() };
    match chat.options.prompt.take() {
        Some(prompt) => chat.answer(prompt)?,
        None => chat.converse()?,
    }
    eprintln!("prefill {:.1} tokens/s, decode {:.1} tokens/s", chat.prefill.per_second(), chat.decode.per_second());
    Ok(())
}

fn main() -> ExitCode {
    command::main("chat", USAGE, parse_options(), chat)
}
