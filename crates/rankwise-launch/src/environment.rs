//! A snapshot of a process's environment variables, and typed ways to read it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use crate::BootstrapError;
use crate::bootstrap::MAX_RANKS;

/// Environment variables. One that is blank counts as unset. It may hold secrets, so it has no
/// `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Environment(Vec<(OsString, OsString)>);

impl Environment {
    pub(crate) fn current() -> Self {
        Self(std::env::vars_os().collect())
    }

    /// Reads `NAME=value` entries, each ended by a zero byte, as in `/proc/PID/environ`.
    pub(crate) fn from_block(block: &[u8]) -> Self {
        let entries = block.split(|&byte| byte == 0).filter_map(|entry| {
            let mut parts = entry.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            Some((parts.next()?.into(), parts.next()?.into()))
        });
        Self(entries.collect())
    }

    pub(crate) fn raw(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.0.iter().rfind(|(known, _)| known == name)?;
        let value = value.as_bytes().trim_ascii();
        (!value.is_empty()).then(|| OsStr::from_bytes(value))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.raw(name).is_some()
    }

    pub(crate) fn text(&self, name: &'static str) -> Result<Option<&str>, BootstrapError> {
        let invalid = || BootstrapError::variable(name, "is not valid UTF-8");
        self.raw(name).map(|value| value.to_str().ok_or_else(invalid)).transpose()
    }

    /// Parses a variable that must be set. `expected` says what it should hold.
    pub(crate) fn parse<T: FromStr>(
        &self,
        name: &'static str,
        expected: &str,
    ) -> Result<T, BootstrapError> {
        let problem = match self.text(name)?.map(|text| (text, text.parse())) {
            Some((_, Ok(value))) => return Ok(value),
            Some((text, Err(_))) => format!("is {text:?}; it should be {expected}"),
            None => format!("is not set; it should be {expected}"),
        };
        Err(BootstrapError::variable(name, problem))
    }

    pub(crate) fn size(&self, name: &'static str) -> Result<usize, BootstrapError> {
        match self.parse(name, "the number of ranks in the job")? {
            size @ 1..=MAX_RANKS => Ok(size),
            size => Err(BootstrapError::variable(
                name,
                format!("is {size}; a job has from 1 to {MAX_RANKS} ranks"),
            )),
        }
    }

    pub(crate) fn rank(&self, name: &'static str, size: usize) -> Result<usize, BootstrapError> {
        let expected = format!("this process's rank, from 0 to {}", size - 1);
        match self.parse(name, &expected)? {
            rank if rank < size => Ok(rank),
            rank => {
                Err(BootstrapError::variable(name, format!("is {rank}; it should be {expected}")))
            }
        }
    }
}
