//! The `defmt` logger, and the panic handler.
//!
//! Launches run side by side and have no thread-local storage, so the logger writes to one static,
//! and [`entry`] takes each frame from there.

#![allow(unsafe_code)]

use core::ffi::{c_char, c_int};
use core::fmt::{Display, Write};

use oxccl_shared::KernelLog;
use spin::mutex::SpinMutex;

use crate::hcomm::optional;

const ENTRY_BYTES: usize = 192;

/// An entry of a [`KernelLog`].
pub type Entry = heapless::Vec<u8, ENTRY_BYTES>;

/// The frame being written. Only [`entry`] logs, and it holds a lock while it does.
static mut FRAME: Entry = Entry::new();

#[defmt::global_logger]
struct Logger;

// SAFETY: `entry` keeps frames apart.
unsafe impl defmt::Logger for Logger {
    fn acquire() {}

    unsafe fn flush() {}

    unsafe fn release() {}

    unsafe fn write(bytes: &[u8]) {
        let frame = &raw mut FRAME;
        // SAFETY: only `entry` logs, under its lock. The decoder reports a frame that was cut
        // short.
        let _ = unsafe { (*frame).extend_from_slice(bytes) };
    }
}

type Dlog = unsafe extern "C" fn(module: c_int, level: c_int, format: *const c_char, ...);

unsafe extern "C" {
    /// Where the linker says that this binary was loaded.
    static __ehdr_start: u8;
}

optional! {
    /// The device's log function, whose library may be absent.
    fn dlog() = DlogRecord: Dlog;
}

/// The entry that `log` makes with one of `defmt`'s macros.
pub fn entry(log: impl FnOnce()) -> Entry {
    static TURN: SpinMutex<()> = SpinMutex::new(());
    let _turn = TURN.lock();
    let base = (&raw const __ehdr_start).addr() as u16;
    // SAFETY: the lock is held. An entry is plain bytes.
    unsafe {
        FRAME = Entry::from_array(base.to_le_bytes());
        log();
        (&raw const FRAME).read()
    }
}

pub fn append(log: &mut KernelLog, entry: &Entry) {
    let fits = log.length as usize + entry.len() <= log.entries.len();
    let start = if fits { log.length as usize } else { 0 };
    if let Some(room) = log.entries.get_mut(start..start + entry.len()) {
        room.copy_from_slice(entry);
        log.length = (start + entry.len()) as u32;
    }
}

/// Puts `entry` in the device's own log too, as text that `oxccl log` decodes.
pub fn report(status: u32, entry: &Entry) {
    let digit = |nibble: u8| if nibble < 10 { b'0' + nibble } else { b'a' + nibble - 10 };
    let digits = entry.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(digit);
    let mut text = [0; KernelLog::MARK.len() + 2 * ENTRY_BYTES];
    text.iter_mut().zip(KernelLog::MARK.bytes().chain(digits)).for_each(|(to, byte)| *to = byte);
    write(status, &text);
}

/// Puts a mistake of the caller's in the device's log, in words that need no decoding.
#[cold]
pub fn explain(status: u32, mistake: &dyn Display) {
    let mut text = heapless::String::<384>::new();
    let _ = write!(text, "{mistake}");
    write(status, text.as_bytes());
}

fn write(status: u32, text: &[u8]) {
    const HCCL: c_int = 3;
    const ERROR: c_int = 3;
    let format = c"oxccl's kernel failed with status %u: %.*s\n";
    if let Some(dlog) = dlog() {
        // SAFETY: the arguments suit the format.
        unsafe { dlog(HCCL, ERROR, format.as_ptr(), status, text.len() as c_int, text.as_ptr()) };
    }
}

/// No input is known to reach this. The binary has no unwinder, so it logs and traps.
#[cfg(all(feature = "binary", panic = "abort"))]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let (file, line) = info.location().map_or(("", 0), |place| (place.file(), place.line()));
    let file = file.get(file.len().saturating_sub(ENTRY_BYTES / 2)..).unwrap_or_default();
    let entry = entry(|| defmt::error!("panicked at {=str}:{=u32}", file, line));
    report(oxccl_shared::Status::Internal as u32, &entry);
    // SAFETY: each is an instruction that traps.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("udf #0", options(noreturn));
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("ud2", options(noreturn));
    }
}
