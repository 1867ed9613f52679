//! What to say of this process's privileges.

use super::{Finding, Severity, size};
use crate::host::{Capability, Privileges, this_program};

impl Privileges {
    pub(super) fn capabilities(&self) -> Finding {
        const TOPIC: &str = "capabilities";
        if self.is_in_user_namespace {
            let message = "in a user namespace, whose capabilities do not count for XDP, locked \
                           memory or socket buffers";
            return Finding::new(Severity::Note, TOPIC, message);
        }
        let wanted = [
            (Capability::NetRaw, "CAP_NET_RAW", "cards and XDP"),
            (Capability::NetAdmin, "CAP_NET_ADMIN", "XDP"),
            (Capability::Bpf, "CAP_BPF", "XDP"),
            (Capability::IpcLock, "CAP_IPC_LOCK", "locked memory"),
        ];
        let lacking = wanted.iter().filter(|(one, ..)| !self.has(*one));
        let lacking: Vec<_> = (lacking.map(|(_, name, uses)| format!("{name} ({uses})"))).collect();
        if lacking.is_empty() {
            return Finding::new(Severity::Ok, TOPIC, "all that rawlane can use");
        }
        let message = format!("sockets need none; this lacks {}", lacking.join(", "));
        Finding::new(Severity::Note, TOPIC, message).fix(grant_capabilities())
    }

    /// `needed` is what a receiver takes.
    pub(super) fn locked_memory(&self, needed: u64) -> Finding {
        let finding = |severity, message| Finding::new(severity, "locked-memory", message);
        match self.lock_limit {
            None => finding(Severity::Ok, "no limit".into()),
            Some(limit) if limit >= needed => finding(Severity::Ok, size(limit)),
            Some(_) if self.has_on_host(Capability::IpcLock) => {
                finding(Severity::Ok, "CAP_IPC_LOCK lifts the limit".into())
            }
            Some(limit) => {
                let message = format!("{}, which is little for a card or XDP", size(limit));
                finding(Severity::Note, message).fix(self.raise_lock_limit(needed))
            }
        }
    }

    /// Only root can raise the hard limit, and `sudo` cannot run a shell's own `ulimit`.
    pub(super) fn raise_lock_limit(&self, needed: u64) -> String {
        match self.hard_lock_limit {
            None => "ulimit -l unlimited".into(),
            Some(hard) if hard >= needed => format!("ulimit -l {}", hard >> 10),
            Some(_) => "sudo prlimit --memlock=unlimited --pid $$".into(),
        }
    }
}

/// Always the whole set, because `setcap` replaces what the file had.
pub(super) fn grant_capabilities() -> String {
    format!(
        "sudo setcap cap_net_raw,cap_net_admin,cap_bpf,cap_ipc_lock+ep {}",
        this_program()
    )
}
