//! An application that submits a published program and follows it: `submit HASH INPUT OUTPUT`.
//!
//! `mayflow publish target/release/examples/sessionize` prints the hash. This binary has none of the job's code.

use futures::TryStreamExt;
use mayflow::{Job, JobClient, Program, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let [_, hash, input, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: submit HASH INPUT OUTPUT".into());
    };
    let job = Job::named("sessionize")
        .program(Program::Published(hash.parse()?))
        .parameter("gap_seconds", 600)
        .input(input)
        .output(output)
        // If this application restarts and asks again, it gets the same job.
        .idempotency_key(format!("sessions in {output}"));

    let client = JobClient::from_env().await?;
    let job = client.submit(job).await?;
    let mut progress = job.progress();
    while let Some(status) = progress.try_next().await? {
        eprintln!("{} is {}: {} of {} maps", status.id, status.state, status.maps.done, status.maps.total);
    }
    let sessions = job.wait().await?.counters.get("Map-Reduce Framework", "REDUCE_OUTPUT_RECORDS");
    println!("{} found {sessions} sessions", job.id());
    Ok(())
}
