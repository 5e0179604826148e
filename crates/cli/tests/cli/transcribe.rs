use serde_json::Value;

use crate::fixtures::{spoken, temporary_file, wav_file};
use crate::{Outcome, cltensor, run, run_with_input};

fn transcribe_stdin(wav: &[u8], options: &[&str]) -> Outcome {
    run_with_input(cltensor(&["transcribe", "-"]).args(options), wav)
}

#[test]
fn speech_from_a_file_or_from_standard_input_has_the_tokens_of_transformers() {
    let (wav, answers) = spoken("short");
    let file = temporary_file(&wav);
    let timed = run(cltensor(&["transcribe", "--timestamps"]).arg(file.path())).into_stdout();
    assert!(timed.starts_with("[0.00 - ") && timed.contains("] Hello world"), "{timed}");

    let Some(answers) = answers else { return };
    let tokens = transcribe_stdin(&wav, &["--tokens"]).into_stdout();
    let tokens = tokens.split_whitespace().map(|token| token.parse::<u32>().unwrap());
    assert_eq!(Value::from_iter(tokens), answers["tokens"]);
}

#[test]
fn sound_with_no_speech_has_no_text() {
    for samples in [0, 8000] {
        assert_eq!(transcribe_stdin(&wav_file(1, 16, 1, false, &vec![0; 2 * samples]), &[]).into_stdout(), "");
    }
    let offset = transcribe_stdin(&wav_file(1, 16, 1, false, &40i16.to_le_bytes().repeat(16_000)), &[]);
    assert!(offset.stdout.is_empty() && offset.stderr.contains("passed over 0.0 to 2.0 s"), "{offset:?}");
}

#[test]
fn a_mistake_is_named() {
    transcribe_stdin(b"", &[]).assert_refused("cannot read the sound as a WAV file: it has no bytes");
    run(&mut cltensor(&["transcribe", "absent.wav"])).assert_refused("cannot read absent.wav as a WAV file");
    run(&mut cltensor(&["transcribe"])).assert_refused("<FILE>");
    let silence = wav_file(1, 16, 1, false, &[]);
    transcribe_stdin(&silence, &["--language", "Elvish"]).assert_refused("no language \"Elvish\"");
}
