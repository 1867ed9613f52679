//! Exit statuses, which scripts depend on.

use std::fmt;
use std::process::ExitCode;

use rawlane::ErrorKind;

use crate::text::described;

const WRONG_USAGE: u8 = 2;
pub const TOO_MUCH_LOSS: u8 = 3;

#[derive(Debug)]
struct Usage(String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// A mistake in the command line that its parser cannot see.
pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Usage(message.into()).into()
}

pub fn is_wrong_usage(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(rawlane::Error::kind);
    error.is::<Usage>() || kind == Some(ErrorKind::InvalidInput)
}

pub fn of_failure(error: &anyhow::Error) -> ExitCode {
    if is_wrong_usage(error) {
        WRONG_USAGE.into()
    } else {
        ExitCode::FAILURE
    }
}

/// Fails with every failure's message, and with the first one's status.
pub fn all(outcomes: impl IntoIterator<Item = anyhow::Result<()>>) -> anyhow::Result<()> {
    let join = |first: anyhow::Error, next: anyhow::Error| {
        let both = format!("{}; also, {}", described(&first), described(&next));
        match is_wrong_usage(&first) {
            true => usage(both),
            false => anyhow::Error::msg(both),
        }
    };
    let failures = outcomes.into_iter().filter_map(Result::err);
    failures.reduce(join).map_or(Ok(()), Err)
}
