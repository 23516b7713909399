//! Many x86 processors take a hundred times as long on subnormal numbers, and an optimizer's moments decay into them.

/// While it lives, results too small to be normal become 0 on this thread. Elsewhere than on x86 it does nothing.
pub struct FlushToZero {
    #[cfg(target_arch = "x86_64")]
    previous: u32,
}

#[cfg(not(target_arch = "x86_64"))]
impl FlushToZero {
    /// # Safety
    /// As on x86.
    pub unsafe fn new() -> Self {
        Self {}
    }
}

#[cfg(target_arch = "x86_64")]
impl FlushToZero {
    /// # Safety
    /// The compiler assumes the default mode. Until the drop, this thread must only compute on the elements of
    /// tensors, which it cannot know in advance, and for which either result will do.
    pub unsafe fn new() -> Self {
        const FLUSH_TO_ZERO: u32 = 1 << 15;
        let mut previous = 0;
        // SAFETY: it writes four bytes to `previous`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut previous, options(nostack)) };
        Self::set(previous | FLUSH_TO_ZERO);
        Self { previous }
    }

    fn set(mode: u32) {
        // SAFETY: the mode is the thread's own, but for the one bit for which the caller of `new` vouches.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

#[cfg(target_arch = "x86_64")]
impl Drop for FlushToZero {
    fn drop(&mut self) {
        Self::set(self.previous);
    }
}
