//! `fastembed`, unchanged, gives ONNX Runtime's embeddings after one added line. This downloads MiniLM.

use fastembed::{InitOptionsUserDefined, Pooling, TextEmbedding, TokenizerFiles, UserDefinedEmbeddingModel};

fn minilm() -> UserDefinedEmbeddingModel {
    let read = |name| {
        let folder = cltensor_models::fetch("Xenova/all-MiniLM-L6-v2", &[name], |_| {}).unwrap();
        std::fs::read(folder.join(name)).unwrap()
    };
    let tokenizer = TokenizerFiles {
        tokenizer_file: read("tokenizer.json"),
        config_file: read("config.json"),
        special_tokens_map_file: read("special_tokens_map.json"),
        tokenizer_config_file: read("tokenizer_config.json"),
    };
    UserDefinedEmbeddingModel::new(read("onnx/model.onnx"), tokenizer).with_pooling(Pooling::Mean)
}

#[test]
fn fastembed_gives_the_embeddings_of_onnx_runtime() {
    ort::set_api(cltensor_ort::api());

    let answers: Vec<(String, Vec<f32>)> = serde_json::from_str(include_str!("embeddings.json")).unwrap();
    let texts: Vec<&str> = answers.iter().map(|(text, _)| text.as_str()).collect();
    let mut model = TextEmbedding::try_new_from_user_defined(minilm(), InitOptionsUserDefined::new()).unwrap();
    // The first batch is padded, and the second has another size.
    let embeddings = model.embed(&texts, Some(2)).unwrap();

    assert_eq!(embeddings.len(), 3);
    for (embedding, (text, expected)) in embeddings.iter().zip(&answers) {
        let sample: Vec<f32> = embedding.iter().copied().step_by(16).collect();
        assert_eq!((embedding.len(), sample.len()), (384, expected.len()));
        let agrees = sample.iter().zip(expected).all(|(ours, theirs)| (ours - theirs).abs() < 1e-5);
        assert!(agrees, "{text:?} gives {sample:?}, and not {expected:?}");
    }
}
