//! `etmdecode completions` and `etmdecode man`, both made from the definitions of the options.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::output;

/// Print the script that completes etmdecode's options in a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  etmdecode completions bash > ~/.local/share/bash-completion/completions/etmdecode
  etmdecode completions fish > ~/.config/fish/completions/etmdecode.fish")]
pub struct Completions {
    /// The shell that reads the script
    shell: Shell,
}

/// Print the manual page, or write one for each command into a folder
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  etmdecode man | man -l -
  etmdecode man ~/.local/share/man/man1")]
pub struct Man {
    /// Where to write the pages
    folder: Option<PathBuf>,
}

impl Completions {
    pub fn run(self, mut command: Command) -> Result<()> {
        // The generator panics if it cannot write, as into a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "etmdecode", &mut script);
        Ok(output::stdout()?.write_all(&script)?)
    }
}

impl Man {
    pub fn run(self, command: Command) -> Result<()> {
        let Some(folder) = self.folder else {
            return Ok(clap_mangen::Man::new(command).render(&mut output::stdout()?)?);
        };
        let written =
            std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(command, &folder));
        written.with_context(|| format!("cannot write the manual pages into {}", folder.display()))
    }
}
