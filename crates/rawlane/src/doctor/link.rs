//! Findings about any interface. `port` is the interface itself, or a VLAN's parent.

use super::privileges::grant_capabilities;
use super::{Finding, Severity};
use crate::backend::xdp::{self, XdpSupport};
use crate::host::{Cores, Hardware, Interface, Privileges, entries, name_of, quoted, read};
use crate::queue::XdpMode;

const JUMBO_MTU: usize = 9000;
const IPV4_AND_UDP_LEN: usize = 28;

pub(super) fn examine(interface: &Interface, port: &Interface) -> Vec<Finding> {
    // The kernel writes -1 where it does not know.
    let megabits = (port.folder()).and_then(|folder| read::<u32>(folder.join("speed")));
    let hardware = Hardware::of(port);
    let mut findings = vec![link(interface, port, megabits), mtu(interface, port)];
    findings.extend(hardware.as_ref().and_then(|card| pcie(card, megabits)));
    findings.extend(hardware.as_ref().and_then(numa));
    findings
}

/// `ip link set` for the port and then for its VLAN, where each needs it.
fn set_both(
    [port, interface]: [&Interface; 2],
    setting: &str,
    needs_it: impl Fn(&Interface) -> bool,
) -> String {
    let command = |one: &Interface| format!("sudo ip link set dev {} {setting}", quoted(&one.name));
    let both = [port, interface].into_iter().filter(|one| needs_it(one));
    let mut commands: Vec<_> = both.map(command).collect();
    commands.dedup();
    commands.join(" && ")
}

fn link(interface: &Interface, port: &Interface, megabits: Option<u32>) -> Finding {
    let finding = |severity, message: &str| Finding::new(severity, "link", message);
    if !(interface.is_up && port.is_up) {
        let fix = set_both([port, interface], "up", |one| !one.is_up);
        return finding(Severity::Problem, "the interface is down").fix(fix);
    }
    if !interface.has_carrier {
        let message = "there is no carrier; check the cable and the other end";
        return finding(Severity::Problem, message);
    }
    let speed = megabits.map(|megabits| format!(", at {} Gb/s", f64::from(megabits) / 1e3));
    let vlan = (interface.vlan.as_ref()).map(|vlan| format!(", VLAN {} of {}", vlan.id, port.name));
    let message = [
        "up".into(),
        speed.unwrap_or_default(),
        vlan.unwrap_or_default(),
    ];
    finding(Severity::Ok, &message.concat())
}

fn mtu(interface: &Interface, port: &Interface) -> Finding {
    let (mtu, most) = (interface.mtu, port.max_mtu.min(JUMBO_MTU));
    let fitting = mtu.min(u16::MAX.into()).saturating_sub(IPV4_AND_UDP_LEN);
    let message = format!("{mtu}, for up to {fitting} bytes of header and payload over IPv4");
    if mtu >= most {
        return Finding::new(Severity::Ok, "mtu", message);
    }
    let message = format!("{message}; raise it only if the whole network takes more");
    let fix = set_both([port, interface], &format!("mtu {most}"), |one| {
        one.mtu < most
    });
    Finding::new(Severity::Note, "mtu", message).fix(fix)
}

fn pcie(card: &Hardware, megabits: Option<u32>) -> Option<Finding> {
    // As in "16.0 GT/s PCIe".
    let speed: String = card.value("current_link_speed")?;
    let transfers: f64 = speed.split(' ').next()?.parse().ok()?;
    let lanes: u32 = card
        .value("current_link_width")
        .filter(|&lanes| lanes > 0)?;
    let coding = if transfers < 8.0 { 0.8 } else { 128.0 / 130.0 };
    let gigabits = transfers * f64::from(lanes) * coding;
    let message = format!("x{lanes} at {transfers} GT/s, which carries under {gigabits:.0} Gb/s");
    Some(match megabits {
        Some(megabits) if gigabits * 1e3 < f64::from(megabits) => {
            let message = format!("{message}, less than the link; move the card to a faster slot");
            Finding::new(Severity::Warning, "pcie", message)
        }
        _ => Finding::new(Severity::Ok, "pcie", message),
    })
}

