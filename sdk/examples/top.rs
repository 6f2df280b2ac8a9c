//! A pipeline that counts words, and then keeps the hundred commonest: `top IN OUT`.

use mayflow::{Job, Pipeline, Result, Streaming, blocking::JobClient};

fn main() -> Result<()> {
    let [_, input, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: top INPUT OUTPUT".into());
    };
    let words = r#"awk '{ for (i = 1; i <= NF; i++) print "LongValueSum:" $i "\t1" }'"#;
    let count = Streaming::new().mapper(words).reducer("aggregate");
    let top = Streaming::new().mapper("cat").reducer("sh -c 'sort -k2,2nr -k1,1 | head -n 100'");
    let pipeline = Pipeline::new("top words")
        // With no output of its own, this step's is deleted once the pipeline has succeeded.
        .step("count", Job::streaming(count).input(input))
        .step_after("top", ["count"], Job::streaming(top).output(output));

    JobClient::from_env()?.submit_pipeline(pipeline)?.wait()?;
    Ok(())
}
