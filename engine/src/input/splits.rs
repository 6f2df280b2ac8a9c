//! Cutting files into splits, and choosing the number of reduces.

use mayflow_protocol::{
    Error, Result,
    fs::FileStatus,
    settings::{self, Settings},
    spec::{FileRange, MAX_MAPS, Split},
};

const DEFAULT_MAPS: u64 = 8;
const DEFAULT_MIN_SPLIT_BYTES: u64 = 1 << 20;
/// On S3 each file costs a request, however small it is.
const MAX_FILES_PER_SPLIT: usize = 1000;

/// One split for each map. `slots` is how many maps can run at once, if that is known.
pub fn plan_splits(
    files: &[FileStatus],
    settings: &Settings,
    slots: u64,
    is_splittable: impl Fn(&str) -> bool,
) -> Result<Vec<Split>> {
    let size = split_bytes(total_bytes(files), settings, slots);
    // As in Hadoop, the last split of a file may be a tenth larger rather than leave a sliver.
    let fits = |bytes: u64| bytes <= size.saturating_add(size / 10);
    let pack = settings.flag(&settings::PACK);
    let (mut splits, mut last_bytes) = (Vec::<Split>::new(), 0);
    for file in files {
        let (splittable, mut start) = (is_splittable(file.location.as_str()), 0);
        loop {
            let end = if splittable && !fits(file.size - start) { start + size } else { file.size };
            match splits.last_mut() {
                Some(last) if pack && start == 0 && fits(last_bytes + end) && last.len() < MAX_FILES_PER_SPLIT => {
                    last.push(range(file, start, end));
                    last_bytes += end;
                }
                _ => {
                    splits.push(vec![range(file, start, end)]);
                    last_bytes = end - start;
                }
            }
            if splits.len() > MAX_MAPS {
                return Err(Error::invalid(format!(
                    "the job would have more than {MAX_MAPS} maps. Raise {}, or turn on {}",
                    settings::SPLIT_MAX.name,
                    settings::PACK.name
                )));
            }
            start = end;
            if start == file.size {
                break;
            }
        }
    }
    Ok(splits)
}

fn split_bytes(total: u64, settings: &Settings, slots: u64) -> u64 {
    let goal = match settings.optional_number(&settings::MAPS) {
        Some(maps) => total / maps,
        None => total.div_ceil(DEFAULT_MAPS.max(slots)).max(DEFAULT_MIN_SPLIT_BYTES),
    };
    goal.min(settings.number(&settings::SPLIT_MAX)).max(settings.number(&settings::SPLIT_MIN)).max(1)
}

/// How many reduces the job gets. It depends on the input alone, so that every cluster writes the same parts.
pub fn plan_reduces(files: &[FileStatus], settings: &Settings) -> u32 {
    let total = total_bytes(files);
    let by_size = total.div_ceil(64 << 20).min(16).max(total.div_ceil(1 << 30)).clamp(1, 10_000);
    let default = if settings.flag(&settings::AUTO_REDUCES) { by_size } else { 1 };
    settings.optional_number(&settings::REDUCES).unwrap_or(default) as u32
}

/// About `count` ranges that start at even steps through the input, so that sorted input is sampled fairly too.
pub(crate) fn sample_ranges(files: &[FileStatus], count: u64, is_splittable: impl Fn(&str) -> bool) -> Split {
    let step = total_bytes(files).div_ceil(count).max(1);
    let (mut ranges, mut next) = (Vec::new(), 0);
    for file in files {
        if next < file.size && (file.size <= step || !is_splittable(file.location.as_str())) {
            ranges.push(range(file, 0, file.size));
            next += (file.size - next).next_multiple_of(step);
        }
        while next < file.size {
            ranges.push(range(file, next, file.size.min(next + step)));
            next += step;
        }
        next -= file.size;
    }
    ranges
}

fn total_bytes(files: &[FileStatus]) -> u64 {
    files.iter().map(|file| file.size).sum()
}

fn range(file: &FileStatus, start: u64, end: u64) -> FileRange {
    FileRange { location: file.location.clone(), etag: file.etag.clone(), size: file.size, start, end }
}

#[cfg(test)]
mod tests {
    use mayflow_protocol::fs::Location;

    use super::*;

    fn files(sizes: &[u64]) -> Vec<FileStatus> {
        let file =
            |size: &u64| FileStatus { location: Location::parse("/f").unwrap(), size: *size, etag: String::new() };
        sizes.iter().map(file).collect()
    }

    fn lengths(sizes: &[u64], pack: &str) -> Vec<Vec<u64>> {
        let mut settings = Settings::default();
        settings.set(settings::SPLIT_MAX.name, "100").unwrap();
        settings.set(settings::PACK.name, pack).unwrap();
        let splits = plan_splits(&files(sizes), &settings, 0, |_| true).unwrap();
        splits.iter().map(|split| split.iter().map(|range| range.end - range.start).collect()).collect()
    }

    #[test]
    fn the_last_split_may_be_a_tenth_larger() {
        assert_eq!(lengths(&[110], "true"), [[110]]);
        assert_eq!(lengths(&[111], "true"), [[100], [11]]);
    }

    #[test]
    fn small_files_share_a_split_unless_told_not_to() {
        assert_eq!(lengths(&[40, 0, 60, 40], "true"), [vec![40, 0, 60], vec![40]]);
        assert_eq!(lengths(&[40, 0, 60], "false"), [[40], [0], [60]]);
    }

    #[test]
    fn too_many_maps_are_refused() {
        let mut settings = Settings::default();
        settings.set(settings::SPLIT_MAX.name, "1").unwrap();
        let error = plan_splits(&files(&[1 << 40]), &settings, 0, |_| true).unwrap_err();
        assert!(error.to_string().contains("more than 1000000 maps"), "{error}");
    }

    #[test]
    fn automatic_reduces_follow_the_input() {
        let mut settings = Settings::default();
        settings.set(settings::AUTO_REDUCES.name, "true").unwrap();
        assert_eq!(
            [0, 1 << 27, 1 << 33, 1 << 40].map(|size| plan_reduces(&files(&[size]), &settings)),
            [1, 2, 16, 1024]
        );
    }
}
