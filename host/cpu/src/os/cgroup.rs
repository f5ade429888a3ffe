//! The limits that control groups, of version 1 or 2, put on this process.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use procfs::process::Process;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The most quotas that are reported for one process.
const MAX_QUOTAS: usize = 16;

/// An allocation of this size reads the memory limit anew.
const LARGE_BYTES: u64 = 16 << 20;

/// A cap on the processor time of all processes in one cgroup.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Quota {
    /// The same from every cgroup namespace, and different for each cgroup of each machine.
    pub cgroup: Uuid,
    pub cores: f64,
}

/// The quotas of this process's cgroup and of those above it.
pub(crate) fn cpu_quotas() -> Vec<Quota> {
    let quota = |folder: PathBuf| {
        let (cores, file) = (quota_in(&folder)?, folder.metadata().ok()?);
        let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
        let name = format!("{boot}/{}/{}", file.dev(), file.ino());
        Some(Quota { cgroup: Uuid::new_v5(&Uuid::nil(), name.as_bytes()), cores })
    };
    folders("cpu").unwrap_or_default().into_iter().filter_map(quota).take(MAX_QUOTAS).collect()
}

/// The cores that a rank has under the tightest quota, given each rank's quotas. The ranks in a
/// cgroup share its quota evenly.
pub(crate) fn quota_share<'a>(ranks: impl Iterator<Item = &'a [Quota]>) -> f64 {
    let mut cgroups = HashMap::new();
    for quota in ranks.flatten() {
        cgroups.entry(quota.cgroup).or_insert((quota.cores, 0.0)).1 += 1.0;
    }
    cgroups.into_values().map(|(cores, ranks)| cores / ranks).fold(f64::MAX, f64::min)
}

/// Fails unless this process's cgroups, with their share of the system's `swap`, could hold `bytes`
/// more. The system would let them be mapped, and kill whoever touched them. `in_use` is the
/// process's library memory, which a cgroup counts only once it has been touched.
pub(super) fn check_memory(bytes: u64, in_use: u64, swap: u64) -> io::Result<()> {
    /// The most library memory that fitted at the last look, which costs more than a small block.
    static FITS: AtomicU64 = AtomicU64::new(0);
    if bytes < LARGE_BYTES && in_use + bytes <= FITS.load(Relaxed) {
        return Ok(());
    }
    let folders = folders("memory").unwrap_or_default();
    let loads = folders.iter().filter_map(|folder| {
        // Unlike cached files, these cannot be dropped. They include the other ranks' memory.
        let used =
            statistic(folder, "total_rss", "anon") + statistic(folder, "total_shmem", "shmem");
        Some((used.max(in_use), limit_in(folder, swap)?))
    });
    let tightest = loads.min_by_key(|(used, limit)| limit.saturating_sub(*used));
    let (used, limit) = tightest.unwrap_or((0, u64::MAX));
    let free = limit.saturating_sub(used);
    FITS.store(in_use.saturating_add(free), Relaxed);
    let full = || format!("{used} bytes are in use, and the cgroup's memory limit is {limit}");
    if bytes <= free { Ok(()) } else { Err(io::Error::new(io::ErrorKind::OutOfMemory, full())) }
}

/// The free and the total bytes of each of this process's cgroups that limits memory. `in_use` is
/// the process's library memory, which a cgroup counts only once it has been touched.
pub(super) fn memory_capacities(in_use: u64) -> impl Iterator<Item = (u64, u64)> {
    let folders = folders("memory").unwrap_or_default();
    folders.into_iter().filter_map(move |folder| capacity_in(&folder, in_use))
}

/// This process's cgroup for `controller`, then those above it, as far as they are mounted.
fn folders(controller: &str) -> Option<Vec<PathBuf>> {
    let process = Process::myself().ok()?;
    let cgroups = process.cgroups().ok()?.0;
    // A controller that no hierarchy of version 1 has belongs to that of version 2.
    let first = cgroups.iter().find(|one| one.controllers.iter().any(|name| name == controller));
    let own = first.or_else(|| cgroups.iter().find(|one| one.hierarchy == 0))?;
    process.mountinfo().ok()?.into_iter().find_map(|mount| {
        let is_hierarchy = match first {
            Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
            None => mount.fs_type == "cgroup2",
        };
        let below = Path::new(&own.pathname).strip_prefix(&mount.root).ok()?;
        is_hierarchy.then(|| below.ancestors().map(|path| mount.mount_point.join(path)).collect())
    })
}

