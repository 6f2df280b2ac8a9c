//! The variables that tell a command about its job and its task, under Hadoop's old names and its new ones.

use std::path::Path;

use mayflow_protocol::{TaskKind, fs::Location, plan::FileRange, settings};

use crate::attempt::Context;

/// Linux refuses to start a command that has a variable of 128 KiB.
const MAX_VALUE_BYTES: usize = 100_000;

pub(super) fn variables(context: &Context, input: Option<&FileRange>, output_folder: &Path) -> Vec<(String, String)> {
    let (attempt, site, mut variables) = (context.attempt(), &context.site, Vec::new());
    let mut add = |names: &[&str], value: &dyn ToString| {
        let value = value.to_string();
        for name in names.iter().filter(|_| value.len() <= MAX_VALUE_BYTES && !value.contains('\0')) {
            variables.push((name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"), value.clone()));
        }
    };
    add(&["mapreduce.job.name", "mapred.job.name"], &super::JOB_TYPE);
    for (name, value) in context.settings.iter() {
        add(&[name], &value);
    }
    for (setting, value) in settings::ALL.iter().filter_map(|setting| Some((setting, context.settings.text(setting)?)))
    {
        add(&[setting.name, setting.old_name.unwrap_or(setting.name)], &value);
    }
    add(&["mapreduce.job.id", "mapred.job.id"], &attempt.job());
    add(&["mapreduce.task.id", "mapred.tip.id"], &attempt.task);
    add(&["mapreduce.task.attempt.id", "mapred.task.id"], &attempt);
    add(&["mapreduce.task.partition", "mapred.task.partition"], &context.partition());
    add(&["mapreduce.task.ismap", "mapred.task.is.map"], &(attempt.task.kind == TaskKind::Map));
    add(&["mapreduce.task.output.dir", "mapred.work.output.dir"], &output_folder.display());
    add(&["mapreduce.job.maps", "mapred.map.tasks"], &site.maps);
    add(&["mapreduce.job.reduces", "mapred.reduce.tasks"], &site.reduces);
    if let Some(output) = &site.output {
        add(&["mapreduce.output.fileoutputformat.outputdir", "mapred.output.dir"], &url(output));
    }
    if let Some(input) = input {
        add(&["mapreduce.map.input.file", "map.input.file"], &url(&input.location));
        add(&["mapreduce.map.input.start", "map.input.start"], &input.start);
        add(&["mapreduce.map.input.length", "map.input.length"], &(input.end - input.start));
    }
    variables
}

fn url(location: &Location) -> String {
    if location.as_path().is_some() { format!("file:{location}") } else { location.to_string() }
}
