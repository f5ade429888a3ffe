//! The thread's floating-point mode, which no result may depend on.
//!
//! A library built with `-ffast-math`, or `torch.set_flush_denormal`, flushes subnormals to zero,
//! and `fesetround` changes the rounding. Ranks would then get different bits, and one rank would
//! by which of its threads did the work. Reading the mode is cheap and writing it is not, so it is
//! written only on a thread that has changed it.

#![allow(unsafe_code)]

use std::hint::black_box;

/// Runs `work` in IEEE 754's default mode: it rounds to nearest, keeps subnormals, and never traps.
#[inline(always)]
pub fn in_default_float_mode<T>(work: impl FnOnce() -> T) -> T {
    let mode = register::read();
    if mode & register::CONTROL == register::DEFAULT { work() } else { switched(mode, work) }
}

#[cold]
#[inline(never)]
fn switched<T>(mode: register::Mode, work: impl FnOnce() -> T) -> T {
    struct Restore(register::Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            register::write(self.0);
        }
    }
    let _restore = Restore(mode);
    register::write(register::DEFAULT);
    // The compiler knows of no modes, and would otherwise be free to move arithmetic past a write.
    black_box(black_box(work)())
}

/// MXCSR. Its low six bits only record exceptions.
#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;
    use std::mem::MaybeUninit;

    pub type Mode = u32;
    pub const CONTROL: Mode = !0x3f;
    pub const DEFAULT: Mode = 0x1f80;

    #[inline(always)]
    pub fn read() -> Mode {
        let mut mode = MaybeUninit::uninit();
        // SAFETY: it writes all of `mode`, and nothing else.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) mode.as_mut_ptr(), options(nostack, preserves_flags));
            mode.assume_init()
        }
    }

    pub fn write(mode: Mode) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the thread came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Mode = u64;
    pub const CONTROL: Mode = !0;
    pub const DEFAULT: Mode = 0;

    #[inline(always)]
    pub fn read() -> Mode {
        let mode;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags)) };
        mode
    }

    pub fn write(mode: Mode) {
        // SAFETY: the mode is the one that Rust assumes, or the one that the thread came with.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// On other processors the mode is left as it is.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub type Mode = u8;
    pub const CONTROL: Mode = 0;
    pub const DEFAULT: Mode = 0;

    pub fn read() -> Mode {
        DEFAULT
    }

    pub fn write(_: Mode) {}
}
