//! Sums into indexed places.

use crate::Target;
use crate::case::{Case, Fill, Tolerance};
use soklyn_runtime::program::{Extent, Kernel, Scatter};
use soklyn_runtime::scalar::DType;

pub fn scatter_sums(target: &Target) {
    let shapes = [[1, 70, 33, 20], [9, 5, 1, 7], [3, 6, 4, 2], [1, 1, 1, 1], [1, 900, 128, 300], [200, 3, 50, 11]];
    for (number, &[outer, count, inner, targets]) in shapes.iter().enumerate().take(target.either(shapes.len(), 3)) {
        for shared_indices in target.either(vec![true, false], vec![number == 0]) {
            let mut case = Case::new(format!("a scatter of {outer}x{count}x{inner}, shared: {shared_indices}"));
            let (len, offset) = (outer * count * inner, number % 3);
            let indices = if shared_indices { outer * count } else { len };
            let scatter = Scatter {
                outer: if outer > 1 { case.live(outer) } else { Extent::fixed(1) },
                count: if outer > 1 { Extent::fixed(count) } else { case.live(count) },
                inner,
                targets,
                values: case.operand(DType::F32, offset, len, Fill::Uniform(1.0)),
                indices: case.operand(DType::U32, 2 * offset, indices, Fill::Indices(targets)),
                shared_indices,
                output: case.operand(DType::F32, 3 * offset, outer * targets * inner, Fill::Poison),
            };
            case.tolerate(scatter.output.tensor, Tolerance::Exact);
            case.push(Kernel::Scatter(scatter));
            case.check(target);
        }
    }
}
