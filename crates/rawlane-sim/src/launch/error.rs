//! The launcher's errors, and their remedies.

use std::ffi::OsString;
use std::{fs, io};

/// Why a simulation does not start, or cannot be trusted. Each message names the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system does not let this user make a private network.
    #[error(
        "cannot make a private network ({cause}): {}",
        namespace_remedy(read_setting)
    )]
    #[non_exhaustive]
    Namespaces {
        /// What the kernel said.
        cause: io::Error,
    },
    /// The command did not start.
    #[error("cannot run {program:?}: {cause}; check its path, and that it is executable")]
    #[non_exhaustive]
    Command {
        /// What was to be run.
        program: OsString,
        /// What the kernel said.
        cause: io::Error,
    },
    /// The second station or a fault was asked for outside a simulation.
    #[error(
        "--peer and --fault work only inside a simulation; start one first, as in \
         `rawlane sim -- sh -c 'rawlane sim --peer -- COMMAND'`"
    )]
    NotInside,
    /// The name is not that of a fault of the whole port.
    #[error(
        "{0:?} is not a fault of the port; name link-down, link-up, link-flap, remove or discard:N. \
         A process raises faults in its own queues by calling rawlane_sim_fault"
    )]
    UnknownFault(String),
    /// The calling process has more than one thread.
    #[error("the simulator must be started before the process starts any thread")]
    Threads,
    /// In a lossless simulation, a kernel sender got too far ahead of its receiver.
    #[error(
        "--lossless: the 256 MiB backlog for kernel senders overflowed; pace the sender, \
         or make the receiver post buffers sooner"
    )]
    BacklogOverflow,
    /// In a lossless simulation, the kernel dropped frames before they reached the backlog.
    #[error(
        "--lossless: the kernel dropped {0} frames before they reached the backlog; \
         pace the sender, or raise the sysctl net.core.netdev_max_backlog"
    )]
    KernelDrops(u64),
    /// In a strict simulation, the command succeeded but the card had this many complaints.
    #[error("--strict: broken rules: {0}; see the lines above that start with `rawlane sim:`")]
    BrokenRules(u64),
    /// Some other step failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// The step.
        action: String,
        /// What the kernel said.
        cause: io::Error,
    },
}

pub trait Doing<T> {
    /// Names the step that failed, in words that follow "cannot".
    fn doing(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::System {
            action: action.into(),
            cause,
        })
    }
}

fn read_setting(name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()
}

fn namespace_remedy(setting: impl Fn(&str) -> Option<String>) -> String {
    /// A sysctl, the value that forbids, and one that allows.
    const CAUSES: [(&str, &str, &str); 5] = [
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("user.max_user_namespaces", "0", "15000"),
        ("user.max_net_namespaces", "0", "15000"),
        ("user.max_mnt_namespaces", "0", "15000"),
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ];
    let forbids = |name, value| setting(name).is_some_and(|now| now.trim() == value);
    match CAUSES.iter().find(|(name, value, _)| forbids(name, *value)) {
        Some((name, _, value)) => {
            format!("this system forbids the namespaces; run `sudo sysctl -w {name}={value}`")
        }
        None => "user namespaces are forbidden here; run as root, or give a container \
                 `--privileged`"
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::namespace_remedy;

    #[test]
    fn the_remedy_names_the_setting_that_forbids() {
        let with = |key: &str, value: &str| {
            namespace_remedy(|name| (name == key).then(|| format!("{value}\n")))
        };
        let debian = "kernel.unprivileged_userns_clone";
        let ubuntu = "kernel.apparmor_restrict_unprivileged_userns";
        assert!(with(debian, "0").contains(&format!("sysctl -w {debian}=1")));
        assert!(with(ubuntu, "1").contains(&format!("sysctl -w {ubuntu}=0")));
        assert!(with(debian, "1").contains("container"));
    }
}
