//! The volumes that a kubelet has mounted for its pods.

use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, umount2};

use crate::disk;
use crate::error::{ErrorContext, Result};

/// A CSI volume is mounted once under `plugins`, and again for each pod.
const PARENTS: [&str; 2] = ["pods", "plugins"];

/// In the order in which they can be unmounted.
pub fn mounted(kubelet_root: &Path) -> Result<Vec<PathBuf>> {
    let table = disk::read("/proc/self/mounts")?.unwrap_or_default();
    let root = kubelet_root.canonicalize();
    Ok(root.map(|root| under(&table, &root)).unwrap_or_default())
}

/// Where the kubelet's directory is a bind mount, one unmount can take another with it. So the table is read again each time.
pub fn unmount_all(kubelet_root: &Path) -> Result<()> {
    while let Some(point) = mounted(kubelet_root)?.first() {
        let fix = "stop what uses it (see `fuser -vm`), then run this again";
        umount2(point, MntFlags::UMOUNT_NOFOLLOW)
            .context(format!("cannot unmount {}", point.display()))
            .map_err(|error| error.fix(fix))?;
    }
    Ok(())
}

fn under(table: &str, root: &Path) -> Vec<PathBuf> {
    let unescaped = |point: &str| {
        point
            .replace(r"\040", " ")
            .replace(r"\011", "\t")
            .replace(r"\012", "\n")
            .replace(r"\134", r"\")
    };
    let points = table
        .lines()
        .rev()
        .filter_map(|line| line.split(' ').nth(1))
        .map(|point| PathBuf::from(unescaped(point)));
    // One of the parents may be a disk of its own, which stays.
    let is_inside = |path: &Path| PARENTS.iter().any(|name| path.starts_with(root.join(name)));
    let is_a_volume = |point: &PathBuf| point.parent().is_some_and(is_inside);
    points.filter(is_a_volume).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volumes_go_latest_first_and_the_kubelets_own_disks_stay() {
        let table = "a /k ext4 rw\nb /k/pods xfs rw\nc /k/plugins/csi/global ext4 rw\n\
            d /k/pods/1/my\\040volume tmpfs rw\ne /k/pods-old/1 tmpfs rw\nf /k/pki tmpfs rw";
        let volumes = ["/k/pods/1/my volume", "/k/plugins/csi/global"].map(PathBuf::from);
        assert_eq!(under(table, Path::new("/k")), volumes);
    }
}
