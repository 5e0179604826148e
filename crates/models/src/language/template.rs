//! Chat templates, with Jinja set up as transformers does it.

use std::collections::BTreeMap;
use std::io;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value, context};
use regex::Regex;
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use super::tokenizer::Message;

/// The variables that a caller gives a template, such as `enable_thinking`.
pub type TemplateArguments = BTreeMap<String, Value>;

pub struct ChatTemplate {
    source: String,
    /// The spelling of each special token, under a name such as `bos_token`.
    special_tokens: BTreeMap<String, String>,
}

impl ChatTemplate {
    pub fn new(source: &str, special_tokens: BTreeMap<String, String>) -> ChatTemplate {
        // Jinja reads every kind of line ending as `\n`.
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        // `generation` marks the assistant's text for training. Like `with`, it renders its body in a scope of its own.
        let generation_tag = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").expect("the pattern is valid");
        let source = generation_tag.replace_all(&source, "${1}with${2}").into();
        ChatTemplate { source, special_tokens }
    }

    /// The text of the messages. With `add_generation_prompt`, it asks for the assistant's next reply.
    pub fn render(
        &self,
        messages: &[Message],
        arguments: &TemplateArguments,
        add_generation_prompt: bool,
    ) -> crate::Result<String> {
        if let Some(name) = ["messages", "add_generation_prompt"].into_iter().find(|&name| arguments.contains_key(name))
        {
            return Err(crate::Error::InvalidInput(format!(
                "the template's {name} comes from the conversation, and cannot be set"
            )));
        }
        let messages = Vec::from_iter(messages.iter().map(|Message { role, content }| context! { role, content }));
        let mut variables = BTreeMap::from([("tools", Value::from(())), ("documents", Value::from(()))]);
        variables.extend(self.special_tokens.iter().map(|(name, spelling)| (name.as_str(), spelling.into())));
        variables.extend(arguments.iter().map(|(name, value)| (name.as_str(), value.clone())));
        variables.extend([("messages", messages.into()), ("add_generation_prompt", add_generation_prompt.into())]);
        let text = environment().render_str(&self.source, variables);
        text.map_err(|cause| crate::Error::Model(format!("the model's chat template fails: {cause}")))
    }
}

fn environment() -> Environment<'static> {
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| -> Result<(), _> { Err(failure(message)) });
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_filter("tojson", tojson);
    // MiniJinja's own versions of these differ from Python's for none, undefined values, strings and maps.
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map)
    });
    jinja.add_filter("length", length);
    jinja.add_filter("count", length);
    jinja
}

fn length(value: &Value) -> Result<usize, Error> {
    if value.is_undefined() { Ok(0) } else { minijinja::filters::length(value) }
}

fn failure(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// The local time.
fn strftime_now(format: &str) -> Result<String, Error> {
    use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
    let mut text = String::new();
    let as_in_c = Config::new().custom(PosixCustom::new());
    BrokenDownTime::from(&jiff::ZonedDateTime::now())
        .format_with_config(&as_in_c, format, &mut text)
        .map_err(failure)?;
    Ok(text)
}

/// Python's `json.dumps`. Jinja's filter would escape `<`, `>`, `&` and `'` for HTML.
fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?;
    let escapes_unicode = options.get::<Option<bool>>("ensure_ascii")? == Some(true);
    options.assert_all_used()?;
    let text = match indent {
        Some(width) => to_json(value, PrettyFormatter::with_indent(" ".repeat(width.min(64)).as_bytes())),
        None => to_json(value, SpacedFormatter),
    }?;
    if !escapes_unicode {
        return Ok(text);
    }
    let escape = |unit: u16| if unit < 0x80 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    Ok(text.encode_utf16().map(escape).collect())
}

fn to_json(value: &Value, formatter: impl Formatter) -> Result<String, Error> {
    let mut bytes = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter)).map_err(failure)?;
    String::from_utf8(bytes).map_err(failure)
}

/// One line, with a space after each comma and colon.
struct SpacedFormatter;

impl Formatter for SpacedFormatter {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        if is_first { Ok(()) } else { writer.write_all(b", ") }
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        self.begin_array_value(writer, is_first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}
