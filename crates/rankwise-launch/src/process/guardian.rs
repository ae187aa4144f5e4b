//! Ends this program's processes when this program dies, however it dies.
//!
//! The kernel's parent-death signal reaches only direct children, and cannot be called off for a
//! process that is detached. So one small shell reads commands from a pipe that only this program
//! holds. Each command sets or unsets a variable named after a signal and a process group. At the
//! end of its input, the shell signals the groups that are left.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal};
use signal_hook::low_level::signal_name;

const SCRIPT: &str = r#"trap '' HUP INT QUIT TERM
trap 'set | while IFS== read -r name rest; do
    case $name in SIG*_*) name=${name#SIG}; kill -s "${name%_*}" -- "-${name#*_}"; esac
done' EXIT
"#;

static GUARDIAN: LazyLock<Option<Child>> = LazyLock::new(|| {
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().current_dir("/").process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let started = shell.spawn().and_then(|shell| tell(&shell, SCRIPT).map(|()| shell));
    started
        .inspect_err(|error| {
            tracing::warn!(%error, "no /bin/sh: processes may outlive this one if it is killed");
        })
        .ok()
});

fn tell(shell: &Child, line: &str) -> std::io::Result<()> {
    shell.stdin.as_ref().map_or(Ok(()), |mut stdin| stdin.write_all(line.as_bytes()))
}

/// While it lives, a process group is sent a signal if this program dies.
#[derive(Debug)]
pub(super) struct Ward(String);

impl Ward {
    /// Starts the guardian, so that no new process has to wait for it unguarded.
    pub(super) fn prepare() {
        LazyLock::force(&GUARDIAN);
    }

    pub(super) fn new(group: Pid, signal: Signal) -> Self {
        let signal = signal_name(signal.as_raw()).unwrap_or("SIGKILL");
        let ward = Self(format!("{signal}_{group}"));
        Self::record(&format!("{}=1\n", ward.0));
        ward
    }

    fn record(line: &str) {
        if let Some(Err(error)) = GUARDIAN.as_ref().map(|shell| tell(shell, line)) {
            tracing::debug!(%error, "the guardian of this program's processes was killed");
        }
    }
}

impl Drop for Ward {
    fn drop(&mut self) {
        Self::record(&format!("unset {}\n", self.0));
    }
}
