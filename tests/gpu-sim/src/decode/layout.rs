//! Orders basic blocks so that diverged lanes meet again, and finds the loops.
//!
//! A warp always runs the lanes that are earliest in the code. In the order made here every block follows the blocks
//! that lead to it, and a loop is contiguous, so lanes that skip ahead or leave a loop wait there for the rest.

use super::Draft;
use crate::kernel::Operation;
use std::collections::{BTreeSet, HashSet};

pub struct Block {
    pub code: Vec<Draft>,
    pub loop_number: usize,
}

pub struct Layout {
    /// Jumps name indices into the concatenation of these blocks.
    pub blocks: Vec<Block>,
    pub loop_parents: Vec<usize>,
}

pub fn arrange(code: Vec<Draft>, labels: &[usize]) -> Layout {
    let mut blocks = split(code, labels);
    let successors = blocks.iter_mut().enumerate().map(|(number, block)| {
        let next = falls_through(block).then_some(number + 1);
        block.last_mut().map_or(&mut [][..], targets).iter().copied().chain(next).collect()
    });
    let mut graph = Graph { successors: successors.collect(), order: Vec::new(), loop_parents: vec![0] };
    graph.place(&(0..blocks.len()).collect(), &[0], 0);

    let (mut placed, mut starts, mut length) = (Vec::new(), vec![0; blocks.len()], 0);
    for (position, &(number, loop_number)) in graph.order.iter().enumerate() {
        let mut code = std::mem::take(&mut blocks[number]);
        if falls_through(&code) && graph.order.get(position + 1).is_none_or(|next| next.0 != number + 1) {
            let (operation, line) = (Operation::Jump(number + 1), code.last().map_or(0, |last| last.line));
            code.push(Draft { operation, registers: Vec::new(), written: 0..0, guard: None, counted: false, line });
        }
        starts[number] = length;
        length += code.len();
        placed.push(Block { code, loop_number });
    }
    for target in placed.iter_mut().flat_map(|block| &mut block.code).flat_map(targets) {
        *target = starts[*target];
    }
    Layout { blocks: placed, loop_parents: graph.loop_parents }
}

/// Cuts the code into basic blocks, and makes its jumps name blocks.
fn split(mut code: Vec<Draft>, labels: &[usize]) -> Vec<Vec<Draft>> {
    let mut starts = BTreeSet::from([0]);
    for (index, draft) in code.iter_mut().enumerate() {
        starts.extend(targets(draft).iter().map(|&label| labels[label]));
        starts.extend(leaves(draft).then_some(index + 1));
    }
    let starts: Vec<_> = starts.into_iter().filter(|&start| start < code.len()).collect();
    for target in code.iter_mut().flat_map(targets) {
        *target = starts.partition_point(|&start| start < labels[*target]);
    }
    let mut blocks: Vec<_> = starts.iter().rev().map(|&start| code.split_off(start)).collect();
    blocks.reverse();
    blocks
}

fn targets(draft: &mut Draft) -> &mut [usize] {
    match &mut draft.operation {
        Operation::Jump(target) => std::slice::from_mut(target),
        Operation::JumpTable(targets) => targets,
        _ => &mut [],
    }
}

fn leaves(draft: &Draft) -> bool {
    matches!(draft.operation, Operation::Jump(_) | Operation::JumpTable(_) | Operation::Exit | Operation::Trap)
}

fn falls_through(block: &[Draft]) -> bool {
    block.last().is_none_or(|last| !leaves(last) || last.guard.is_some())
}

struct Graph {
    successors: Vec<Vec<usize>>,
    /// The reachable blocks, each with its innermost loop.
    order: Vec<(usize, usize)>,
    loop_parents: Vec<usize>,
}

impl Graph {
    /// Appends the blocks of `region` that `entries` reach. Each cycle is a loop: its head, then the rest likewise.
    fn place(&mut self, region: &HashSet<usize>, entries: &[usize], loop_number: usize) {
        for (head, mut members) in self.components(region, entries) {
            if members.len() == 1 && !self.successors[head].contains(&head) {
                self.order.push((head, loop_number));
                continue;
            }
            let inner = self.loop_parents.len();
            self.loop_parents.push(loop_number);
            self.order.push((head, inner));
            members.remove(&head);
            self.place(&members, &self.successors[head].clone(), inner);
        }
    }

    /// Kosaraju's strongly connected components, in topological order, each with the block that enters it.
    fn components(&self, region: &HashSet<usize>, entries: &[usize]) -> Vec<(usize, HashSet<usize>)> {
        let mut predecessors = vec![Vec::new(); self.successors.len()];
        let (mut finished, mut seen) = (Vec::new(), HashSet::new());
        let mut stack: Vec<_> = entries.iter().map(|&entry| (entry, false)).collect();
        while let Some((block, expanded)) = stack.pop() {
            if expanded {
                finished.push(block);
            } else if region.contains(&block) && seen.insert(block) {
                stack.push((block, true));
                for &successor in self.successors[block].iter().rev() {
                    predecessors[successor].push(block);
                    stack.push((successor, false));
                }
            }
        }
        let mut components = Vec::new();
        for head in finished.into_iter().rev() {
            let (mut members, mut stack) = (HashSet::new(), vec![head]);
            while let Some(block) = stack.pop() {
                if seen.remove(&block) {
                    members.insert(block);
                    stack.extend(&predecessors[block]);
                }
            }
            components.extend((!members.is_empty()).then_some((head, members)));
        }
        components
    }
}
