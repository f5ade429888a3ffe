//! The processor's caches.

use std::sync::LazyLock;

/// The size of a core's level 3 cache, if the system says.
pub fn cache_bytes() -> Option<u64> {
    // Not from `sysconf`, which on chiplet processors adds up caches that a core cannot use.
    static BYTES: LazyLock<Option<u64>> = LazyLock::new(|| {
        let size =
            std::fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size").ok()?;
        Some(size.trim().strip_suffix('K')?.parse::<u64>().ok()? << 10)
    });
    *BYTES
}
