//! The `-k` options of Hadoop's key-field partitioner and comparator.

use mayflow_protocol::{
    Error, Result,
    settings::{Setting, Settings},
};

use super::fields::find;

/// Part of a key, and how it sorts. Fields and bytes count from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct KeySpec {
    start: Position,
    /// Field 0 is the end of the key, and byte 0 the end of the field.
    end: Position,
    is_numeric: bool,
    is_reversed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Position {
    field: usize,
    byte: usize,
}

impl KeySpec {
    /// The first `count` fields.
    pub(super) fn leading(count: usize) -> Self {
        Self { start: Position { field: 1, byte: 1 }, end: Position { field: count, byte: 0 }, ..Self::default() }
    }

    /// Bare flags apply to each spec that has none of its own or, with no specs, to the whole key.
    pub(super) fn parse_all(settings: &Settings, setting: &Setting<String>) -> Result<Vec<Self>> {
        let options = settings.get(setting);
        let mut specs = Vec::new();
        let mut bare = Self::leading(0);
        let mut words = options.split_whitespace();
        while let Some(word) = words.next() {
            let parsed = match word {
                "-n" | "-r" | "-nr" => {
                    bare.take_flags(word);
                    continue;
                }
                "-k" => words.next().and_then(Self::parse).map(|spec| specs.push(spec)),
                _ => word.strip_prefix("-k").and_then(Self::parse).map(|spec| specs.push(spec)),
            };
            parsed.ok_or_else(|| {
                Error::invalid(format!(
                    "{} cannot have {word:?}. Write -n, -r, -nr, or -kFIELD[.BYTE][nr][,FIELD[.BYTE][nr]]",
                    setting.name
                ))
            })?;
        }
        for spec in specs.iter_mut().filter(|spec| !spec.is_numeric && !spec.is_reversed) {
            spec.is_numeric = bare.is_numeric;
            spec.is_reversed = bare.is_reversed;
        }
        Ok(if specs.is_empty() && !options.trim().is_empty() { vec![bare] } else { specs })
    }

    fn parse(text: &str) -> Option<Self> {
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        let mut spec = Self::default();
        spec.start = Position::parse(spec.take_flags(start), 1).filter(|start| start.field > 0 && start.byte > 0)?;
        spec.end = Position::parse(spec.take_flags(end), 0)?;
        Some(spec)
    }

    /// Notes the flags that end `text`, and returns what is before them.
    fn take_flags<'a>(&mut self, text: &'a str) -> &'a str {
        let rest = text.trim_end_matches(['n', 'r']);
        self.is_numeric |= text[rest.len()..].contains('n');
        self.is_reversed |= text[rest.len()..].contains('r');
        rest
    }

    /// Its part of `key`, unless the key is too short to have any.
    pub(super) fn select<'a>(&self, key: &'a [u8], separator: &[u8]) -> Option<&'a [u8]> {
        let field_start =
            |field: usize| (1..field).try_fold(0, |at, _| Some(at + find(separator, &key[at..])? + separator.len()));
        let start =
            field_start(self.start.field)?.checked_add(self.start.byte - 1).filter(|start| *start < key.len())?;
        let end = field_start(self.end.field).filter(|_| self.end.field > 0).and_then(|at| match self.end.byte {
            0 => Some(at + find(separator, &key[at..])?),
            byte => at.checked_add(byte),
        });
        Some(&key[start..end.unwrap_or(key.len()).clamp(start, key.len())])
    }

    /// Appends bytes that sort as its part of `key` should, and are no prefix of any other key's.
    pub(super) fn write_order(&self, key: &[u8], separator: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        match self.select(key, separator) {
            None => out.push(0),
            Some(number) if self.is_numeric => write_number(number, out),
            Some(text) => {
                out.push(1);
                text.iter().for_each(|&byte| if byte == 0 { out.extend([0, 0xFF]) } else { out.push(byte) });
                out.extend([0, 0]);
            }
        }
        if self.is_reversed {
            invert(&mut out[start..]);
        }
    }
}

impl Position {
    fn parse(text: &str, default_byte: usize) -> Option<Self> {
        Some(match text.split_once('.') {
            Some((field, byte)) => Self { field: field.parse().ok()?, byte: byte.parse().ok()? },
            None => Self { field: text.parse().ok()?, byte: default_byte },
        })
    }
}

/// Reads a minus, digits and a fraction, of any length. What is no number sorts as 0.
fn write_number(text: &[u8], out: &mut Vec<u8>) {
    fn digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
    }
    let is_negative = text.starts_with(b"-");
    let (whole, rest) = digits(text.strip_prefix(b"-").unwrap_or(text));
    let fraction = digits(rest.strip_prefix(b".").unwrap_or_default()).0;
    let whole = &whole[whole.iter().position(|digit| *digit != b'0').unwrap_or(whole.len())..];
    let fraction = &fraction[..fraction.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)];
    if whole.is_empty() && fraction.is_empty() {
        return out.push(2);
    }
    out.push(if is_negative { 1 } else { 3 });
    let start = out.len();
    out.push(whole.len().min(255) as u8);
    if whole.len() >= 255 {
        out.extend((whole.len() as u32).to_be_bytes());
    }
    out.extend(whole.iter().chain(fraction).chain(&[0]));
    if is_negative {
        invert(&mut out[start..]);
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

#[cfg(test)]
mod tests {
    use mayflow_protocol::settings::COMPARATOR_OPTIONS;

    use super::*;

    fn specs(options: &str) -> Result<Vec<KeySpec>> {
        let mut settings = Settings::default();
        settings.set(COMPARATOR_OPTIONS.name, options)?;
        KeySpec::parse_all(&settings, &COMPARATOR_OPTIONS)
    }

    fn assert_order(options: &str, keys: &[&str]) {
        let order = |key: &&str| {
            let mut out = Vec::new();
            specs(options).unwrap().iter().for_each(|spec| spec.write_order(key.as_bytes(), b".", &mut out));
            out
        };
        assert!(keys.iter().map(order).is_sorted_by(|first, second| first < second), "{options}");
    }

    #[test]
    fn specs_select_what_hadoops_do() {
        for (options, expected) in [
            ("-k2", Some("cd.ef")),
            ("-k 2,2", Some("cd")),
            ("-k1.2,2.1", Some("b.c")),
            ("-k3,9", Some("ef")),
            ("-k4", None),
            ("-k2,1", Some("")),
        ] {
            assert_eq!(specs(options).unwrap()[0].select(b"ab.cd.ef", b"."), expected.map(str::as_bytes), "{options}");
        }
    }

    #[test]
    fn keys_sort_by_their_fields() {
        assert_order(
            "-n",
            &["-100", "-9.5", "-9", "-0.01", "-0", "0.001", "1", "1.05", "1.5", "0010", "99999999999999999999999"],
        );
        assert_order("-k1,1 -k2,2nr", &["a.10", "a.9", "a.-1", "a", "a\0.5", "ab.7"]);
        assert_order("-r -k2,2 -k1,1n", &["1.b", "2.b", "1.ab", "1.a"]);
    }

    #[test]
    fn options_that_hadoop_would_ignore_are_refused() {
        for options in ["-rn", "-k0", "-k", "-k1,2x", "k1"] {
            assert!(specs(options).is_err(), "{options}");
        }
    }
}
