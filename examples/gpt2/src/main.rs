//! Continues a prompt with the published GPT-2 (MIT licence).
//!
//! ```text
//! curl -Lo gpt2.safetensors https://huggingface.co/openai-community/gpt2/resolve/main/model.safetensors
//! curl -Lo gpt2.json https://huggingface.co/openai-community/gpt2/resolve/main/tokenizer.json
//! cargo run --release --manifest-path examples/gpt2/Cargo.toml -- gpt2.safetensors gpt2.json "A prompt" [TEMPERATURE]
//! ```
//!
//! A temperature of 0 always takes the likeliest token. The default is 0.8.

mod model;

use soklyn::prelude::*;
use std::io::Write;
use tokenizers::Tokenizer;

const NEW_TOKENS: usize = 40;
const END_OF_TEXT: u32 = 50256;

fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [weights, tokenizer, prompt, rest @ ..] = &arguments[..] else {
        return Err(
            "usage: gpt2 WEIGHTS TOKENIZER PROMPT [TEMPERATURE]; src/main.rs says where to get the files".into()
        );
    };
    let temperature = rest.first().map_or(Ok(0.8), |text| text.parse()).map_err(|_| "TEMPERATURE must be a number")?;
    let tokenizer = Tokenizer::from_file(tokenizer).map_err(|error| format!("{tokenizer}: {error}"))?;
    let mut generator = Generator::new(&model::load::<1024>(&Device::best()?, weights)?)?;
    let mut sampling = Sampling::new(1).temperature(temperature).top_k(40);

    let mut token = sampling.choose(generator.feed(tokenizer.encode(prompt.as_str(), false)?.get_ids())?)?;
    let mut text = tokenizer.decode_stream(false);
    print!("{prompt}");
    for _ in 0..NEW_TOKENS {
        if token == END_OF_TEXT {
            break;
        }
        print!("{}", text.step(token)?.unwrap_or_default());
        std::io::stdout().flush()?;
        token = sampling.choose(generator.feed(&[token])?)?;
    }
    println!();
    Ok(())
}
