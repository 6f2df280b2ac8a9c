//! Seeded data for the benchmark.

use std::{
    collections::HashSet,
    fs,
    io::{self, Write},
    path::Path,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Shape {
    /// Lines of words.
    Text,
    /// 100 bytes: a key, a tab and a value.
    Records,
    /// Rows of CSV.
    Visits,
    /// Records whose keys have 1,000 bytes.
    LongKeys,
    /// Records whose keys differ only after 60 bytes.
    SharedPrefix,
    /// Records, half of them the same.
    HotKey,
    /// Records in order.
    Sorted,
    /// Lines of words that never repeat.
    Distinct,
}

/// Each file holds whole lines, and stops at the first that reaches its share of `bytes`.
pub fn generate(shape: Shape, folder: &Path, bytes: usize, files: usize) -> io::Result<()> {
    let mut seeds = Rng(42);
    let mut number = 0u64;
    let vocabulary = (shape == Shape::Text).then(|| Vocabulary::new(&mut seeds));
    fs::create_dir_all(folder)?;
    for file in 0..files {
        let mut out = io::BufWriter::with_capacity(1 << 20, fs::File::create(folder.join(format!("part-{file:05}")))?);
        let mut rng = Rng(seeds.next());
        let mut line = Vec::new();
        let mut written = 0;
        while written < bytes / files {
            line.clear();
            number += 1;
            match (shape, &vocabulary) {
                (_, Some(vocabulary)) => text(&mut rng, vocabulary, &mut line),
                (Shape::Visits, _) => visit(&mut rng, &mut line)?,
                (Shape::Distinct, _) => write!(line, "{:x} {:x} {:x}", rng.next(), rng.next(), rng.next())?,
                (Shape::HotKey, _) if rng.below(2) == 0 => write!(line, "the-hot-key\t{:87}", 0)?,
                _ => {
                    match shape {
                        Shape::LongKeys => rng.chars(&mut line, b'a', b'z', 990),
                        Shape::SharedPrefix => line.resize(60, b'/'),
                        Shape::Sorted => write!(line, "{number:012}")?,
                        _ => {}
                    }
                    record(&mut rng, &mut line);
                }
            }
            line.push(b'\n');
            out.write_all(&line)?;
            written += line.len();
        }
        out.flush()?;
    }
    Ok(())
}

struct Rng(u64);

impl Rng {
    /// SplitMix64.
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e3779b97f4a7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d049bb133111eb);
        z ^ (z >> 31)
    }

    fn below(&mut self, n: usize) -> usize {
        ((self.next() as u128 * n as u128) >> 64) as usize
    }

    fn chars(&mut self, out: &mut Vec<u8>, first: u8, last: u8, len: usize) {
        out.extend((0..len).map(|_| first + self.below((last - first + 1) as usize) as u8));
    }
}

/// A million distinct words, drawn with Zipf exponent 1. Frequent words are shorter.
struct Vocabulary {
    words: Vec<Vec<u8>>,
    cumulative: Vec<f64>,
    /// For each of 2^20 equal slices of the distribution, where the search starts.
    guide: Vec<u32>,
}

impl Vocabulary {
    fn new(rng: &mut Rng) -> Self {
        let mut words = vec![];
        let mut cumulative = vec![];
        let mut seen = HashSet::new();
        let mut sum = 0.0;
        while words.len() < 1_000_000 {
            let rank = words.len() + 1;
            let len = 2 + rank.ilog10() as usize + rng.below(4);
            let mut word = vec![];
            rng.chars(&mut word, b'a', b'z', len);
            if seen.insert(word.clone()) {
                sum += 1.0 / rank as f64;
                words.push(word);
                cumulative.push(sum);
            }
        }
        let start = |slice| cumulative.partition_point(|&c| c < slice as f64 / (1 << 20) as f64 * sum) as u32;
        let guide = (0..1 << 20).map(start).collect();
        Self { words, cumulative, guide }
    }

    fn draw(&self, rng: &mut Rng) -> &[u8] {
        let bits = rng.next();
        let x = (bits >> 11) as f64 / (1u64 << 53) as f64 * self.cumulative.last().unwrap();
        let mut rank = self.guide[(bits >> 44) as usize] as usize;
        while self.cumulative[rank] < x {
            rank += 1;
        }
        &self.words[rank]
    }
}

fn text(rng: &mut Rng, vocabulary: &Vocabulary, line: &mut Vec<u8>) {
    for _ in 0..5 + rng.below(11) {
        line.extend_from_slice(vocabulary.draw(rng));
        line.push(b' ');
    }
    line.pop();
}

fn record(rng: &mut Rng, line: &mut Vec<u8>) {
    rng.chars(line, b'!', b'~', 10);
    line.push(b'\t');
    rng.chars(line, b'A', b'Z', 88);
}

/// sourceIP,destURL,visitDate,adRevenue,userAgent,countryCode,languageCode,searchWord,duration
fn visit(rng: &mut Rng, line: &mut Vec<u8>) -> io::Result<()> {
    const AGENTS: [&str; 3] = ["Mozilla/5.0 (X11; Linux x86_64)", "Opera/9.80 (Windows NT 6.1)", "curl/7.88"];
    const PLACES: [&str; 4] = ["USA,USA-EN", "DEU,DEU-DE", "BRA,BRA-PT", "JPN,JPN-JA"];
    write!(line, "{}.{}.{}.{},", 1 + rng.below(223), rng.below(256), rng.below(256), rng.below(256))?;
    let len = 20 + rng.below(50);
    rng.chars(line, b'a', b'z', len);
    write!(line, ".html,{}-{:02}-{:02},", 1970 + rng.below(45), 1 + rng.below(12), 1 + rng.below(28))?;
    write!(line, "{}.{:02},", rng.below(1000), rng.below(100))?;
    write!(line, "{},{},", AGENTS[rng.below(3)], PLACES[rng.below(4)])?;
    let len = 3 + rng.below(10);
    rng.chars(line, b'a', b'z', len);
    write!(line, ",{}", 1 + rng.below(10))
}
