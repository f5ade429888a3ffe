//! Writing single cache lines quickly.

#![allow(unsafe_code)]

use std::ptr::copy_nonoverlapping;

/// Starts to take `line` from any other core that has it.
#[inline(always)]
pub(super) fn prefetch_to_write(line: *mut u8) {
    // SAFETY: a prefetch is only a hint, and processors that lack this one skip it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags));
    }
    // SAFETY: a prefetch is only a hint.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, preserves_flags));
    }
}

/// Copies less than a cache line without a call, as two moves that may overlap.
///
/// # Safety
///
/// As [`copy_nonoverlapping`], and `bytes` is at most 64.
#[inline(always)]
pub(super) unsafe fn copy_short(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: each arm's width is at most `bytes`, and at least half of it.
    let ends = |width: usize| unsafe {
        copy_nonoverlapping(from, to, width);
        copy_nonoverlapping(from.add(bytes - width), to.add(bytes - width), width);
    };
    match bytes {
        32.. => ends(32),
        16.. => ends(16),
        8.. => ends(8),
        4.. => ends(4),
        2.. => ends(2),
        1 => ends(1),
        0 => {}
    }
}
