//! Real vocabularies and real chat templates, from llama.cpp's source. `.ci/gguf` fetches that, and has
//! `templates.py` write transformers' answers into it.

use std::fs;
use std::path::PathBuf;

use cltensor::io::Gguf;
use serde_json::Value;

use crate::language::gguf;
use crate::language::template::ChatTemplate;
use crate::language::tokenizer::Message;

fn models_folder() -> PathBuf {
    std::env::var_os("TEST_LLAMA_CPP_MODELS").expect("TEST_LLAMA_CPP_MODELS names llama.cpp's folder of models").into()
}

#[test]
#[ignore = ".ci/gguf runs it"]
fn real_vocabularies_give_the_tokens_of_llama_cpp_and_decode_to_their_text() {
    for name in ["llama-spm", "phi-3", "llama-bpe", "gpt-2", "qwen2", "qwen35", "gemma-4"] {
        let path = |extension: &str| models_folder().join(format!("ggml-vocab-{name}.gguf{extension}"));
        let tokenizer = gguf::tokenizer::read(&Gguf::open(path("")).unwrap()).unwrap();
        let texts = fs::read_to_string(path(".inp")).unwrap();
        let texts = Vec::from_iter(texts.split_terminator("\n__ggml_vocab_test__\n"));
        let answers = fs::read_to_string(path(".out")).unwrap();
        assert!(texts.len() > 40 && texts.len() == answers.lines().count(), "{name}");
        for (text, answer) in texts.into_iter().zip(answers.lines()) {
            let expected = Vec::from_iter(answer.split_whitespace().map(|token| token.parse::<u32>().unwrap()));
            assert_eq!(tokenizer.encode(text).unwrap(), expected, "{name}: {text:?}");
            assert_eq!(tokenizer.decode(&expected).unwrap(), text, "{name}");
            let mut stream = tokenizer.text_stream(false).unwrap();
            assert_eq!(String::from_iter(expected.iter().map(|&token| stream.push(token).unwrap())), text, "{name}");
        }
    }
}

#[test]
#[ignore = ".ci/gguf runs it"]
fn real_chat_templates_give_the_text_of_transformers() {
    let answers: Value = serde_json::from_slice(&fs::read(models_folder().join("answers.json")).unwrap()).unwrap();
    let special_tokens = || serde_json::from_value(answers["special_tokens"].clone()).unwrap();
    let cases = answers["cases"].as_array().unwrap();
    assert!(cases.len() > 400);
    let mut wrong = Vec::new();
    for case in cases {
        let name = case["template"].as_str().unwrap();
        let source = fs::read_to_string(models_folder().join("templates").join(name)).unwrap();
        let message = |message: &Value| Message {
            role: ["system", "user", "assistant"].into_iter().find(|&role| message["role"] == role).unwrap(),
            content: message["content"].as_str().unwrap().into(),
        };
        let messages = Vec::from_iter(case["messages"].as_array().unwrap().iter().map(message));
        let arguments = case["arguments"].as_object().unwrap().iter();
        let arguments =
            arguments.map(|(name, value)| (name.clone(), minijinja::Value::from_serialize(value))).collect();
        let text = ChatTemplate::new(&source, special_tokens()).render(&messages, &arguments, true);
        // Null is a conversation that the template refuses.
        if text.as_deref().ok() != case["text"].as_str() {
            wrong.push(format!("{name}: {text:?}, and not {}", case["text"]));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
