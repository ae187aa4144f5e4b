//! What this machine has to offer, as the kernel tells it.

#![allow(unsafe_code)]

use std::ffi::c_ulong;
use std::sync::LazyLock;
use std::{fs, io};

use crate::Placement;

const TRANSPARENT: &str = "/sys/kernel/mm/transparent_hugepage";

fn read_number(path: &str) -> Option<usize> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// The size of a transparent huge page, which is also the smallest explicit one worth having.
pub(super) fn huge_page_size() -> usize {
    static SIZE: LazyLock<usize> =
        LazyLock::new(|| read_number(&format!("{TRANSPARENT}/hpage_pmd_size")).unwrap_or(2 << 20));
    *SIZE
}

/// Whether private memory gets transparent huge pages when it asks for them.
pub(super) fn has_transparent_pages() -> bool {
    static ENABLED: LazyLock<bool> = LazyLock::new(|| {
        fs::read_to_string(format!("{TRANSPARENT}/enabled"))
            .is_ok_and(|modes| modes.split_ascii_whitespace().all(|mode| mode != "[never]"))
    });
    *ENABLED
}

/// Whether the administrator has set aside, or allows, explicit huge pages of this size.
pub(super) fn has_explicit_pages(size: usize) -> bool {
    ["nr_hugepages", "nr_overcommit_hugepages"].iter().any(|count| {
        read_number(&format!("/sys/kernel/mm/hugepages/hugepages-{}kB/{count}", size >> 10))
            .is_some_and(|count| count > 0)
    })
}

/// The bytes of memory and swap together.
pub(super) fn total_memory() -> usize {
    let info = rustix::system::sysinfo();
    (info.totalram as usize + info.totalswap as usize).saturating_mul(info.mem_unit as usize)
}

/// The bytes that can be committed before the kernel starts to kill processes, if it says.
pub(super) fn available_memory() -> Option<usize> {
    let report = fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |field| -> Option<usize> {
        let value = report.lines().find_map(|line| line.strip_prefix(field))?;
        value.split_whitespace().next()?.parse().ok()
    };
    Some((kibibytes("MemAvailable:")? + kibibytes("SwapFree:")?) << 10)
}

/// A set of NUMA nodes, as the kernel's calls take it.
#[derive(Clone, Copy, Default)]
pub(super) struct Nodes(pub(super) [c_ulong; Self::LIMIT / c_ulong::BITS as usize]);

impl Nodes {
    /// The most nodes that Linux supports.
    pub(super) const LIMIT: usize = 1024;

    /// The nodes whose memory this process may use.
    pub(super) fn allowed() -> io::Result<Self> {
        const MPOL_F_MEMS_ALLOWED: usize = 1 << 2;
        let mut nodes = Self::default();
        // SAFETY: the kernel writes `LIMIT` bits, which is the size of the mask.
        let status = unsafe {
            let mask = nodes.0.as_mut_ptr();
            libc::syscall(
                libc::SYS_get_mempolicy,
                0_usize,
                mask,
                Self::LIMIT,
                0_usize,
                MPOL_F_MEMS_ALLOWED,
            )
        };
        if status == 0 { Ok(nodes) } else { Err(io::Error::last_os_error()) }
    }

    /// The nodes that `placement` names, all of which this process may use.
    pub(super) fn of(placement: Placement) -> io::Result<Self> {
        let allowed = Self::allowed()?;
        let Placement::Bind(node) = placement else { return Ok(allowed) };
        let word = usize::from(node) / c_ulong::BITS as usize;
        let bit = 1 << (u32::from(node) % c_ulong::BITS);
        if allowed.0.get(word).is_none_or(|bits| bits & bit == 0) {
            return Err(io::Error::other(format!("node {node} has no memory for this process")));
        }
        let mut nodes = Self::default();
        nodes.0[word] = bit;
        Ok(nodes)
    }
}
