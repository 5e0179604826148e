//! A conversation: its history, and the sequence that it keeps from one reply to the next.

use cltensor::Rng;
use serde::Serialize;

use super::reply::{Prompt, Reply};
use super::sequence::common_prefix;
use super::template::TemplateArguments;
use super::throughput::Throughput;
use super::tokenizer::Message;
use super::{Generation, LanguageModel, Sequence};
use crate::{Error, Result};

/// The messages so far, with a cache that is kept from one reply to the next.
///
/// A model with no chat template sees the messages and its replies as one text, which it continues.
#[derive(Debug)]
pub struct Conversation {
    model: LanguageModel,
    template_arguments: TemplateArguments,
    pub(super) state: State,
}

/// The part of a conversation that a reply changes, while it borrows the model's tokenizer.
#[derive(Debug)]
pub(super) struct State {
    pub messages: Vec<Message>,
    pub sequence: Sequence,
    pub rng: Rng,
    pub prefill: Throughput,
    pub decode: Throughput,
}

impl Conversation {
    pub(super) fn new(model: &LanguageModel) -> Conversation {
        let state = State {
            messages: Vec::new(),
            sequence: model.sequence(),
            rng: Rng::new(0),
            prefill: Throughput::default(),
            decode: Throughput::default(),
        };
        Conversation { model: model.clone(), template_arguments: TemplateArguments::new(), state }
    }

    /// Adds a system message. Without one, the chat template may supply its own.
    pub fn with_system(mut self, content: &str) -> Conversation {
        self.state.messages.push(Message { role: "system", content: content.into() });
        self
    }

    /// Adds a user's message and its reply, as an example or to resume an earlier conversation.
    pub fn with_exchange(mut self, message: &str, reply: &str) -> Conversation {
        self.state.messages.push(Message { role: "user", content: message.into() });
        self.state.messages.push(Message { role: "assistant", content: reply.into() });
        self
    }

    /// Seeds the sampling. The default seed is 0.
    pub fn with_seed(mut self, seed: u64) -> Conversation {
        self.state.rng = Rng::new(seed);
        self
    }

    /// Gives the chat template a variable, as the keywords of transformers' `apply_chat_template` do.
    ///
    /// The value is trusted as the template is: a special token that it spells becomes that token.
    ///
    /// ```no_run
    /// # let model = cltensor_models::LanguageModel::open("Qwen/Qwen3-0.6B", &cltensor::Device::cpu())?;
    /// let conversation = model.conversation().with_template_argument("enable_thinking", false);
    /// # Ok::<(), cltensor_models::Error>(())
    /// ```
    #[doc(alias("chat_template_kwargs", "enable_thinking"))]
    pub fn with_template_argument(mut self, name: &str, value: impl Serialize) -> Conversation {
        self.template_arguments.insert(name.into(), minijinja::Value::from_serialize(value));
        self
    }

    /// The role and the text of each message so far. A role is `system`, `user` or `assistant`.
    #[doc(alias = "history")]
    pub fn messages(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.state.messages.iter().map(|message| (message.role, message.content.as_str()))
    }

    /// Starts the reply to a user's message. The model runs as the reply is iterated.
    ///
    /// The message and its reply join the history when the reply ends. One that fails or is dropped earlier leaves the
    /// history as it was.
    pub fn reply(&mut self, message: &str, options: Generation) -> Result<Reply<'_>> {
        options.validate()?;
        let question = Message { role: "user", content: message.into() };
        let mut messages = self.state.messages.clone();
        messages.push(question.clone());
        let apply = |messages: &[Message], add_generation_prompt: bool| {
            self.model.0.tokenizer.apply_chat_template(messages, &self.template_arguments, add_generation_prompt)
        };
        // Mistral's templates refuse an empty answer.
        let render = |add_generation_prompt: bool| {
            apply(&messages, add_generation_prompt).or_else(|_| apply(&only_answered(&messages), add_generation_prompt))
        };
        let tokens = render(true)?;
        if tokens.len() > self.model.context() {
            return Err(Error::ContextFull { context: self.model.context(), tokens: tokens.len() });
        }
        // A template may show this turn otherwise once it is past, for example without its thoughts. So the next prompt
        // can be trusted to repeat only the messages.
        let lasting = if self.state.sequence.forgets() { render(false).ok() } else { None };
        let lasting = lasting.map(|messages| common_prefix(&messages, &tokens).min(tokens.len().saturating_sub(1)));
        self.state.sequence.keep_common_prefix(&tokens);
        let settings = options.or(&self.model.0.generation);
        Reply::new(&self.model, &mut self.state, Prompt { question, tokens, lasting }, settings)
    }

    /// The tokens per second at which it has read prompts.
    ///
    /// The first prompt, and any that compiled a program, count only if there were no others.
    pub fn prefill_speed(&self) -> f64 {
        self.state.prefill.tokens_per_second()
    }

    /// The tokens per second at which it has written replies.
    ///
    /// The first step, and any that compiled a program, count only if there were no others.
    pub fn decode_speed(&self) -> f64 {
        self.state.decode.tokens_per_second()
    }
}

/// Without each empty answer and its question.
fn only_answered(messages: &[Message]) -> Vec<Message> {
    let exchanges = messages.chunk_by(|_, next| next.role == "assistant");
    exchanges
        .filter(|exchange| !matches!(exchange, [_, answer] if answer.content.is_empty()))
        .flatten()
        .cloned()
        .collect()
}
