//! The tokens that a server accepts.

use mayflow_protocol::{Error, Result};
use subtle::ConstantTimeEq;

pub(super) const ONE_TOKEN: &str = "MAYFLOW_API_TOKEN";
const NAMED_TOKENS: &str = "MAYFLOW_API_TOKENS";

/// Whoever has given a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Caller {
    pub(super) name: Option<String>,
    pub(super) may_change: bool,
}

pub(super) struct Tokens(Vec<(String, Caller)>);

impl Tokens {
    pub(super) fn from_env() -> Result<Self> {
        let [one, named] = [ONE_TOKEN, NAMED_TOKENS].map(|name| std::env::var(name).unwrap_or_default());
        Self::parse(&one, &named)
    }

    pub(super) fn parse(one: &str, named: &str) -> Result<Self> {
        let unnamed = (one.trim().to_owned(), Caller { name: None, may_change: true });
        let mut tokens = Vec::from_iter((!unnamed.0.is_empty()).then_some(unnamed));
        for (place, entry) in (1..).zip(named.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty())) {
            // The entry may be all token, so the message gives only its place.
            let refusal = |fault| Error::invalid(format!("entry {place} of {NAMED_TOKENS} {fault}"));
            let (name, may_change, token) = match entry.splitn(3, ':').collect::<Vec<_>>()[..] {
                [name, right @ ("read" | "change"), token] if !name.is_empty() && !token.is_empty() => {
                    (name, right == "change", token)
                }
                _ => return Err(refusal("must be NAME:read:TOKEN or NAME:change:TOKEN")),
            };
            if tokens.iter().any(|(other, _)| other == token) {
                return Err(refusal("has the token of another. Give each its own"));
            }
            tokens.push((token.to_owned(), Caller { name: Some(name.to_owned()), may_change }));
        }
        Ok(Self(tokens))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn holder(&self, offered: &[u8]) -> Option<&Caller> {
        self.0.iter().find(|(token, _)| token.as_bytes().ct_eq(offered).into()).map(|(_, caller)| caller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_does_not_show_the_token() {
        for named in ["s3cret", "ada:write:s3cret", ":read:s3cret", "ada:read:", "ada:read:s3cret,bob:change:s3cret"] {
            let refusal = Tokens::parse("", named).err().unwrap().to_string();
            assert!(refusal.contains(NAMED_TOKENS) && !refusal.contains("s3cret"), "{refusal}");
        }
    }
}
