//! How many workers to start.

use std::{fs, num::NonZeroUsize, path::Path, thread};

/// Without a CPU quota the cores may be a large node's, and meant for others.
const MOST_WITHOUT_QUOTA: usize = 4;

pub fn usable() -> usize {
    // This heeds the CPU affinity and the cgroup's quota, but does not say whether there is a quota.
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    if has_quota(Path::new("/sys/fs/cgroup"), &membership) { cores } else { cores.min(MOST_WITHOUT_QUOTA) }
}

/// Whether the process's cgroup, or one above it, limits CPU time, under cgroup v2 or v1.
fn has_quota(mount: &Path, membership: &str) -> bool {
    let groups = membership.lines().filter_map(|line| line.split_once(":/")).map(|(_, group)| Path::new(group));
    groups
        .flat_map(Path::ancestors)
        .flat_map(|group| [mount.join(group).join("cpu.max"), mount.join("cpu").join(group).join("cpu.cfs_quota_us")])
        .filter_map(|file| fs::read_to_string(file).ok())
        // No quota is written `max` or `-1`.
        .any(|quota| quota.starts_with(|first: char| first.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_found_in_either_cgroup_version_and_in_a_parent() {
        for (membership, file, text, expected) in [
            ("0::/\n", "cpu.max", "800000 100000\n", true),
            ("0::/\n", "cpu.max", "max 100000\n", false),
            ("0::/pod/container\n", "pod/cpu.max", "50000 100000\n", true),
            ("0::/pod/container\n", "other/cpu.max", "50000 100000\n", false),
            ("4:cpu,cpuacct:/docker/a\n", "cpu/cpu.cfs_quota_us", "200000\n", true),
            ("4:cpu,cpuacct:/docker/a\n", "cpu/cpu.cfs_quota_us", "-1\n", false),
        ] {
            let mount = tempfile::tempdir().unwrap();
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, text).unwrap();
            assert_eq!(has_quota(mount.path(), membership), expected, "{membership} {}", file.display());
        }
    }
}