fn numa(card: &Hardware) -> Option<Finding> {
    let finding = |severity, message| Finding::new(severity, "numa", message);
    let ours = Cores::of_this_thread().ok()?;
    let Some((node, near)) = card.node().zip(card.cores()) else {
        let nodes: Option<Cores> = read("/sys/devices/system/node/has_cpu");
        return Some(match nodes.map_or(1, |nodes| nodes.iter().count()) {
            1 => finding(Severity::Ok, format!("one node, with cores {ours}")),
            nodes => finding(
                Severity::Note,
                format!("the firmware does not say which of {nodes} nodes is near the card"),
            ),
        });
    };
    let place = format!("the card is on node {node}, with cores {near}");
    let (severity, advice) = match near.shared_with(&ours) {
        Some(shared) if shared == ours => return Some(finding(Severity::Ok, place)),
        Some(_) => (Severity::Note, "`recv --cores near` keeps to them".into()),
        None => (
            Severity::Warning,
            format!("this process is confined to {ours}"),
        ),
    };
    let fix = format!("taskset --cpu-list --pid {near} $$");
    Some(finding(severity, format!("{place}; {advice}")).fix(fix))
}

/// The back ends that need no special card.
pub(super) fn kernel_paths(
    interface: &Interface,
    port: &Interface,
    privileges: &Privileges,
) -> Vec<Finding> {
    match interface.is_up && port.is_up {
        true => vec![xdp(port, privileges), socket(interface)],
        false => Vec::new(),
    }
}

fn xdp(port: &Interface, privileges: &Privileges) -> Finding {
    let support = match XdpSupport::probe(port) {
        Ok(support) => support,
        Err(error) => {
            let finding = Finding::of_error(Severity::Note, "xdp", &error);
            let needs_privileges = (finding.fix.as_ref()).is_some_and(|fix| fix.contains("setcap"));
            return match needs_privileges {
                true if privileges.is_in_user_namespace => {
                    let message = format!("{} in a user namespace", finding.message);
                    Finding::new(Severity::Note, "xdp", message)
                }
                true => finding.fix(grant_capabilities()),
                false => finding,
            };
        }
    };
    if let Some(error) = xdp::check_tags_are_kept(port)
        .err()
        .filter(|_| xdp::carries_vlans(port))
    {
        return Finding::of_error(Severity::Note, "xdp", &error);
    }
    let (mode, advice) = match support.mode {
        None => ("a mode that only Linux 6.3 and later tell".into(), ""),
        Some(XdpMode::Generic) => ("generic mode, which gains little".into(), ""),
        Some(mode @ XdpMode::ZeroCopy) => (
            format!("{mode} mode, by the driver's claim"),
            "; without a ConnectX, try --backend xdp, which `auto` avoids as it resets the link",
        ),
        Some(mode) => (format!("{mode} mode, by the driver's claim"), ""),
    };
    let message = format!(
        "works in {mode}; receive queues: {}{advice}",
        support.queues
    );
    Finding::new(Severity::Ok, "xdp", message)
}

fn socket(interface: &Interface) -> Finding {
    let finding = |severity, message| Finding::new(severity, "socket", message);
    if interface.addresses.is_empty() {
        let message = "the interface has no IP address, so it can only receive multicast";
        return finding(Severity::Note, message);
    }
    // The higher of the two holds, and only 1 is strict.
    let setting = |name: &str| format!("net/ipv4/conf/{name}/rp_filter");
    let filter = |name| read::<u8>(format!("/proc/sys/{}", setting(name)));
    if filter("all").max(filter(&interface.name)) == Some(1) {
        let message = "works, but rp_filter drops packets, multicast too, from senders whose route \
                       is through another interface";
        let loose = quoted(&format!("{}=2", setting(&interface.name)));
        return finding(Severity::Warning, message).fix(format!("sudo sysctl -w {loose}"));
    }
    finding(Severity::Ok, "works")
}

/// The ports under a bond or a bridge.
pub(super) fn lower_interfaces(port: &Interface) -> Vec<String> {
    let files = port.folder().map(entries).unwrap_or_default();
    let lower = |file| Some(name_of(file).strip_prefix("lower_")?.to_owned());
    files
        .iter()
        .map(|file| file.as_path())
        .filter_map(lower)
        .collect()
}
