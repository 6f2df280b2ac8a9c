//! Making text, and checking it.

use std::collections::BTreeMap;

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "wanted {words:?} in: {text}");
}

/// Seeded lines of words, some of which repeat.
pub fn random_text(seed: u64, lines: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut text = String::new();
    for _ in 0..lines {
        for _ in 0..random.usize(1..12) {
            let length = random.usize(1..8) * random.usize(1..4);
            text.extend((0..length).map(|_| random.lowercase()).chain([' ']));
        }
        text.push('\n');
    }
    text
}

/// What counting `items` must give: sorted lines of item, tab, count.
pub fn counted<'a>(items: impl Iterator<Item = &'a str>) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    sorted_lines(&counts.iter().map(|(item, count)| format!("{item}\t{count}\n")).collect::<String>())
}

pub fn sorted_lines(text: &str) -> String {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}
