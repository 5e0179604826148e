//! Answers each line of standard input, in one conversation. It is the program in cltensor's README.

use cltensor_models::{Generation, LanguageModel};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = LanguageModel::open("HuggingFaceTB/SmolLM2-135M-Instruct", &cltensor::Device::best()?)?;
    let mut conversation = model.conversation();
    for line in std::io::stdin().lines() {
        println!("{}", conversation.reply(&line?, Generation::default())?.collect::<Result<String, _>>()?);
    }
    Ok(())
}
