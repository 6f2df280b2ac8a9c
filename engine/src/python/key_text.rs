//! Showing people a key that `keys.py` has encoded.

const END: u8 = 0;
const NONE: u8 = 1;
const NUMBER: u8 = 2;
const STR: u8 = 4;
const BYTES: u8 = 5;
const TUPLE: u8 = 9;
const POSITIVE: u8 = 1;
const EXACT: u8 = 1;

/// It stops at the first part that is of a rarer type.
pub(super) fn key_text(mut code: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    while !code.is_empty() {
        if !text.is_empty() && text.last() != Some(&b'(') && code[0] != END {
            text.extend(b", ");
        }
        let Some((part, rest)) = first_part(code) else { return [&text, &b"..."[..]].concat() };
        text.extend(part);
        code = rest;
    }
    text
}

fn first_part(code: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    match code {
        [END, rest @ ..] => Some((b")".into(), rest)),
        [TUPLE, rest @ ..] => Some((b"(".into(), rest)),
        [NONE, rest @ ..] => Some((b"None".into(), rest)),
        [STR | BYTES, rest @ ..] => {
            let end = memchr::memmem::find(rest, b"\0\0")?;
            Some((rest[..end].into(), &rest[end + 2..]))
        }
        [NUMBER, sign, rest @ ..] => {
            let (bits, rest) = rest.split_first_chunk()?;
            let bits = u64::from_be_bytes(*bits);
            let number = f64::from_bits(if *sign == POSITIVE { bits } else { !bits });
            Some((number.to_string().into(), rest.strip_prefix(&[EXACT])?))
        }
        _ => None,
    }
}