/// Word `index` of a file, unless it is `max` or -1, which mean no limit.
fn number(folder: &Path, file: &str, index: usize) -> Option<u64> {
    std::fs::read_to_string(folder.join(file)).ok()?.split_whitespace().nth(index)?.parse().ok()
}

fn quota_in(folder: &Path) -> Option<f64> {
    let second = || Some((number(folder, "cpu.max", 0)?, number(folder, "cpu.max", 1)?));
    let first =
        || Some((number(folder, "cpu.cfs_quota_us", 0)?, number(folder, "cpu.cfs_period_us", 0)?));
    second().or_else(first).map(|(quota, period)| quota as f64 / period as f64)
}

fn limit_in(folder: &Path, swap: u64) -> Option<u64> {
    let read = |file| number(folder, file, 0);
    match read("memory.max") {
        Some(memory) => {
            Some(memory.saturating_add(swap.min(read("memory.swap.max").unwrap_or(swap))))
        }
        None => {
            let both = read("memory.limit_in_bytes")?.saturating_add(swap);
            Some(both.min(read("memory.memsw.limit_in_bytes").unwrap_or(both)))
        }
    }
}

/// The field of `memory.stat` that has these names in versions 1 and 2, or 0.
fn statistic(folder: &Path, first: &str, second: &str) -> u64 {
    let text = std::fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
    let value =
        |name, line: &str| line.split_once(' ').filter(|pair| pair.0 == name)?.1.parse().ok();
    let field = |name| text.lines().find_map(|line| value(name, line));
    field(first).or_else(|| field(second)).unwrap_or(0)
}

fn capacity_in(folder: &Path, in_use: u64) -> Option<(u64, u64)> {
    let (total, read) = (limit_in(folder, 0)?, |file| number(folder, file, 0));
    let charged = read("memory.current").or_else(|| read("memory.usage_in_bytes")).unwrap_or(0);
    // The charge includes cached files, which the system drops when memory runs short.
    let cached = statistic(folder, "total_inactive_file", "inactive_file");
    Some((total.saturating_sub(charged.saturating_sub(cached).max(in_use)), total))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cgroup(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        files
            .iter()
            .for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        folder
    }

    #[test]
    fn quotas_of_both_versions() {
        let quota = |files| quota_in(cgroup(files).path());
        assert_eq!(quota(&[("cpu.max", "150000 100000\n")]), Some(1.5));
        assert_eq!(quota(&[("cpu.max", "max 100000\n")]), None);
        assert_eq!(
            quota(&[("cpu.cfs_quota_us", "500\n"), ("cpu.cfs_period_us", "1000\n")]),
            Some(0.5)
        );
        assert_eq!(quota(&[("cpu.cfs_quota_us", "-1\n"), ("cpu.cfs_period_us", "1000\n")]), None);
    }

    #[test]
    fn free_memory_of_both_versions_counts_cached_files_as_free() {
        let capacity = |files, in_use| capacity_in(cgroup(files).path(), in_use);
        let stat = ("memory.stat", "anon 40\ninactive_file 30\n");
        let second = [("memory.max", "100\n"), ("memory.current", "70\n"), stat];
        assert_eq!(capacity(&second, 10), Some((60, 100)));
        assert_eq!(capacity(&second, 90), Some((10, 100)));
        let stat = ("memory.stat", "inactive_file 1\ntotal_inactive_file 20\n");
        let first = [("memory.limit_in_bytes", "100\n"), ("memory.usage_in_bytes", "70\n"), stat];
        assert_eq!(capacity(&first, 0), Some((50, 100)));
        assert_eq!(capacity(&[("memory.max", "max\n")], 0), None);
    }

    #[test]
    fn memory_limits_of_both_versions_with_swap() {
        let limit = |files| limit_in(cgroup(files).path(), 50);
        assert_eq!(limit(&[("memory.max", "max\n")]), None);
        assert_eq!(limit(&[("memory.max", "100\n"), ("memory.swap.max", "0\n")]), Some(100));
        assert_eq!(limit(&[("memory.max", "100\n"), ("memory.swap.max", "max\n")]), Some(150));
        assert_eq!(limit(&[("memory.limit_in_bytes", "100\n")]), Some(150));
        let both = [("memory.limit_in_bytes", "100\n"), ("memory.memsw.limit_in_bytes", "120\n")];
        assert_eq!(limit(&both), Some(120));
    }
}
