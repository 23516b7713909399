//! GPT-2's logits and greedy tokens, with and without the cache, for `check.py` to compare.

#[path = "../../examples/gpt2/src/model.rs"]
mod model;

use soklyn::prelude::*;

const NEW_TOKENS: usize = 30;
const LENGTH: usize = 48;

fn main() -> soklyn::Result<()> {
    let [weights, exchange] = [1, 2].map(|at| std::env::args().nth(at).expect("run this through check.py"));
    let device = Device::best()?;
    let prompt = Weights::open(&exchange)?.to_tensor(&device, "prompt")?.to_indices()?;
    let net = model::load::<LENGTH>(&device, weights)?;

    let mut generator = Generator::new(&net)?;
    let cached_logits = Tensor::from_slice(&device, &[model::VOCABULARY], generator.feed(&prompt)?)?;
    let cached = generator.generate(&[], NEW_TOKENS, &mut Sampling::greedy())?;

    // Attention is causal, so whatever follows the tokens so far does not matter.
    let (mut tokens, mut logits) = ([&prompt[..], &[0; LENGTH][prompt.len()..]].concat(), Vec::new());
    for next in prompt.len()..prompt.len() + NEW_TOKENS {
        logits = net.forward(&Batch::<1, _, u32>::from_slice(&device, &tokens)?)?.to_vec()?;
        tokens[next] = Sampling::greedy().choose(&logits[(next - 1) * model::VOCABULARY..][..model::VOCABULARY])?;
    }
    Weights::default()
        .with_tensor("logits", &Tensor::from_slice(&device, &[LENGTH, model::VOCABULARY], &logits)?)?
        .with_tensor("cached_logits", &cached_logits)?
        .with_tensor("plain", &Tensor::from_slice(&device, &[NEW_TOKENS], &tokens[prompt.len()..][..NEW_TOKENS])?)?
        .with_tensor("cached", &Tensor::from_slice(&device, &[NEW_TOKENS], &cached)?)?
        .save(exchange)
}
