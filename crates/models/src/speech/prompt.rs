//! The tokens that start each window's text: Whisper's start token, the language and the task.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::config::Config;

/// `generation_config.json` may give a language by its English name. An underscore stands for a space.
const LANGUAGE_CODES: &str = "
    afrikaans:af albanian:sq amharic:am arabic:ar armenian:hy assamese:as azerbaijani:az bashkir:ba basque:eu
    belarusian:be bengali:bn bosnian:bs breton:br bulgarian:bg burmese:my cantonese:yue castilian:es catalan:ca
    chinese:zh croatian:hr czech:cs danish:da dutch:nl english:en estonian:et faroese:fo finnish:fi flemish:nl
    french:fr galician:gl georgian:ka german:de greek:el gujarati:gu haitian:ht haitian_creole:ht hausa:ha
    hawaiian:haw hebrew:he hindi:hi hungarian:hu icelandic:is indonesian:id italian:it japanese:ja javanese:jw
    kannada:kn kazakh:kk khmer:km korean:ko lao:lo latin:la latvian:lv letzeburgesch:lb lingala:ln lithuanian:lt
    luxembourgish:lb macedonian:mk malagasy:mg malay:ms malayalam:ml maltese:mt mandarin:zh maori:mi marathi:mr
    moldavian:ro moldovan:ro mongolian:mn myanmar:my nepali:ne norwegian:no nynorsk:nn occitan:oc panjabi:pa
    pashto:ps persian:fa polish:pl portuguese:pt punjabi:pa pushto:ps romanian:ro russian:ru sanskrit:sa serbian:sr
    shona:sn sindhi:sd sinhala:si sinhalese:si slovak:sk slovenian:sl somali:so spanish:es sundanese:su swahili:sw
    swedish:sv tagalog:tl tajik:tg tamil:ta tatar:tt telugu:te thai:th tibetan:bo turkish:tr turkmen:tk ukrainian:uk
    urdu:ur uzbek:uz valencian:ca vietnamese:vi welsh:cy yiddish:yi yoruba:yo";

pub struct Prompt {
    pub start_token: u32,
    /// `None` if it is to be detected, or if the model knows only English.
    language: Option<u32>,
    /// Each language's code and token. A model that knows only English has none.
    languages: Vec<(String, u32)>,
    /// To transcribe, or to translate into English.
    task: Option<u32>,
}

/// The language that a recording is most likely in.
#[derive(Debug, Clone, PartialEq)]
pub struct DetectedLanguage {
    /// Such as `en` or `de`.
    pub code: String,
    /// From 0 to 1, among the languages that the model knows.
    pub probability: f32,
    token: u32,
}

/// From `de`, `German` or `<|de|>` to `de`.
fn language_code(language: &str) -> String {
    let name = language.trim_start_matches("<|").trim_end_matches("|>").to_lowercase().replace(' ', "_");
    let listed = LANGUAGE_CODES.split_whitespace().find_map(|pair| pair.strip_prefix(&name)?.strip_prefix(':'));
    listed.unwrap_or(&name).into()
}

impl Prompt {
    /// As in transformers, the language is the `chosen` one, or else the model's own setting, or else is detected.
    pub fn new(generation: &Config, model_config: &Config, chosen: Option<&str>, vocab_size: usize) -> Result<Prompt> {
        let token = |value: &Value| value.as_u64().filter(|&id| id < vocab_size as u64).map(|id| id as u32);
        let start_token = generation.required("decoder_start_token_id", token)?;
        let named_language = chosen.or(generation.get("language", Value::as_str)?);
        let named_task = generation.get("task", Value::as_str)?;
        let is_multilingual = generation.flag("is_multilingual")?.unwrap_or(generation["lang_to_id"].is_object());
        if !is_multilingual {
            // Multilingual models have one token more than those for English alone.
            let is_outdated = generation["is_multilingual"].is_null() && vocab_size >= 51_865;
            ensure!(!is_outdated, "its generation_config.json is too old to list its languages");
            ensure!(named_language.is_none_or(|language| language_code(language) == "en"), "it knows only English");
            return Ok(Prompt { start_token, language: None, languages: Vec::new(), task: None });
        }
        let languages: Vec<(String, u32)> = generation.required("lang_to_id", |map| {
            map.as_object()?.iter().map(|(spelling, id)| Some((language_code(spelling), token(id)?))).collect()
        })?;

        // Older models set both through `forced_decoder_ids`, which lists positions and tokens.
        let forcing = if generation["forced_decoder_ids"].is_null() { model_config } else { generation };
        let pairs = forcing.get("forced_decoder_ids", |pairs| pairs.as_array().filter(|pairs| pairs.len() <= 3))?;
        let is_overridden = named_language.is_some() || named_task.is_some();
        let forced_at = |position: u64| {
            let pair = pairs?.iter().find(|pair| pair[0] == position)?;
            token(&pair[1]).filter(|_| !is_overridden)
        };
        let is_language = |forced: &u32| languages.iter().any(|(_, token)| token == forced);
        let language = match named_language {
            Some(name) => {
                let known = languages.iter().find(|(code, _)| *code == language_code(name));
                Some(known.with_context(|| format!("it has no language {name:?}; give a code such as en or de"))?.1)
            }
            None => forced_at(1).filter(is_language),
        };
        // With no language to force, some files put the task first.
        let tasks = &generation["task_to_id"];
        let is_translating =
            [forced_at(1), forced_at(2)].into_iter().flatten().any(|forced| tasks["translate"] == forced);
        let task = named_task.unwrap_or(if is_translating { "translate" } else { "transcribe" });
        let task = token(&tasks[task]).with_context(|| format!("it has no task {task:.80?}"))?;
        Ok(Prompt { start_token, language, languages, task: Some(task) })
    }

    /// From the logits that follow the start token. `None` if there is nothing to detect.
    pub fn detect_language(&self, logits: &[f32]) -> Option<DetectedLanguage> {
        if self.language.is_some() {
            return None;
        }
        let logit = |token: u32| logits[token as usize];
        let (code, best) = self.languages.iter().max_by(|a, b| logit(a.1).total_cmp(&logit(b.1)))?;
        let total: f32 = self.languages.iter().map(|&(_, token)| (logit(token) - logit(*best)).exp()).sum();
        Some(DetectedLanguage { code: code.clone(), token: *best, probability: total.recip() })
    }

    /// The language and the task, which follow the start token.
    pub fn language_and_task(&self, detected: Option<&DetectedLanguage>) -> Vec<u32> {
        let language = self.language.or(detected.map(|detected| detected.token));
        language.into_iter().chain(self.task).collect()
    }
}
