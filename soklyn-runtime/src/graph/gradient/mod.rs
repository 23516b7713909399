//! Gradients as more nodes of the same graph, so that they fuse and can be differentiated again.

mod attention;
mod rules;
mod sum;

use super::{Message, Node, Op, Rule, Value};
use sum::GradientSum;

/// The gradient for one input of [`Value::with_gradient`], in that input's shape; `None` if it has none.
pub type GradientRule = for<'g> fn(Backward<'g>) -> Option<Value<'g>>;

/// What a [`GradientRule`] is given.
#[derive(Clone, Copy)]
pub struct Backward<'g> {
    node: Node,
    rule: Rule,
    output: Value<'g>,
    upstream: Value<'g>,
    wanted: usize,
}

impl<'g> Backward<'g> {
    /// The position of the input whose gradient is wanted.
    pub fn wanted(&self) -> usize {
        self.wanted
    }

    /// One of the inputs.
    pub fn input(&self, position: usize) -> Value<'g> {
        match self.node.inputs()[1..].get(position) {
            Some(&id) => self.as_written(self.output.graph().value(id), position + 1),
            None => self.output.fail(Message::new("a gradient rule has no input ").number(position)),
        }
    }

    /// The value that the rule is for.
    pub fn output(&self) -> Value<'g> {
        self.as_written(self.output, 0)
    }

    /// The gradient of the output.
    pub fn upstream(&self) -> Value<'g> {
        self.as_written(self.upstream, 0)
    }

    fn as_written(&self, value: Value<'g>, position: usize) -> Value<'g> {
        if self.rule.hidden >> position & 1 == 1 { value.hide_batch() } else { value }
    }
}

/// Whether a node's gradient flows to the input at this position.
pub fn carries_gradient(node: &Node, position: usize) -> bool {
    rules::carriers(node).contains(&position)
}

/// The gradient of `Σ output · upstream` for each of `targets`; `None` for one on which `output` does not depend.
///
/// `upstream` has the type of `output`. Work is done only on paths that lead to a target.
pub fn gradients<'g>(output: Value<'g>, upstream: Value<'g>, targets: &[Value<'g>]) -> Vec<Option<Value<'g>>> {
    let graph = output.graph();
    let mut found = vec![None; targets.len()];
    let first = targets.iter().map(Value::id).min().filter(|&first| first <= output.id());
    let (Some(first), Some(_), false) = (first, graph.node(output.id()), graph.has_failed()) else { return found };

    // Both lists start at the first target, since nothing before it can depend on one.
    let mut is_target = vec![false; output.id() + 1 - first];
    for target in targets.iter().filter(|target| target.id() <= output.id()) {
        is_target[target.id() - first] = true;
    }
    let mut needed = is_target.clone();
    let nodes: Vec<Node> = (first..=output.id()).filter_map(|id| graph.node(id)).collect();
    for (index, node) in nodes.iter().enumerate() {
        let carried = rules::carriers(node).any(|at| node.input(at) >= first && needed[node.input(at) - first]);
        needed[index] |= carried;
    }

    let mut sums: Vec<GradientSum<'g>> = nodes.iter().map(|_| GradientSum::default()).collect();
    sums[output.id() - first].add(upstream.show_batch().retyped(output.ty()));
    for (index, node) in nodes.iter().enumerate().rev().filter(|&(index, _)| needed[index]) {
        let value = graph.value(first + index);
        let Some(gradient) = std::mem::take(&mut sums[index]).finish(value) else { continue };
        if is_target[index] {
            for (slot, target) in found.iter_mut().zip(targets).filter(|(_, target)| target.id() == value.id()) {
                *slot = Some(if target.hides_batch() { gradient.hide_batch() } else { gradient });
            }
        }
        for at in rules::carriers(node).filter(|&at| node.input(at) >= first && needed[node.input(at) - first]) {
            let (input, sum) = (graph.value(node.input(at)), &mut sums[node.input(at) - first]);
            let part = match node.op {
                Op::Slice { axis, start, step } => {
                    sum.add_slice(gradient, axis, start, step);
                    None
                }
                Op::Custom(rule) => {
                    let backward = Backward { node: *node, rule, output: value, upstream: gradient, wanted: at - 1 };
                    (rule.function)(backward).map(|part| checked(part, input))
                }
                _ => Some(rules::gradient(node, at, value, gradient)),
            };
            if graph.has_failed() || graph.nodes.overflowed() {
                return found;
            }
            if let Some(part) = part {
                sum.add(part.retyped(input.ty()));
            }
        }
    }
    found
}

fn checked<'g>(gradient: Value<'g>, input: Value<'g>) -> Value<'g> {
    let gradient = gradient.show_batch();
    if gradient.shape() == input.shape() && gradient.is_f32() {
        return gradient;
    }
    let message =
        Message::new("a gradient rule gave ").shape(gradient.shape()).text(" ").text(gradient.ty().dtype.name());
    input.fail(message.text(" for an input of shape ").shape(input.shape()))
}
