//! The processor's caches.

use std::sync::LazyLock;

/// The size of the cache at `index` in the kernel's list, which starts with the two of level 1.
fn bytes(index: u32) -> Option<u64> {
    // Not from `sysconf`, which on chiplet processors adds up caches that a core cannot use.
    let path = format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size");
    Some(std::fs::read_to_string(path).ok()?.trim().strip_suffix('K')?.parse::<u64>().ok()? << 10)
}

/// The size of a core's level 3 cache, if the system says.
pub fn cache_bytes() -> Option<u64> {
    static BYTES: LazyLock<Option<u64>> = LazyLock::new(|| bytes(3));
    *BYTES
}

/// The size of a core's level 2 cache, if the system says.
pub(crate) fn core_cache_bytes() -> Option<u64> {
    static BYTES: LazyLock<Option<u64>> = LazyLock::new(|| bytes(2));
    *BYTES
}
