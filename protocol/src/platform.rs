//! What an executable was built for, from its header.

use std::fmt;

use crate::{Error, Result};

/// An operating system and an architecture, in the words of [`std::env::consts`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Platform {
    os: &'static str,
    arch: &'static str,
}

impl Platform {
    /// Reads the header of an ELF, Mach-O or PE file.
    pub fn of(executable: &[u8]) -> Result<Self> {
        let (os, arch) = match (executable, executable.get(18..20)) {
            ([0x7f, b'E', b'L', b'F', ..], Some([0x3e, 0])) => ("linux", "x86_64"),
            ([0x7f, b'E', b'L', b'F', ..], Some([0xb7, 0])) => ("linux", "aarch64"),
            ([0x7f, b'E', b'L', b'F', ..], _) => ("linux", "another architecture"),
            ([0xcf, 0xfa, 0xed, 0xfe, 0x07, ..], _) => ("macos", "x86_64"),
            ([0xcf, 0xfa, 0xed, 0xfe, 0x0c, ..], _) => ("macos", "aarch64"),
            ([b'M', b'Z', ..], _) => ("windows", "any architecture"),
            _ => {
                return Err(Error::invalid(
                    "the job's program is not an executable. Give a binary built with the mayflow crate",
                ));
            }
        };
        Ok(Self { os, arch })
    }

    /// Whether it runs on that system.
    pub fn runs_on(self, os: &str, arch: &str) -> bool {
        (self.os, self.arch) == (os, arch)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.os, self.arch)
    }
}
