//! What this process may do.

use super::read;

#[derive(Clone, Copy)]
pub(crate) enum Capability {
    NetAdmin = 12,
    NetRaw = 13,
    IpcLock = 14,
    SysAdmin = 21,
    Bpf = 39,
}

pub(crate) struct Privileges {
    effective: u64,
    pub is_in_user_namespace: bool,
    /// In bytes. `None` is no limit.
    pub lock_limit: Option<u64>,
    pub hard_lock_limit: Option<u64>,
}

/// The words of the line that starts with `label`.
fn words_after(file: &str, label: &str) -> Vec<String> {
    let text: String = read(file).unwrap_or_default();
    let line = text.lines().find_map(|line| line.strip_prefix(label));
    let words = line.unwrap_or_default().split_whitespace();
    words.map(String::from).collect()
}

impl Privileges {
    pub(crate) fn find() -> Self {
        let effective = words_after("/proc/self/status", "CapEff:").concat();
        let limits = words_after("/proc/self/limits", "Max locked memory");
        let limit = |index: usize| limits.get(index)?.parse().ok();
        let users = words_after("/proc/self/uid_map", "");
        Self {
            effective: u64::from_str_radix(&effective, 16).unwrap_or(0),
            is_in_user_namespace: !users.is_empty() && users != ["0", "0", "4294967295"],
            lock_limit: limit(0),
            hard_lock_limit: limit(1),
        }
    }

    pub(crate) fn has(&self, capability: Capability) -> bool {
        self.effective >> capability as u32 & 1 != 0
    }

    /// A user namespace's capabilities lift none of the host's limits.
    pub(crate) fn has_on_host(&self, capability: Capability) -> bool {
        self.has(capability) && !self.is_in_user_namespace
    }
}
