use crate::{Backward, Message, Value};

/// `y = x` where `x > 0`, else `slope · x`, at each element of any shape.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [3] -> [3] { LeakyRelu(0.25) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[-1.0, 0.0, 2.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [-0.25, 0.0, 2.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LeakyRelu {
    slope: f32,
}

/// A [`LeakyRelu`](struct@LeakyRelu) with this slope below 0.
pub const fn LeakyRelu(slope: f32) -> LeakyRelu {
    LeakyRelu { slope }
}

impl LeakyRelu {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        if !self.slope.is_finite() {
            return x.fail(Message::new("the slope is ").decimal(self.slope).text("; it must be finite"));
        }
        fn rule(at: Backward<'_>) -> Option<Value<'_>> {
            let (g, slope, sign) = (at.upstream(), at.input(1), at.input(2));
            (at.wanted() == 0).then(|| sign.gt(sign.full_like(0.0)).select(g, g * slope))
        }
        let y = x.gt(x.full_like(0.0)).select(x, x.scale(self.slope));
        // Testing the result where it has the sign of the input means that only the result is kept.
        let sign = if self.slope >= 0.0 { y } else { x };
        y.with_gradient(&[x, x.constant(self.slope), sign.detach()], rule)
    }
}
