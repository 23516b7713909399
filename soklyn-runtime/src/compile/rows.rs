//! Settles which batches must have equal row counts, and which must be full.

use crate::graph::{Node, Op, Type};
use crate::program::{Live, RowRule};

/// For each word that holds a row count, the word that stands for it; `None` if its batch is always full.
pub struct Rows(Vec<Option<usize>>);

impl Rows {
    /// Reads the rules off the reshapes that change which batch a value follows.
    pub fn settle(nodes: &[Node], used: &[bool], words: usize) -> (Self, Vec<RowRule>) {
        let mut leaders: Vec<usize> = (0..words).collect();
        let mut rules = Vec::new();
        let batch = |ty: &Type| ty.rows.map(|live| (live.word, ty.shape.dim(0) / live.per_row));
        for (node, _) in nodes.iter().zip(used).filter(|&(node, &used)| used && node.op == Op::Reshape) {
            match [batch(&nodes[node.input(0)].ty), batch(&node.ty)] {
                [Some((a, rows)), Some((b, other_rows))] if rows == other_rows => {
                    let (kept, merged) = (leaders[a], leaders[b]);
                    if kept != merged {
                        rules.push(RowRule::Equal(a, b));
                        leaders.iter_mut().filter(|leader| **leader == merged).for_each(|leader| *leader = kept);
                    }
                }
                batches => rules.extend(batches.into_iter().flatten().map(|(word, rows)| RowRule::Full { word, rows })),
            }
        }
        rules.dedup();
        let is_full =
            |leader| rules.iter().any(|rule| matches!(rule, RowRule::Full { word, .. } if leaders[*word] == leader));
        (Self(leaders.iter().map(|&leader| (!is_full(leader)).then_some(leader)).collect()), rules)
    }

    /// The type, once the rules are known to hold.
    pub fn resolve(&self, ty: Type) -> Type {
        Type { rows: ty.rows.and_then(|live| Some(Live { word: self.0[live.word]?, ..live })), ..ty }
    }
}
