//! What will work on this host, and the command that fixes what will not.

mod card;
mod link;
mod privileges;
mod system;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::host::{Hardware, Interface, Interfaces, Privileges};
use crate::spelling::spelled;
/// One thing that [`diagnose`] has found.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The interface that it is about, or `None` for the whole host.
    pub interface: Option<String>,
    /// What it is about, such as `mtu` or `xdp`. `docs/doctor.md` lists the topics.
    pub topic: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What was found, for people to read.
    pub message: String,
    /// The shell command that puts it right, where one can.
    pub fix: Option<String>,
}

/// How much a [`Finding`] matters, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// It works.
    Ok,
    /// It matters only for some uses.
    Note,
    /// It costs speed, or may cost packets.
    Warning,
    /// A card that is there cannot be used, or the interface that was asked about.
    Problem,
}

impl Finding {
    fn new(severity: Severity, topic: &'static str, message: impl Into<String>) -> Self {
        Self {
            interface: None,
            topic,
            severity,
            message: spelled(message),
            fix: None,
        }
    }

    fn fix(self, command: impl Into<Option<String>>) -> Self {
        let fix = command.into();
        Self { fix, ..self }
    }

    /// An error gives its cause, a semicolon, and then advice, with any command in backticks.
    fn of_error(severity: Severity, topic: &'static str, error: &Error) -> Self {
        let message = error.to_string();
        let command = message.split('`').find(|part| part.starts_with("sudo "));
        match command.zip(message.split_once("; ")) {
            Some((command, (cause, _))) => {
                Self::new(severity, topic, cause).fix(command.to_owned())
            }
            None => Self::new(severity, topic, message),
        }
    }
}

/// Examines this host, and one interface or else all that could carry a stream.
///
/// It changes no setting and sends nothing. It does open each card for a moment, to make a queue
/// and to register memory, and it loads an XDP filter, which it attaches nowhere.
///
/// ```no_run
/// for finding in rawlane::diagnose(Some("eth2"))? {
///     println!("{}: {}", finding.topic, finding.message);
/// }
/// # Ok::<(), rawlane::Error>(())
/// ```
///
/// # Errors
///
/// If there is no such interface.
pub fn diagnose(interface: Option<&str>) -> Result<Vec<Finding>> {
    let (interfaces, privileges) = (Interfaces::list()?, Privileges::find());
    let all = interfaces.all();
    let (chosen, others): (Vec<_>, Vec<_>) = all.iter().partition(|one| match interface {
        Some(name) => one.name == name,
        None => could_carry_a_stream(one),
    });
    let others: Vec<_> = others.iter().map(|one| one.name.as_str()).collect();
    let others = others.join(", ");
    if let Some(name) = interface.filter(|_| chosen.is_empty()) {
        return Err(Error::invalid(format!(
            "this host has no interface {name:?}; name one of: {others}"
        )));
    }

    let mut findings = system::examine(&privileges);
    if interface.is_none() && !others.is_empty() {
        let message = format!("examined only if named: {others}");
        findings.push(Finding::new(Severity::Ok, "interfaces", message));
    }
    for one in chosen {
        let port = all.iter().find(|port| port.name == one.port_name());
        let port = port.unwrap_or(one);
        // Hosts often have a port that nobody uses.
        let is_spare = interface.is_none() && !one.has_carrier;
        let ceiling = if is_spare {
            Severity::Note
        } else {
            Severity::Problem
        };
        let found = [
            link::examine(one, port),
            card::examine(one, port, &privileges),
            link::kernel_paths(one, port, &privileges),
        ];
        findings.extend(found.into_iter().flatten().map(|finding| Finding {
            interface: Some(one.name.clone()),
            severity: finding.severity.min(ceiling),
            ..finding
        }));
    }
    Ok(findings)
}

/// This leaves out the loopback, and the many ends of veth pairs that containers bring.
fn could_carry_a_stream(interface: &Interface) -> bool {
    let is_routable = |address: &std::net::IpAddr| {
        !address.is_loopback() && !crate::host::is_link_local(*address)
    };
    Hardware::of(interface).is_some() || interface.addresses.iter().any(is_routable)
}

/// Rounded down, in the largest unit that leaves a whole one.
fn size(bytes: u64) -> String {
    match bytes {
        0..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}
