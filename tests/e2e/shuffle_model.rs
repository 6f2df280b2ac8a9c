//! The whole way from a map to a reduce (fold, sort, combine, spill and merge) against a plain model.

use std::collections::BTreeMap;

use mayflow::{Combiner, Emitter, MapReduce, Output, Record, Result, Values, testing::TestJob};
use serde::{Deserialize, Serialize};

/// The function `x * scale + shift`. Composing two is associative, and shows any change of order.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Affine {
    scale: u64,
    shift: u64,
}

impl Affine {
    fn of(number: u64) -> Self {
        Self { scale: 2 * number + 3, shift: number * number + 1 }
    }

    fn then(self, later: Self) -> Self {
        Self {
            scale: self.scale.wrapping_mul(later.scale),
            shift: self.shift.wrapping_mul(later.scale).wrapping_add(later.shift),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Combining {
    Never,
    Sorted,
    Fold,
}

/// Composes each key's functions, in the order of the input. A line is a key, a space and a number.
#[derive(Serialize, Deserialize)]
struct Compose {
    combining: Combining,
}

impl MapReduce for Compose {
    const NAME: &'static str = "compose";
    type Key = str;
    type Value = Affine;

    fn map(&mut self, line: Record<'_>, out: &mut Emitter<Self>) -> Result<()> {
        let (key, number) = line.text()?.rsplit_once(' ').ok_or("no number")?;
        out.emit(key, &Affine::of(number.parse()?))
    }

    fn combiner(&self) -> Option<Combiner<Self>> {
        match self.combining {
            Combining::Never => None,
            Combining::Sorted => Some(Combiner::new(|_, values: Values<'_, Self>, out| {
                out.emit(&values.reduce(Affine::then).ok_or("no value")?)
            })),
            Combining::Fold => Some(Combiner::fold(|earlier: Affine, later| Ok(earlier.then(later)))),
        }
    }

    fn reduce(&mut self, key: &str, values: Values<'_, Self>, out: &mut Output) -> Result<()> {
        out.write(key, &values.reduce(Affine::then).ok_or("no value")?.shift)
    }
}

struct Case {
    combining: Combining,
    sort_mb: u32,
    reduces: u32,
    /// The keys of each map, in order.
    maps: Vec<Vec<String>>,
}

impl Case {
    /// Returns how many times its records were spilled, on average.
    #[track_caller]
    fn check(&self) -> f64 {
        let mut job = TestJob::new(Compose { combining: self.combining }).reducers(self.reduces);
        job = job.set("mapreduce.task.io.sort.mb", self.sort_mb).set("mapreduce.task.io.sort.factor", 2);
        let mut model: BTreeMap<&str, Affine> = BTreeMap::new();
        let mut numbers = 0..;
        for (map, keys) in self.maps.iter().enumerate() {
            let mut lines = String::new();
            for (key, number) in keys.iter().zip(&mut numbers) {
                lines += &format!("{key} {number}\n");
                let function = Affine::of(number);
                model.entry(key).and_modify(|so_far| *so_far = so_far.then(function)).or_insert(function);
            }
            job = job.input(&map.to_string(), lines);
        }
        let run = job.run().unwrap();
        let mut lines = run.lines();
        assert_eq!(lines.len(), model.len());
        lines.sort();
        for (line, (key, function)) in lines.iter().zip(model) {
            let is_right = *line == format!("{key}\t{}", function.shift);
            assert!(is_right, "{:?} in {} MiB is wrong for {:.40}", self.combining, self.sort_mb, key);
        }
        run.counters.get("Map-Reduce Framework", "SPILLED_RECORDS") as f64 / lines.len() as f64
    }
}

/// Keys on both sides of each length at which one is handled differently: 8, 15, 64 KiB and a whole buffer.
fn draw_keys(random: &mut fastrand::Rng) -> Vec<String> {
    let mut keys = Vec::new();
    for _ in 0..random.usize(1..5) {
        let (shared_bytes, count) =
            random.choice([(0, 20_000), (4, 20_000), (11, 20_000), (40, 8000), (65_533, 30), (1_100_000, 2)]).unwrap();
        let distinct = random.choice([1, 30, count, 10 * count]).unwrap();
        let shared = "k".repeat(shared_bytes);
        keys.extend((0..count).map(|_| format!("{shared}{}", random.usize(..distinct))));
        keys.push(String::new());
    }
    if random.bool() {
        random.shuffle(&mut keys);
    }
    keys
}

#[test]
fn values_keep_their_order_whatever_the_keys_and_the_budget() {
    let mut most_spills = 0.0;
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let case = Case {
            combining: [Combining::Fold, Combining::Sorted, Combining::Fold, Combining::Never][seed as usize % 4],
            sort_mb: random.choice([1, 1, 2]).unwrap(),
            reduces: random.u32(1..4),
            maps: (0..random.usize(1..5)).map(|_| draw_keys(&mut random)).collect(),
        };
        most_spills = case.check().max(most_spills);
    }
    assert!(most_spills > 3.0, "no case merged in several passes");
}

/// A table that has met 131,072 keys and no repeat is skipped by the next million records, and then tried again.
#[test]
fn values_keep_their_order_when_the_fold_is_skipped_and_resumed() {
    let keys = (0..1_200_000).map(|number| format!("k{}", number % 140_000));
    Case { combining: Combining::Fold, sort_mb: 64, reduces: 1, maps: vec![keys.collect()] }.check();
}
