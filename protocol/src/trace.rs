//! A job's place in a distributed trace.

use std::{fmt, str::FromStr};

use crate::Error;

/// A span that others hang from, written as W3C's `traceparent`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceParent {
    /// The trace's ID.
    pub trace: u128,
    /// The span's ID.
    pub span: u64,
    /// W3C's trace flags. The lowest says whether the trace is sampled.
    pub flags: u8,
}

impl TraceParent {
    /// The trace's ID, for logs.
    pub fn trace_id(self) -> String {
        format!("{:032x}", self.trace)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace, self.span, self.flags)
    }
}

impl FromStr for TraceParent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || match text.trim().split('-').collect::<Vec<_>>()[..] {
            [_, trace, span, flags, ..] if (trace.len(), span.len()) == (32, 16) => Some(Self {
                trace: u128::from_str_radix(trace, 16).ok()?,
                span: u64::from_str_radix(span, 16).ok()?,
                flags: u8::from_str_radix(flags, 16).ok()?,
            }),
            _ => None,
        };
        parse().ok_or_else(|| Error::invalid(format!("{text:?} is not a traceparent: 00-<32 digits>-<16 digits>-01")))
    }
}

crate::serde_as_text!(TraceParent);
