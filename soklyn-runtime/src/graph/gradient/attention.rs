//! The gradients of attention.

use super::gradients;
use crate::graph::{Node, Op, Value};
use crate::program::{AttentionForm, AttentionPass};

const GRADIENTS: [AttentionPass; 3] = [AttentionPass::Queries, AttentionPass::Keys, AttentionPass::Values];

/// The gradient of input `at` of a pass whose value is `y`. It includes what flows through the totals and the
/// agreement, which are therefore no carriers.
pub fn gradient<'g>(
    node: &Node,
    pass: AttentionPass,
    form: AttentionForm,
    at: usize,
    y: Value<'g>,
    g: Value<'g>,
) -> Value<'g> {
    let input = |position: usize| y.graph().value(node.input(position));
    let Some(first_at) = GRADIENTS.iter().position(|&gradient| gradient == pass) else {
        let mut inputs = node.inputs().to_vec();
        (inputs[3], inputs[7]) = (g.id(), (g * y).sum(&[-1]).id());
        return y.derive(Op::Attention(GRADIENTS[at], form), &inputs, input(at).ty());
    };
    // Second gradients are rare, so they go through the plain formula. New nodes keep equal inputs apart.
    let own = [0, 1, 2, 3].map(|position| y.derive(Op::Reshape, &[node.input(position)], input(position).ty()));
    let output = own[0].attention_by_formula(own[1], own[2], input(4), input(5), form);
    let second = gradients(output, own[3], &[own[first_at]])[0].and_then(|first| gradients(first, g, &[own[at]])[0]);
    second.unwrap_or_else(|| own[at].full_like(0.0))
}
