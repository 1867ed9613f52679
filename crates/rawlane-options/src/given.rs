//! Which options a command line has, as opposed to their defaults.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

// Flattened into a command's options, it adds none, and notes those that were given. It must come
// first, as the others take their values away.
pub struct Given(Vec<String>);

impl Given {
    /// The first flag of `command` that was given and is not among `flags`.
    pub fn other_than(&self, flags: &[&str], command: &Command) -> Option<String> {
        let given = (command.get_arguments())
            .filter(|arg| self.0.iter().any(|id| arg.get_id() == id.as_str()));
        let other = (given.filter_map(|arg| arg.get_long())).find(|flag| !flags.contains(flag));
        other.map(|flag| format!("--{flag}"))
    }
}

impl clap::FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let ids = matches.ids().map(|id| id.as_str());
        let given = ids.filter(|id| matches.value_source(id) == Some(ValueSource::CommandLine));
        Ok(Self(given.map(Into::into).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl clap::Args for Given {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
