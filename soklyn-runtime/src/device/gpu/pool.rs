//! The launch of a [`Pool`].

use super::{Launch, Source, Target, epilogue, splice};
use crate::program::{Pool, PoolPass, Storage};

pub(super) fn plan(pool: &Pool, tensors: &[Storage], target: &Target) -> Launch {
    let mut source = Source::new(tensors, target);
    let window = pool.window;
    let (pass, positions, from, to) = match pool.pass {
        PoolPass::Max(positions) => ("MAX", positions, window.input, window.output),
        PoolPass::Take(positions) => ("TAKE", Some(positions), window.input, window.output),
        PoolPass::Sum => ("SUM", None, window.input, window.output),
        PoolPass::Put(positions) => ("PUT", Some(positions), window.output, window.input),
        PoolPass::Spread => ("SPREAD", None, window.output, window.input),
    };
    let sizes = [pool.channels, pool.source.offset, positions.map_or(0, |positions| positions.offset)];
    let lanes = if sizes.iter().all(|size| size.is_multiple_of(4)) { 4 } else { 1 };
    let positions = positions.map(|operand| match pool.pass {
        PoolPass::Max(_) => source.output(operand.tensor, operand.offset),
        _ => source.input(operand.tensor, operand.offset),
    });
    let results: Vec<_> = (0..lanes).map(|lane| format!("result[{lane}]")).collect();
    let threads = target.usual_threads();
    let text = splice(
        soklyn_kernels::POOL,
        &[
            ("PASS", &pass),
            ("THREADS", &threads),
            ("LANES", &lanes),
            ("CHANNELS", &pool.channels),
            ("IMAGES", &source.extent(pool.images)),
            ("SOURCE", &source.input(pool.source.tensor, pool.source.offset)),
            ("DTYPE", &tensors[pool.source.tensor].dtype.name()),
            ("HAS_POSITIONS", &u8::from(positions.is_some())),
            ("POSITIONS", &positions.unwrap_or_default()),
            ("SOURCE_H", &from[0]),
            ("SOURCE_W", &from[1]),
            ("RESULT_H", &to[0]),
            ("RESULT_W", &to[1]),
            ("KERNEL_H", &window.kernel[0]),
            ("KERNEL_W", &window.kernel[1]),
            ("STRIDE_H", &window.stride[0]),
            ("STRIDE_W", &window.stride[1]),
            ("DILATION_H", &window.dilation[0]),
            ("DILATION_W", &window.dilation[1]),
            ("PADDING_H", &window.padding[0]),
            ("PADDING_W", &window.padding[1]),
            ("EPILOGUE", &epilogue(&mut source, &pool.epilogue, "row", "col", &results)),
        ],
    );
    let runs = pool.images.capacity * to[0] * to[1] * pool.channels / lanes;
    source.launch("pool", &text, [runs.div_ceil(threads), 1, 1], threads)
}
