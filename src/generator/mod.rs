//! [`Generator`]: a language model run one token at a time.

mod sampling;

pub use sampling::Sampling;

use crate::network::Core;
use crate::{D1, D2, Network, Sample};
use soklyn_runtime::compile::{Options, compile};
use soklyn_runtime::device::{Buffer, Runner};
use soklyn_runtime::graph::{Op, record};
use soklyn_runtime::scalar::DType;
use soklyn_runtime::{Error, Result};

/// Continues a sequence of tokens with a network that gives, at each position, the logits of the next token.
///
/// It runs one position at a time. Attention keeps its keys and values in a cache and recurrent layers keep their
/// state, so a token costs one step rather than the whole sequence. It shares the network's parameters.
///
/// ```
/// use soklyn::prelude::*;
///
/// network! {
///     struct Tiny: [16] u32 -> [16, 50] {
///         wte: Embedding(50, 8), LearnedPositions, TransformerBlock(2).hidden(32).causal(), Dense(50).tied("wte"),
///     }
/// }
///
/// let mut generator = Generator::new(&Tiny::new(&Device::cpu(), 0)?)?;
/// let mut sampling = Sampling::new(7).temperature(0.8).top_k(10);
/// let more = generator.generate(&[3, 14, 15], 5, &mut sampling)?;
/// assert_eq!((more.len(), generator.position()), (5, 8));
/// # Ok::<(), soklyn::Error>(())
/// ```
pub struct Generator {
    runner: Runner,
    /// The token, and what the network makes of it.
    input: Buffer,
    output: Buffer,
    carried: Vec<Buffer>,
    position_word: usize,
    position: usize,
    context: Option<usize>,
    logits: Vec<f32>,
}

impl Generator {
    /// Compiles a network from `LENGTH` tokens to `LENGTH` rows of `VOCABULARY` logits. Its attention must be causal.
    pub fn new<const LENGTH: usize, const VOCABULARY: usize>(
        net: &impl Network<Input = Sample<D1<LENGTH>, u32>, Output = Sample<D2<LENGTH, VOCABULARY>>>,
    ) -> Result<Self> {
        Self::compile(net.core(), LENGTH, VOCABULARY)
    }

    fn compile(core: &Core, length: usize, vocabulary: usize) -> Result<Self> {
        let (recording, (position_word, slots, shape, carried, is_bounded)) = record(&[], |graph| {
            let (position_word, input) = (graph.new_word(), graph.new_slot());
            graph.set_stream(graph.word(position_word, DType::U32), length);
            let logits = core.definition().trace(&[graph.batch(input, 0, 1, &[1], DType::U32)])[0];
            let mut carried = Vec::new();
            for (old, new) in graph.updates() {
                graph.assign(old, new, graph.constant(1.0));
                if let Some(Op::Input(slot)) = graph.node(old.id()).map(|node| node.op) {
                    carried.push((slot, old.elements()));
                }
            }
            (position_word, [input, graph.output(logits)], logits.shape().to_vec(), carried, graph.stream_is_bounded())
        })?;
        if shape != [1, vocabulary] {
            return Err(Error::invalid(format!("for one token the network gives {shape:?}, not [1, {vocabulary}]")));
        }
        let device = core.device();
        let constant_slots = recording.parameters.iter().map(|parameter| parameter.slot).collect();
        let options = Options { constant_slots, ..Options::default() };
        let mut runner = Runner::new(device, compile(&recording.nodes, recording.words, device, &options)?)?;
        core.params().bind(&mut runner, &recording.parameters)?;
        let mut bound = |(slot, elements): (usize, usize)| {
            let buffer = Buffer::new(device, elements * size_of::<f32>())?;
            runner.bind(slot, &buffer).map(|()| buffer)
        };
        let (input, output) = (bound((slots[0], 1))?, bound((slots[1], vocabulary))?);
        let carried = carried.into_iter().map(bound).collect::<Result<_>>()?;
        let (context, logits) = (is_bounded.then_some(length), vec![0.0; vocabulary]);
        Ok(Self { runner, input, output, carried, position_word, position: 0, context, logits })
    }

    /// The number of tokens that it has been fed.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The most tokens that it can be fed; `None` if the network has only recurrent layers and fixed positions.
    pub fn context(&self) -> Option<usize> {
        self.context
    }

    /// Forgets every token.
    pub fn reset(&mut self) -> Result<()> {
        self.position = 0;
        self.carried.iter().try_for_each(|buffer| buffer.write(0, &vec![0; buffer.bytes()]))
    }

    /// Takes in more tokens, and gives the logits of the one after them. After a mistake it is as it was.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<&[f32]> {
        self.require_room(tokens.len(), 0)?;
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= self.logits.len()) {
            return Err(Error::invalid(format!(
                "token {token} is out of range for a vocabulary of {}",
                self.logits.len()
            )));
        }
        for token in tokens {
            self.input.write(0, &token.to_ne_bytes())?;
            self.runner.set_word(self.position_word, self.position as u32);
            self.runner.run()?;
            self.position += 1;
        }
        self.output.read(0, bytemuck::cast_slice_mut(&mut self.logits))?;
        Ok(&self.logits)
    }

    /// Feeds a prompt, then `count` times chooses a token and feeds that. Gives the chosen tokens.
    pub fn generate(&mut self, prompt: &[u32], count: usize, sampling: &mut Sampling) -> Result<Vec<u32>> {
        self.require_room(prompt.len(), count)?;
        sampling.check()?;
        self.feed(prompt)?;
        let next = |_| {
            let token = sampling.choose(&self.logits)?;
            self.feed(&[token]).map(|_| token)
        };
        (0..count).map(next).collect()
    }

    fn require_room(&self, given: usize, wanted: usize) -> Result<()> {
        let (position, context) = (self.position, self.context.unwrap_or(u32::MAX as usize));
        if position + given == 0 {
            return Err(Error::invalid("the prompt is empty; the first logits need at least one token"));
        }
        if (position + given).saturating_add(wanted) <= context {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{position} tokens so far, a prompt of {given} and {wanted} to generate are more than the context of \
             {context}; use fewer, or `reset` and feed only the latest"
        )))
    }
}
