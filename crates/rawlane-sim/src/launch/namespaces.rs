//! Gives the process network and mount namespaces of its own, and the right to set them up.

use std::path::Path;
use std::{fs, io, process};

use super::error::{Doing, Error};
use super::os;

const CAP_NET_BIND_SERVICE: i32 = 10;
const CAP_NET_ADMIN: i32 = 12;
const CAP_NET_RAW: i32 = 13;
/// For entering the second station.
const CAP_SYS_ADMIN: i32 = 21;

const NAMESPACES: i32 = libc::CLONE_NEWNET | libc::CLONE_NEWNS;

pub fn enter() -> Result<(), Error> {
    let threads = fs::read_dir("/proc/self/task").doing("read /proc, which must be mounted")?;
    if threads.count() > 1 {
        return Err(Error::Threads);
    }
    // Whoever needs no user namespace is better off without: files look just as they do outside.
    os::unshare(NAMESPACES)
        .or_else(|_| enter_as_same_user())
        // Ubuntu's AppArmor allows the namespace, and refuses the first use of it.
        .and_then(|()| {
            let flags = libc::MS_REC | libc::MS_SLAVE;
            os::mount(Path::new("none"), Path::new("/"), c"", flags)
        })
        .map_err(|cause| Error::Namespaces { cause })
}

fn enter_as_same_user() -> io::Result<()> {
    let (user, group) = os::effective_ids();
    let unshare = || os::unshare(libc::CLONE_NEWUSER | NAMESPACES);
    let is_mapped = if user == 0 {
        // Root keeps its access only to files whose owners are mapped, and only a process that is
        // still outside may map them all.
        let pid = process::id();
        os::with_outside_helper(unshare, || map_every_id(pid))?
    } else {
        unshare().map(|()| false)?
    };
    if !is_mapped {
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    os::bequeath(&[
        CAP_NET_BIND_SERVICE,
        CAP_NET_ADMIN,
        CAP_NET_RAW,
        CAP_SYS_ADMIN,
    ])
}

fn map_every_id(pid: u32) -> io::Result<()> {
    for file in ["uid_map", "gid_map"] {
        let mut identity = String::new();
        for range in fs::read_to_string(format!("/proc/self/{file}"))?.lines() {
            if let [first, _, count] = range.split_whitespace().collect::<Vec<_>>()[..] {
                identity += &format!("{first} {first} {count}\n");
            }
        }
        fs::write(format!("/proc/{pid}/{file}"), identity)?;
    }
    Ok(())
}
