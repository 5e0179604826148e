//! `logits.py` writes PyTorch's answers.

use cltensor::{Device, Tensor};
use serde_json::json;

use crate::fixtures::{RESNET, answers, assert_fails, rings};
use crate::hub::downloaded_copy;
use crate::vision::Classifier;

fn picture() -> Tensor {
    Tensor::from_vec(rings(), [300, 400, 3], &Device::cpu()).unwrap()
}

fn assert_logits_are_pytorch_s(model: &str) {
    let mut classifier = Classifier::open(model, &Device::best().unwrap()).unwrap();
    let logits = classifier.logits(&picture()).unwrap().to_vec::<f32>().unwrap();
    let expected: Vec<f32> = serde_json::from_value(answers("logits.json")[model].take()).unwrap();
    let error = logits.iter().zip(&expected).map(|(got, expected)| (got - expected).abs());
    assert!(logits.len() == expected.len() && error.clone().all(|error| error < 1e-3), "{:?}", error.reduce(f32::max));

    let best = (0..expected.len()).max_by(|&a, &b| expected[a].total_cmp(&expected[b])).unwrap();
    let predictions = classifier.classify(&picture(), 2).unwrap();
    assert_eq!(classifier.labels()[1], "goldfish, Carassius auratus");
    assert!(predictions.len() == 2 && predictions[0].label == classifier.labels()[best], "{predictions:?}");
    assert_fails(classifier.logits(&picture().permute([2, 0, 1]).unwrap()), "[height, width, 3], not [3, 300, 400]");
}

#[test]
fn the_logits_of_timm_s_resnet_18_are_pytorch_s() {
    assert_logits_are_pytorch_s(RESNET);
}

#[test]
#[ignore = "downloads 100 MB more"]
fn the_logits_of_transformers_resnet_50_are_pytorch_s() {
    assert_logits_are_pytorch_s("microsoft/resnet-50");
}

#[test]
fn a_variant_with_the_tensors_of_a_plain_resnet_is_honoured_or_refused() {
    let resnet = downloaded_copy(RESNET, &["config.json", "model.safetensors"]);
    let device = Device::best().unwrap();
    let load = |model: &str| Classifier::open(model, &device);
    let of_timm = [
        (json!({"architecture": "resnetblur18"}), "resnetblur18"),
        (json!({"architecture": "resnetaa50"}), "resnetaa50"),
        (json!({"global_pool": "max"}), "global_pool"),
        (json!({"model_args": {"output_stride": 8}}), "output_stride"),
        (json!({"pretrained_cfg": {"crop_mode": "border"}}), "crop_mode"),
        (json!({"pretrained_cfg": {"crop_pct": 1.15}}), "crop_pct"),
        (json!({"pretrained_cfg": {"interpolation": "lanczos"}}), "interpolation"),
    ];
    for (keys, words) in of_timm {
        assert_fails(resnet.with("config.json", &keys, load), words);
    }

    resnet.set("config.json", &json!({"architecture": null, "model_type": "resnet"}));
    assert_fails(load(resnet.path()), "has no preprocessor_config.json");
    resnet.set("preprocessor_config.json", &json!({"size": 224}));
    let of_transformers = [
        ("config.json", json!({"downsample_in_first_stage": true}), "downsample_in_first_stage"),
        ("config.json", json!({"downsample_in_bottleneck": true}), "downsample_in_bottleneck"),
        ("config.json", json!({"architectures": ["ResNetBackbone"]}), "ResNetBackbone"),
        ("preprocessor_config.json", json!({"image_processor_type": "CLIPImageProcessor"}), "CLIPImageProcessor"),
        ("preprocessor_config.json", json!({"resample": 1}), "resample"),
        ("preprocessor_config.json", json!({"do_resize": false}), "do_resize"),
    ];
    for (file, keys, words) in of_transformers {
        assert_fails(resnet.with(file, &keys, load), words);
    }

    resnet.set("config.json", &json!({"problem_type": "multi_label_classification"}));
    let mut classifier = load(resnet.path()).unwrap();
    let logits = classifier.logits(&picture()).unwrap().to_vec::<f32>().unwrap();
    let probabilities = classifier.probabilities(&picture()).unwrap().to_vec::<f32>().unwrap();
    assert!(logits.iter().zip(probabilities).all(|(logit, got)| (got * (1.0 + (-logit).exp()) - 1.0).abs() < 1e-4));
}
