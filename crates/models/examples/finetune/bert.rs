//! BERT's encoder, as in transformers' `modeling_bert.py`, with LoRA on the queries and the values.

use cltensor::{Attention, Device, Result, Rng, Tensor, nn, parameters};

use crate::config::{BertConfig, LoraConfig};

#[derive(Clone)]
pub struct Bert {
    embeddings: Embeddings,
    layers: Vec<Layer>,
}
parameters!(Bert { embeddings, layers as "encoder.layer" });

impl Bert {
    pub fn new(config: &BertConfig, lora: LoraConfig, rng: &mut Rng, device: &Device) -> Result<Bert> {
        Ok(Bert {
            embeddings: Embeddings::new(config, rng, device)?,
            layers: (0..config.layers).map(|_| Layer::new(config, lora, rng, device)).collect::<Result<_>>()?,
        })
    }

    /// The last hidden state. `tokens` are `[batch, positions]`, and `mask` is false for padding.
    pub fn forward(&self, tokens: &Tensor, mask: &Tensor, dropout: f64, rng: &mut Rng) -> Result<Tensor> {
        let mask = mask.unsqueeze(1)?.unsqueeze(1)?;
        let mut hidden = self.embeddings.forward(tokens, dropout, rng)?;
        for layer in &self.layers {
            hidden = layer.forward(&hidden, &mask, dropout, rng)?;
        }
        Ok(hidden)
    }
}

#[derive(Clone)]
struct Embeddings {
    word_embeddings: nn::Embedding,
    position_embeddings: nn::Embedding,
    token_type_embeddings: nn::Embedding,
    norm: nn::LayerNorm,
}
parameters!(Embeddings { word_embeddings, position_embeddings, token_type_embeddings, norm as "LayerNorm" });

impl Embeddings {
    fn new(config: &BertConfig, rng: &mut Rng, device: &Device) -> Result<Embeddings> {
        Ok(Embeddings {
            word_embeddings: nn::Embedding::new(config.vocabulary, config.width, rng, device)?,
            position_embeddings: nn::Embedding::new(config.positions, config.width, rng, device)?,
            token_type_embeddings: nn::Embedding::new(config.token_types, config.width, rng, device)?,
            norm: nn::LayerNorm::new(config.width, device)?.with_eps(config.eps),
        })
    }

    fn forward(&self, tokens: &Tensor, dropout: f64, rng: &mut Rng) -> Result<Tensor> {
        let positions = Tensor::arange(0, tokens.size(1)?, 1, tokens.dtype(), tokens.device())?;
        let embeddings = self.word_embeddings.forward(tokens)?
            + self.token_type_embeddings.forward(&tokens.zeros_like())?
            + self.position_embeddings.forward(&positions)?;
        rng.dropout(&self.norm.forward(&embeddings)?, dropout)
    }
}

#[derive(Clone)]
struct Layer {
    attention: SelfAttention,
    attention_output: Output,
    intermediate: nn::Linear,
    output: Output,
}
parameters!(Layer {
    attention as "attention.self",
    attention_output as "attention.output",
    intermediate as "intermediate.dense",
    output,
});

impl Layer {
    fn new(config: &BertConfig, lora: LoraConfig, rng: &mut Rng, device: &Device) -> Result<Layer> {
        Ok(Layer {
            attention: SelfAttention::new(config, lora, rng, device)?,
            attention_output: Output::new(config.width, config, rng, device)?,
            intermediate: nn::Linear::new(config.width, config.intermediate, rng, device)?,
            output: Output::new(config.intermediate, config, rng, device)?,
        })
    }

    fn forward(&self, hidden: &Tensor, mask: &Tensor, dropout: f64, rng: &mut Rng) -> Result<Tensor> {
        let attended = self.attention.forward(hidden, mask, dropout, rng)?;
        let hidden = self.attention_output.forward(&attended, hidden, dropout, rng)?;
        let intermediate = self.intermediate.forward(&hidden)?.gelu();
        self.output.forward(&intermediate, &hidden, dropout, rng)
    }
}

#[derive(Clone)]
struct SelfAttention {
    query: nn::Lora,
    key: nn::Linear,
    value: nn::Lora,
    heads: usize,
}
parameters!(SelfAttention { query, key, value; heads });

impl SelfAttention {
    fn new(config: &BertConfig, lora: LoraConfig, rng: &mut Rng, device: &Device) -> Result<SelfAttention> {
        let query = nn::Linear::new(config.width, config.width, rng, device)?;
        let key = nn::Linear::new(config.width, config.width, rng, device)?;
        let value = nn::Linear::new(config.width, config.width, rng, device)?;
        Ok(SelfAttention {
            query: nn::Lora::new(query.weight, query.bias, lora.rank, lora.alpha, rng)?,
            key,
            value: nn::Lora::new(value.weight, value.bias, lora.rank, lora.alpha, rng)?,
            heads: config.heads,
        })
    }

    fn forward(&self, hidden: &Tensor, mask: &Tensor, dropout: f64, rng: &mut Rng) -> Result<Tensor> {
        let [batch, positions, width] = hidden.dims()?;
        let split_heads = |x: Tensor| x.reshape([batch, positions, self.heads, width / self.heads])?.transpose(1, 2);
        let queries = split_heads(self.query.forward(hidden)?)?;
        let keys = split_heads(self.key.forward(hidden)?)?;
        let values = split_heads(self.value.forward(hidden)?)?;

        let options = Attention::default().mask(mask).dropout(dropout, rng);
        let attended = queries.scaled_dot_product_attention(&keys, &values, options)?;
        attended.transpose(1, 2)?.reshape([batch, positions, width])
    }
}

/// `BertSelfOutput` and `BertOutput`.
#[derive(Clone)]
struct Output {
    dense: nn::Linear,
    norm: nn::LayerNorm,
}
parameters!(Output { dense, norm as "LayerNorm" });

impl Output {
    fn new(inputs: usize, config: &BertConfig, rng: &mut Rng, device: &Device) -> Result<Output> {
        Ok(Output {
            dense: nn::Linear::new(inputs, config.width, rng, device)?,
            norm: nn::LayerNorm::new(config.width, device)?.with_eps(config.eps),
        })
    }

    fn forward(&self, hidden: &Tensor, residual: &Tensor, dropout: f64, rng: &mut Rng) -> Result<Tensor> {
        let hidden = rng.dropout(&self.dense.forward(hidden)?, dropout)?;
        self.norm.forward(&(hidden + residual))
    }
}
