//! What a thousand live jobs cost, counted in effects.

use std::collections::{BTreeMap, BTreeSet};

use mayflow_protocol::{log::Event, status::REFRESH_INTERVAL_MS};

use crate::{team::Team, *};

const TICK_MS: u64 = 50;

/// Jobs of as many users, which have all written their first summaries.
fn crowd(jobs: u32) -> Team {
    let mut team = Team::new(1, &[], |config| config.checks_invariants = false);
    for job in 0..jobs {
        team.submit(&format!("user-{job}"), 20_000 / jobs, 0, &[]);
    }
    work(&mut team, 2, 0);
    team.effects.clear();
    team
}

/// Lets time pass, with this many tasks ending between one tick and the next.
fn work(team: &mut Team, seconds: u64, tasks: usize) {
    for _ in 0..seconds * 1000 / TICK_MS {
        let next_ms = team.now_ms + TICK_MS;
        team.finish(tasks);
        team.beat(None);
        team.now_ms = next_ms;
        team.feed(Input::Tick);
    }
}

#[test]
fn a_thousand_jobs_make_no_more_writes_for_each_task_than_fifty() {
    let writes = [50, 1000].map(|jobs| {
        let mut team = crowd(jobs);
        work(&mut team, 20, 45);
        team.effects.iter().filter(|effect| matches!(effect, Effect::Append(_))).count()
    });
    // Each job's first result is logged at once.
    assert!(writes[1] <= writes[0] + 1000, "{writes:?}");
}

#[test]
fn a_tick_attends_to_fifty_jobs_and_a_second_of_them_to_all() {
    let mut team = crowd(1000);
    team.now_ms += REFRESH_INTERVAL_MS;
    let mut reported = BTreeSet::new();
    for tick in 1..=20 {
        team.feed(Input::Tick);
        for effect in team.effects.drain(..) {
            if let Effect::Report(status) = effect {
                reported.insert(status.id);
            }
        }
        assert_eq!(reported.len(), 50 * tick);
    }
}

#[test]
fn in_a_crowd_each_summary_is_written_about_every_ten_seconds() {
    let mut team = crowd(1000);
    work(&mut team, 35, 10);
    let mut times: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for effect in &team.effects {
        if let Effect::Report(status) = effect {
            times.entry(status.id).or_default().push(status.updated_ms);
        }
    }
    assert_eq!(times.len(), 1000);
    for times in times.values() {
        let is_on_time = |pair: &[u64]| (10_000..=11_000).contains(&(pair[1] - pair[0]));
        assert!(times.len() >= 3 && times.windows(2).all(is_on_time), "{times:?}");
    }
}

#[test]
fn a_result_is_repeated_after_it_should_have_been_logged_and_before_its_attempt_expires() {
    assert_eq!([1, 50, 200, 1000].map(|jobs| crowd(jobs).scheduler.repeat_ms()), [1000, 1000, 2000, 5000]);
}

#[test]
fn jobs_that_are_taken_over_together_share_a_roll_call_and_wait_for_it() {
    let mut team = Team::new(2, &[], |_| {});
    let is_roll_call = |effect: &&Effect| matches!(effect, Effect::RollCall);
    for _ in 0..10 {
        let mut replayed = Team::job("ada", 1, 0, &[]);
        replayed.ledger.apply(&Event::Adopted);
        team.load(replayed);
    }
    assert_eq!(team.effects.iter().filter(is_roll_call).count(), 1);
    work(&mut team, 1, 0);
    assert_eq!(team.effects.iter().filter(is_roll_call).count(), 2);
    assert_eq!(team.running.len(), 1, "the others wait for a second after the second call");
    work(&mut team, 1, 0);
    assert_eq!(team.running.len(), 2);
}
