//! The simulator, and a short chaos run.

use mayflow_tests::{chaos, sim};

fn simulate(seeds: std::ops::Range<u64>) {
    let tally = sim::run_seeds(seeds, false);
    // A fault that stopped happening would make the rules easy to pass.
    for what in [
        "Delta tables written",
        "Iceberg tables written",
        "tables that a rival wrote to",
        "calls denied",
        "calls landed late",
        "clocks skewed",
        "jobs ended without their log",
        "messages of other releases",
        "outputs reused",
        "real attempts",
        "starts of NATS",
        "stops of NATS",
        "tables read during a commit",
        "records damaged",
        "records newer",
        "crashes",
        "pauses",
        "partitions",
        "messages repeated",
        "jobs killed",
        "jobs taken over",
        "jobs that rebuilt a map",
        "jobs stopped by their budget",
        "graphs of stages that succeeded",
        "hand-backs",
        "index and merge attempts",
        "invokes lost",
        "maps reused",
        "pipelines",
        "tables appended to",
        "tables overwritten",
        "tables rerun at once",
        "tables with partitions replaced",
    ] {
        assert!(tally.get(what) > Some(&4), "too few {what}: {tally:?}");
    }
    for rare in ["outputs of stages lost", "runs that found their files taken", "commits that a rival got ahead of"] {
        assert!(tally.contains_key(rare), "no {rare}: {tally:?}");
    }
}

#[test]
fn the_first_two_hundred_seeds_keep_every_rule() {
    simulate(0..200);
}

#[test]
fn the_next_two_hundred_seeds_keep_every_rule() {
    simulate(200..400);
}

#[test]
fn a_seed_replays_identically() {
    for seed in 0..20 {
        assert_eq!(sim::run_seed(seed, false), sim::run_seed(seed, false));
    }
    assert_ne!(sim::run_seed(1, false).0, sim::run_seed(2, false).0);
}

#[test]
fn scheduling_resumes_within_five_virtual_seconds_of_losing_the_leader() {
    for seed in 0..10 {
        assert!(sim::failover_ms(seed, seed % 2 == 1) < 5_000, "seed {seed}");
    }
}

#[test]
fn no_job_starves_behind_long_ones() {
    (0..8).for_each(sim::check_that_no_job_starves);
}

#[test]
fn no_job_is_lost_or_left_waiting_when_nats_stops_as_it_is_submitted() {
    (0..30).for_each(sim::race_stops_with_submits);
}

#[test]
fn real_processes_give_exact_output_through_chaos() {
    assert!(chaos::run(5, 1).len() >= 4);
}
