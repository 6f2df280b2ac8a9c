//! The index and merge tasks that large jobs have between their maps and their reduces.

use mayflow_tests::{cluster::Cluster, text::random_text};

#[test]
fn index_and_merge_tasks_change_the_requests_and_not_the_answer() {
    let cluster = Cluster::default();
    let _servers = cluster.serve(2);
    cluster.write(&cluster.s3("in"), random_text(5, 120));
    let [plain, indexed, merged] =
        ["none", "mayflow.shuffle.index.segments", "mayflow.shuffle.merge.segments"].map(|setting| {
            let output = cluster.s3(setting);
            let status = cluster
                .run(&format!(
                    "run wordcount -D {setting}=0 -D mapreduce.job.maps=60 --reducers 40 --json {} {output}",
                    cluster.s3("in")
                ))
                .json();
            assert_eq!(status["merges"]["done"], u64::from(setting != "none"));
            (cluster.parts(&output), status["receipt"]["requests"]["GET"].as_u64().unwrap())
        });
    assert!(plain.0 == indexed.0 && plain.0 == merged.0);
    assert!(indexed.1 * 2 < plain.1 && merged.1 * 5 < 60 * 40, "{} {} {}", plain.1, indexed.1, merged.1);
}
