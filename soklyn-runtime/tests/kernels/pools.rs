//! Pooling and its transposes.

use crate::Target;
use crate::case::{Case, Fill};
use crate::convolutions::{square, window};
use crate::expression::Epilogue;
use crate::random::Random;
use crate::reference::area;
use soklyn_runtime::program::*;
use soklyn_runtime::scalar::DType;

/// Images, a window and channels: windows that tile, that overlap, that leave gaps and that cover the image.
fn layers(target: &Target) -> Vec<(usize, Window, usize)> {
    let mut layers = vec![(3, square(7, 2, 2, 0), 12), (2, window([9, 8], [3, 2], [2, 3], [1, 2], [1, 0, 1, 1]), 5)];
    if target.thorough {
        layers.extend([(10, square(28, 2, 2, 0), 32), (1, square(30, 3, 2, 1), 64), (2, square(7, 7, 1, 0), 515)]);
        layers.extend((0..30).map(|seed| {
            let random = &mut Random::new(seed);
            let [kernel, stride] = [(); 2].map(|()| [random.within(1..=4), random.within(1..=4)]);
            let input = kernel.map(|taps| taps + random.within(0..=9));
            let pads = [0, 1, 0, 1].map(|axis| random.within(0..=kernel[axis] - 1));
            (random.within(1..=3), window(input, kernel, stride, [1, 1], pads), random.pick(&[1, 3, 8, 16, 21, 70]))
        }));
    }
    layers
}

fn push_pool(case: &mut Case, pass: PoolPass, layer: (Extent, Window, usize), fill: Fill, epilogue: Epilogue) {
    let (images, window, channels) = layer;
    let (from, to) = match pass {
        PoolPass::Put(_) | PoolPass::Spread => (window.output, window.input),
        _ => (window.input, window.output),
    };
    let source = case.operand(DType::F32, channels % 2, images.capacity * area(from) * channels, fill);
    let epilogue = epilogue.build(case, [images.capacity, area(to)], channels);
    case.push(Kernel::Pool(Pool { pass, images, window, channels, source, epilogue }));
}

/// The image holds few distinct values, so that ties, NaNs and windows of nothing but -inf are all common.
pub fn pool_maxima(target: &Target) {
    let mut values = vec![f32::NEG_INFINITY; 5];
    values.extend([-2.0, -2.0, -0.5, 0.0, 1.0, 1.0, f32::NAN]);
    for (number, (images, window, channels)) in layers(target).into_iter().enumerate() {
        let mut case = Case::new(format!("maxima of {images} images of {channels} channels in {window:?}"));
        let layer = (case.live(images), window, channels);
        let positions = case.operand(DType::U32, channels % 3, images * area(window.output) * channels, Fill::Poison);
        push_pool(&mut case, PoolPass::Max(Some(positions)), layer, Fill::Among(values.clone()), Epilogue::Store);
        push_pool(&mut case, PoolPass::Max(None), layer, Fill::Among(values.clone()), Epilogue::nth(number % 2));
        push_pool(&mut case, PoolPass::Take(positions), layer, Fill::Uniform(1.0), Epilogue::nth(number + 5));
        push_pool(&mut case, PoolPass::Put(positions), layer, Fill::Uniform(1.0), Epilogue::nth(number + 3));
        case.check(target);
    }
}

pub fn pool_sums(target: &Target) {
    for (number, (images, window, channels)) in layers(target).into_iter().enumerate() {
        let mut case = Case::new(format!("sums of {images} images of {channels} channels in {window:?}"));
        let layer = (case.live(images), window, channels);
        push_pool(&mut case, PoolPass::Sum, layer, Fill::Uniform(1.0), Epilogue::nth(number + 6));
        push_pool(&mut case, PoolPass::Spread, layer, Fill::Uniform(1.0), Epilogue::nth(number));
        case.check(target);
    }
}
