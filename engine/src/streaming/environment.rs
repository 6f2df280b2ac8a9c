//! The variables that tell a command about its job and its task, under Hadoop's old names and its new ones.

use std::{collections::BTreeMap, path::Path};

use mayflow_io::process::private_variables;
use mayflow_protocol::{
    Location, TaskKind,
    plan::FileRange,
    settings::{self, Settings},
};

use super::Streaming;
use crate::attempt::Context;

/// Linux refuses to start a command that has a variable of 128 KiB.
const MAX_VALUE_BYTES: usize = 100_000;

pub(super) fn variables(context: &Context, input: Option<&FileRange>, output_folder: &Path) -> Vec<(String, String)> {
    let attempt = context.attempt();
    let environment = &context.environment;
    let mut variables = Vec::new();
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
    add(&["mapreduce.job.maps", "mapred.map.tasks"], &environment.maps);
    add(&["mapreduce.job.reduces", "mapred.reduce.tasks"], &environment.reduces);
    if let Some(output) = &environment.output {
        add(&["mapreduce.output.fileoutputformat.outputdir", "mapred.output.dir"], &url(output));
    }
    if let Some(input) = input {
        add(&["mapreduce.map.input.file", "map.input.file"], &url(&input.location));
        add(&["mapreduce.map.input.start", "map.input.start"], &input.start);
        add(&["mapreduce.map.input.length", "map.input.length"], &(input.end - input.start));
    }
    // Its path may be a secret.
    variables.retain(|(name, _)| *name != settings::WEBHOOK.name.replace('.', "_"));
    variables
}

fn url(location: &Location) -> String {
    if location.as_path().is_some() { format!("file:{location}") } else { location.to_string() }
}

/// The variables that the user gave for tasks of `kind`: in Hadoop's settings, or with `-cmdenv`, which overrides those.
pub(super) fn given(job: &Streaming, settings: &Settings, kind: TaskKind) -> BTreeMap<String, String> {
    let role = if kind == TaskKind::Map { "map" } else { "reduce" };
    let lists = [format!("mapreduce.{role}.env"), format!("mapred.{role}.child.env"), "mapred.child.env".to_owned()];
    let list = lists.iter().find_map(|name| settings.named(name)).unwrap_or_default();
    let mut pairs: Vec<(&str, String)> = Vec::new();
    for piece in list.split(',') {
        match (piece.split_once('='), pairs.last_mut()) {
            (Some((name, value)), _) => pairs.push((name.trim(), value.to_owned())),
            (None, Some((_, value))) => value.extend([",", piece]),
            (None, None) => {}
        }
    }
    let single = settings
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix(&lists[0])?.strip_prefix('.')?, value.to_owned())));
    let expanded = pairs.into_iter().chain(single).map(|(name, value)| (name.to_owned(), expand(&value)));
    expanded.chain(job.env.clone()).collect()
}

/// Replaces each `$NAME` or `${NAME}` with the worker's variable. `$PWD` is the task's folder.
fn expand(value: &str) -> String {
    let mut pieces = value.split('$');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let length = piece.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(piece.len());
        let (name, rest) =
            piece.strip_prefix('{').and_then(|piece| piece.split_once('}')).unwrap_or(piece.split_at(length));
        match name {
            "" => expanded.push('$'),
            "PWD" => expanded.push('.'),
            name if private_variables().any(|private| private == name) => {}
            name => expanded.extend(std::env::var(name)),
        }
        expanded += rest;
    }
    expanded
}
